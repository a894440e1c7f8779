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
    """Of a leg's config, before the leg has run. Shares are of the baseline's."""

    change: float
    change_doubt: float
    metric_share: float
    paid_share: float  # of the leg's bill
    worth: float


class Round(Record):
    """One decision. Each leg gives a config the tasks from `start` up to `stop`."""

    told: int  # how many outcomes it was made from
    outlook: Outlook
    offer: Offer | None = None
    allocation: Allocation | None = None  # of the slots that no outcome decides
    entrants: tuple[Entrant, ...] = ()
    legs: tuple[tuple[str, int, int], ...] = ()
    forecasts: dict[str, BatchForecast] = {}  # noqa: RUF012
    leader: str | None = None


class Estimate(Record):
    """How one config has done on search tasks.

    `quality` and `metrics` are its own means, with rough 95% `intervals`; a leader's are
    optimistic. `change` is the likely change from the baseline's quality, corrected for that and
    for which tasks it met.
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
    def of(cls, space: Space, goal: Goal, **more: Any) -> Self:
        described = space.describe()
        fixed = {name: described[name] for name in ("baseline", "dimensions")}
        return cls(goal=goal, baseline_id=space.baseline_id, **fixed, **more)
