"""Withholds a pass when the candidate's runs lack a claimed metric more often than the baseline's.

A method counts an unknown value at the candidate's cap, which comes from its known values. That is
sound when values are lost at random, as by a gateway that now and then reports no usage. But if
the candidate alone has such gaps, they mark another kind of run, such as an escalation to a dearer
model or a hang, and the known runs say nothing of its size.
"""

import math
from statistics import fmean

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import LATENCY
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.finding import ByArm, Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim
from fairtrial.proof.pairing import ScheduledRuns
from fairtrial.proof.reasons import KEEP_BASELINE

_LEVEL = 0.02  # six gaps against none reach it


def check_unknown_usage(terms: Terms, finding: Finding) -> list[Reason]:
    reasons = []
    for metric in finding.metrics:
        if metric.kind != "guardrail" and terms.candidate_enforced:
            continue  # no run can pass its limit, so the cap really is the worst case
        gaps = metric.unmeasured
        if _chance_of_so_many(gaps) <= _LEVEL:
            message = (
                f"{gaps.candidate:,} of the candidate's runs have no {metric.name}, against "
                f"{gaps.baseline:,} of the baseline's. They may be its largest, and its other "
                "runs cannot show how large."
            )
            remedy = (
                f"Report {metric.name} for every run, even where it is 0. In a study, what is "
                "reported with ft.charge is kept even if the run then crashes."
            )
            reasons.append(Reason.of("candidate_usage_unknown", message, remedy))
    return reasons


def unclaimed_score_gaps(finding: Finding) -> list[Reason]:
    """Names each unclaimed score whose mean leaves out many of the candidate's runs.

    A judge often gives no score to an empty answer, so the mean that is shown may hide the worst.
    """
    reasons = []
    for name, score in finding.scores.items():
        gaps = score.unmeasured
        if score.margin is None and _chance_of_so_many(gaps) <= _LEVEL:
            message = (
                f"{gaps.candidate:,} of the candidate's runs have no {name}, against "
                f"{gaps.baseline:,} of the baseline's. Its mean leaves them out, and they may be "
                "the worst."
            )
            remedy = f"Report {name} for every run, with 0 for an answer that cannot be judged."
            reasons.append(Reason.of("unclaimed_score_unknown", message, remedy))
    return reasons


def _chance_of_so_many(gaps: ByArm) -> float:
    """The one-sided sign test: each gap is as likely to be the baseline's as the candidate's."""
    if gaps.candidate <= gaps.baseline:
        return 1.0
    # The binomial tail in logarithms, since a file may have a million gaps.
    log_total = math.lgamma(gaps.total + 1) - gaps.total * math.log(2)
    return math.fsum(
        math.exp(log_total - math.lgamma(count + 1) - math.lgamma(gaps.total - count + 1))
        for count in range(gaps.baseline + 1)
    )


def check_timed_out_runs(claims: list[Claim], runs: ScheduledRuns) -> list[Reason]:
    """Checks claims on latency with each run that has none counted at the time that it took.

    A run that was ended at its time limit records no latency. Too few of them for the sign test
    can still outweigh all the candidate's other runs.
    """
    pairs = [
        (baseline, candidate)
        for baseline, candidate in runs.held_out_pairs()
        if baseline is not None and candidate is not None
        if baseline.has_result and candidate.has_result
    ]
    if all(LATENCY in candidate.metrics for _, candidate in pairs):
        return []
    baseline_ms = fmean(_milliseconds(baseline) for baseline, _ in pairs)
    candidate_ms = fmean(_milliseconds(candidate) for _, candidate in pairs)
    for claim in claims:
        allowed = claim.baseline_bound if claim.kind == "ceiling" else claim.factor * baseline_ms
        if claim.column == LATENCY and not claim.is_score and candidate_ms > allowed:
            message = (
                f"With the runs that timed out counted at the time that they took, the candidate's "
                f"mean {LATENCY} is {candidate_ms:,.0f}, and the claim allows {allowed:,.0f}."
            )
            return [Reason.of("uncapped_mean_not_lower", message, KEEP_BASELINE)]
    return []


def _milliseconds(run: Observation) -> float:
    return run.metrics.get(LATENCY, 1000 * (run.ended - run.began))
