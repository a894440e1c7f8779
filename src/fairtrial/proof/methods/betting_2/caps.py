"""Raises the candidate's cap on a metric until runs that break the claim could refute it.

A claim on a metric is about capped runs. If the candidate's cap is below what the claim allows,
the capped claim is true whatever the candidate does, and winning the bet on it shows nothing.

    claim        the cap is too low when                  and is raised to
    guardrail    it is below the most that is allowed     that: the factor times the baseline's cap
    ceiling      it is below twice the ceiling            twice the ceiling
    lower        it is 0                                  the baseline's cap

The invariant is that a new cap depends on the terms alone, which are fixed before the first tested
run, so the bets stay valid. Raising a cap twice changes nothing, so a proposal may store the raised
one. Some claims have no sound cap, because no run has shown how large the metric can be. Those
stay unproven: see `is_provable`.

A bet can stake no more than its worst loss allows, and a whole run at its cap is a far worse loss
than paired runs show. So towards a pass each unit's overrun, the candidate's metric less what it is
compared with, is capped too: at twice the largest that was seen before the proof. That cap is left
out where none was seen, and where a limit makes the claim one about the true mean.
"""

from dataclasses import replace

from fairtrial.core.outcome import COST
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim

_CEILING_FACTOR = 2
_OVERRUN_FACTOR = 2
_LEAST_OVERRUN_CAP = 1 / 8  # of the candidate's cap, since at 0 the claim could not be false


def with_refutable_cap(terms: Terms, claim: Claim) -> Claim:
    """The claim with the cap under which betting/2 tests it."""
    if claim.is_score:
        return claim
    cap = claim.candidate_bound
    if claim.kind == "guardrail":
        cap = max(cap, claim.factor * claim.baseline_bound)
    elif claim.kind == "ceiling":
        cap = _cap_for_ceiling(terms, claim)
    elif not cap:
        cap = claim.baseline_bound
    return replace(claim, candidate_bound=cap, overrun_cap=_overrun_cap_of(terms, claim, cap))


def overrun_cap(largest: float, *, run_cap: float) -> float:
    """The most that an overrun counts for, given the largest so far and the candidate's cap."""
    return min(max(_OVERRUN_FACTOR * largest, _LEAST_OVERRUN_CAP * run_cap), run_cap)


def worst_loss(claim: Claim) -> float:
    """The most that one unit can count against a claim that has its caps."""
    if claim.overrun_cap is not None:
        return claim.overrun_cap
    if claim.kind == "ceiling":
        return max(claim.candidate_bound - claim.baseline_bound, 0)
    return -claim.gain_range[0]


def is_provable(claim: Claim) -> bool:
    """Whether some runs could prove a claim whose cap has been raised, and others refute it."""
    least_gain, greatest_gain = claim.gain_range
    return least_gain < 0 < greatest_gain


def _overrun_cap_of(terms: Terms, claim: Claim, run_cap: float) -> float | None:
    largest = terms.largest_overruns.get(claim.column)
    is_enforced = terms.candidate_enforced and claim.column == terms.goal.metric
    if largest is None or is_enforced or claim.kind == "ceiling":
        return None
    cap = overrun_cap(largest, run_cap=run_cap)
    return cap if cap < run_cap else None


def _cap_for_ceiling(terms: Terms, claim: Claim) -> float:
    ceiling = claim.baseline_bound
    cap = claim.candidate_bound
    # A ceiling below 1 on something that the candidate never did is most likely on the rate of an
    # event. Twice that ceiling would count one event as a small part of one, so the size of an
    # event must come from the baseline's runs. Dollars are no count of events.
    if not cap and ceiling < 1 and claim.column != COST:
        cap = terms.baseline_bound or 0.0
        if not cap:
            return 0.0
    return max(cap, _CEILING_FACTOR * ceiling)
