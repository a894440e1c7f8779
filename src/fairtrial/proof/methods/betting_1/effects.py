"""The figures of a finding under betting/1: means, intervals, counts, and the units still needed.

Frozen: see the package's docstring.
"""

import math

import numpy as np

from fairtrial.core.records.finding import ByArm, Effect, Finding, MetricEffect, ScoreEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, Claim, score_claim
from fairtrial.proof.findings import finding_of
from fairtrial.proof.methods.betting_1.bettor import rows_to_win
from fairtrial.proof.methods.betting_1.gains import (
    ClaimValues,
    UnitGains,
    UnitValues,
    count_runs,
    unit_values,
)
from fairtrial.proof.methods.betting_1.intervals import interval
from fairtrial.proof.methods.betting_1.referee import ClaimBets, Referee
from fairtrial.proof.reasons import TestedClaim, UnclaimedScore
from fairtrial.proof.table import KnownMeans, PairedTable

_MOST_LOG_WEALTH = math.log(1e300)  # JSON has no infinity
_NO_BETS = ClaimBets(status="open", peak_for=0.0, peak_against=0.0, shortfall=math.inf)


def measure(terms: Terms, referee: Referee, values: UnitValues) -> Finding:
    """Gives the finding on `values`, all of which `referee` has bet on."""
    table = values.table
    results = []
    for claim in referee.claims:
        effect = effect_of(terms, claim, values.by_claim[claim.name].capped, referee.bets_on(claim))
        if not claim.is_score:
            effect = metric_effect(claim, effect, values)
        elif claim.column != QUALITY:
            unmeasured = count_unmeasured(table, values.by_claim[claim.name])
            effect = ScoreEffect(**dict(effect), margin=claim.slack, unmeasured=unmeasured)
        results.append(TestedClaim(claim, effect, referee.holds_uncapped(claim)))
    claimed = {claim.column for claim in referee.claims if claim.is_score}
    unclaimed = [score for score in table.further_scores if score not in claimed]
    return finding_of(
        terms,
        results,
        [unclaimed_score(terms, score, table) for score in unclaimed],
        verdict=referee.verdict,
        units=table.units,
        missing=count_runs(baseline=table.baseline.missing, candidate=table.candidate.missing),
        units_needed=_units_needed(referee, values),
    )


def effect_of(terms: Terms, claim: Claim, gains: UnitGains, bets: ClaimBets) -> Effect:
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


def metric_effect(claim: Claim, effect: Effect, values: UnitValues) -> MetricEffect:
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
        unmeasured=count_unmeasured(table, metric),
    )


def unclaimed_score(terms: Terms, score: str, table: PairedTable) -> UnclaimedScore:
    """Measures a score that is only shown. Nothing is bet on it, so it changes no verdict."""
    claim = score_claim(score, margin=0.0)
    values = unit_values([claim], table).by_claim[claim.name]
    effect = effect_of(terms, claim, values.capped, _NO_BETS)
    shown = ScoreEffect(**dict(effect), margin=None, unmeasured=count_unmeasured(table, values))
    return UnclaimedScore(score, shown, values.capped.known)


def count_unmeasured(table: PairedTable, values: ClaimValues) -> ByArm:
    """Counts the runs that have a quality, and lack the value that a claim is about."""
    return count_runs(
        baseline=np.isnan(values.baseline_runs) & ~table.baseline.missing,
        candidate=np.isnan(values.candidate_runs) & ~table.candidate.missing,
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
