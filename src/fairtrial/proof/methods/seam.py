"""What the rest of fairtrial needs of a method of proof."""

from typing import Protocol

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import Stream
from fairtrial.core.goal import Goal
from fairtrial.proof.power import Power
from fairtrial.proof.scenario import Scenario


class Method(Protocol):
    """A test of claims, with its rule for bounds and its power. It is frozen once released."""

    name: str

    def bound(self, *, largest: float, limit: float | None) -> float:
        """The most that one run of a metric counts for, given an arm's largest run so far."""

    def fewest_units(self, goal: Goal) -> int:
        """The fewest units on which the candidate that the goal asks for could pass."""

    def smallest_margin(self, units: int, alpha: float) -> float | None:
        """The least round margin at which a candidate that matches the baseline passes."""

    def forecast(self, goal: Goal, units: int, scenario: Scenario, stream: Stream) -> Power:
        """The chance of a pass on `units` drawn from `scenario`."""

    def required_slack(
        self, error: Floats, *, alpha: float, units: int, worst_loss: Floats | float
    ) -> Floats:
        """By how much a claim must hold, at this standard error, to be proven half the time."""
