"""The method betting/2, as the rest of fairtrial sees it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, Claim
from fairtrial.proof.methods.betting_1.gains import unit_values
from fairtrial.proof.methods.betting_1.method import Betting1
from fairtrial.proof.methods.betting_2 import power
from fairtrial.proof.methods.betting_2.caps import is_provable, with_refutable_cap
from fairtrial.proof.methods.betting_2.effects import measure
from fairtrial.proof.methods.betting_2.reasons import guardrails_like_scores, unprovable
from fairtrial.proof.methods.betting_2.referee import ExactReferee
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.reasons import OUTLOOK_CODES
from fairtrial.proof.table import PairedTable

_FIRST_METHOD = Betting1()  # whose rule for the cap on a run is kept
_MOST_MARGINS_LOST = 3  # by the users in a share


class Betting2:
    """The `Method` that ends every proof with a bound on the loss."""

    name = "betting/2"

    def judge(self, terms: Terms, claims: Sequence[Claim], table: PairedTable) -> Finding:
        referee = self.start(terms, claims)
        values = unit_values(referee.claims, table)
        referee.test(values, stop_at_decision=False)
        finding = measure(terms, referee, values)

        reasons = [*finding.reasons, *guardrails_like_scores(finding, table)]
        units_needed = finding.units_needed
        obstacles = self.obstacles(terms, claims)
        if obstacles and finding.verdict == "inconclusive":
            # No number of further units would help, so the obstacles replace that advice.
            others = [reason for reason in reasons if reason.code not in OUTLOOK_CODES]
            reasons = [*obstacles, *others]
            units_needed = None

        bound = max(0.0, -finding.quality.low)
        share = 0.0
        if finding.verdict != "fail" and all(
            referee.bets_on(claim).status == "proven" and referee.holds_uncapped(claim)
            for claim in referee.claims
            if claim.name != QUALITY
        ):
            share = 1.0 if finding.verdict == "pass" else safe_share(terms.goal.margin, bound)
        return finding.model_copy(
            update={
                "reasons": tuple(reasons),
                "units_needed": units_needed,
                "loss_bound": bound,
                "safe_share": share,
            }
        )

    def start(self, terms: Terms, claims: Sequence[Claim]) -> ExactReferee:
        tested = self.tested(terms, claims)
        return ExactReferee(tested, alpha=terms.goal.alpha, planned=terms.planned)

    def tested(self, terms: Terms, claims: Sequence[Claim]) -> list[Claim]:
        """The claims as the referee takes them."""
        tested = []
        for claim in self.capped(terms, claims):
            if claim.candidate_bound:
                tested.append(claim)
            else:
                # Every run would count as 0. No unit tests the claim, and so it stays open.
                tested.append(replace(claim, skipped_units=sys.maxsize))
        return tested

    def bound(self, *, largest: float, limit: float | None) -> float:
        return _FIRST_METHOD.bound(largest=largest, limit=limit)

    def capped(self, terms: Terms, claims: Sequence[Claim]) -> list[Claim]:
        return [with_refutable_cap(terms, claim) for claim in claims]

    def obstacles(self, terms: Terms, claims: Sequence[Claim]) -> list[Reason]:
        capped = self.capped(terms, claims)
        return [unprovable(terms, claim) for claim in capped if not is_provable(claim)]

    def bounding_units(self, units: int) -> int:
        return _FIRST_METHOD.bounding_units(units)

    def fewest_units(self, goal: Goal) -> int:
        # A candidate with a margin may match the baseline on every unit. One that has no margin
        # must be better, and at best it wins every unit outright.
        margins = [goal.margin, *goal.margins.values()]
        cases = [(0.0 if margin else 1.0, margin) for margin in margins]
        return max(power.fewest_units(gain, margin, goal.alpha) for gain, margin in cases)

    def smallest_margin(self, units: int, alpha: float) -> float | None:
        return power.smallest_margin(units, alpha)

    def proves(self, terms: Terms, claim: Claim, units: SimulatedUnits) -> Flags:
        (capped,) = self.capped(terms, [claim])
        if not is_provable(capped):
            return np.zeros(units.baseline.shape[1], dtype=np.bool_)
        return power.proves(capped, units, terms.goal.alpha)

    def widest_bound(self, margin: float) -> float:
        return _MOST_MARGINS_LOST * margin

    def required_slack(
        self, error: Floats, *, alpha: float, units: int, worst_loss: Floats | float
    ) -> Floats:
        # SciPy is slow to import, and only search needs this: assessing a proof must not load it.
        from scipy.special import ndtri

        # The exact test needs about 1.1 times what a z-test does, and the bets a little more.
        for_noise = -1.13 * ndtri(alpha) * error
        # However steady the gains, evidence grows by no more than the slack over the worst loss.
        for_growth = math.log(1 / alpha) / units * worst_loss
        return np.asarray(np.maximum(for_noise, 0.9 * for_growth))


def safe_share(margin: float, bound: float) -> float:
    """The share of traffic on which a loss of `bound` is a loss of `margin` overall, or 0."""
    if bound <= margin:
        return 1.0
    if round(bound - _MOST_MARGINS_LOST * margin, 12) > 0:
        return 0.0
    return margin / bound
