"""What is fixed before a proof sees its first run, and the claims that follow from it."""

from functools import cached_property
from typing import NamedTuple

from fairtrial.core.checks import number, whole
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.record import Record


class Claim(NamedTuple):
    """That the mean of a gain, from `low` to `high` on one unit, is above `-slack`.

    A gain is the candidate's advantage: the quality it adds, or the metric it saves.
    """

    low: float
    high: float
    slack: float = 0.0


class Terms(Record):
    """The goal, each arm's bound on one run of the minimized metric, and the units planned.

    A bound is enforced when a limit keeps every run within it in production too. With `grouped`
    a unit is a group of tasks.
    """

    goal: Goal
    baseline_bound: float | None = None
    candidate_bound: float | None = None
    baseline_enforced: bool = False
    candidate_enforced: bool = False
    guard_bounds: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    planned: int
    grouped: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        """The baseline's bound and the candidate's. A ceiling stands in the baseline's place."""
        if self.goal.ceiling is not None:
            return self.goal.ceiling[1], self.candidate_bound or 0.0
        return self.baseline_bound or 0.0, self.candidate_bound or 0.0

    def claims(self) -> list[Claim]:
        """Quality, any metric, any guardrails. Refuses terms that no test could keep."""
        whole("The planned number of units", self.planned, low=1)
        if not 0 < self.goal.alpha < 1:
            raise InputError(
                f"alpha is {self.goal.alpha!r}, but it is a chance of error. "
                "Set it above 0 and below 1, such as 0.05."
            )
        quality = Claim(-1.0, 1.0, number("margin", self.goal.margin, high=1))
        guards = [Claim(-new, factor * old) for _, factor, (old, new) in self.guards]
        if self.goal.metric is None:
            return [quality, *guards]
        if self.goal.ceiling is None:
            number(f"The baseline's bound on {self.goal.metric}", self.baseline_bound)
        number(f"The candidate's bound on {self.goal.metric}", self.candidate_bound)
        return [quality, Claim(-self.bounds[1], self.bounds[0]), *guards]

    @cached_property
    def guards(self) -> list[tuple[str, float, tuple[float, float]]]:
        """Each guardrail's metric, the multiple of the baseline's allowed, and its bounds."""
        rises = sorted(self.goal.guardrails.items())
        return [(name, 1 + rise, self.guard_bounds[name]) for name, rise in rises]
