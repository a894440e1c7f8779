"""The method labels/1, on its own and through `compare`."""

from pathlib import Path

import numpy as np
import pytest
from recorded_runs import codes

import fairtrial as ft
from fairtrial.core.text import stored_text
from fairtrial.execution.code import import_file

BENCHMARK = import_file(
    "unlabelled_benchmark", Path(__file__).parents[1] / "benchmarks/unlabelled.py"
)


def rows(count=300, *, scored=lambda task: True, differs=5, loses=10):
    """The outputs differ on one task in `differs`, and on one in `loses` the new one is worse."""
    for task in range(count):
        outputs = {"old": f"answer {task}", "new": f"answer {task}" + "!" * (task % differs == 0)}
        for system, output in outputs.items():
            is_right = (task % loses == 0) == (system == "old")
            has_score = task % differs == 0 and scored(task)
            yield {
                "system": system,
                "task": task,
                "output": output,
                "cost": 2 if system == "old" else 1,
                "quality": int(is_right) if has_score else None,
            }


def compared(results):
    return ft.compare(list(results), baseline="old", minimize="cost", margin=0.08, ties=True)


def test_withholding_labels_never_adds_evidence():
    """This is why every look, in any order of labelling, is one test."""
    rng = np.random.default_rng(0)
    order = rng.permutation(300).tolist()
    findings = [
        compared(rows(scored=set(order[:known]).__contains__)).finding
        for known in (0, 150, 270, 300)
    ]
    bounds = [finding.loss_bound for finding in findings]
    evidence = [finding.quality.evidence for finding in findings]
    assert bounds == sorted(bounds, reverse=True) and bounds[0] > 0.2 > 0.08 >= bounds[-1]
    assert evidence[:-1] == sorted(evidence[:-1]) and findings[-1].verdict == "pass"
    assert len({finding.metric.evidence for finding in findings}) == 1


def test_files_with_no_scores_get_a_bound_and_perhaps_a_pass():
    def unscored(**options):
        return ({key: row[key] for key in row if key != "quality"} for row in rows(**options))

    rare = compared(unscored(differs=100))
    assert rare.verdict == "pass" and rare.method == "labels/1"
    assert rare.baseline.quality is None and rare.finding.quality.baseline is None
    often = compared(unscored())
    assert often.verdict == "inconclusive" and "labels_needed" in codes(often)
    assert (often.finding.pairs.ties, often.finding.pairs.awaiting) == (240, 60)


def test_empty_outputs_do_not_tie_and_ties_must_score_alike():
    blank = compared(row | {"output": ""} if row["task"] % 3 else row for row in rows())
    assert blank.verdict == "inconclusive" and blank.finding.pairs.unknown > 100
    with pytest.raises(ft.InputError, match="equal outputs have different scores"):
        compared(row | {"output": f"answer {row['task']}"} for row in rows())


@pytest.mark.slow
def test_false_passes_at_the_margin_and_power(shared):
    pairs = list(BENCHMARK.system_pairs(shared / "data" / "nq301.csv", "output_hash"))
    gains = [(candidate - baseline).mean() for baseline, candidate, _ in pairs]
    equal = [pair for pair, gain in zip(pairs, gains, strict=True) if -0.01 <= gain <= 0.02]
    worse = [pair for pair, gain in zip(pairs, gains, strict=True) if -0.07 <= gain <= -0.03]
    rng = np.random.default_rng(1)
    # Each limit allows three standard errors.
    assert BENCHMARK.pass_rate(worse, 400, rng, at_margin=True) <= 0.083
    assert BENCHMARK.pass_rate(equal, 150, rng) >= 0.44


@pytest.mark.parametrize("text", ["RateLimitError: 429", stored_text("x" * 5000)], ids=len)
def test_equal_outages_and_outputs_that_were_cut_do_not_tie(text):
    result = compared(
        row | {"output": text} if row["task"] % 2 else row for row in rows(differs=100)
    )
    assert (result.verdict, result.finding.pairs.ties) == ("inconclusive", 147)
