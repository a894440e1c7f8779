"""What search decides and reports, as it is journaled."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairtrial.core.record import Record
from fairtrial.search.allocation import Allocation
from fairtrial.search.panel import Entrant, Offer


class Outlook(NamedTuple):
    """What a round is told of the study around it."""

    proof_units: int
    by_dollars: bool = True  # whether dollars, and not runs or time, are what will run out


class Forecast(NamedTuple):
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
    forecasts: dict[str, Forecast] = {}  # noqa: RUF012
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


@dataclass(frozen=True)
class Request:
    """What the experts are to be asked."""

    index: int
    count: int
    standings: list[Estimate]  # the baseline, then the leaders
    known: Container[str]  # configs in the race, or waiting for a place in it
    history: Callable[[], list[Estimate]]


Consult = Callable[[Request], Offer]
