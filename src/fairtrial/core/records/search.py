"""What search decides and reports, as it is journaled."""

from typing import Any, NamedTuple, Self

from fairtrial.core.allocation import Allocation
from fairtrial.core.goal import Goal
from fairtrial.core.record import Record
from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.space import Space


class Outlook(NamedTuple):
    """What a round is told of the study around it."""

    proof_units: int
    by_dollars: bool = True  # whether dollars, and not runs or time, are what will run out


class BatchForecast(NamedTuple):
    """Of a config, before a round's batch of its tasks has run. Shares are of the baseline's."""

    change: float
    change_doubt: float  # the standard deviation of that
    metric_share: float
    paid_share: float  # of the batch's bill
    worth: float


class Round(Record):
    """One decision. Each leg is a batch: a config, its first task, and one past its last."""

    told: int  # how many outcomes it was made from
    outlook: Outlook
    offer: Offer | None = None
    allocation: Allocation | None = None  # of the slots that no outcome decides
    entrants: tuple[Entrant, ...] = ()
    legs: tuple[tuple[str, int, int], ...] = ()
    forecasts: dict[str, BatchForecast] = {}  # noqa: RUF012 (only worth/1 recorded them)
    leader: str | None = None


class Estimate(Record):
    """How one config has done on search tasks.

    `quality` and `metrics` are its own means, with rough 95% `intervals`; a leader's are
    optimistic. `change` is the likely change from the baseline's quality, corrected for that and
    for which tasks it met. `largest` is over the scored runs on its first `tasks` tasks. It sets
    the proof's bounds, so `verify` checks it under any policy.
    """

    id: str
    config: dict[str, Any]
    tasks: int
    quality: float | None
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # of "quality", "change" and each metric
    largest: dict[str, float]  # of each metric, in one run
    change: float
    worth: float
    chance: float
    credit: dict[str, int]
    scores: dict[str, float] = {}  # noqa: RUF012 (its own mean of each further score)
    share_chance: float = 0.0  # of a pass, or else of a safe share of at least a half


class Problem(Record):
    """What stays fixed during a search. Tasks are numbered from 0 in their keyed order."""

    goal: Goal
    tasks: int
    repetitions: int = 1
    seed: int = 0
    lookahead: int = 32
    baseline_id: str
    baseline: dict[str, Any]
    dimensions: tuple[dict[str, Any], ...]  # as `Space.describe` gives them
    method: str = "betting/1"  # of the proof whose power the search aims at

    _released_fields = "goal tasks repetitions seed lookahead baseline_id baseline dimensions"

    @classmethod
    def of(cls, space: Space, goal: Goal, **fields: Any) -> Self:
        """The problem of searching `space`, with the other fields as given."""
        described = space.describe()
        return cls(
            goal=goal,
            baseline_id=space.baseline_id,
            baseline=described["baseline"],
            dimensions=described["dimensions"],
            **fields,
        )
