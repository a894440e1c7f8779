"""The runs that a search asks for, and what it is told of them."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from fairtrial.core.records.search import Estimate

PILOT_TASKS = 10


class Trial(NamedTuple):
    """One run that search asks for."""

    config: str
    task: int
    repetition: int


class TrialResult(NamedTuple):
    """A run's outcome. With no quality it is missing. `paid` is the part of `bill` that was new.

    `scores` are the further scores that it reported. A run that `failed` has 0 on every score.
    """

    quality: float | None
    metrics: Mapping[str, float]
    bill: float = 0.0
    paid: float = 0.0
    scores: Mapping[str, float] = MappingProxyType({})
    failed: bool = False


@dataclass(frozen=True)
class ExpertRequest:
    """What the experts are to be asked."""

    index: int
    count: int
    standings: list[Estimate]  # the baseline, then the leaders
    known: Container[str]  # the ids of the configs that have been given tasks
    history: Callable[[], list[Estimate]]
