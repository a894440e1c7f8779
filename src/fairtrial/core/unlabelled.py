"""`ft.Unlabelled`, and the inputs that it names once they have been read and counted."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from fairtrial.core.column_names import MINOR_ROLES, role_of
from fairtrial.core.errors import InputError
from fairtrial.core.tasks import Task, TaskSet, distinct_tasks

POOL = 5000  # unseen units that one command works with, however long the log is


@dataclass(frozen=True)
class Unlabelled:
    """Inputs with no labels, for a study's `held_out`. Only differing outputs need a label.

    Args:
        inputs: A file's path, or the inputs themselves, in any format that tasks may have.
        same: `same(first, second)` says that two outputs which are not equal must score alike.
        judge: `judge(task, first, second)` returns the quality of each, or None to skip the pair.
            Without one, people decide, with `fairtrial label`.
        labels: How many labels people are ready to give. The test aims to be decided by then.
    """

    inputs: str | os.PathLike[str] | Iterable[Any]
    _: KW_ONLY
    same: Callable[[Any, Any], Any] | None = None
    judge: Callable[[Any, Any, Any], Any] | None = None
    labels: int = 100


@dataclass(frozen=True, kw_only=True)
class InputLog:
    """The distinct inputs that are no search task, sorted by unit, and how they are compared."""

    tasks: tuple[Task, ...]
    repeats: int
    in_search: int  # distinct inputs that were left out, because search has them or their group
    same: Callable[[Any, Any], Any] | None
    judge: Callable[[Any, Any, Any], Any] | None
    labels: int

    def pool(self, in_use: frozenset[str] = frozenset()) -> tuple[Task, ...]:
        """The inputs whose ids are `in_use`, and those of the first `POOL` other units, by id.

        A unit's id is a hash, so the first are a fair sample.
        """
        units_in_use = {task.unit for task in self.tasks if task.id in in_use} if in_use else set()
        pool = []
        fresh_units: set[str] = set()
        for task in self.tasks:
            if task.unit not in units_in_use and task.unit not in fresh_units:
                if len(fresh_units) == POOL:
                    if not units_in_use:
                        break
                    continue
                fresh_units.add(task.unit)
            pool.append(replace(task, labelled=False, keeps_output=True))
        return tuple(sorted(pool, key=lambda task: task.id))


def split_inputs(
    labelled: Sequence[Any], contents: Sequence[Any], source: Unlabelled, group_by: str | None
) -> tuple[TaskSet, InputLog]:
    """Every labelled task goes to search, and the proof gets the inputs that are none of them."""
    search = distinct_tasks(labelled, "task", group_by) if labelled else ()
    distinct = distinct_tasks(contents, "unlabelled input", group_by)
    key = _key_of_shared_fields(search, distinct[0])
    search_keys = {key(task.content) for task in search}
    search_units = {task.unit for task in search}
    inputs = list(distinct)
    if search:
        inputs = [
            task
            for task in distinct
            if task.unit not in search_units and key(task.content) not in search_keys
        ]
    if not inputs:
        raise InputError(
            f"All {len(distinct):,} unlabelled inputs are also labelled tasks, or share a group "
            "with one, so none is left for a proof. Give inputs that search will not see."
        )
    if group_by is not None:
        inputs.sort(key=lambda task: task.unit)
    log = InputLog(
        tasks=tuple(inputs),
        repeats=len(contents) - len(distinct),
        in_search=len(distinct) - len(inputs),
        same=source.same,
        judge=source.judge,
        labels=source.labels,
    )
    search = tuple(replace(task, keeps_output=True) for task in search)
    return TaskSet(search=search, held_out=log.pool(), duplicates=len(labelled) - len(search)), log


def _key_of_shared_fields(search: Sequence[Task], example: Task) -> Callable[[Any], object]:
    """A key by which an input equals the labelled task that was made from it.

    The task has a label that the input lacks, and the input may have a time or an id of its own.
    So they are compared on the fields that both have, without ids and notes if the rest suffice.
    """
    shared = list(_fields(example.content))
    for task in search:
        shared = [name for name in shared if name in _fields(task.content)]
    major = [name for name in shared if role_of(str(name)) not in MINOR_ROLES]

    def key_on(names: Sequence[str]) -> Callable[[Any], object]:
        def key(content: Any) -> object:
            fields = _fields(content)
            return tuple(" ".join(str(fields.get(name)).casefold().split()) for name in names)

        return key

    for names in (major, shared):
        key = key_on(names)
        if names and 2 * len({key(task.content) for task in search}) > len(search):
            return key
    return repr


def _fields(content: Any) -> Mapping[Any, Any]:
    if type(content) is dict or isinstance(content, Mapping):
        return content
    return getattr(content, "__dict__", None) or {"input": content}
