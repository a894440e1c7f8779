"""Tasks from a file, a data frame or any iterable."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.files import JSON_LINES, UNTOLD, locate, read_file
from fairtrial.readers.logs import logged_tasks
from fairtrial.readers.table import Table
from fairtrial.readers.text import error_at


def read_tasks(source: object, *, base: Path) -> list[Any]:
    """The tasks of `source`, in order. A relative path is tried in `base`, then as it stands."""
    if isinstance(source, str | os.PathLike):
        return _from_file(*locate(source, base))
    if (rows := frame_rows(source)) is not None:
        return rows
    if isinstance(source, Mapping | bytes | io.IOBase) or not isinstance(source, Iterable):
        hint = " For a dict, pass its .values() or the list in it." * isinstance(source, Mapping)
        raise InputError(
            f"The tasks are {source!r:.80}, but they must be a file's path, a list or other "
            f"iterable of tasks, or a data frame.{hint}"
        )
    return list(source)


def frame_rows(frame: Any) -> list[Any] | None:
    """The rows of a Polars, Arrow or pandas table. None of these is imported."""
    if hasattr(frame, "to_dicts"):
        return list(frame.to_dicts())
    if hasattr(frame, "to_pylist"):
        _check_distinct(getattr(frame, "column_names", []))
        return list(frame.to_pylist())
    if not (hasattr(frame, "columns") and hasattr(frame, "reset_index")):
        return None
    # A named index is data. An unnamed one is a row's position, which is no part of a task.
    if named := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(level=named)
    _check_distinct(list(frame.columns))
    return list(frame.to_dict("records"))


def _check_distinct(columns: list[object]) -> None:
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(
            f"The data frame has several columns named {repeated[0]!r}, so all but one would be "
            "lost. Rename or drop the others."
        )


def _from_file(path: Path, sheet: str | None) -> list[Any]:
    found = read_file(path, sheet)
    if isinstance(found, Table):
        tasks = _from_table(found)
    else:
        values = [value for _, value in found]
        tasks = logged_tasks(values, path) or _from_json(values, path)
    if not tasks:
        raise InputError(f"{path} holds no tasks. Add some, or name another file.")
    return tasks


def _from_json(values: list[Any], path: Path) -> list[Any]:
    if len(values) != 1:
        return values
    if isinstance(only := values[0], list):
        return only
    if path.suffix.lower() in JSON_LINES:
        return values
    keys = f" with the keys {', '.join(map(repr, only)):.200}" if isinstance(only, dict) else ""
    raise InputError(
        f"{path} holds one JSON value{keys}, not an array of tasks. Save the tasks as JSON Lines "
        "or a JSON array, or load them and pass the list."
    )


def _from_table(table: Table) -> list[Any]:
    # Without a header, the first task would silently become the names of the fields.
    first, cells = next(iter(table.columns.items()))
    if (
        first.isdecimal()
        or (len(table.columns) == 1 and table.path.suffix.lower() in UNTOLD)
        or (first.endswith(("?", ".")) and any(cell.endswith("?") for cell in cells))
    ):
        raise error_at(
            table.path,
            table.header_line,
            f"{first!r:.80} may be a task's own text, not a column's name. Start the file with a "
            "header, such as 'question', and end its name in .csv or .tsv.",
        )
    rows = zip(*table.columns.values(), strict=True)
    return [dict(zip(table.columns, row, strict=True)) for row in rows]
