"""One system's recorded runs, sorted and summarised for `compare`.

A file may have a million rows, so runs are held as columns. Each array is indexed in one of three
ways: by *row*, in the file's order; by *run*, sorted by task and then by value; or by *task*,
sorted by name. Every figure is computed by run or by task, so shuffling a file changes none. Only
`looks`, for which the file's order is the order of the test, asks about rows.
"""

import operator
from bisect import bisect_left
from collections.abc import Mapping
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.comparison import System
from fairtrial.core.text import stored_text
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.table import ArmRuns
from fairtrial.readers.columns import normalized
from fairtrial.readers.results import SystemRuns
from fairtrial.readers.systems import LabelColumn

# Columns with no role that a report shows beside a run's output.
REMARK_COLUMNS = {
    "error": "error",
    **dict.fromkeys(("feedback", "explanation", "reason", "rationale", "comment"), "feedback"),
}


class RecordedRun(NamedTuple):
    """One row, for a report. An empty cell is NaN among the numbers, and absent otherwise."""

    scores: dict[str, float]  # quality too
    metrics: dict[str, float]
    cells: dict[str, object]  # its "output", "content", "feedback" and "error"


class FieldByTask(NamedTuple):
    """What one system's runs have in a column that may describe the task.

    Attributes:
        values: Each task's value, which is empty if all of its cells are.
        varies: Whether the scored runs of some task differ, if only in that a cell is blank.
        clash: A task with two values that are not blank, and those values, if there is one.
    """

    values: LabelColumn
    varies: bool
    clash: tuple[str, object, object] | None


class RecordedSystem:
    """A system's runs, in an order that is the same for any order of the rows in its file.

    Attributes:
        tasks: The names of the system's tasks, sorted.
        labels: Each run's task, and any group or output.
        quality_by_task: The mean of each task's known qualities, or NaN if it has none.
        unmarked_by_task: Likewise, for each column that may be a score and is not marked as one.
        fields: The columns that have no role, by name.
        summary: The system's means, as they are shown.
    """

    def __init__(self, runs: SystemRuns, baseline: "RecordedSystem | None" = None) -> None:
        self._task_names = runs.labels["task"]
        # Systems often have the same tasks in the same order, which need be sorted only once.
        if baseline and np.array_equal(baseline._task_names, self._task_names):
            self.tasks: list[str] = baseline.tasks
            task_of_run = baseline._task_of_row()
        else:
            self.tasks, task_of_run = sorted_names(self._task_names.tolist())
        # Floating-point sums depend on their order, so runs are sorted by task and then by value.
        sort_keys: list[Floats | Ints] = [task_of_run]
        if len(self.tasks) < len(task_of_run):
            sort_keys = [*_by_name(runs.scores), *_by_name(runs.values), task_of_run]
        order = np.lexsort(sort_keys)
        self.labels = {name: column[order] for name, column in runs.labels.items()}
        self._task_of_run = task_of_run[order]
        self._row_of_run = order
        self._values = {name: column[order] for name, column in runs.values.items()}
        self._scores = {name: column[order] for name, column in runs.scores.items()}
        self.fields = {name: self._by_task(column[order]) for name, column in runs.fields.items()}
        self._remarks = {
            REMARK_COLUMNS[normalized(name)]: column
            for name, column in runs.fields.items()
            if normalized(name) in REMARK_COLUMNS
        }

        task_means = {name: self._task_means(column) for name, column in self._values.items()}
        self.quality_by_task = task_means[QUALITY]
        self.unmarked_by_task = {
            name: self._task_means(column[order]) for name, column in runs.unmarked.items()
        }
        self.summary = self._summarise(runs.name, task_means)

    def tasks_in_file_order(self) -> list[str]:
        """The system's tasks, in the order of their first rows."""
        _, first_rows = np.unique(self._task_of_row(), return_index=True)
        return [self.tasks[position] for position in first_rows.argsort().tolist()]

    def tasks_with_later_runs(self) -> list[str]:
        """The tasks that have a row further down, after the rows of some other task."""
        task_of_row = self._task_of_row()
        positions = np.unique(task_of_row[~in_first_stretch(task_of_row)])
        return [self.tasks[position] for position in positions.tolist()]

    def arm_runs(
        self, positions: Ints, *, task_count: int, metrics: list[str], first_stretch_only: bool
    ) -> ArmRuns:
        """Gives the system's rows of a paired table, in which each task is one pair.

        `positions` places the system's own tasks among all `task_count`, with -1 for one that is
        left out. A task with fewer runs than is usual for the system, or with none, gets missing
        runs to make up the number.
        """
        included = positions[self._task_of_run] >= 0
        if first_stretch_only:
            included &= in_first_stretch(self._task_of_row())[self._row_of_run]
        task_of_known_run = positions[self._task_of_run[included]]
        runs_by_task = np.bincount(task_of_known_run, minlength=task_count)
        usual_runs = int(np.bincount(runs_by_task[runs_by_task > 0], minlength=1).argmax()) or 1
        shortfall = (usual_runs - runs_by_task).clip(0)
        task_of_run = np.append(task_of_known_run, np.repeat(np.arange(task_count), shortfall))

        def column(of_runs: Floats | None) -> Floats:
            values = np.full(len(task_of_run), np.nan)
            if of_runs is not None:
                values[: len(task_of_known_run)] = of_runs[included]
            return values

        scores = {QUALITY: self._values[QUALITY], **self._scores}
        return ArmRuns(
            pair=task_of_run,
            scores={name: column(values) for name, values in scores.items()},
            metrics={metric: column(self._values.get(metric)) for metric in metrics},
            late=np.zeros(len(task_of_run), dtype=np.bool_),
        )

    def output(self, task: str, *, best: bool) -> str | None:
        """The output of the system's best or worst run on a task, if outputs were recorded."""
        if "output" not in self.labels:
            return None
        rows = np.flatnonzero(self.labels["task"] == task)
        qualities = np.nan_to_num(self._values[QUALITY][rows], nan=0.5)
        texts = [stored_text(output) or "" for output in self.labels["output"][rows]]
        choose = max if best else min
        _, text = choose(zip(qualities, texts, strict=True))
        return text

    def runs_on(self, task: str) -> list[RecordedRun]:
        position = bisect_left(self.tasks, task)
        if self.tasks[position : position + 1] != [task]:
            return []
        start, stop = np.searchsorted(self._task_of_run, [position, position + 1])
        runs = []
        for run in range(start, stop):
            metrics = {name: float(column[run]) for name, column in self._values.items()}
            scores = {name: float(column[run]) for name, column in self._scores.items()}
            scores[QUALITY] = metrics.pop(QUALITY)
            cells = {name: column[run] for name, column in self.labels.items()}
            cells |= {name: column[self._row_of_run[run]] for name, column in self._remarks.items()}
            runs.append(RecordedRun(scores, metrics, cells))
        return runs

    def _by_task(self, cells: LabelColumn) -> FieldByTask:
        filled = cells != ""
        values = np.full(len(self.tasks), "", dtype=object)
        values[self._task_of_run[filled]] = cells[filled]
        differs = cells != values[self._task_of_run]
        clashes = differs & filled
        # The row of a run that failed often lacks everything but its ids.
        scored = ~np.isnan(self._values[QUALITY])
        if not clashes.any():
            return FieldByTask(values, varies=bool((differs & scored).any()), clash=None)
        run = clashes.argmax()
        task = self._task_of_run[run]
        return FieldByTask(values, varies=True, clash=(self.tasks[task], cells[run], values[task]))

    def _task_of_row(self) -> Ints:
        task_of_row = np.empty_like(self._task_of_run)
        task_of_row[self._row_of_run] = self._task_of_run
        return task_of_row

    def _task_means(self, column: Floats) -> Floats:
        counts = np.bincount(self._task_of_run, weights=~np.isnan(column))
        totals = np.bincount(self._task_of_run, weights=np.nan_to_num(column))
        return np.asarray(totals / np.where(counts, counts, np.nan))

    def _summarise(self, name: str, task_means: dict[str, Floats]) -> System:
        means = _overall_means(task_means)
        scores = {name: self._task_means(column) for name, column in self._scores.items()}
        quality = means.pop(QUALITY, None)
        return System(
            name=name,
            tasks=len(self.tasks),
            runs=len(self._task_of_run),
            empty_cells=int(np.isnan(self._values[QUALITY]).sum()),
            quality=quality,
            cost_usd=means.get(COST),
            latency_ms=means.get(LATENCY),
            tokens=means.get("tokens"),
            metrics=means,
            scores=_overall_means(scores),
        )


