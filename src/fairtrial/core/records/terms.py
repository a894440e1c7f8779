"""What is fixed before a proof sees its first run, and the claims that follow from it."""

from functools import cached_property
from typing import Literal, NamedTuple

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


class Bounded(NamedTuple):
    """A claimed metric, with the baseline's and the candidate's bound on one run."""

    name: str
    old: float
    new: float
    kind: Literal["lower", "ceiling", "guardrail"]
    factor: float = 1.0  # the multiple of the baseline's that is allowed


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
    skipped: int = 0  # the first units, which set the bounds and so are no test of a metric

    @cached_property
    def metrics(self) -> list[Bounded]:
        """The goal's metric, then the guardrails. A ceiling stands in the baseline's place."""
        goal, own = self.goal, []
        if goal.metric is not None:
            old = goal.ceiling[1] if goal.ceiling else self.baseline_bound
            old = number(f"The baseline's bound on {goal.metric}", old)
            new = number(f"The candidate's bound on {goal.metric}", self.candidate_bound)
            own = [Bounded(goal.metric, old, new, "ceiling" if goal.ceiling else "lower")]
        rises = sorted(goal.guardrails.items())
        guards = (Bounded(n, *self.guard_bounds[n], "guardrail", 1 + rise) for n, rise in rises)
        return [*own, *guards]

    def claims(self) -> list[Claim]:
        """Quality, then the metrics. Refuses terms that no test could keep."""
        whole("The planned number of units", self.planned, low=1)
        if not 0 < self.goal.alpha < 1:
            raise InputError(
                f"alpha is {self.goal.alpha!r}, but it is a chance of error. "
                "Set it above 0 and below 1, such as 0.05."
            )
        quality = Claim(-1.0, 1.0, number("margin", self.goal.margin, high=1))
        # Capped at 0, a guardrail cannot be breached, and only its uncapped mean is left to check.
        return [quality] + [
            Claim(
                -each.new, each.factor * each.old, float(each.kind == "guardrail" and not each.new)
            )
            for each in self.metrics
        ]
