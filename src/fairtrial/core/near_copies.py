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
from functools import lru_cache
from operator import itemgetter
from typing import Any

from fairtrial.core.address import canonical
from fairtrial.core.column_names import MINOR_ROLES, ColumnRole, role_of
from fairtrial.core.task_json import TAG, as_json

TaskColumns = dict[str, str]
"""A task's normalized values, by column. A task that is not a record has the one column ""."""

_FEW_VALUES = 10  # a column with fewer holds categories or templates, even if they are questions
MANY_VALUES = 30  # a column with as many holds more than categories
_USUAL_COPIES = 5  # of the average task
_MOST_COPIES = 10
_MOST_RESTORED = 20  # minor columns; each costs a pass over the tasks
_SENTENCE_WORDS = 4
_SENTENCE_LENGTH = 40  # characters, for scripts that put no spaces between words
_DOCUMENT_LENGTH = 200  # characters; a `note` or a `source` as long as this is the agent's input
_FLOAT_LENGTH = 24  # characters; a longer number would lose digits as a float

_TRAILING = (
    " .?!,;:\N{HORIZONTAL ELLIPSIS}\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH QUESTION MARK}"
    "\N{FULLWIDTH EXCLAMATION MARK}\N{ARABIC QUESTION MARK}"
)
_JSON_OPENERS = ("[", "{")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d:\d\d[\d.:+z-]*")


@dataclass(frozen=True)
class ColumnProfile:
    """What one column holds, over all the tasks."""

    name: str
    role: ColumnRole
    distinct_values: int
    mean_length: float
    has_text: bool  # as opposed to numbers only
    has_sentences: bool

    @property
    def is_minor(self) -> bool:
        if self.role in ("note", "comment") and self.mean_length >= _DOCUMENT_LENGTH:
            return False
        return self.role in MINOR_ROLES

    @property
    def is_prose(self) -> bool:
        return self.has_sentences or (self.role == "wording" and self.has_text)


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
    return essences_in(tasks, major_columns(tasks))


def essences_in(tasks: Sequence[TaskColumns], major: Sequence[ColumnProfile]) -> list[TaskColumns]:
    """`essences_of`, for a caller that already has the tasks' major columns."""
    names = {column.name for column in major} - _redundant_details(tasks, major)
    return [only(task, names) or task for task in tasks]


def major_columns(tasks: Sequence[TaskColumns], subject: str | None = None) -> list[ColumnProfile]:
    """The columns that make a task what it is. `subject` names one that is known to."""
    columns = _describe_columns(tasks, subject)
    kept = [column for column in columns if not column.is_minor]
    minor = sorted((column for column in columns if column.is_minor), key=_likeliest_input_first)
    for column in minor[:_MOST_RESTORED]:
        if _can_identify(tasks, kept):
            break
        kept.append(column)
    return kept


def _describe_columns(tasks: Sequence[TaskColumns], subject: str | None) -> list[ColumnProfile]:
    values_by_name = defaultdict(set)
    for task in tasks:
        for name, value in task.items():
            values_by_name[name].add(value)
    return [
        ColumnProfile(
            name=name,
            role="subject" if name == subject else _role(name, values),
            distinct_values=len(values),
            mean_length=sum(map(len, values)) / len(values),
            has_text=any(value and not _NUMBER.fullmatch(value) for value in values),
            has_sentences=any(map(_is_sentence, values)),
        )
        for name, values in values_by_name.items()
    ]


def _role(name: str, values: Set[str]) -> ColumnRole:
    role = role_of(name)
    if role == "unknown" and all(_TIMESTAMP.fullmatch(value) for value in values if value):
        return "note"
    if role == "id" and any(map(_is_description, values)):
        return "unknown"  # a `case` that is written out, or a list of `examples`
    return role


def _is_description(value: str) -> bool:
    return value.startswith("[") or value.count(" ") + 1 >= _SENTENCE_WORDS


def _is_sentence(value: str) -> bool:
    return len(value) > _SENTENCE_LENGTH or value.count(" ") + 1 >= _SENTENCE_WORDS


def _likeliest_input_first(column: ColumnProfile) -> tuple[bool, bool, bool, int, str]:
    """Varied text such as a `comment` to classify comes first, and then an id to look up."""
    return (
        column.distinct_values < _FEW_VALUES,
        not (column.role == "comment" and column.has_sentences),
        column.role != "id",
        -column.distinct_values,
        column.name,
    )


def _can_identify(tasks: Sequence[TaskColumns], columns: Sequence[ColumnProfile]) -> bool:
    """Whether tasks that agree in these columns can be believed to be the same task."""
    if not columns:
        return False
    distinct = count_distinct(tasks, {column.name for column in columns})
    if distinct == len(tasks):
        return True
    copies = len(tasks) / distinct
    return any(_holds_input(column, copies, others_vary=distinct > 1) for column in columns)


def _holds_input(column: ColumnProfile, copies: float, *, others_vary: bool) -> bool:
    """Whether a column's values are the tasks themselves, and not their categories or templates.

    `copies` is how often the average task would then have been written.
    """
    if not column.has_text or (column.distinct_values == 1 and others_vary):
        return False
    if column.distinct_values >= MANY_VALUES:
        return column.is_prose or copies <= _MOST_COPIES
    if column.role == "wording" and column.has_sentences:
        return column.distinct_values >= _FEW_VALUES or copies <= _MOST_COPIES
    return column.is_prose and copies <= _USUAL_COPIES


def _redundant_details(tasks: Sequence[TaskColumns], kept: Sequence[ColumnProfile]) -> set[str]:
    """Short columns of unknown role, if the prose beside them tells the tasks apart as well."""
    if not any(column.is_prose for column in kept):
        return set()
    details = {column.name for column in kept if column.role == "unknown" and not column.is_prose}
    names = {column.name for column in kept}
    detailed = [task for task in tasks if not details.isdisjoint(task)]
    if count_distinct(detailed, names - details) < count_distinct(detailed, names):
        return set()
    return details


def count_distinct(tasks: Sequence[TaskColumns], names: Set[str]) -> int:
    """How many of the tasks differ in these columns."""
    if names:
        with suppress(KeyError):  # usually every task has every column, and this is much faster
            return len(set(map(itemgetter(*names), tasks)))
    return len({_comparable(only(task, names)) for task in tasks})


def only(task: TaskColumns, names: Set[str]) -> TaskColumns:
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
            column = f"{path}.{name}" if path else name
            if type(item) is str and not item.startswith(_JSON_OPENERS):  # the usual case
                columns[column] = _normalized_text(item)
            else:
                _flatten(item, column, columns)
    else:
        text = _normalized(value)
        columns[path] = text if isinstance(text, str) else canonical(text)


def _plain(value: Any) -> Any:
    """A JSON value without the tag of its Python type, or the one that a CSV cell spells out."""
    if isinstance(value, dict) and TAG in value:
        kind, *parts = value[TAG]
        return parts if kind in ("map", "set") else _plain(parts[-1])
    if isinstance(value, str) and value.startswith(_JSON_OPENERS):
        with suppress(ValueError, RecursionError):
            return _plain(as_json(json.loads(value)))
    return value


def _normalized(value: Any) -> Any:
    """A JSON value with normalized text in place of each string, number and constant."""
    if isinstance(value, str):
        return _normalized_text(value)
    if isinstance(value, list):
        return [_normalized(_plain(item)) for item in value]
    if isinstance(value, dict):
        return {name: _normalized(_plain(item)) for name, item in value.items()}
    return "" if value is None else str(value).lower()


@lru_cache(maxsize=256)  # for labels and categories, which recur in many tasks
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
