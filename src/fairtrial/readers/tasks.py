"""Tasks from a file, a data frame or any iterable."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.json_values import parse_json
from fairtrial.readers.text import error_at, read_text

_JSON_LINES = (".jsonl", ".ndjson", ".jsonlines")
_TABLES = (".csv", ".tsv", ".tab")
_UNTOLD = (".txt", "")
_NOT_READ = dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "a spreadsheet workbook") | {
    ".eval": "an Inspect AI log"
}
_REMEDY = "Save the tasks as JSON Lines, a JSON array, CSV or TSV, or load them and pass the list."


def read_tasks(source: object, *, base: Path) -> list[Any]:
    """The tasks of `source`, in order. A relative path is tried in `base`, then as it stands."""
    if isinstance(source, str | os.PathLike):
        return _from_file(_locate(Path(source).expanduser(), base))
    if (rows := _from_frame(source)) is not None:
        return rows
    if isinstance(source, Mapping | bytes | io.IOBase) or not isinstance(source, Iterable):
        hint = " For a dict, pass its .values() or the list in it." * isinstance(source, Mapping)
        raise InputError(
            f"The tasks are {source!r:.80}, but they must be a file's path, a list or other "
            f"iterable of tasks, or a data frame.{hint}"
        )
    return list(source)


def _locate(path: Path, base: Path) -> Path:
    places = list(dict.fromkeys([(base / path).absolute(), path.absolute()]))
    for place in places:
        if os.path.exists(place):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            if place.is_dir():
                raise InputError(f"{place} is a folder. Name the file that holds the tasks.")
            return place
    raise InputError(
        f"The task file {str(path)!r:.200} does not exist: there is nothing at "
        f"{' or '.join(map(str, places)):.600}. Correct the path, or pass a list of tasks."
    )


def _from_frame(frame: Any) -> list[Any] | None:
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


def _from_file(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix not in (".json", *_JSON_LINES, *_TABLES, *_UNTOLD):
        kind = _NOT_READ.get(suffix, f"a {suffix} file")
        raise InputError(f"{path} is {kind}, which fairtrial does not read tasks from. {_REMEDY}")
    text = read_text(path)
    if not text.strip():
        tasks = []
    elif suffix in _TABLES or (suffix in _UNTOLD and not re.match(r"\s*[\[{]", text)):
        tasks = _from_table(text, path)
    else:
        tasks = _from_json(text, path)
    if not tasks:
        raise InputError(f"{path} holds no tasks. Add some, or name another file.")
    return tasks


def _from_json(text: str, path: Path) -> list[Any]:
    values = [value for _, value in parse_json(text, path)]
    if len(values) != 1:
        return values
    if isinstance(only := values[0], list):
        return only
    if path.suffix.lower() in _JSON_LINES:
        return values
    keys = f" with the keys {', '.join(map(repr, only)):.200}" if isinstance(only, dict) else ""
    raise InputError(
        f"{path} holds one JSON value{keys}, not an array of tasks. fairtrial does not look for "
        f"tasks inside an object or another tool's log. {_REMEDY}"
    )


def _from_table(text: str, path: Path) -> list[Any]:
    if re.match(r'\s*\[?\s*\{\s*"', text):
        raise InputError(f"{path} holds JSON, not a table. Rename it to end in .jsonl or .json.")
    table = parse_table(text, path)
    # Without a header, the first task would silently become the names of the fields.
    first = table.columns[0]
    lone = len(table.columns) == 1
    if (
        first.isdecimal()
        or (lone and path.suffix.lower() in _UNTOLD)
        or (first.endswith(("?", ".")) and any(row[0].endswith("?") for _, row in table.rows))
    ):
        raise error_at(
            path,
            table.header_line,
            f"{first!r:.80} may be a task's own text, not a column's name. Start the file with a "
            "header, such as 'question', and end its name in .csv or .tsv.",
        )
    return [dict(zip(table.columns, cells, strict=True)) for _, cells in table.rows]
