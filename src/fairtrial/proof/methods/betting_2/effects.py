"""The figures of a finding under betting/2. They are those of betting/1, but for two.

The interval agrees with the verdict. Its end on the side where the claim would be false is the
least margin that the claim's own test proves. Its other end is betting/1's, moved to the threshold
if the two would contradict the bets against the claim. Each end may miss with chance alpha, so the
interval's level is 1 - 2 alpha, as is usual beside a one-sided test.

The units still needed allow for the exact test and for the t-test.
"""

import math

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.records.finding import Effect, Finding, ScoreEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, Claim
from fairtrial.proof.findings import finding_of
from fairtrial.proof.methods.betting_1.bettor import rows_to_win
from fairtrial.proof.methods.betting_1.effects import (
    count_unmeasured,
    effect_of,
    metric_effect,
    unclaimed_score,
)
from fairtrial.proof.methods.betting_1.gains import ClaimValues, UnitValues, count_runs
from fairtrial.proof.methods.betting_2.caps import worst_loss
from fairtrial.proof.methods.betting_2.referee import ExactReferee
from fairtrial.proof.methods.betting_2.uncapped import t_quantile
from fairtrial.proof.reasons import TestedClaim


def measure(terms: Terms, referee: ExactReferee, values: UnitValues) -> Finding:
    """Gives the finding on `values`, all of which `referee` has tested."""
    table = values.table
    results = []
    for claim in referee.claims:
        claim_values = values.by_claim[claim.name]
        effect = _agreeing_effect(terms, claim, claim_values, referee)
        if not claim.is_score:
            effect = metric_effect(claim, effect, values)
        elif claim.column != QUALITY:
            if claim.is_judged:
                effect = _without_means(effect, claim_values)
            unmeasured = count_unmeasured(table, claim_values)
            effect = ScoreEffect(**dict(effect), margin=claim.slack, unmeasured=unmeasured)
        elif table.tied is not None:
            effect = _without_means(effect, claim_values)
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
        units_needed=_units_needed(terms, referee, values),
    )


def _without_means(effect: Effect, values: ClaimValues) -> Effect:
    """A tie has no known value. A change over the known pairs alone would be mostly ties."""
    is_known = not np.isnan(values.baseline_runs + values.candidate_runs).any()
    difference = effect.difference if is_known else None
    return effect.model_copy(update={"baseline": None, "candidate": None, "difference": difference})


def _agreeing_effect(
    terms: Terms, claim: Claim, values: ClaimValues, referee: ExactReferee
) -> Effect:
    effect = effect_of(terms, claim, values.capped, referee.bets_on(claim))
    sign = 1 if claim.higher_is_better else -1  # that turns a difference into a gain
    wide_least, most = sorted((sign * effect.low, sign * effect.high))
    least = referee.least_gain(claim)
    threshold = -claim.slack

    if effect.status == "refuted":
        most = min(most, threshold)
        if least >= most:
            least = claim.gain_range[0]  # the early units proved what the later ones refuted
    else:
        most = max(most, threshold)
        least = min(least, most)
    if effect.status != "proven" and (values.capped.worst < -worst_loss(claim)).any():
        # The means that are shown count the overruns in full, and so must their interval.
        least = min(least, wide_least)

    low, high = sorted((sign * least, sign * most))
    # Adding 0.0 turns a negative zero, which would be shown with its sign, into zero.
    ends = {"low": low + 0.0, "high": high + 0.0}
    return effect.model_copy(update={**ends, "level": 1 - 2 * terms.goal.alpha})


def _units_needed(terms: Terms, referee: ExactReferee, values: UnitValues) -> int | None:
    """Estimates the further units for a pass, if they are like those so far, missing runs too."""
    if referee.verdict != "inconclusive":
        return None
    needed: list[int | None] = [1]
    for claim in referee.claims:
        claim_values = values.by_claim[claim.name]
        if referee.bets_on(claim).status == "open":
            needed.append(_units_to_prove(claim, claim_values.capped.worst, referee))
        if not referee.holds_uncapped(claim):
            needed.append(_units_for_t_test(claim_values, terms.goal.alpha))
    if None in needed:
        return None
    return max(units for units in needed if units is not None)


def _units_to_prove(claim: Claim, gains: Floats, referee: ExactReferee) -> int | None:
    loss = worst_loss(claim)
    if not loss:
        return None
    by_betting = rows_to_win(
        np.maximum(gains, -loss) + claim.slack,
        low=claim.slack - loss,
        high=claim.slack + claim.gain_range[1],
        gap=referee.bets_on(claim).shortfall,
    )
    if by_betting:
        by_betting += max(claim.skipped_units - referee.units, 0)
    estimates = [units for units in (by_betting, referee.units_to_exact_win(claim)) if units]
    return min(estimates, default=None)


def _units_for_t_test(values: ClaimValues, alpha: float) -> int | None:
    gains, known = values.uncapped.worst, values.uncapped.known
    units = len(gains)
    if not units or gains.mean() <= 0 or (known.baseline - known.candidate).sum() <= 0:
        return None
    ratio = float(t_quantile(alpha, max(units - 1, 1)) * gains.std() / gains.mean())
    return max(math.ceil(ratio * ratio) + 1 - units, 1)
