"""The summary that ends a command fits a screen, and the other views keep what it drops."""

import random

import pytest
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.report.markdown import render_markdown
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal import layout
from fairtrial.report.terminal.results import report_view

LINES_FOR_THE_REPORTS_PATH = 2


class Config(BaseModel):
    small: bool = False


def agent(config, task):
    number = task["number"]
    ft.charge(cost_usd=(0.002 if config.small else 0.01) * (1 + number % 4))
    is_right = random.Random(number).random() < 0.85
    if config.small and number % 12 == 5:  # all in French
        is_right = number % 60 > 30
    return 2 * number if is_right else -number


@pytest.mark.parametrize(("margin", "verdict"), [(0.2, "pass"), (0.05, "inconclusive")])
def test_a_study_of_two_models_fits_24_lines_of_100_columns(tmp_path, monkeypatch, margin, verdict):
    tasks = [{"number": n, "language": ["en", "de", "fr"][n % 3]} for n in range(1, 121)]
    study = ft.Study(
        agent,
        score=lambda task, output: output == 2 * task["number"],
        baseline=Config(),
        tasks=tasks,
        margin=margin,
        budget=ft.Budget(usd=50),
        store=tmp_path,
    )
    result = study.run()
    assert result.verdict == verdict
    monkeypatch.setattr(layout, "_terminal_width", lambda: 100)
    report = summary_report(result.summary)
    screen = report_view(report).plain
    lines = sum(len(line) // 101 + 1 for line in screen.splitlines())
    assert lines + LINES_FOR_THE_REPORTS_PATH <= 24
    assert "Experts" not in screen and "caps each run's usage" in screen

    in_full = render_markdown(report)
    assert "each baseline run capped at" in in_full and "language=de" in in_full
    assert "de (" not in screen
    assert ("fr (-" in screen) == (margin == 0.05)


def test_a_named_candidate_with_a_safe_share_is_offered_the_canary(tmp_path):
    study = ft.Study(
        agent,
        score=lambda task, output: output == 2 * task["number"],
        baseline=Config(),
        tasks=[{"number": n} for n in range(1, 121)],
        budget=ft.Budget(usd=50),
        store=tmp_path,
    )
    summary = study.prove(Config(small=True)).summary
    assert 0 < summary.safe_share < 1 and summary.canary_users is None
    assert "`fairtrial canary start --trust KEY.pub`" in report_view(summary_report(summary)).plain


def test_all_obstacles_come_before_the_caveats(tmp_path):
    study = ft.Study(
        agent,
        baseline=Config(),
        held_out=ft.Unlabelled([{"number": n} for n in range(1, 501)]),
        budget=ft.Budget(runs=240),
        store=tmp_path,
    )
    screen = report_view(summary_report(study.prove(Config(small=True)).summary)).plain
    assert "await a label" in screen and "The budget ran out" in screen
    labels = [line[:12].strip() for line in screen.splitlines()]
    assert [label for label in labels if label in ("Why", "Note")] == ["Why", "Note"]