def _by_name(columns: Mapping[str, Floats]) -> list[Floats]:
    return [columns[name] for name in sorted(columns)]


def _overall_means(task_means: Mapping[str, Floats]) -> dict[str, float]:
    return {
        column: float(np.nanmean(values))
        for column, values in sorted(task_means.items())
        if not np.isnan(values).all()
    }


def sorted_names(names: list[str]) -> tuple[list[str], Ints]:
    """Returns the distinct names in order, and where each of `names` stands among them."""
    if all(map(operator.lt, names, islice(names, 1, None))):
        return list(names), np.arange(len(names))
    # Files are nearly sorted, so this is several times faster than a dict of a million names.
    order = np.array(sorted(range(len(names)), key=names.__getitem__), dtype=np.intp)
    in_order = np.array(names, dtype=object)[order]
    is_new = np.ones(len(names), dtype=np.bool_)
    is_new[1:] = in_order[1:] != in_order[:-1]
    positions = np.empty(len(names), dtype=np.intp)
    positions[order] = is_new.cumsum() - 1
    return in_order[is_new].tolist(), positions


def positions_in(distinct_names: list[str], names: list[str]) -> Ints:
    """Finds where each of `names` stands in `distinct_names`, or -1 if it is not there."""
    if names == distinct_names:
        return np.arange(len(names))
    position_of = dict(zip(distinct_names, range(len(distinct_names)), strict=True))
    return np.fromiter(map(position_of.get, names, repeat(-1)), dtype=np.intp, count=len(names))


def in_first_stretch(numbers: Ints) -> Flags:
    """Says of each number whether it is in the first unbroken stretch of its equals."""
    stretches = np.append(0, np.cumsum(numbers[1:] != numbers[:-1]))
    _, first_places, place_in_distinct = np.unique(numbers, return_index=True, return_inverse=True)
    return np.asarray(stretches == stretches[first_places][place_in_distinct])
