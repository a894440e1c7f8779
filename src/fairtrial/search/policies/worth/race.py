"""What search knows: each config's outcomes, summed up to each rung of a ladder of task counts."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairtrial.core.records.search import Problem
from fairtrial.search.trials import PILOT_TASKS, TrialResult

LIFT = 0.1  # of a ceiling, added to its metric, which is modelled in ratios and may well be 0
_FIRST_RUNG, _GROWTH = 4, 1.45

# The columns of `Race.means`. The last three pair a lane with the baseline on the same tasks.
QUALITY, METRIC, BILL, CHANGE_SQUARED, SAVING_SQUARED, LOG_SCATTER = range(6)


@dataclass(eq=False)
class Lane:
    """One config's part in the race. It takes the tasks in order, so counts say which it has."""

    id: str
    config: dict[str, Any]
    row: int
    credit: dict[str, int] = field(default_factory=dict)
    asked: int = 0
    told: int = 0
    tasks: Any = field(default_factory=lambda: np.empty((0, 3)))  # by columns; NaN where unknown
    largest: dict[str, float] = field(default_factory=dict)  # of each metric, in one run
    totals: Counter[str] = field(default_factory=Counter)
    squares: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    runs: list[TrialResult] = field(default_factory=list)  # since its last rung


def ladder(tasks: int) -> list[int]:
    rungs = [_FIRST_RUNG, PILOT_TASKS]
    while rungs[-1] < tasks:
        rungs.append(round(rungs[-1] * max(_GROWTH, 2 - rungs[-1] / 100)))
    return [*(rung for rung in rungs if rung * 1.1 < tasks or rung == PILOT_TASKS < tasks), tasks]


class Race:
    """The lanes, the baseline's first. `level` is each lane's highest whole rung, or -1."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rungs = ladder(problem.tasks)
        self.baseline = Lane(problem.baseline_id, problem.baseline, 0)
        self.lanes = [self.baseline]
        self.by_id = {self.baseline.id: self.baseline}
        self._level = np.full(64, -1)
        self._means = np.zeros((64, len(self.rungs), 6))

    @property
    def level(self) -> Any:
        return self._level[: len(self.lanes)]

    @property
    def means(self) -> Any:
        """Lanes by rungs by columns."""
        return self._means[: len(self.lanes)]

    def enter(self, id: str, config: dict[str, Any], credit: Mapping[str, int]) -> None:
        if len(self.lanes) == len(self._level):
            self._level = np.concatenate([self._level, np.full_like(self._level, -1)])
            self._means = np.concatenate([self._means, np.zeros_like(self._means)])
        self.by_id[id] = Lane(id, config, len(self.lanes), dict(credit))
        self.lanes.append(self.by_id[id])

    def record(self, lane: Lane, run: TrialResult) -> list[TrialResult] | None:
        """Take a lane's next run. If that ends a rung, return the rung's runs."""
        lane.runs.append(run)
        level, repetitions = int(self._level[lane.row]) + 1, self.problem.repetitions
        lane.told = len(lane.tasks) + len(lane.runs) // repetitions
        if lane.told < self.rungs[level]:
            return None
        runs, lane.runs = lane.runs, []
        self._close(lane, runs, level)
        return runs

    def _close(self, lane: Lane, runs: list[TrialResult], level: int) -> None:
        scored = [run for run in runs if run.quality is not None]
        for name in {"quality"}.union(*(run.metrics for run in scored)):
            values: list[Any] = [
                r.quality if name == "quality" else r.metrics.get(name) for r in scored
            ]
            if values := [value for value in values if value is not None]:
                lane.totals[name] += math.fsum(values)  # type: ignore[assignment]
                lane.squares[name] += math.fsum(value * value for value in values)  # type: ignore[assignment]
                lane.counts[name] += len(values)
                lane.largest[name] = max(*values, lane.largest.get(name, 0.0))
        name = self.problem.goal.metric or ""
        # Unknown is never cheap.
        worst = max(each.largest.get(name, 0.0) for each in (lane, self.baseline))
        unknown = math.nan if lane is self.baseline else worst
        table = np.array(
            [
                (math.nan,) * 3
                if r.quality is None
                else (r.quality, r.metrics.get(name, unknown) if name else r.bill, r.bill)
                for r in runs
            ]
        )
        if ceiling := self.problem.goal.ceiling:
            table[:, METRIC] += LIFT * ceiling[1]
        if self.problem.repetitions > 1:
            table = _mean(table.reshape(-1, self.problem.repetitions, 3), 1, math.nan)
        lane.tasks = np.concatenate([lane.tasks, table])
        self._level[lane.row] = level
        self._means[lane.row, level, :3] = _mean(lane.tasks, 0, 0.0)
        others = [lane] if lane is not self.baseline else self.lanes
        if level <= self._level[0]:
            own = self.baseline.tasks[: self.rungs[level], :2]
            for each in (each for each in others if self._level[each.row] >= level):
                theirs = each.tasks[: len(own), :2]
                least = 0.01 * self._means[0, level, METRIC] + 1e-12
                logs = np.log((theirs[:, 1] + least) / (own[:, 1] + least))
                gaps = np.column_stack([theirs - own, logs - _mean(logs, 0, 0.0)])
                self._means[each.row, level, 3:] = _mean(gaps**2, 0, 0.0)


def _mean(values: Any, axis: int, empty: float) -> Any:
    known = ~np.isnan(values)
    if known.all():
        return values.sum(axis) / values.shape[axis]
    count = known.sum(axis)
    return np.where(count, values.sum(axis, where=known) / np.maximum(count, 1), empty)
