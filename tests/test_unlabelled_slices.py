"""Slices of unlabelled inputs. A tie is a change of 0, and a pair without a label hides nothing."""

import pytest
from recorded_runs import codes
from unlabelled_study import Config as Models
from unlabelled_study import answered, build, judge, read_sheet, write_sheet

import fairtrial as ft
from fairtrial.report.sources.study import summary_report
from fairtrial.report.terminal.results import report_view

SMALL = Models(model="small")


def inputs(count=300):
    """One in twenty is Welsh, so that to lose them all is within the margin of 0.2."""
    return [
        {"number": n, "language": "en" if n % 20 else "cy", "day": n % 2}
        for n in range(1000, 1000 + count)
    ]


def wrong_in_welsh(config, task):
    is_wrong = config.model != "large" and task["language"] == "cy"
    return str(2 * task["number"] + is_wrong)


def reworded_in_welsh(config, task):
    sign = "+" if config.model != "large" and task["language"] == "cy" else ""
    return f"{sign}{2 * task['number']}"


def study_of(tmp_path, agent, *, judge=None, slices="language"):
    held_out = ft.Unlabelled(inputs(), judge=judge, labels=40)
    options = {"margin": 0.2, "minimize": False, "budget": ft.Budget(runs=2000)}
    return build(tmp_path / "store", held_out, agent=agent, slices=slices, **options)


def labelled(study, tmp_path):
    study.export_labels(tmp_path / "pairs.csv")
    rows = answered(read_sheet(tmp_path / "pairs.csv"))
    return study.import_labels(write_sheet(tmp_path / "done.csv", rows)).summary


def test_without_the_option_the_mean_hides_the_slice(tmp_path):
    result = study_of(tmp_path, wrong_in_welsh, judge=judge, slices=None).prove(SMALL)
    assert (result.verdict, result.finding.slices) == ("pass", ())


@pytest.mark.slow
def test_a_judge_shows_the_harm_and_no_means_are_made_up(tmp_path):
    study = study_of(tmp_path, wrong_in_welsh, judge=judge)
    result = study.prove(SMALL)
    assert (result.verdict, result.safe_share) == ("inconclusive", 0)
    welsh, english = result.finding.slices
    assert (welsh.status, welsh.baseline, welsh.difference) == ("harmed", None, -1)
    assert (english.status, english.difference) == ("within_margin", 0)
    assert "a change of -100.0 points" in report_view(summary_report(result.summary)).plain
    assert "language=cy" in study.report().read_text() and study.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "verdict"), [(wrong_in_welsh, "inconclusive"), (reworded_in_welsh, "pass")]
)
def test_claims_that_need_no_label_wait_for_those_of_a_slice(tmp_path, agent, verdict):
    study = study_of(tmp_path, agent)
    result = study.prove(SMALL)
    assert result.finding.verdict == "pass" and result.finding.slices[0].difference is None
    assert (result.verdict, result.safe_share) == ("inconclusive", 0)
    screen = report_view(summary_report(result.summary)).plain
    assert "the proof awaits labels" in screen and "these slices: language=cy." in screen

    summary = labelled(study, tmp_path)
    assert summary.verdict == verdict and "labels_needed" not in codes(summary)
    assert ("slice_harmed" in codes(summary)) == (agent is wrong_in_welsh)
    assert study.verify().ok
