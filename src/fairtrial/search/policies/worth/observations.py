"""What has been observed of each config, as means up to each rung of a ladder of task counts.

Every config takes the tasks in the same order, one batch at a time, and a batch ends on a rung. So
a rung stands for one set of tasks, and two configs' means at that rung are a paired comparison.
Results count only once their whole batch is in. A batch that ended between rungs would never count.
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

# A metric is modelled in ratios, and one under a ceiling may well be 0. This share of the ceiling
# is therefore added to it.
CEILING_OFFSET = 0.1

_FIRST_RUNG = 4  # tasks
_MIN_GROWTH = 1.45  # from one rung to the next; the lowest rungs nearly double
_INITIAL_ROWS = 64  # of the arrays, which double when they are full

# The columns of `Observations.means`. `ConfigHistory.by_task` has the first three.
QUALITY = 0
METRIC = 1  # the goal's metric, or the bill if the goal has none
BILL = 2
SQUARED_CHANGE = 3  # the squared difference from the baseline's quality on the same task
SQUARED_SAVING = 4  # the squared difference from the baseline's metric on the same task
LOG_RATIO_VARIANCE = 5  # over tasks, of the log of the metric's ratio to the baseline's
_MEASURED_COLUMNS = 3
_COLUMNS = 6


@dataclass(eq=False)
class ConfigHistory:
    """One config's results. `by_task` has a row for each task, with NaN where it is unknown."""

    entrant: Entrant
    row: int  # in the arrays of `Observations`
    tasks_asked: int = 0
    by_task: Floats = field(default_factory=lambda: np.empty((0, _MEASURED_COLUMNS)))
    # Tasks by the scores in `Goal.margins`. It stays empty if there are none.
    scores_by_task: Floats = field(default_factory=lambda: np.empty((0, 0)))
    tally: Tally = field(default_factory=Tally)
    open_batch: list[TrialResult] = field(default_factory=list)  # the results since its last rung

    @property
    def tasks_done(self) -> int:
        return len(self.by_task)

    @property
    def is_idle(self) -> bool:
        """Whether every task that it was given has come back."""
        return self.tasks_asked == self.tasks_done


def ladder(tasks: int) -> list[int]:
    """The task counts at which a config is judged: 4, 10, 19, 34, 56, 81 and so on, to `tasks`."""
    rungs = [_FIRST_RUNG, PILOT_TASKS]
    while rungs[-1] < tasks:
        growth = max(_MIN_GROWTH, 2 - rungs[-1] / 100)
        rungs.append(round(rungs[-1] * growth))
    # A rung within a tenth of the top would leave a tiny last batch. The pilot must end on a rung.
    lower = [rung for rung in rungs if rung * 1.1 < tasks or rung == PILOT_TASKS < tasks]
    return [*lower, tasks]


