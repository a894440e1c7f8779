"""Two systems' recorded runs on one list of tasks, and the units that those tasks form."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.draws import keyed_uniform, study_stream
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.engine.recorded.system import RecordedSystem, positions_in, sorted_names
from fairtrial.proof.table import PairedTable
from fairtrial.readers.systems import LabelColumn


class RecordedPair:
    """A baseline and a candidate on `tasks`. Their runs of any other task are left out.

    With `first_stretch_only`, so are the runs that stand apart from a task's first in the file.
    """

    def __init__(
        self,
        baseline: RecordedSystem,
        candidate: RecordedSystem,
        tasks: list[str],
        *,
        first_stretch_only: bool = False,
    ) -> None:
        self.baseline = baseline
        self.candidate = candidate
        self.tasks = tasks
        self.grouped = "group" in baseline.labels
        self._first_stretch_only = first_stretch_only
        self._baseline_positions = positions_in(tasks, baseline.tasks)
        self._candidate_positions = positions_in(tasks, candidate.tasks)

    def table(self, unit_of_task: Ints, goal: Goal) -> PairedTable:
        """Lays out the runs with each task as one pair."""
        baseline, candidate = (
            system.arm_runs(
                positions,
                task_count=len(self.tasks),
                metrics=goal.metrics,
                first_stretch_only=self._first_stretch_only,
            )
            for system, positions in self._arms()
        )
        return PairedTable(
            baseline=baseline,
            candidate=candidate,
            task_of_pair=np.arange(len(self.tasks)),
            unit_of_task=unit_of_task,
            exact_sums=False,
        )

    def qualities(self) -> list[Floats]:
        """The baseline's and the candidate's mean quality on each task, or NaN if it has none."""
        return self._on_tasks(self.baseline.quality_by_task, self.candidate.quality_by_task)

    def unmarked(self) -> dict[str, list[Floats]]:
        """Likewise, for each column of both that may be a score and is not marked as one."""
        of_baseline, of_candidate = self.baseline.unmarked_by_task, self.candidate.unmarked_by_task
        return {
            name: self._on_tasks(of_baseline[name], of_candidate[name])
            for name in sorted(of_baseline.keys() & of_candidate.keys())
        }

    def field_values(self, name: str) -> list[LabelColumn]:
        """The baseline's and the candidate's value in a field on each task, which may be empty."""
        columns = []
        for system, positions in self._arms():
            values = np.full(len(self.tasks), "", dtype=object)
            if name in system.fields:
                included = positions >= 0
                values[positions[included]] = system.fields[name].values[included]
            columns.append(values)
        return columns

    def unpaired_tasks(self) -> list[str]:
        """The tasks that only one of the two systems has run."""
        systems_by_task = np.zeros(len(self.tasks), dtype=np.intp)
        for _, positions in self._arms():
            systems_by_task[positions[positions >= 0]] += 1
        return [self.tasks[position] for position in np.flatnonzero(systems_by_task == 1)]

    @cached_property
    def unit_names(self) -> list[str]:
        """The name of each task's unit: its group, or else its own."""
        if not self.grouped:
            return self.tasks
        group_of_task: dict[str, str] = {}
        for system in (self.baseline, self.candidate):
            for task, group in zip(system.labels["task"], system.labels["group"], strict=True):
                first_group = group_of_task.setdefault(task, group)
                if first_group != group:
                    raise InputError(
                        f"Task {task!r} is in {first_group!r} and {group!r}. Give it one group."
                    )
        return [group_of_task[task] for task in self.tasks]

    def _on_tasks(self, *by_own_task: Floats) -> list[Floats]:
        """Moves each system's values from its own tasks to the pair's."""
        columns = []
        for own_values, (_, positions) in zip(by_own_task, self._arms(), strict=True):
            values = np.full(len(self.tasks), np.nan)
            included = positions >= 0
            values[positions[included]] = own_values[included]
            columns.append(values)
        return columns

    def _arms(self) -> list[tuple[RecordedSystem, Ints]]:
        return [
            (self.baseline, self._baseline_positions),
            (self.candidate, self._candidate_positions),
        ]


def all_tasks(baseline: RecordedSystem, candidate: RecordedSystem) -> list[str]:
    """Every task that either system has, sorted."""
    if candidate.tasks == baseline.tasks:
        return baseline.tasks
    return sorted({*baseline.tasks, *candidate.tasks})


def units_in_keyed_order(unit_names: list[str]) -> Ints:
    """Numbers each task's unit, in a random order that depends on the units' names alone."""
    keys, positions = sorted_names(unit_names)
    if not all(map(str.isascii, keys)):
        # A name from a file may hold a lone surrogate, which cannot be encoded as it is.
        keys = [name.encode(errors="backslashreplace").decode() for name in keys]
    draws = keyed_uniform(stream=study_stream(0), columns=["compare", keys])
    ranks = np.empty(len(keys), dtype=np.intp)
    ranks[np.argsort(draws, kind="stable")] = np.arange(len(keys))
    return ranks[positions]


def units_in_given_order(unit_names: Sequence[Hashable]) -> Ints:
    """Numbers each task's unit, in the order in which the units first appear."""
    number_of: dict[Hashable, int] = {}
    numbers = (number_of.setdefault(name, len(number_of)) for name in unit_names)
    return np.fromiter(numbers, dtype=np.intp, count=len(unit_names))
