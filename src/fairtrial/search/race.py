"""What search knows: each config's outcomes, paired with the baseline's on the same tasks."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.goal import Goal
from fairtrial.core.record import Record


class Problem(Record):
    """What stays fixed during a search. Tasks are numbered from 0 in their keyed order."""

    goal: Goal
    tasks: int
    repetitions: int = 1
    seed: int = 0
    lookahead: int = 32
    baseline_id: str
    baseline: dict[str, Any]


class Trial(NamedTuple):
    """One run that search asks for."""

    config: str
    task: int
    repetition: int


@dataclass
class Lane:
    """One config's part in the race. It takes the tasks in order, so counts say which it has."""

    id: str
    config: dict[str, Any]
    row: int
    credit: dict[str, int] = field(default_factory=dict)
    asked: int = 0
    told: int = 0
    quality: list[float] = field(default_factory=list)  # by task; NaN where unknown
    metric: list[float] = field(default_factory=list)
    largest: float = 0.0  # of the minimized metric, in one run
    totals: dict[str, float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    runs: list[tuple[float | None, float | None]] = field(default_factory=list)  # of an open task

    def mean(self, name: str) -> float | None:
        return self.totals[name] / self.counts[name] if name in self.totals else None


class Sums(NamedTuple):
    """Sums over tasks, by lane: d is the quality difference, c its metric, b the baseline's."""

    n: NDArray[np.float64]
    d: NDArray[np.float64]
    dd: NDArray[np.float64]
    m: NDArray[np.float64]  # tasks on which the metric is paired
    c: NDArray[np.float64]
    b: NDArray[np.float64]
    cc: NDArray[np.float64]
    cb: NDArray[np.float64]
    bb: NDArray[np.float64]


class Race:
    """The lanes, the baseline's first. Its outcome on a task is told before any other lane's."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.baseline = Lane(problem.baseline_id, problem.baseline, 0)
        self.lanes = [self.baseline]
        self.by_id = {self.baseline.id: self.baseline}
        self._sums = np.zeros((64, len(Sums._fields)))

    @property
    def sums(self) -> Sums:
        return Sums(*self._sums[: len(self.lanes)].T)

    def enter(self, id: str, config: dict[str, Any], credit: Mapping[str, int]) -> None:
        if len(self.lanes) == len(self._sums):
            self._sums = np.concatenate([self._sums, np.zeros_like(self._sums)])
        self.by_id[id] = Lane(id, config, len(self.lanes), dict(credit))
        self.lanes.append(self.by_id[id])

    def record(self, config: str, quality: float | None, metrics: Mapping[str, float]) -> None:
        """Take the next run of `config`. A quality of None is a missing run."""
        lane = self.by_id[config]
        metric = metrics.get(self.problem.goal.minimize or "")
        if quality is not None:
            for name, value in (*metrics.items(), ("quality", quality)):
                lane.totals[name] = lane.totals.get(name, 0.0) + value
                lane.counts[name] += 1
            lane.largest = max(lane.largest, metric or 0.0)
            if metric is None and lane is not self.baseline:
                metric = max(lane.largest, self.baseline.largest)  # unknown is never cheap
        lane.runs.append((quality, metric))
        if len(lane.runs) == self.problem.repetitions:
            self._close_task(lane)

    def _close_task(self, lane: Lane) -> None:
        quality, c = (_mean(values) for values in zip(*lane.runs, strict=True))
        lane.runs.clear()
        lane.quality.append(quality)
        lane.metric.append(c)
        d, b = quality - self.baseline.quality[lane.told], self.baseline.metric[lane.told]
        lane.told += 1
        paired = (0, 0, 0) if math.isnan(d) else (1, d, d * d)
        costed = (0,) * 6 if math.isnan(c + b) else (1, c, b, c * c, c * b, b * b)
        self._sums[lane.row] += (*paired, *costed)


def _mean(values: tuple[float | None, ...]) -> float:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else math.nan