class Observations:
    """The history of every config that has entered. Row 0 is the baseline."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rungs = ladder(problem.tasks)
        self.baseline = ConfigHistory(baseline_entrant(problem), row=0)
        self.histories = [self.baseline]
        self.by_id = {problem.baseline_id: self.baseline}
        self._levels = np.full(_INITIAL_ROWS, -1)
        self._means = np.zeros((_INITIAL_ROWS, len(self.rungs), _COLUMNS))

    @property
    def levels(self) -> Ints:
        """For each config, the index of the highest rung that it has completed, or -1."""
        return self._levels[: len(self.histories)]

    @property
    def means(self) -> Floats:
        """Configs by rungs by columns. A rung that has not been reached holds zeros."""
        return self._means[: len(self.histories)]

    @property
    def baseline_means(self) -> Floats:
        """The baseline's columns, over all the tasks that it has completed."""
        means: Floats = self._means[0, self._levels[0]]
        return means

    def add(self, entrant: Entrant) -> None:
        row = len(self.histories)
        if row == len(self._levels):
            self._levels = np.concatenate([self._levels, np.full_like(self._levels, -1)])
            self._means = np.concatenate([self._means, np.zeros_like(self._means)])
        history = ConfigHistory(entrant, row)
        self.histories.append(history)
        self.by_id[entrant.id] = history

    def record(self, history: ConfigHistory, result: TrialResult) -> list[TrialResult] | None:
        """Take a config's next result. If that completes a batch, return the batch's results."""
        history.open_batch.append(result)
        level = int(self._levels[history.row]) + 1
        tasks_told = history.tasks_done + len(history.open_batch) // self.problem.repetitions
        if tasks_told < self.rungs[level]:
            return None
        batch = history.open_batch
        history.open_batch = []
        self._complete_rung(history, batch, level)
        return batch

    def _complete_rung(self, history: ConfigHistory, batch: list[TrialResult], level: int) -> None:
        history.tally.add(batch)
        history.by_task = np.concatenate([history.by_task, self._task_rows(history, batch)])
        if self.problem.goal.margins:
            earlier_rows = history.scores_by_task.reshape(-1, len(self.problem.goal.margins))
            new_rows = self._score_rows(history, batch)
            history.scores_by_task = np.concatenate([earlier_rows, new_rows])
        self._levels[history.row] = level
        self._means[history.row, level, :_MEASURED_COLUMNS] = _known_mean(history.by_task)

        # The paired columns are filled when the later of a config and the baseline reaches a rung.
        if history is self.baseline:
            for other in self.histories:
                if self._levels[other.row] >= level:
                    self._pair_with_baseline(other, level)
        elif level <= self._levels[0]:
            self._pair_with_baseline(history, level)

    def _task_rows(self, history: ConfigHistory, batch: list[TrialResult]) -> Floats:
        """A batch as tasks by quality, metric and bill, each a mean over the repetitions."""
        goal = self.problem.goal
        metric = goal.metric
        if metric is None or history is self.baseline:
            unreported = math.nan
        else:
            # Unknown is never cheap: a candidate's run that lacks the metric counts as the dearest.
            tallies = (history.tally, self.baseline.tally)
            unreported = max(tally.largest.get(metric, 0.0) for tally in tallies)

        rows = []
        for result in batch:
            if result.quality is None:
                rows.append((math.nan, math.nan, math.nan))
            elif metric is None:
                rows.append((result.quality, result.bill, result.bill))
            else:
                rows.append((result.quality, result.metrics.get(metric, unreported), result.bill))
        table = np.array(rows)
        if goal.ceiling:
            _, ceiling = goal.ceiling
            table[:, METRIC] += CEILING_OFFSET * ceiling
        if self.problem.repetitions == 1:
            return table
        by_repetition = table.reshape(-1, self.problem.repetitions, _MEASURED_COLUMNS)
        return _known_mean(by_repetition, axis=1, if_none=math.nan)

    def _score_rows(self, history: ConfigHistory, batch: list[TrialResult]) -> Floats:
        """A batch as tasks by claimed scores, each a mean over the repetitions."""
        scores = self.problem.goal.margins
        # The proof counts a score that a run lacks against the candidate.
        unreported = 1.0 if history is self.baseline else 0.0
        table = np.zeros((len(batch), len(scores)))
        for row, result in enumerate(batch):
            if result.quality is None:
                table[row] = math.nan
            elif not result.failed:
                table[row] = [result.scores.get(score, unreported) for score in scores]
        by_repetition = table.reshape(-1, self.problem.repetitions, len(scores))
        return _known_mean(by_repetition, axis=1, if_none=math.nan)

    def _pair_with_baseline(self, history: ConfigHistory, level: int) -> None:
        tasks = self.rungs[level]
        baseline = self.baseline.by_task[:tasks, :BILL]
        candidate = history.by_task[:tasks, :BILL]
        # A hundredth of the baseline's mean keeps the logarithm finite where a run was free.
        floor = 0.01 * self._means[0, level, METRIC] + 1e-12
        log_ratios = np.log((candidate[:, METRIC] + floor) / (baseline[:, METRIC] + floor))
        deviations = np.column_stack([candidate - baseline, log_ratios - _known_mean(log_ratios)])
        self._means[history.row, level, _MEASURED_COLUMNS:] = _known_mean(deviations**2)


def _known_mean(values: Floats, *, axis: int = 0, if_none: float = 0.0) -> Floats:
    """The mean of the values that are not NaN, or `if_none` where all are."""
    known = ~np.isnan(values)
    if known.all():
        return np.asarray(values.sum(axis) / values.shape[axis])
    counts = known.sum(axis)
    return np.where(counts, values.sum(axis, where=known) / np.maximum(counts, 1), if_none)
