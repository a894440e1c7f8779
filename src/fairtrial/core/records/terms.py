"""What is fixed before a proof sees its first run. The claims follow from it."""

from fairtrial.core.goal import Goal
from fairtrial.core.record import Record


class Terms(Record):
    """The goal, the most that one run of each claimed metric counts for, and the units planned.

    `baseline_bound` and `candidate_bound` are on the goal's own metric. Such a bound is enforced
    when a limit keeps every run within it in production too. `guard_bounds` has the baseline's and
    the candidate's bound on each guardrail. With `grouped`, a unit is a group of tasks.

    `largest_overruns` has, for a metric, the most by which the candidate exceeded the baseline on
    any one task before the proof. A metric is left out if too few tasks have shown that.
    """

    goal: Goal
    baseline_bound: float | None = None
    candidate_bound: float | None = None
    baseline_enforced: bool = False
    candidate_enforced: bool = False
    guard_bounds: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    largest_overruns: dict[str, float] = {}  # noqa: RUF012
    planned: int
    grouped: bool = False
    skipped: int = 0  # the first units, which set the bounds and so are no test of a metric
    labels: int | None = None  # that are planned, if the inputs are unlabelled
    judged_scores: tuple[str, ...] = ()  # see `LabelPlan`
