"""The options that several commands share work in each, or are refused before much is spent."""

import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.report import files

STUDY = """
from pydantic import BaseModel
import fairtrial as ft

class Config(BaseModel):
    terse: bool = False

def agent(config, task):
    is_rude = config.terse and task["language"] == "de"
    return ft.Outcome(quality=1, scores={"polite": not is_rude})

study = ft.Study(
    agent, baseline=Config(), minimize=False, margin=0.3, budget=ft.Budget(runs=2000),
    tasks=[{"n": n, "language": "en" if n % 5 else "de"} for n in range(30)], held_out=SHARE,
)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(name, *flags):
        (tmp_path / "study.py").write_text(
            STUDY.replace("SHARE", "0" if name == "check" else "0.9")
        )
        return CliRunner().invoke(app, [name, "--set", "terse=true", *flags])

    return call


def test_a_check_takes_scores_and_slices_as_compare_does(command):
    claimed = ("--deterministic", "--margins", "polite=0.3")
    assert command("check", *claimed).exit_code == 0
    sliced = command("check", *claimed, "--slice", "language")
    assert sliced.exit_code == 3 and "Where language is de, polite is proven" in sliced.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("prove", "--report", "junit.xml"), "must end in .html or .md"),
        (("check", "--slice", "tongue"), "no task to be tested has a value"),
        (("check", "--against", "main", "--executor", "threads"), "cannot be combined"),
    ],
)
def test_a_wrong_option_is_refused_at_once(command, arguments, message):
    done = command(*arguments)
    assert done.exit_code == 2 and message in done.output


def test_a_proof_writes_each_report_and_keeps_its_status_if_one_breaks(
    command, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "render_markdown", lambda report: 1 / 0)
    done = command("prove", "--report", "summary.md", "--report", "runs.csv")
    assert done.exit_code == 0 and "The verdict stands" in done.output
    assert (tmp_path / "runs.csv").exists() and not (tmp_path / "summary.md").exists()


class Config(BaseModel):
    terse: bool = False


def test_a_check_of_a_score_that_nobody_reports_stops_soon_and_can_start_anew(tmp_path):
    calls, is_down = [], [True]

    def agent(config, task):
        calls.append(task)
        return ft.Outcome(quality=1, scores={"polite": None if is_down[0] else 1})

    options = {"tasks": range(40), "held_out": 0, "margin": 0.3, "margins": {"polite": 0.3}}
    study = ft.Study(
        agent, baseline=Config(), budget=ft.Budget(runs=2000), store=tmp_path, **options
    )
    with pytest.raises(ft.InputError, match="margins names the score 'polite'"):
        study.check(candidate={"terse": True})
    assert len(calls) < 40
    is_down[0] = False
    assert study.check(candidate={"terse": True}).passed
