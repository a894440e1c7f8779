"""A study's tasks compared by their columns: with each other, and with tasks seen before."""

from collections.abc import Sequence, Set
from functools import cached_property

from fairtrial.core.collector import collector_paused
from fairtrial.core.fingerprints import Fingerprint, Fingerprinter, matching
from fairtrial.core.former_ids import formerly_among
from fairtrial.core.near_copies import columns_of, equal_sets, essences_in, major_columns
from fairtrial.core.tasks import Task, TaskSet


class TaskIndex:
    """Reads every task once, and answers what the ledger of looks needs to know.

    `copies` has each set of near-copies. If `group_by` names the very id that tells them apart,
    the user has said that they are different tasks. They are then in `declared_different`.
    """

    @collector_paused()
    def __init__(self, tasks: TaskSet, group_by: str | None) -> None:
        self._tasks = sorted((*tasks.search, *tasks.held_out), key=lambda task: task.id)
        self._columns = {task.id: columns_of(task.content) for task in self._tasks}
        self._major = major_columns(list(self._columns.values()))
        self.copies = self._find_copies()
        self.declared_different: list[list[Task]] = []
        is_grouped_by_id = len({task.unit for task in self._tasks}) == len(self._tasks)
        if self.copies and group_by is not None and is_grouped_by_id:
            self._major = major_columns(list(self._columns.values()), subject=group_by)
            found, self.copies = self.copies, self._find_copies()
            if not self.copies:
                self.declared_different = found
        self._recognized: dict[frozenset[str], set[str]] = {}
        self._last_known: list[Fingerprint] = []
        self._last_matched: set[str] = set()

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._columns

    def fingerprint(self, task_id: str) -> Fingerprint:
        return self._fingerprinter(self._columns[task_id])

    @collector_paused()
    def ids_matching(self, known: Sequence[Fingerprint]) -> set[str]:
        """The ids of the tasks that are one of the `known` tasks."""
        if not known:
            return set()
        # A freeze asks this several times, and each answer takes a pass over every task.
        if known != self._last_known:
            positions = matching(self._fingerprints, known)
            self._last_matched = {self._tasks[position].id for position in positions}
            self._last_known = list(known)
        return set(self._last_matched)

    def ids_formerly(self, ids: Set[str]) -> set[str]:
        """The ids of the tasks that had one of these ids before an edit."""
        ids = frozenset(ids)
        if ids and ids not in self._recognized:
            essential = {name for known in self._fingerprints for name in known.essential}
            contents = [task.content for task in self._tasks]
            positions = formerly_among(contents, essential, ids)
            self._recognized[ids] = {self._tasks[position].id for position in positions}
        return self._recognized.get(ids, set())

    def differing_columns(self, copies: Sequence[Task]) -> list[str]:
        """The columns in which these near-copies differ by more than case and spacing."""
        columns = [self._columns[task.id] for task in copies]
        names = {name for task in columns for name in task}
        return sorted(name for name in names if len({task.get(name) for task in columns}) > 1)

    @cached_property
    @collector_paused()
    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(list(self._columns.values()), self._major)

    @cached_property
    def _fingerprints(self) -> list[Fingerprint]:
        return [self.fingerprint(task.id) for task in self._tasks]

    def _find_copies(self) -> list[list[Task]]:
        essences = essences_in(list(self._columns.values()), self._major)
        return [[self._tasks[position] for position in copies] for copies in equal_sets(essences)]
