"""Each config's results by task, up to the rung that it has reached.

Every config takes the tasks in the same order, one batch at a time, and a batch ends on a rung. So
a rung stands for one set of tasks, and two configs' results up to it are a paired comparison.
Results count only once their whole batch is in, and the baseline is never behind a candidate.

A result has one column for each score and one for each metric. The scores are quality and then
those in `Goal.margins`. The metrics are those that a claim is about, and last the bill.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.records.offers import Entrant
from fairtrial.core.records.search import Problem
from fairtrial.search.admission import baseline_entrant
from fairtrial.search.tally import Tally
from fairtrial.search.trials import PILOT_TASKS, TrialResult

BASELINE = 0  # its row
_FIRST_RUNG = 4  # tasks


def ladder(tasks: int) -> list[int]:
    """The task counts at which a config is judged: 4, 10, 20, 40 and so on, up to `tasks`."""
    rungs = [_FIRST_RUNG, PILOT_TASKS]
    while rungs[-1] < tasks:
        rungs.append(2 * rungs[-1])
    # A rung close to the top would leave a tiny last batch. The pilot must end on a rung.
    lower = [rung for rung in rungs if rung * 1.2 < tasks or rung == PILOT_TASKS < tasks]
    return [*lower, tasks]


class GrowingArray:
    """An array to which rows are appended, in amortized constant time."""

    def __init__(self, *row_shape: int, dtype: type = np.float64) -> None:
        self._buffer: np.ndarray = np.zeros((16, *row_shape), dtype=dtype)
        self._length = 0

    @property
    def rows(self) -> np.ndarray:
        """A view, through which the rows can also be changed."""
        return self._buffer[: self._length]

    def append(self, row: object) -> None:
        if self._length == len(self._buffer):
            self._buffer = np.concatenate([self._buffer, self._buffer])
        self._buffer[self._length] = row
        self._length += 1


@dataclass(eq=False)
class RacingConfig:
    """One config in the race."""

    entrant: Entrant
    row: int
    tasks_asked: int = 0
    tally: Tally = field(default_factory=Tally)
    open_batch: list[TrialResult] = field(default_factory=list)  # the results since its last rung


class Results:
    """The results of every config that has entered, by its row."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rungs = ladder(problem.tasks)
        self.metric_names = list(dict.fromkeys(problem.goal.metrics))
        self.score_columns = 1 + len(problem.goal.margins)
        self.columns = self.score_columns + len(self.metric_names) + 1
        self.configs: list[RacingConfig] = []
        self.by_id: dict[str, RacingConfig] = {}
        self._levels = GrowingArray(dtype=np.intp)
        self._means = GrowingArray(len(self.rungs), self.columns)
        # For each rung, the rows that have reached it, and their batches as tasks by columns.
        self._members = [GrowingArray(dtype=np.intp) for _ in self.rungs]
        self._batches = [
            GrowingArray(self.batch_size(level), self.columns) for level in range(len(self.rungs))
        ]
        self.add(baseline_entrant(problem))

    @property
    def levels(self) -> Ints:
        """For each config, the index of the highest rung that it has completed, or -1."""
        return self._levels.rows

    @property
    def tasks_done(self) -> Ints:
        return np.array([*self.rungs, 0])[self.levels]

    @property
    def means(self) -> Floats:
        """Configs by rungs by columns. A rung that has not been reached holds zeros."""
        return self._means.rows

    def batch_size(self, level: int) -> int:
        """The number of tasks that take a config up to this rung from the one below."""
        return self.rungs[level] - (self.rungs[level - 1] if level else 0)

    def batches(self, level: int) -> tuple[Ints, Floats]:
        """The rows that have reached this rung, the baseline's first, and the batch of each."""
        return self._members[level].rows, self._batches[level].rows

    def add(self, entrant: Entrant) -> None:
        config = RacingConfig(entrant, row=len(self.configs))
        self.configs.append(config)
        self.by_id[entrant.id] = config
        self._levels.append(-1)
        self._means.append(0)

    def record(self, config: RacingConfig, result: TrialResult) -> list[TrialResult] | None:
        """Take a config's next result. If that completes a batch, return the batch's results."""
        config.open_batch.append(result)
        level = int(self.levels[config.row]) + 1
        size = self.batch_size(level)
        if len(config.open_batch) < size * self.problem.repetitions:
            return None
        batch = config.open_batch
        config.open_batch = []
        config.tally.add(batch)

        by_task = self._by_task(config, batch, level)
        self._members[level].append(config.row)
        self._batches[level].append(by_task)
        earlier_total = (self.rungs[level] - size) * self.means[config.row, level - 1]
        self.means[config.row, level] = (earlier_total + by_task.sum(axis=0)) / self.rungs[level]
        self.levels[config.row] = level
        return batch

    def _by_task(self, config: RacingConfig, batch: list[TrialResult], level: int) -> Floats:
        """A batch as tasks by columns, each a mean over the repetitions."""
        runs = np.array([self._columns_of(config, result) for result in batch])
        unknown = np.isnan(runs)
        if unknown.any():
            # An outage says nothing of a config, so its own mean stands in for the run.
            known_runs = (~unknown).sum(axis=0)
            stand_in = np.nansum(runs, axis=0) / np.maximum(known_runs, 1)
            if level:
                stand_in = np.where(known_runs, stand_in, self.means[config.row, level - 1])
            runs = np.where(unknown, stand_in, runs)
        by_repetition = runs.reshape(-1, self.problem.repetitions, self.columns)
        return np.asarray(by_repetition.sum(axis=1) / self.problem.repetitions)

    def _columns_of(self, config: RacingConfig, result: TrialResult) -> list[float]:
        """One run's values. As in the proof, what a run does not report counts against a pass."""
        if result.quality is None:
            return [math.nan] * self.columns
        is_baseline = config.row == BASELINE
        values = [result.quality]
        for score in self.problem.goal.margins:
            unreported = 1.0 if is_baseline else 0.0
            values.append(0.0 if result.failed else result.scores.get(score, unreported))
        for metric in self.metric_names:
            if metric in result.metrics:
                values.append(result.metrics[metric])
            elif is_baseline:
                values.append(math.nan)
            else:
                tallies = (config.tally, self.configs[BASELINE].tally)
                values.append(max(tally.largest.get(metric, 0.0) for tally in tallies))
        return [*values, result.bill]
