"""Finds the records in a file that is a single JSON or YAML document."""

from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError


def part_of(document: Any, key: str, path: Path) -> Any:
    """Returns what `file.json#key` names. The keys of nested objects are joined by dots."""
    if isinstance(document, dict):
        if key in document:
            return document[key]
        outer, _, inner = key.partition(".")
        if inner and outer in document:
            return part_of(document[outer], inner, path)
    keys = list(document) if isinstance(document, dict) else []
    raise InputError(f"{path} has no key {key!r} among {keys!s:.200}. Correct what follows the #.")


def only_list(document: dict[Any, Any], path: Path, notes: list[str]) -> list[Any] | None:
    """Returns the list of records that an object wraps, or None if it has none."""
    lists = _record_lists(document)
    if not lists:
        for outer, value in document.items():
            if isinstance(value, dict):
                lists |= {f"{outer}.{key}": items for key, items in _record_lists(value).items()}
    if not lists:
        return None
    key, *others = lists
    if others:
        raise InputError(
            f"{path} has lists under the keys {[*lists]!s:.200}. Name one, as in "
            f"'{path.name}#{key}'."
        )
    note_other_keys(document, key, notes)
    return lists[key]


def note_other_keys(document: dict[Any, Any], key: str, notes: list[str]) -> None:
    """Reports what was skipped of an object, of which only the list under `key` was read."""
    skipped = [str(other) for other in document if other != key.partition(".")[0]]
    if skipped:
        notes.append(f"The list under {key!r} was read, and not the keys {skipped!s:.200}.")


def rows_of_columns(document: dict[Any, Any]) -> list[Any] | None:
    """Returns the rows of an object with an entry for each column, or None if it is not one."""
    columns = list(document.values())
    if not columns:
        return None
    # {"task": {"0": ..., "1": ...}, "score": {"0": ..., "1": ...}}, as pandas writes by default
    if all(isinstance(column, dict) and "0" in column for column in columns):
        return [{name: column.get(key) for name, column in document.items()} for key in columns[0]]
    # {"task": [...], "score": [...]}
    are_lists = all(isinstance(column, list) and not is_record_list(column) for column in columns)
    if are_lists and len(columns) > 1 and len(set(map(len, columns))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def keyed_records(document: dict[Any, Any]) -> list[Any] | None:
    """Returns the records of an object that holds each under its id, or None if it is not one."""
    records = list(document.values())
    if len(records) < 2 or not all(isinstance(record, dict) for record in records):
        return None
    if not set.intersection(*map(set, records)):
        return None
    return [{"id": key, **record} for key, record in document.items()]


def is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _record_lists(document: dict[Any, Any]) -> dict[str, list[Any]]:
    return {str(key): value for key, value in document.items() if is_record_list(value)}
