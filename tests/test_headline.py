"""The top of a result says what was proven, no more and no less, in every view."""

import re

import pytest
from simulated import Config, study

import fairtrial as ft
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.plan import plan_view
from fairtrial.report.terminal.results import report_view
from fairtrial.search import Shortlist

MEDIUM = [Shortlist([{"model": "medium"}])]


def on_screen(result):
    return report_view(summary_report(result.summary)).plain


def cheaper(config, task):
    return ft.Outcome(
        quality=1.0, cost_usd=0.01 if config.model == "large" else 0.004, tokens=100 + task["n"] % 7
    )


@pytest.mark.slow
def test_the_saving_is_that_of_the_runs_and_not_of_their_caps(tmp_path):
    def spiky(config, task):
        spike = task >= 30 and task % 16 == 0
        cost = 0.01 if config.model == "large" else 0.06 if spike else 0.004
        return ft.Outcome(quality=1.0, cost_usd=cost)

    made = study(tmp_path, spiky, tasks=range(30), held_out=range(30, 330), experts=MEDIUM)
    result = made.run()
    runs = made.to_frame().query("split == 'held_out' and system != 'baseline'")
    saved = 1 - runs.cost_usd[: result.finding.units].mean() / 0.01
    capped = 1 - result.finding.metric.candidate / 0.01
    said = int(re.match(r"PASS: the candidate lowers cost by about (\d+)%", on_screen(result))[1])
    assert said == pytest.approx(100 * saved, abs=3) and said < 100 * capped - 10
    assert "runs capped" in on_screen(result)


def test_groups_are_counted_and_a_guardrail_says_which_way_is_better(tmp_path):
    rows = [{"n": n, "customer": n // 2} for n in range(500)]
    options = {"group_by": "customer", "guardrails": {"tokens": 0.5}, "experts": MEDIUM}
    made = study(tmp_path, cheaper, tasks=rows, **options)
    result = made.run()
    headline, *lines = on_screen(result).splitlines()
    assert headline.endswith(f"over {result.finding.units} groups weighted equally.")
    assert any("tokens (a guardrail: lower is better)" in line for line in lines)
    assert "tokens (lower is better)" in plan_view(made.plan()).plain


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"margin": 0.05}, {"margin": 0.2}, {"margin": 0}])
def test_a_margin_beside_maximize_is_said_to_be_ignored(tmp_path, given):
    options = {"baseline": Config(model="small"), "maximize": "quality", "experts": MEDIUM}
    made = study(tmp_path, **options, **given)
    for text in (plan_view(made.plan()).plain, on_screen(result := made.run())):
        assert ("is ignored with maximize" in text) == bool(given.get("margin"))
    assert on_screen(result).startswith("PASS: the candidate has higher quality.")
