"""`ft.Unlabelled`, and the inputs that it names once they have been read and counted."""

import heapq
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import filterfalse
from typing import Any

from fairtrial.core.column_names import MINOR_ROLES, role_of
from fairtrial.core.errors import InputError
from fairtrial.core.records.labels import ScoreSource
from fairtrial.core.tasks import Task, TaskSet, distinct_contents, distinct_tasks

POOL = 5000  # unseen units that one command works with, however long the log is
_EXAMPLES = 100  # inputs that show which fields a log fills
_EMPTY = ("", "none", "nan", "<na>")  # as text


@dataclass(frozen=True)
class Unlabelled:
    """Inputs with no labels, for a study's `held_out`. Only differing outputs need a label.

    Args:
        inputs: A file's path, or the inputs themselves, in any format that tasks may have.
        same: `same(first, second)` says that two outputs which are not equal must score alike.
        judge: `judge(task, first, second)` returns the quality of each, or None to skip the pair.
            Without one, people decide, with `fairtrial label`.
        scored_by: Who gives each score in the study's `margins`. The "agent" reports it in its
            `Outcome`. The "scorer" is the study's, which is then called on every run with an input
            that has no label. The "judge" returns an `Outcome` for each output.
        labels: How many labels people are ready to give. The test aims to be decided by then.
    """

    inputs: str | os.PathLike[str] | Iterable[Any]
    _: KW_ONLY
    same: Callable[[Any, Any], Any] | None = None
    judge: Callable[[Any, Any, Any], Any] | None = None
    scored_by: Mapping[str, ScoreSource] | None = None
    labels: int = 100


@dataclass(frozen=True, kw_only=True)
class InputLog:
    """The distinct inputs that are no search task, and how their outputs are compared.

    A log may have millions, so only those of a pool are made into tasks.
    """

    contents: Mapping[str, Any]  # by id
    groups: Mapping[str, str] | None  # each input's unit by its id, with `group_by`
    repeats: int
    in_search: int  # distinct inputs that were left out, because search has them or their group
    same: Callable[[Any, Any], Any] | None
    judge: Callable[[Any, Any, Any], Any] | None
    scored_by: Mapping[str, ScoreSource]
    labels: int

    def pool(self, in_use: frozenset[str] = frozenset()) -> tuple[Task, ...]:
        """The inputs whose ids are `in_use`, and those of the first `POOL` other units, by id.

        A unit's id is a hash, so the first are a fair sample.
        """
        groups = self.groups or {}
        units = {groups.get(key, key) for key in in_use if key in self.contents}
        every_unit = set(groups.values()) if groups else self.contents
        units.update(heapq.nsmallest(POOL, filterfalse(units.__contains__, every_unit)))
        keys = [key for key, unit in groups.items() if unit in units] if groups else units
        scored = "scorer" in self.scored_by.values()
        return tuple(
            Task(
                key,
                self.contents[key],
                groups.get(key, key),
                labelled=False,
                scored=scored,
                keeps_output=True,
            )
            for key in sorted(keys)
        )


def split_inputs(
    labelled: Sequence[Any], contents: Sequence[Any], source: Unlabelled, group_by: str | None
) -> tuple[TaskSet, InputLog]:
    """Every labelled task goes to search, and the proof gets the inputs that are none of them."""
    search = distinct_tasks(labelled, "task", group_by) if labelled else ()
    inputs, groups = distinct_contents(contents, "unlabelled input", group_by)
    distinct = len(inputs)
    for key in _seen_in_search(search, inputs, groups):
        del inputs[key]
        if groups is not None:
            del groups[key]
    if not inputs:
        raise InputError(
            f"All {distinct:,} unlabelled inputs are also labelled tasks, or share a group "
            "with one, so none is left for a proof. Give inputs that search will not see."
        )
    log = InputLog(
        contents=inputs,
        groups=groups,
        repeats=len(contents) - distinct,
        in_search=distinct - len(inputs),
        same=source.same,
        judge=source.judge,
        scored_by=source.scored_by or {},
        labels=source.labels,
    )
    search = tuple(replace(task, keeps_output=True) for task in search)
    return TaskSet(search=search, held_out=log.pool(), duplicates=len(labelled) - len(search)), log


def _seen_in_search(
    search: Sequence[Task], inputs: Mapping[str, Any], groups: Mapping[str, str] | None
) -> set[str]:
    """The ids of the inputs that are labelled tasks, or share a group with one."""
    if not search:
        return set()
    seen = {task.id for task in search if task.id in inputs}
    if groups is not None:
        search_units = {task.unit for task in search}
        seen.update(key for key, unit in groups.items() if unit in search_units)
    examples = [inputs[key] for key in heapq.nsmallest(_EXAMPLES, inputs)]
    if not (names := _identifying_fields(search, examples)):
        return seen

    # One field rules out nearly all of a long log, and the others are read only for the rest.
    telling = max(names, key=lambda name: len({_text(task.content, name) for task in search}))
    texts = {_text(task.content, telling) for task in search}
    search_keys = {_texts(task.content, names) for task in search}
    return seen | {
        key
        for key, content in inputs.items()
        if _text(content, telling) in texts and _texts(content, names) in search_keys
    }


def _identifying_fields(search: Sequence[Task], examples: Sequence[Any]) -> list[Any]:
    """The fields on which an input equals the labelled task that was made from it, if any do.

    The task has a label that the input lacks or leaves empty, and the input may have a time or an
    id of its own. So they are compared on the fields that both fill, without ids and notes if the
    rest suffice.
    """
    shared = [
        name
        for name in _fields(search[0].content)
        if all(name in _fields(task.content) for task in search)
        and 2 * sum(_text(example, name) not in _EMPTY for example in examples) > len(examples)
    ]
    major = [name for name in shared if role_of(str(name)) not in MINOR_ROLES]
    for names in (major, shared):
        if names and 2 * len({_texts(task.content, names) for task in search}) > len(search):
            return names
    return []


def _texts(content: Any, names: Sequence[Any]) -> tuple[str, ...]:
    return tuple(_text(content, name) for name in names)


def _text(content: Any, name: Any) -> str:
    """A field's text, whatever its case and spacing."""
    return " ".join(str(_fields(content).get(name)).casefold().split())


def _fields(content: Any) -> Mapping[Any, Any]:
    if type(content) is dict or isinstance(content, Mapping):
        return content
    return getattr(content, "__dict__", None) or {"input": content}
