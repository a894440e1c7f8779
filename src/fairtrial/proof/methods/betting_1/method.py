"""The method betting/1, as the rest of fairtrial sees it. Frozen: see the package's docstring."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim
from fairtrial.proof.methods.betting_1 import power
from fairtrial.proof.methods.betting_1.bettor import STAKES, StakeSettings
from fairtrial.proof.methods.betting_1.effects import measure
from fairtrial.proof.methods.betting_1.gains import unit_values
from fairtrial.proof.methods.betting_1.referee import Referee
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.table import PairedTable

_BOUND_FACTOR = 2  # times an arm's largest run so far
_BOUNDING_SHARE = 0.2  # of the units


class Betting1:
    """The `Method` of the first release."""

    name = "betting/1"
    stakes: StakeSettings = STAKES

    def judge(self, terms: Terms, claims: Sequence[Claim], table: PairedTable) -> Finding:
        referee = self.start(terms, claims)
        values = unit_values(referee.claims, table)
        referee.bet_on(values, stop_at_decision=False)
        return measure(terms, referee, values)

    def start(self, terms: Terms, claims: Sequence[Claim]) -> Referee:
        return Referee(
            [_as_tested(claim) for claim in claims],
            alpha=terms.goal.alpha,
            planned=terms.planned,
            stakes=self.stakes,
        )

    def bound(self, *, largest: float, limit: float | None) -> float:
        if limit is not None:
            return limit
        return _BOUND_FACTOR * largest

    def capped(self, terms: Terms, claims: Sequence[Claim]) -> list[Claim]:
        return list(claims)

    def obstacles(self, terms: Terms, claims: Sequence[Claim]) -> list[Reason]:
        return []

    def bounding_units(self, units: int) -> int:
        return max(round(units * _BOUNDING_SHARE), 1)

    def fewest_units(self, goal: Goal) -> int:
        # A candidate that saves may match the baseline's quality on every unit. One that claims
        # quality alone, or has no margin, must be better, and at best it wins every unit outright.
        gain = 0.0 if goal.minimize and goal.margin else 1.0
        cases = [(gain, goal.margin)]
        cases += [(0.0 if margin else 1.0, margin) for margin in goal.margins.values()]
        return max(
            power.fewest_units(gain=gain, margin=margin, alpha=goal.alpha, stakes=self.stakes)
            for gain, margin in cases
        )

    def smallest_margin(self, units: int, alpha: float) -> float | None:
        return power.smallest_margin(units, alpha=alpha, stakes=self.stakes)

    def proves(self, terms: Terms, claim: Claim, units: SimulatedUnits) -> Flags:
        (capped,) = self.capped(terms, [claim])
        if self.obstacles(terms, [claim]):
            return np.zeros(units.baseline.shape[1], dtype=np.bool_)
        return power.proves(_as_tested(capped), units, alpha=terms.goal.alpha, stakes=self.stakes)

    def widest_bound(self, margin: float) -> float:
        return margin

    def required_slack(
        self, error: Floats, *, alpha: float, units: int, worst_loss: Floats | float
    ) -> Floats:
        # SciPy is slow to import, and only search needs this: assessing a proof must not load it.
        from scipy.special import ndtri

        # A test by betting needs about 1.2 times what a z-test does.
        for_noise = -1.2 * ndtri(alpha) * error
        # However steady the gains, wealth grows by no more than the slack over the worst loss.
        for_growth = math.log(1 / alpha) / units * worst_loss
        return np.asarray(np.maximum(for_noise, 0.9 * for_growth))


def _as_tested(claim: Claim) -> Claim:
    """Gives slack to a guardrail whose runs are capped at 0, so that its bet is won.

    No capped run can breach such a guardrail. Only its uncapped mean is left to check.
    """
    if claim.kind == "guardrail" and not claim.candidate_bound:
        return replace(claim, slack=1.0)
    return claim
