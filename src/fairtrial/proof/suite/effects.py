"""Lays out what a check's tests found as a `Finding`, with means from the paired table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairtrial.core.records.finding import (
    ByArm,
    ClaimStatus,
    Effect,
    Finding,
    MetricEffect,
    ScoreEffect,
    SliceEffect,
    SliceStatus,
)
from fairtrial.proof.claims import Claim
from fairtrial.proof.suite.claim_test import ClaimTest, cap_from
from fairtrial.proof.suite.method import SuiteSlice, SuiteTest
from fairtrial.proof.suite.pairs import SuitePair
from fairtrial.proof.table_builder import table_of

_SLICE_STATUS: dict[ClaimStatus, SliceStatus] = {
    "refuted": "harmed",
    "proven": "within_margin",
    "open": "open",
}


def suite_finding(test: SuiteTest) -> Finding:
    """Its units are the tasks that have been run. The assessment adds the reasons."""
    quality, *others = test.claim_tests
    pairs = test.pairs
    scores = {}
    guardrails = {}
    goal_metric = None
    for tested in others:
        claim = tested.claim
        if claim.is_score:
            unmeasured = _unmeasured(claim, pairs)
            figures = _figures(tested, pairs)
            scores[claim.column] = ScoreEffect(**figures, margin=claim.slack, unmeasured=unmeasured)
        elif claim.kind == "guardrail":
            guardrails[claim.column] = _metric_effect(tested, pairs)
        else:
            goal_metric = _metric_effect(tested, pairs)
    return Finding(
        verdict=test.verdict,
        reasons=(),
        units=len({pair.task for pair in pairs}),
        planned=len(test.terms.tasks),
        stopped_early=False,
        missing=ByArm(
            baseline=sum(pair.baseline.score is None for pair in pairs),
            candidate=sum(pair.candidate.score is None for pair in pairs),
        ),
        quality=Effect(**_figures(quality, pairs)),
        metric=goal_metric,
        guardrails=guardrails,
        units_needed=None,
        scores=scores,
        slices=tuple(_slice_effect(sliced, pairs) for sliced in test.slice_tests),
        retries=ByArm(
            baseline=sum(pair.baseline.retries for pair in pairs),
            candidate=sum(pair.candidate.retries for pair in pairs),
        ),
    )


def suite_means(claim: Claim, pairs: Sequence[SuitePair]) -> tuple[float, float] | None:
    """The baseline's and the candidate's mean over the pairs in which both are known.

    Every task has the same weight, however often it was run.
    """
    by_task = defaultdict(list)
    for pair in pairs:
        if pair.baseline.value(claim) is not None and pair.candidate.value(claim) is not None:
            by_task[pair.task].append((pair.baseline, pair.candidate))
    if not by_task:
        return None
    table = table_of([claim], ([runs] for runs in by_task.values()))
    baseline, candidate = (
        float(np.mean(table.unit_means(arm.column(claim))))
        for arm in (table.baseline, table.candidate)
    )
    return baseline, candidate


def _figures(tested: ClaimTest, pairs: Sequence[SuitePair]) -> dict[str, Any]:
    """The fields of an `Effect`."""
    claim = tested.claim
    baseline = candidate = difference = None
    if means := suite_means(claim, pairs):
        baseline, candidate = claim.factor * means[0], means[1]
        difference = candidate - baseline
    low, high = tested.gain_bounds
    if not (claim.is_score or tested.has_swept):  # nothing is known within the cap so far
        high = cap_from(claim, pairs)
        low = -high
    if not claim.higher_is_better:
        low, high = -high, -low
    evidence, evidence_against = tested.evidence
    return {
        "baseline": baseline,
        "candidate": candidate,
        "difference": difference,
        "low": low,
        "high": high,
        "level": 1.0 if tested.exact_range else 1 - tested.alpha - tested.alpha_against,
        "status": tested.status,
        "evidence": evidence,
        "evidence_against": evidence_against,
    }


def _metric_effect(tested: ClaimTest, pairs: Sequence[SuitePair]) -> MetricEffect:
    figures = _figures(tested, pairs)
    return MetricEffect(
        **figures,
        name=tested.claim.column,
        kind="guardrail" if tested.claim.kind == "guardrail" else "lower",
        uncapped_baseline=figures["baseline"],
        uncapped_candidate=figures["candidate"],
        excesses=ByArm(baseline=tested.capped_gains, candidate=tested.capped_losses),
        unmeasured=_unmeasured(tested.claim, pairs),
    )


def _unmeasured(claim: Claim, pairs: Sequence[SuitePair]) -> ByArm:
    baseline = [pair.baseline for pair in pairs if pair.baseline.score is not None]
    candidate = [pair.candidate for pair in pairs if pair.candidate.score is not None]
    return ByArm(
        baseline=sum(run.value(claim) is None for run in baseline),
        candidate=sum(run.value(claim) is None for run in candidate),
    )


def _slice_effect(sliced: SuiteSlice, pairs: Sequence[SuitePair]) -> SliceEffect:
    tasks = set(sliced.test.tasks.tolist())
    in_slice = [pair for pair in pairs if pair.task in tasks]
    figures = _figures(sliced.test, in_slice)
    return SliceEffect(
        field=sliced.field,
        value=sliced.value,
        score=sliced.test.claim.column,
        units=len({pair.task for pair in in_slice}),
        **{name: figures[name] for name in ("baseline", "candidate", "difference", "low", "high")},
        status=_SLICE_STATUS[sliced.test.status],
        blocks_pass=True,
    )
