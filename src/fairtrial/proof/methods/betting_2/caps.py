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
"""

from dataclasses import replace

from fairtrial.core.outcome import COST
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim

_CEILING_FACTOR = 2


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
    return replace(claim, candidate_bound=cap)


def is_provable(claim: Claim) -> bool:
    """Whether some runs could prove a claim whose cap has been raised, and others refute it."""
    least_gain, greatest_gain = claim.gain_range
    return least_gain < 0 < greatest_gain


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
