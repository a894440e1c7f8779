"""Chooses a round's batches, so that every rung gets the same share of the spend.

That is the rule of successive halving (Jamieson and Talwalkar, "Non-stochastic best arm
identification and hyperparameter optimization", 2016). Wrong estimates can then starve neither the
newcomers nor the leaders. Each rung puts forward its most promising config, and the rung that would
have spent the least with that batch is served. A rung with no promising config waits.

A costly expert may supply newcomers more slowly than the first rung could take them. The other
rungs are then held near its spend, or the whole budget would go to ranking its first few ideas.

Spend is what was really paid, so a config whose steps are stored takes little of its rung's share.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.search.policies.race.results import BASELINE, Results
from fairtrial.search.trials import TrialResult

_RUN_OVERHEAD = 0.03  # of the baseline's bill, added to every run's price: no run is quite free
_MOST_AHEAD = 2  # times the first rung's spend, while that rung waits for an expert


class Batches(NamedTuple):
    """The rows that move up a rung, and the number of configs that enter."""

    promoted: list[int]
    newcomers: int


class Schedule:
    """What each rung has spent, and what each config's next batch is likely to cost."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._dollars = np.zeros(len(results.rungs))  # of candidates, with repetitions averaged
        self._tasks = np.zeros(len(results.rungs))
        self._task_dollars: dict[int | None, float] = {}  # by row, in its latest batch
        self._open: dict[int, int] = {}  # the level of each candidate's unfinished batch, by row

    def start(self, row: int) -> None:
        """Note that a config has been given its next batch."""
        if row != BASELINE:
            self._open[row] = int(self._results.levels[row]) + 1

    def finish(self, row: int, batch: list[TrialResult]) -> None:
        if row == BASELINE:
            return
        level = self._open.pop(row)
        dollars = sum(run.paid for run in batch) / self._results.problem.repetitions
        self._dollars[level] += dollars
        self._tasks[level] += self._results.batch_size(level)
        self._task_dollars[row] = dollars / self._results.batch_size(level)

    def plan(
        self, promise: Floats, *, newcomers: int, more_to_come: bool, tasks: float, by_dollars: bool
    ) -> Batches:
        """Batches of about `tasks` tasks in all, with at most `newcomers` on the first rung."""
        results = self._results
        baseline_bill = float(results.means[BASELINE, results.levels[BASELINE], -1])
        dollar, task = 0.0, 1.0  # what each counts for, in runs of the baseline
        if by_dollars and baseline_bill > 0:
            dollar, task = 1 / baseline_bill, _RUN_OVERHEAD
        newcomer_dollars = self._dollars[0] / max(self._tasks[0], 1)

        def price(row: int | None, level: int) -> float:
            dollars = self._task_dollars.get(row, newcomer_dollars)
            return float(results.batch_size(level) * (dollars * dollar + task))

        spend = (self._dollars * dollar + self._tasks * task).tolist()
        for open_row, level in self._open.items():
            spend[level] += price(open_row, level)
        queues = self._queues(promise, newcomers)
        baseline_level = results.rungs.index(results.configs[BASELINE].tasks_asked)

        def spend_with_next_batch(level: int) -> float:
            # The first config to reach a rung takes the baseline with it.
            of_baseline = results.batch_size(level) * (level > baseline_level)
            return float(round(spend[level] + price(queues[level][0], level) + of_baseline, 9))

        chosen: list[int | None] = []
        while tasks > 0 and any(queues):
            waiting = [level for level, queue in enumerate(queues) if queue]
            level = min(waiting, key=spend_with_next_batch)
            if more_to_come and level and spend_with_next_batch(level) > _MOST_AHEAD * spend[0]:
                break
            row = queues[level].popleft()
            chosen.append(row)
            spend[level] += price(row, level)
            baseline_level = max(baseline_level, level)
            tasks -= results.batch_size(level)
        return Batches([row for row in chosen if row is not None], chosen.count(None))

    def _queues(self, promise: Floats, newcomers: int) -> list[deque[int | None]]:
        """For each rung, the configs that could move up to it, best first. None is a newcomer."""
        queues: list[deque[int | None]] = [deque() for _ in self._results.rungs]
        queues[0].extend([None] * newcomers)
        promising = np.flatnonzero(promise)
        promising = promising[np.argsort(-promise[promising], kind="stable")]
        next_levels = self._results.levels[promising] + 1
        for row, level in zip(promising.tolist(), next_levels.tolist(), strict=True):
            if level < len(queues) and row not in self._open:
                queues[level].append(row)
        return queues
