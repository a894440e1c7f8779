"""Finds the tasks that are one task written several times.

A test that counts five copies of a question as five tasks is far too sure of itself, and a copy of
a searched task is not held out. But tasks that only share a template, a passage or an answer are
different tasks, and joining those would leave a healthy study with nothing to prove on.

The rule is equality, not similarity, so it takes one pass and one changed digit makes another task.
A task is read as columns of text, without regard to case, spacing, trailing punctuation or whether
a number is written as text. Its minor columns are left out: those named as a row's id, a label or a
note. What remains is its *essence*, and tasks with the same essence are near-copies. If what
remains cannot be what tells the tasks apart (nothing, repeated numbers, or a few templates), then
the agent must be using a minor column, such as an id that it looks up, and that column is kept.

Rewordings are not found. Only the user can name those, with `group_by`.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fairtrial.core.column_names import MINOR_ROLES, ColumnRole, role_of
from fairtrial.core.tasks import TAG, as_json

TaskColumns = dict[str, str]
"""A task's normalized values, by column. A task that is not a record has the one column ""."""

_FEW_VALUES = 10  # a column with fewer holds categories or templates
_MOST_COPIES = 20  # of the average task; more than that of a few texts is a shared template
_SENTENCE_WORDS = 4
_SENTENCE_LENGTH = 40  # characters, for scripts that put no spaces between words
_DOCUMENT_LENGTH = 200  # characters; a `note` or a `source` as long as this is the agent's input
_FLOAT_LENGTH = 24  # characters; a longer number would lose digits as a float

_TRAILING = (
    " .?!,;:\N{HORIZONTAL ELLIPSIS}\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH QUESTION MARK}"
    "\N{FULLWIDTH EXCLAMATION MARK}\N{ARABIC QUESTION MARK}"
)
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?")


def near_copies(contents: Sequence[Any]) -> list[list[int]]:
    """Each set of two or more near-copies, as ascending positions in `contents`.

    Identical contents are near-copies too. The sets do not depend on the order of `contents`.
    """
    tasks = [columns_of(content) for content in contents]
    return equal_sets(essences_of(tasks))


def equal_sets(essences: Iterable[TaskColumns]) -> list[list[int]]:
    """Each set of two or more equal essences, as ascending positions."""
    positions = defaultdict(list)
    for position, essence in enumerate(essences):
        positions[_comparable(essence)].append(position)
    return [copies for copies in positions.values() if len(copies) > 1]


def columns_of(content: Any) -> TaskColumns:
    """A task's values as normalized text. Nested records are flattened, as in `vars.question`."""
    columns: TaskColumns = {}
    _flatten(as_json(content), "", columns)
    return columns


def essences_of(tasks: Sequence[TaskColumns]) -> list[TaskColumns]:
    """Each task without its minor columns. Which those are is judged on all the tasks together."""
    columns = _describe_columns(tasks)
    kept = [column for column in columns if not column.is_minor]
    minor = sorted((column for column in columns if column.is_minor), key=_likeliest_input_first)
    for column in minor:
        if _can_identify(tasks, kept):
            break
        kept.append(column)
    names = {column.name for column in kept} - _redundant_details(tasks, kept)
    return [_only(task, names) or task for task in tasks]


@dataclass(frozen=True)
class _ColumnProfile:
    """What one column holds, over all the tasks."""

    name: str
    role: ColumnRole
    distinct_values: int
    mean_length: float
    has_text: bool  # as opposed to numbers only
    has_sentences: bool

    @property
    def is_minor(self) -> bool:
        if self.role == "note" and self.mean_length >= _DOCUMENT_LENGTH:
            return False
        return self.role in MINOR_ROLES

    @property
    def is_prose(self) -> bool:
        return self.has_sentences or (self.role == "wording" and self.has_text)


