"""Chooses the task fields by which results are sliced, and puts their values into words.

A slice is the tasks that share a value in one field, such as language=German. The fields that the
user names are always sliced. Any other field is sliced if it has a few distinct values, which
leaves out ids, free text and constants.

The choice looks at the tasks alone, and never at a result. Fields that were chosen because they
showed a loss would void the allowance for the number of slices.
"""

import dataclasses
import difflib
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import date
from enum import Enum
from functools import cache
from numbers import Number
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import BaseModel

from fairtrial.core.checks import is_pandas_missing
from fairtrial.core.errors import InputError
from fairtrial.core.text import stored_text, without_environment_secrets

# A task's value in one field. A list of tags is a tuple, and puts the task in several slices.
SliceValue = str | tuple[str, ...]

NO_VALUE = "(none)"  # stands for an absent field, None, NaN, blank text and an empty list

_MOST_NAMED_VALUES = 100
_MOST_AUTOMATIC_VALUES = 50
_MOST_AUTOMATIC_NUMBERS = 20  # a field with more is a quantity, and no category
_MOST_AUTOMATIC_FIELDS = 8  # every slice takes a share of alpha from the others
_LEAST_TASKS_PER_VALUE = 5  # on average, for a field that is not named
_LONGEST_VALUE = 60  # characters; a longer value is free text
_MOST_FIELDS_LISTED = 20  # in an error
_SAMPLE = 2000  # tasks, on which most fields are ruled out before the rest are read

_CREDENTIAL_NAME = re.compile(r"(^|[._-])(api_?key|token|secret|password)$", re.IGNORECASE)
_NUMBER = re.compile(r"-?[\d.]+(e[+-]?\d+)?")


class _NotACategory(Exception):
    """A field's values cannot name slices. The message completes "it has ..."."""


def slices_of_tasks(
    tasks: Sequence[object], named: Sequence[str] = (), *, group_by: str | None = None
) -> dict[str, list[SliceValue]]:
    """Chooses among the fields of `tasks`, and gives every task's value in each chosen one.

    A field inside another is written with a dot, as in "metadata.language".
    """
    sample = tasks[:_SAMPLE]
    # Sliced by its group, a task would be in a slice of one unit, which can show nothing.
    fields = [field for field in _field_names(sample) if field != group_by]
    columns = {field: [_read(task, field) for task in tasks] for field in named}
    for field in fields:
        if field not in columns and _may_be_category([_read(task, field) for task in sample]):
            columns[field] = [_read(task, field) for task in tasks]
    return slices_of_columns(columns, named)


def slices_of_columns(
    columns: Mapping[str, Sequence[object]], named: Sequence[str] = ()
) -> dict[str, list[SliceValue]]:
    """Chooses among `columns`, which have an entry for each task, and gives their values as text.

    The `named` columns come first. They are taken as they are: see `check_named_column`.
    """
    chosen = {field: _as_values(columns[field]) for field in named}
    categories = {}
    for field, column in columns.items():
        if field in chosen or _CREDENTIAL_NAME.search(field):
            continue
        if _may_be_category(column[:_SAMPLE]) and _may_be_category(column):
            values = _as_values(column)
            if _has_few_values(values):
                categories[field] = values

    most_fields = len(chosen) + _MOST_AUTOMATIC_FIELDS
    for field in sorted(categories, key=lambda field: _priority(field, categories[field])):
        if len(chosen) == most_fields:
            break
        # A language and its code divide the tasks alike, and would only halve each other's alpha.
        if not any(_divide_alike(categories[field], other) for other in chosen.values()):
            chosen[field] = categories[field]
    return chosen


class SliceReader:
    """Reads the values of single tasks in fields that have been chosen."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        self._store = cache(_stored)

    def values_of(self, task: object) -> dict[str, SliceValue]:
        return {field: _as_value(_read(task, field), self._store) for field in self._fields}


def slices_in(value: SliceValue) -> tuple[str, ...]:
    """The values of the slices that a task with this value belongs to."""
    return (value,) if isinstance(value, str) else value


def check_named_fields(
    tasks: Sequence[object], named: Sequence[str], *, group_by: str | None = None
) -> None:
    """Refuses a field in `slices=` by which `tasks` cannot be sliced."""
    for field in named:
        column = [_read(task, field) for task in tasks]
        try:
            if field == group_by:
                raise InputError(
                    f"slices and group_by both name {field!r}. A group counts as one observation, "
                    "so no slice could ever show harm. Slice by a field that many groups share."
                )
            check_named_column(field, column)
            if _distinct_texts(column) <= {NO_VALUE}:
                raise InputError(
                    f"slices names {field!r}, but no task to be tested has a value in that field. "
                    "Name a field that the tasks have, or add it to them."
                )
        except InputError as error:
            raise InputError(f"{error} {_list_fields(tasks, field)}") from None


def _list_fields(tasks: Sequence[object], refused: str) -> str:
    fields = _field_names(tasks[:_SAMPLE])
    if not fields:
        return "The tasks have no fields."
    nearest = difflib.get_close_matches(refused, fields, n=_MOST_FIELDS_LISTED, cutoff=0)
    listed = ", ".join(map(repr, sorted(nearest)))
    if len(fields) > len(nearest):
        listed += f" and {len(fields) - len(nearest):,} more"
    return f"The tasks' fields are {listed}."


def check_named_column(field: str, column: Sequence[object]) -> None:
    """Refuses a column that the user asked to slice by, if its values are no categories."""
    remedy = "Slice by a field with a few values, such as a language or a range of lengths."
    try:
        count = len(_distinct_texts(column))
    except _NotACategory as error:
        raise InputError(
            f"The tasks cannot be sliced by {field!r}: it has {error}. {remedy}"
        ) from None
    is_nearly_unique = count > max(len(column) / 2, 10)
    if count > _MOST_NAMED_VALUES or is_nearly_unique:
        raise InputError(
            f"The tasks cannot be sliced by {field!r}: it has {count:,} distinct values in "
            f"{len(column):,} tasks, which is too many to test. A field may have up to "
            f"{_MOST_NAMED_VALUES}, and tasks must share them. {remedy}"
        )


def _may_be_category(column: Sequence[object]) -> bool:
    """Whether the values are short and few. If some of a column's are not, nor are all of them."""
    try:
        texts = _distinct_texts(column)
    except _NotACategory:
        return False
    if len(texts) > _MOST_AUTOMATIC_VALUES:
        return False
    return all(len(text) <= _LONGEST_VALUE and "\n" not in text for text in texts)


