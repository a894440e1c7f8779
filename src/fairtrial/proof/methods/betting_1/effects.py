"""The figures of a finding under betting/1: means, intervals, counts, and the units still needed.

Frozen: see the package's docstring.
"""

import math

import numpy as np

from fairtrial.core.records.finding import Effect, Finding, MetricEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim
from fairtrial.proof.findings import finding_of
from fairtrial.proof.methods.betting_1.bettor import rows_to_win
from fairtrial.proof.methods.betting_1.gains import UnitGains, UnitValues, count_runs
from fairtrial.proof.methods.betting_1.intervals import interval
from fairtrial.proof.methods.betting_1.referee import ClaimBets, Referee
from fairtrial.proof.reasons import TestedClaim
from fairtrial.proof.table import KnownMeans

_MOST_LOG_WEALTH = math.log(1e300)  # JSON has no infinity


def measure(terms: Terms, referee: Referee, values: UnitValues) -> Finding:
    """Gives the finding on `values`, all of which `referee` has bet on."""
    results = []
    for claim in referee.claims:
        effect = _effect(terms, claim, values.by_claim[claim.name].capped, referee.bets_on(claim))
        if not claim.is_score:
            effect = _metric_effect(claim, effect, values)
        results.append(TestedClaim(claim, effect, referee.holds_uncapped(claim)))
    table = values.table
    return finding_of(
        terms,
        results,
        verdict=referee.verdict,
        units=table.units,
        missing=count_runs(baseline=table.baseline.missing, candidate=table.candidate.missing),
        units_needed=_units_needed(referee, values),
    )


def _effect(terms: Terms, claim: Claim, gains: UnitGains, bets: ClaimBets) -> Effect:
    level = 1 - terms.goal.alpha
    tested = slice(claim.skipped_units, None)
    low, high = interval(
        gains.worst[tested],
        gains.best[tested],
        *claim.gain_range,
        level=level,
        planned=terms.planned,
    )
    # An effect is the candidate's value less the baseline's, which for a metric is minus the gain.
    if not claim.higher_is_better:
        low, high = -high, -low
    baseline, candidate = _overall_means(gains.known)
    difference = None
    if baseline is not None and candidate is not None:
        difference = candidate - baseline
    return Effect(
        baseline=baseline,
        candidate=candidate,
        difference=difference,
        # Adding 0.0 turns a negative zero, which would be shown with its sign, into zero.
        low=min(low, high) + 0.0,
        high=max(low, high) + 0.0,
        level=level,
        status=bets.status,
        evidence=math.exp(min(bets.peak_for, _MOST_LOG_WEALTH)),
        evidence_against=math.exp(min(bets.peak_against, _MOST_LOG_WEALTH)),
    )


def _metric_effect(claim: Claim, effect: Effect, values: UnitValues) -> MetricEffect:
    table = values.table
    metric = values.by_claim[claim.name]
    uncapped_baseline, uncapped_candidate = _overall_means(metric.uncapped.known)
    assert claim.kind != "score"
    return MetricEffect(
        **dict(effect),
        name=claim.column,
        kind=claim.kind,
        uncapped_baseline=uncapped_baseline,
        uncapped_candidate=uncapped_candidate,
        excesses=count_runs(
            baseline=metric.baseline_runs > claim.baseline_bound,
            candidate=metric.candidate_runs > claim.candidate_bound,
        ),
        unmeasured=count_runs(
            baseline=np.isnan(metric.baseline_runs) & ~table.baseline.missing,
            candidate=np.isnan(metric.candidate_runs) & ~table.candidate.missing,
        ),
    )


def _overall_means(known: KnownMeans) -> tuple[float, float] | tuple[None, None]:
    """The baseline's and the candidate's mean over all pairs in which both are known."""
    weight = float(known.weight.sum())
    if not weight:
        return None, None
    return float(known.baseline.sum()) / weight, float(known.candidate.sum()) / weight


def _units_needed(referee: Referee, values: UnitValues) -> int | None:
    """Estimates the further units for a pass, if they are like those so far, missing runs too."""
    if referee.verdict != "inconclusive":
        return None
    if not all(referee.holds_uncapped(claim) for claim in referee.claims):
        return None
    needed = 1
    for claim in referee.claims:
        bets = referee.bets_on(claim)
        if bets.status != "open":
            continue
        low, high = claim.gain_range
        needed_for_claim = rows_to_win(
            values.by_claim[claim.name].capped.worst + claim.slack,
            low=low + claim.slack,
            high=high + claim.slack,
            gap=bets.shortfall,
            stakes=referee.stakes,
        )
        if needed_for_claim is None:
            return None
        needed = max(needed, needed_for_claim)
    return needed
