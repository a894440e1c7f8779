"""Tasks: their ids, and their split into search tasks and held-out tasks.

A task's id is the hash of its content, so the same task has the same id in any file and in any
order, and a repeated task counts once. Its side of the split is a keyed draw on that id, or on its
group's. A proof is valid only if no held-out task was ever searched on. So the split must depend
on nothing else. `task_json` has the encoding of content that is hashed.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any
from uuid import UUID

from fairtrial.core.address import address, address_of_text, canonical
from fairtrial.core.draws import ALGORITHM, keyed_uniform
from fairtrial.core.errors import InputError
from fairtrial.core.task_json import NAN, as_json, canonical_texts, record_fields

# Not the study's stream: if the seed moved the split, a new seed would hold out searched tasks.
_SPLIT = (ALGORITHM, "fairtrial/split", 0, 0)


_BLOCK = 2000  # contents that are encoded at once


@dataclass(frozen=True, slots=True)
class Task:
    """One input. `content` is the user's own object; `unit` is the task's id, or its group's."""

    id: str
    content: Any = dataclasses.field(compare=False)
    unit: str
    labelled: bool = True  # otherwise its runs have no quality of their own
    scored: bool = True  # whether it is given to the scorer
    keeps_output: bool = False  # whether its runs store their whole output


@dataclass(frozen=True)
class TaskSet:
    """Both sides of the split, each sorted by id, and how many repeats were left out."""

    search: tuple[Task, ...]
    held_out: tuple[Task, ...]
    duplicates: int


def task_id(content: Any) -> str:
    return address("task", as_json(content))


def split_tasks(
    tasks: Sequence[Any], *, held_out: float | Sequence[Any], group_by: str | None
) -> TaskSet:
    """Hold out a share of `tasks`, or else the user's own held-out tasks.

    A task's side depends on its unit and the share alone, so adding, removing or reordering tasks
    moves none across.
    """
    if group_by is not None and not isinstance(group_by, str):
        raise InputError(f"group_by is {group_by!r:.80}, but it must be the name of one field.")
    distinct = distinct_tasks(tasks, "task", group_by)
    duplicates = len(tasks) - len(distinct)
    if isinstance(held_out, Sequence) and not isinstance(held_out, str):
        held_out_tasks = distinct_tasks(held_out, "held-out task", group_by)
        _check_disjoint(distinct, held_out_tasks, group_by)
        duplicates += len(held_out) - len(held_out_tasks)
        return TaskSet(search=distinct, held_out=held_out_tasks, duplicates=duplicates)

    if isinstance(held_out, bool) or not isinstance(held_out, Real) or not 0 <= float(held_out) < 1:
        raise InputError(
            f"held_out is {held_out!r:.80}, but it must be a share of at least 0 and below 1, "
            "such as 0.5, or a list of tasks."
        )
    units = list({task.unit for task in distinct})
    draws = keyed_uniform(stream=_SPLIT, keys=[(unit,) for unit in units])
    held_units = {unit for unit, draw in zip(units, draws.tolist(), strict=True) if draw < held_out}
    if len(held_units) == len(units):
        noun = "distinct task" if group_by is None else "group"
        raise InputError(
            f"With held_out={held_out}, every {noun} ({len(units)} in all) is held out and none is "
            f"left to search on. Add {noun}s, or lower held_out."
        )
    return TaskSet(
        search=tuple(task for task in distinct if task.unit not in held_units),
        held_out=tuple(task for task in distinct if task.unit in held_units),
        duplicates=duplicates,
    )


def distinct_tasks(contents: Sequence[Any], noun: str, group_by: str | None) -> tuple[Task, ...]:
    if len(contents) == 0:
        raise InputError(f"The list of {noun}s is empty. Give at least one.")
    by_id: dict[str, Task] = {}
    for position, content in enumerate(contents, 1):
        try:
            key = task_id(content)
            if key not in by_id:
                unit = key if group_by is None else _group(content, group_by)
                by_id[key] = Task(key, content, unit)
        except InputError as error:
            raise InputError(f"{noun.capitalize()} {position}, {content!r:.80}, {error}") from None
        except RecursionError:
            raise InputError(
                f"{noun.capitalize()} {position} contains itself, or is nested hundreds of levels "
                "deep, so it has no id. Flatten it, or keep the nested part as text."
            ) from None
    return tuple(by_id[key] for key in sorted(by_id))


def distinct_contents(
    contents: Sequence[Any], noun: str, group_by: str | None
) -> tuple[dict[str, Any], dict[str, str] | None]:
    """`distinct_tasks` for a long log: each content by its id, and its unit if there are groups."""
    by_id: dict[str, Any] = {}
    try:
        for start in range(0, len(contents), _BLOCK):
            block = contents[start : start + _BLOCK]
            for text, content in zip(canonical_texts(block), block, strict=True):
                by_id.setdefault(address_of_text("task", text), content)
        groups = None if group_by is None else _groups(by_id, group_by)
    except (InputError, RecursionError):
        distinct_tasks(contents, noun, group_by)  # raises an error that says which is at fault
        raise
    if not by_id:
        raise InputError(f"The list of {noun}s is empty. Give at least one.")
    return by_id, groups


def _groups(contents: Mapping[str, Any], name: str) -> dict[str, str]:
    groups = {}
    known: dict[object, str] = {}
    for key, content in contents.items():
        value = content.get(name) if type(content) is dict else None
        if type(value) not in (str, int):
            groups[key] = _group(content, name)
        elif value in known:
            groups[key] = known[value]
        else:
            groups[key] = known[value] = _group(content, name)
    return groups


def _check_disjoint(search: Sequence[Task], held_out: Sequence[Task], group_by: str | None) -> None:
    units = {task.unit for task in search}
    shared = [task for task in held_out if task.unit in units]
    if not shared:
        return
    example = shared[0].content
    count = len({task.unit for task in shared})
    if group_by is None:
        noun = "task"
        shown = f"{example!r:.80}"
    else:
        noun = "group"
        shown = f"{group_by}={_field(example, group_by)!r}"
    raise InputError(
        f"The {noun} {shown} is among both the search tasks and the held-out tasks ({count} on "
        "both sides in all), which would overstate the gain. Remove each from one of the two lists."
    )


def _group(content: object, name: str) -> str:
    """The address of a task's group, by its value's text: 7 in JSON is "7" in a CSV file."""
    value = _field(content, name)
    encoded = as_json(str(value) if isinstance(value, date | UUID) else value)
    label = encoded if isinstance(encoded, str) else canonical(encoded)
    if encoded in (None, NAN) or not label.strip():
        raise InputError(
            f"has {value!r} for {name!r}, the field that group_by names. Give every task a group; "
            "a task that stands alone can have one of its own."
        )
    return address("group", [name, label])


def _field(content: object, name: str) -> object:
    if isinstance(content, Mapping) and name in content:
        return content[name]
    fields = content if isinstance(content, Mapping) else record_fields(content) or {}
    if isinstance(getattr(type(content), name, None), property):
        return getattr(content, name)
    if name in fields:
        return fields[name]
    hint = "It has no fields"
    if fields:
        hint = f"Its fields are {', '.join(map(repr, fields)):.200}"
    raise InputError(
        f"has no field {name!r}, which group_by names. {hint}. Name a field that every task has."
    )
