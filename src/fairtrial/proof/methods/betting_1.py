"""The method betting/1."""

import math

import numpy as np
from scipy.special import ndtri

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import Stream
from fairtrial.core.goal import Goal
from fairtrial.proof import power
from fairtrial.proof.scenario import Scenario


class Betting1:
    name = "betting/1"

    def bound(self, *, largest: float, limit: float | None) -> float:
        return 2 * largest if limit is None else limit

    def fewest_units(self, goal: Goal) -> int:
        return power.fewest_units(goal) if goal.minimize else power.least_possible_units(goal)

    def smallest_margin(self, units: int, alpha: float) -> float | None:
        return power.smallest_margin(units, alpha)

    def forecast(self, goal: Goal, units: int, scenario: Scenario, stream: Stream) -> power.Power:
        return power.forecast(goal, units, scenario, stream)

    def required_slack(
        self, error: Floats, *, alpha: float, units: int, worst_loss: Floats | float
    ) -> Floats:
        # However steady the gains, wealth grows by no more than the slack over the worst loss.
        least = math.log(1 / alpha) / units * worst_loss
        # A test by betting needs about 1.2 times what a z-test does.
        return np.asarray(np.maximum(-1.2 * ndtri(alpha) * error, 0.9 * least))
