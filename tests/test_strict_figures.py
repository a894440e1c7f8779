"""The figures of strict thresholds that a user may set looser."""

import pytest
from own_runner import NOW, Case

import fairtrial as ft
from fairtrial.report.sources.approval import approval_report
from fairtrial.report.sources.findings import reported_reasons
from fairtrial.report.terminal.results import report_view
from fairtrial.rollout import Desk


@pytest.mark.parametrize(
    ("allowed", "quality", "verdict"),
    [(0, 0.999, "fail"), (0.02, 0.98, "pass"), (0.02, 0.97, "fail"), (0.2, 0.9, "fail")],
)
def test_a_pair_may_regress_as_far_as_is_allowed_and_not_under_the_minimum(
    allowed, quality, verdict
):
    case = Case(strict=True, thresholds={"max_quality_regression": allowed})
    index = [run.condition for run in case.runs].index("candidate")
    case.runs[index] = case.runs[index].model_copy(update={"quality": quality})
    assert case.assess().verdict == verdict


def test_a_regression_is_allowed_only_under_strict():
    with pytest.raises(ft.InputError, match="applies only with strict"):
        ft.Thresholds(max_quality_regression=0.1)


@pytest.mark.parametrize(
    ("figures", "named"),
    [
        ({}, []),
        ({"min_pairs": 20, "max_latency_change_ms": -0.5}, []),
        ({"min_calibration_tasks": 19}, ["min_calibration_tasks"]),
        ({"min_tasks": 41, "max_latency_change_ms": 0}, ["min_pairs", "max_latency_change_ms"]),
    ],
)
def test_a_looser_figure_passes_and_is_named_at_approval(tmp_path, figures, named):
    case = Case(strict=True, thresholds=figures)
    desk = Desk(tmp_path, study="support", clock=lambda: NOW)
    assessment = desk.submit(case.proposal, case.evidence())
    notes = [reason for reason in assessment.reasons if reason.code == "strict_threshold_loosened"]
    assert assessment.verdict == "pass" and len(notes) == len(named)
    screen = report_view(approval_report(*desk.review())).plain
    assert all(name in screen for name in named)


def test_a_looser_figure_is_not_given_as_the_cause_of_a_fail():
    case = Case(strict=True, thresholds={"min_calibration_tasks": 19})
    case.runs = [run.model_copy(update={"quality": 0.9}) for run in case.runs]
    assessment = case.assess()
    shown = reported_reasons(assessment.reasons, assessment.verdict, assessment.finding)
    roles = {reported.reason.code: reported.role for reported in shown}
    assert roles["held_out_quality_ineligible"] == "obstacle"
    assert roles["strict_threshold_loosened"] == "caveat"
