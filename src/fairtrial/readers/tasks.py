"""Reads tasks from a file, a data frame or any iterable."""

import io
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.column_names import role_of
from fairtrial.core.errors import InputError
from fairtrial.readers.documents import (
    keyed_records,
    note_other_keys,
    only_list,
    part_of,
    rows_of_columns,
)
from fairtrial.readers.files import (
    GENERIC_SUFFIXES,
    JSON_LINES_SUFFIXES,
    locate,
    read_file,
    suffix_of,
)
from fairtrial.readers.frames import frame_rows
from fairtrial.readers.logs import logged_tasks, promptfoo_csv
from fairtrial.readers.table import Table
from fairtrial.readers.text import checked_encoding, error_at

logger = logging.getLogger("fairtrial.readers")


def read_tasks(source: object, *, base: Path, encoding: str | None = None) -> list[Any]:
    """Returns the tasks of `source`, in order. A relative path is tried in `base` first.

    Whatever was assumed of a file, or skipped in it, is logged as a warning.
    """
    encoding = checked_encoding(encoding)
    if isinstance(source, str | os.PathLike):
        path, part = locate(source, base)
        return _from_file(path, part, encoding)
    rows = frame_rows(source)
    if rows is not None:
        return rows
    # These can be iterated, but would give keys, bytes or unparsed lines in place of tasks.
    if isinstance(source, Mapping | bytes | io.IOBase) or not isinstance(source, Iterable):
        message = (
            f"The tasks are {source!r:.80}, but they must be a file's path, a list or other "
            "iterable of tasks, or a data frame."
        )
        if isinstance(source, Mapping):
            message += " For a dict, pass its .values() or the list in it."
        raise InputError(message)
    return list(source)


def _from_file(path: Path, part: str | None, encoding: str | None) -> list[Any]:
    content, notes = read_file(path, part, encoding)
    if isinstance(content, Table):
        tasks = _from_table(content, notes)
    else:
        values = [value for _, value in content]
        if part:
            values = [part_of(value, part, path) for value in values]
        tasks = logged_tasks(values, path) or _from_json(values, path, notes)
    if not tasks:
        raise InputError(f"{path} holds no tasks. Add some, or name another file.")
    for note in notes:
        logger.warning("%s: %s", path.name, note)
    return tasks


def _from_json(values: list[Any], path: Path, notes: list[str]) -> list[Any]:
    if len(values) != 1:
        return values
    [document] = values
    if isinstance(document, list):
        return document
    if suffix_of(path) in JSON_LINES_SUFFIXES:
        return values
    description = "one value"
    if isinstance(document, dict):
        if tasks := rows_of_columns(document):
            notes.append(f"Each of the keys {[*document]!s:.200} was read as a column.")
            return tasks
        if tasks := keyed_records(document):
            notes.append(
                f"Each of its {len(tasks):,} entries was read as a task, with its key as id."
            )
            return tasks
        if tasks := only_list(document, path, notes):
            return tasks
        # The tasks need not be objects, as in {"questions": ["...", "..."]}.
        keys = [key for key, value in document.items() if isinstance(value, list) and value]
        if len(keys) == 1:
            note_other_keys(document, str(keys[0]), notes)
            return list(document[keys[0]])
        description += f" with the keys {', '.join(map(repr, document)):.200}"
    raise InputError(
        f"{path} holds {description}, not an array of tasks. Save the tasks as JSON Lines "
        "or a JSON array, or load them and pass the list."
    )


def _from_table(table: Table, notes: list[str]) -> list[Any]:
    if promptfoo_csv.recognizes(table):
        return promptfoo_csv.tasks(table)
    _check_has_header(table)
    name, *others = table.columns
    is_capitalized = role_of(name) == "unknown" and not name.islower()
    if not others and (is_capitalized or name.endswith("s") or " " in name):  # as a title may be
        notes.append(f"Line {table.header_line}, {name!r:.80}, was read as the column's name.")
    rows = zip(*table.columns.values(), strict=True)
    return [dict(zip(table.columns, row, strict=True)) for row in rows]


def _check_has_header(table: Table) -> None:
    """Refuses a file that may lack a header, whose first task would become the fields' names."""
    name, cells = next(iter(table.columns.items()))
    is_plain_text = len(table.columns) == 1 and suffix_of(table.path) in GENERIC_SUFFIXES
    is_question = name.endswith(("?", ".")) and any(cell.endswith("?") for cell in cells)
    if name.isdecimal() or is_plain_text or is_question:
        raise error_at(
            table.path,
            table.header_line,
            f"{name!r:.80} may be a task's own text, not a column's name. Start the file with a "
            "header, such as 'question', and end its name in .csv or .tsv.",
        )