def _has_few_values(values: Sequence[SliceValue]) -> bool:
    distinct = set(values)
    if len(distinct) < 2:
        return False
    slices = _slices_among(distinct)
    if len(slices) > _MOST_AUTOMATIC_NUMBERS and _are_numbers(slices):
        return False
    return len(slices) * _LEAST_TASKS_PER_VALUE <= len(values)


def _priority(field: str, values: Sequence[SliceValue]) -> tuple[bool, int, str]:
    """Words such as a language go before flags and numbers, and then few values before many."""
    slices = _slices_among(set(values))
    is_flag = slices <= {"true", "false", NO_VALUE}
    return is_flag or _are_numbers(slices), len(slices), field


def _slices_among(values: Set[SliceValue]) -> set[str]:
    return {name for value in values for name in slices_in(value)}


def _are_numbers(slices: Set[str]) -> bool:
    return all(_NUMBER.fullmatch(name) for name in slices - {NO_VALUE})


def _divide_alike(first: Sequence[SliceValue], second: Sequence[SliceValue]) -> bool:
    partner: dict[SliceValue, SliceValue] = {}
    for value, other in zip(first, second, strict=True):
        if partner.setdefault(value, other) != other:
            return False
    return len(set(partner.values())) == len(partner)


def _distinct_texts(column: Sequence[object]) -> set[str]:
    values = _distinct_strings(column)
    return {text for value in (column if values is None else values) for text in _texts(value)}


def _distinct_strings(column: Sequence[object]) -> set[object] | None:
    """The values of a column that holds only text, as most do. Each then needs converting once."""
    return set(column) if set(map(type, column)) <= {str, type(None)} else None


def _as_values(column: Sequence[object]) -> list[SliceValue]:
    strings = _distinct_strings(column)
    if strings is not None:
        value_of = {string: _as_value(string) for string in strings}
        return [value_of[string] for string in column]
    store = cache(_stored)
    return [_as_value(value, store) for value in column]


def _stored(text: str) -> str:
    """`text` without credentials, and short. Long texts that differ stay different."""
    text = stored_text(without_environment_secrets(" ".join(text.split()))) or ""
    if len(text) <= _LONGEST_VALUE:
        return text
    ending = "… " + hashlib.sha256(text.encode()).hexdigest()[:6]
    return text[: _LONGEST_VALUE - len(ending)] + ending


def _as_value(value: object, store: Callable[[str], str] = _stored) -> SliceValue:
    try:
        texts = sorted({store(text) for text in _texts(value)})
    except _NotACategory:
        return NO_VALUE  # only a task that was added after the choice can hold such a value
    return texts[0] if len(texts) == 1 else tuple(texts)


def _texts(value: object) -> list[str]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | Set) and not hasattr(value, "_fields"):
        return [_text(tag) for tag in value] or [NO_VALUE]
    return [_text(value)]


def _text(value: object) -> str:
    """A single value as text, in which 7, 7.0 and "7" are the same, whatever file they are from."""
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value.strip() or NO_VALUE
    if value is None or is_pandas_missing(value):
        return NO_VALUE
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isnan(value):
        return NO_VALUE
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, Number | date | UUID | PurePath):
        return str(value)
    raise _NotACategory(
        f"values of type {type(value).__name__}, and not text, numbers or lists of them"
    )


def _field_names(tasks: Sequence[object]) -> list[str]:
    """The fields that any of the tasks has, and those one level inside them."""
    names: set[str] = set()
    for task in tasks:
        for name in _member_names(task):
            inner_names = _member_names(_member(task, name))
            if inner_names:
                names.update(f"{name}.{inner_name}" for inner_name in inner_names)
            else:
                names.add(name)
    return sorted(names)


def _member_names(record: Any) -> list[str]:
    names: Iterable[object] = ()
    if isinstance(record, Mapping):
        names = record
    elif isinstance(record, BaseModel):
        names = [*type(record).model_fields, *(record.model_extra or ())]
    elif dataclasses.is_dataclass(record):
        names = [field.name for field in dataclasses.fields(record)]
    elif isinstance(record, tuple):
        names = getattr(record, "_fields", ())
    elif isinstance(record, SimpleNamespace):
        names = vars(record)
    return [name for name in names if isinstance(name, str) and not name.startswith("_")]


def _read(task: object, field: str) -> object:
    """The task's value in `field`, or None. A field's own name may hold a dot."""
    value = _member(task, field)
    if value is None and "." in field:
        outer, _, inner = field.partition(".")
        return _read(_member(task, outer), inner)
    return value


def _member(record: object, name: str) -> object:
    if isinstance(record, Mapping):
        return record.get(name)
    value = getattr(record, name, None)
    return None if callable(value) else value  # a task that is text has a method `title`
