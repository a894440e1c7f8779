"""What a running study tells whoever watches it."""

import math
import time
from collections.abc import Callable
from typing import Any, Literal

from fairtrial.core.budget import Spent
from fairtrial.core.record import Record

_BUSY_MEMORY_SECONDS = 10


class Progress(Record):
    """Where a running study stands.

    Attributes:
        fraction: The part of this stage that is behind it.
        busy: The share of the workers' time that went to runs, over about the last ten seconds.
        quality_change: In a proof, the candidate's mean quality so far less the baseline's.
        metric_change: Likewise for the goal's `metric`, as a share of the baseline's.
    """

    stage: Literal["search", "proof", "check"]
    spent: Spent
    fraction: float
    leader: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    tried: int = 0
    units: int = 0
    stopping: bool = False
    workers: int = 1
    busy: float = 0.0
    quality_change: float | None = None
    metric: str | None = None
    metric_change: float | None = None


Watcher = Callable[[Progress], None]


class BusyShare:
    """An exponentially weighted mean over time of the share of workers that have a run."""

    def __init__(self) -> None:
        self._busy_seconds = 0.0
        self._seconds = 0.0
        self._added_at = time.monotonic()

    def add(self, share: float) -> None:
        """Take the share that was busy since the last call."""
        now = time.monotonic()
        elapsed = now - self._added_at
        decay = math.exp(-elapsed / _BUSY_MEMORY_SECONDS)
        self._busy_seconds = decay * self._busy_seconds + share * elapsed
        self._seconds = decay * self._seconds + elapsed
        self._added_at = now

    @property
    def share(self) -> float:
        return self._busy_seconds / self._seconds if self._seconds else 0.0
