"""Where each arm's money goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class SpendShare(NamedTuple):
    """What a run of each arm spends on one step or one model, on average."""

    name: str | None  # None for what is in no step, or in no metered model call
    baseline: float
    candidate: float


@dataclass(frozen=True, kw_only=True)
class SpendBreakdown:
    """Each list adds up to the arms' means, and is empty if it would have no named part."""

    metric: str  # dollars, unless no run has a cost
    by_step: Sequence[SpendShare]
    by_model: Sequence[SpendShare]
    scorer: SpendShare | None  # which is spent besides
    tasks: int
    unknown_runs: int  # that lack the metric, and are left out
