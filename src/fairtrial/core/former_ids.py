"""Knows a changed task again where a store has only its old id, and no fingerprint.

The first release stored nothing else. An id is a hash, so all that can be done is to undo a likely
edit and see whether the result has that id. A match is certain. What cannot be guessed is not
found: the values of a column that was lost, or the old text of one that was rewritten.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import combinations, islice
from typing import Any

from fairtrial.core.address import address, canonical
from fairtrial.core.column_names import names_like
from fairtrial.core.task_json import TAG, as_json

Row = dict[str, Any]
Undo = Callable[[Row], object]
"""Gives a task's JSON as it may have been before one edit."""

_MOST_COLUMNS = 4  # that were gained at once, or that the tasks had before
_MOST_VALUES = 20  # of a label or a tag, each of which is tried
_MOST_EDITS = 1000
_MOST_TRIALS = 50_000  # hashes spent on finding which edits were made


def formerly_among(contents: Sequence[Any], major: Set[str], ids: Set[str]) -> set[int]:
    """The positions of the tasks that had one of `ids` before an edit to their columns.

    `major` names the columns that make a task what it is.
    """
    encoded = enumerate(map(as_json, contents))
    rows = {position: row for position, row in encoded if isinstance(row, dict) and TAG not in row}
    if not rows:
        return set()
    top_level = {name.partition(".")[0] for name in major} | major
    edits = list(islice(_likely_edits(list(rows.values()), top_level), _MOST_EDITS))
    sample = list(islice(rows.values(), _MOST_TRIALS // len(edits)))
    found: set[int] = set()
    for undo in edits:
        if any(address("task", undo(row)) in ids for row in sample):
            found.update(
                [position for position in rows if address("task", undo(rows[position])) in ids]
            )
    return found


def _likely_edits(rows: Sequence[Row], major: Set[str]) -> Iterator[Undo]:
    """The likeliest first."""
    values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for row in rows:
        for name, value in row.items():
            if len(values[name]) <= _MOST_VALUES:
                values[name][canonical(value)] = value
    names = sorted(values)
    minor = [name for name in names if name not in major]

    yield _with_numbers_as_text
    yield _with_text_as_numbers
    yield partial(_without, minor)
    for name in names:
        if any(other in major for other in names if other != name):
            yield partial(_without, [name])
        if name in major:
            yield partial(_bare_value, name)
    for name in minor:
        if len(values[name]) <= _MOST_VALUES:
            yield from (partial(_with_value, name, value) for value in values[name].values())
    for name in names:
        usual = dict.fromkeys([name.lower(), name.title(), *names_like(name)])
        yield from (partial(_renamed, name, old) for old in usual if old not in values)
    for count in range(1, _MOST_COLUMNS + 1):
        for chosen in map(set, combinations(names, count)):
            others = set(names) - chosen
            if count > 1 and not major.isdisjoint(others):
                yield partial(_without, chosen)
            if not major.isdisjoint(chosen):
                yield partial(_without, others)


def _without(names: Container[str], row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in names}


def _bare_value(name: str, row: Row) -> object:
    """The text that the task was, before it became a row. A number could be any study's."""
    value = row.get(name)
    return value if isinstance(value, str) else row


def _with_value(name: str, value: object, row: Row) -> Row:
    return row | {name: value}


def _renamed(new: str, old: str, row: Row) -> Row:
    return {old if name == new else name: value for name, value in row.items()}


def _with_numbers_as_text(row: Row) -> Row:
    return {
        name: str(value) if type(value) in (int, float) else value for name, value in row.items()
    }


def _with_text_as_numbers(row: Row) -> Row:
    converted = dict(row)
    for name, value in row.items():
        if isinstance(value, str):
            with suppress(ValueError):
                converted[name] = as_json(float(value))
    return converted
