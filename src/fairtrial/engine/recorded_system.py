"""One system's recorded runs, sorted and summarised for `compare`."""

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.comparison import System
from fairtrial.core.text import stored_text
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.table import ArmRuns
from fairtrial.readers.results import SystemRuns


class RecordedSystem:
    """A system's runs, in an order that is the same for any order of the rows in its file.

    Attributes:
        tasks: The names of the system's tasks, sorted.
        labels: Each run's task, and any group or output.
        quality_by_task: The mean of each task's known qualities, or NaN if it has none.
        summary: The system's means, as they are shown.
    """

    def __init__(self, runs: SystemRuns) -> None:
        task_names = runs.labels["task"].tolist()
        # Unlike a set, a dict keeps the file's order, and a list that is nearly sorted sorts fast.
        self.tasks = sorted(dict.fromkeys(task_names))
        task_of_run = positions_in(self.tasks, task_names)
        # Floating-point sums depend on their order, so runs are sorted by task and then by value.
        order = np.lexsort([*(runs.values[name] for name in sorted(runs.values)), task_of_run])
        self.labels = {name: column[order] for name, column in runs.labels.items()}
        self._task_of_run = task_of_run[order]
        self._values = {name: column[order] for name, column in runs.values.items()}

        task_means = {name: self._task_means(column) for name, column in self._values.items()}
        self.quality_by_task = task_means[QUALITY]
        self.summary = self._summarise(runs.name, task_means)

    def arm_runs(self, positions: Ints, *, task_count: int, metrics: list[str]) -> ArmRuns:
        """Gives the system's rows of a paired table, in which each task is one pair.

        `positions` places the system's own tasks among all `task_count`. A task with fewer runs
        than is usual for the system, or with none, gets missing runs to make up the number.
        """
        runs_by_task = np.bincount(self._task_of_run)
        usual_runs = np.bincount(runs_by_task).argmax()
        shortfall = np.full(task_count, usual_runs)
        shortfall[positions] -= runs_by_task
        task_of_missing_run = np.repeat(np.arange(task_count), shortfall.clip(0))
        task_of_run = np.append(positions[self._task_of_run], task_of_missing_run)

        def column(name: str) -> Floats:
            values = np.full(len(task_of_run), np.nan)
            if name in self._values:
                values[: len(self._task_of_run)] = self._values[name]
            return values

        return ArmRuns(
            pair=task_of_run,
            scores={QUALITY: column(QUALITY)},
            metrics={metric: column(metric) for metric in metrics},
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

    def _task_means(self, column: Floats) -> Floats:
        counts = np.bincount(self._task_of_run, weights=~np.isnan(column))
        totals = np.bincount(self._task_of_run, weights=np.nan_to_num(column))
        return np.asarray(totals / np.where(counts, counts, np.nan))

    def _summarise(self, name: str, task_means: dict[str, Floats]) -> System:
        means = {
            column: float(np.nanmean(values))
            for column, values in sorted(task_means.items())
            if not np.isnan(values).all()
        }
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
        )


def positions_in(distinct_names: list[str], names: list[str]) -> Ints:
    """Finds where each of `names` stands in `distinct_names`."""
    if names == distinct_names:
        return np.arange(len(names))
    position_of = dict(zip(distinct_names, range(len(distinct_names)), strict=True))
    return np.fromiter(map(position_of.__getitem__, names), dtype=np.intp, count=len(names))