def _describe_columns(tasks: Sequence[TaskColumns]) -> list[_ColumnProfile]:
    values_by_name = defaultdict(set)
    for task in tasks:
        for name, value in task.items():
            values_by_name[name].add(value)
    return [
        _ColumnProfile(
            name=name,
            role=role_of(name),
            distinct_values=len(values),
            mean_length=sum(map(len, values)) / len(values),
            has_text=any(value and not _NUMBER.fullmatch(value) for value in values),
            has_sentences=any(map(_is_sentence, values)),
        )
        for name, values in values_by_name.items()
    ]


def _is_sentence(value: str) -> bool:
    return len(value) > _SENTENCE_LENGTH or value.count(" ") + 1 >= _SENTENCE_WORDS


def _likeliest_input_first(column: _ColumnProfile) -> tuple[bool, bool, bool, int, str]:
    """Varied text such as a `comment` to classify comes first, and then an id to look up."""
    return (
        column.distinct_values < _FEW_VALUES,
        not (column.role == "note" and column.has_sentences),
        column.role != "id",
        -column.distinct_values,
        column.name,
    )


def _can_identify(tasks: Sequence[TaskColumns], columns: Sequence[_ColumnProfile]) -> bool:
    """Whether tasks that agree in these columns can be believed to be the same task."""
    if not columns:
        return False
    distinct = _count_distinct(tasks, {column.name for column in columns})
    if not any(column.has_text for column in columns):
        return distinct == len(tasks)
    if len(tasks) <= _MOST_COPIES * distinct:
        return True
    return distinct >= _FEW_VALUES and any(column.is_prose for column in columns)


def _redundant_details(tasks: Sequence[TaskColumns], kept: Sequence[_ColumnProfile]) -> set[str]:
    """Short columns of unknown role, if the prose beside them tells the tasks apart as well.

    They are minor whatever they are called, so a task is still known once they have changed.
    """
    if not any(column.is_prose for column in kept):
        return set()
    details = {column.name for column in kept if column.role == "unknown" and not column.is_prose}
    names = {column.name for column in kept}
    detailed = [task for task in tasks if not details.isdisjoint(task)]
    if _count_distinct(detailed, names - details) < _count_distinct(detailed, names):
        return set()
    return details


def _count_distinct(tasks: Iterable[TaskColumns], names: Set[str]) -> int:
    return len({_comparable(_only(task, names)) for task in tasks})


def _only(task: TaskColumns, names: Set[str]) -> TaskColumns:
    return {name: value for name, value in task.items() if name in names}


def _comparable(essence: TaskColumns) -> object:
    """Names matter among several columns, where (from, to) is not (to, from), but not for one."""
    if len(essence) == 1:
        (value,) = essence.values()
        if not _NUMBER.fullmatch(value):
            return value
    return frozenset(essence.items())


def _flatten(value: Any, path: str, columns: TaskColumns) -> None:
    value = _plain(value)
    if isinstance(value, dict) and value:
        for name, item in value.items():
            _flatten(item, f"{path}.{name}" if path else name, columns)
    else:
        columns[path] = _normalized(value)


def _plain(value: Any) -> Any:
    """A JSON value without the tag of its Python type, or the one that a CSV cell spells out."""
    if isinstance(value, dict) and TAG in value:
        kind, *parts = value[TAG]
        return parts if kind in ("map", "set") else _plain(parts[-1])
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return _plain(as_json(json.loads(value)))
    return value


def _normalized(value: Any) -> str:
    if isinstance(value, str):
        return _normalized_text(value)
    if isinstance(value, list):
        return json.dumps([_normalized(_plain(item)) for item in value])
    if isinstance(value, dict):
        items = {name: _normalized(_plain(item)) for name, item in value.items()}
        return json.dumps(items, sort_keys=True)
    return "" if value is None else str(value).lower()


def _normalized_text(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    text = text.rstrip(_TRAILING) or text
    if text == "nan":  # how pandas writes an empty cell
        return ""
    number = _NUMBER.fullmatch(text)
    if number and (number[2] or number[3]) and len(text) <= _FLOAT_LENGTH:
        return _shortest_form(float(text))
    return text


def _shortest_form(number: float) -> str:
    return str(int(number)) if number.is_integer() else str(number)
