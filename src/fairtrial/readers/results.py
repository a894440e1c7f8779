"""Reads recorded runs from files, rows or a data frame.

Each source becomes a `Table`. Then `columns.py` gives its columns their roles, `runs.py` checks
the cells and splits them by system, and `systems.py` brings the files together. Of the columns with
no role, `scores.py` reads the further scores and `fields.py` the rest. Last, `pairing.py` makes
sure that one id means one question.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.readers import logs
from fairtrial.readers.columns import (
    assign_roles,
    check_same_measure,
    lacks_quality,
    names_question,
    role_of,
)
from fairtrial.readers.directions import Directions
from fairtrial.readers.documents import (
    is_record_list,
    keyed_records,
    only_list,
    part_of,
    rows_of_columns,
)
from fairtrial.readers.fields import FieldReader, field_cells
from fairtrial.readers.files import locate, read_file
from fairtrial.readers.frames import frame_rows
from fairtrial.readers.gold import check_quality_is_a_result
from fairtrial.readers.json_values import JsonDocuments
from fairtrial.readers.logs import promptfoo_csv
from fairtrial.readers.options import ReadOptions
from fairtrial.readers.pairing import content_column, pair_by_content
from fairtrial.readers.runs import runs_by_system
from fairtrial.readers.scores import (
    ScoreReader,
    claimed_columns,
    marked_columns,
    unmarked_fractions,
)
from fairtrial.readers.systems import SystemRuns, merge_systems, repack_tasks
from fairtrial.readers.table import Table, table_of_records
from fairtrial.readers.wide import one_row_a_run

__all__ = ["FileNotes", "ReadOptions", "SystemRuns", "read_results"]

_IN_MEMORY = Path("The rows")  # takes the place of a file's name in errors
_NO_CONTENT = "none"  # as the column of the content, it has tasks pair by their ids alone


class FileNotes(NamedTuple):
    """What the user should know of how one file was read."""

    file: str
    notes: list[str]
    spare_columns: dict[str, str]  # those with no role, by the name of their field

    def worded(self, used_fields: Collection[str]) -> list[str]:
        """The notes, of which the last names the columns that played no part."""
        notes = list(self.notes)
        unused = [column for name, column in self.spare_columns.items() if name not in used_fields]
        if unused:
            notes.append(f"Columns that were not used: {', '.join(unused):.300}.")
        return [f"{self.file}: {note}" for note in notes]


def read_results(source: Any, options: ReadOptions) -> tuple[list[SystemRuns], list[FileNotes]]:
    """Returns each system's runs, and notes for the user on how they were read."""
    systems, notes = _read_systems(source, options)
    repack_tasks(systems)
    return systems, notes


def _read_systems(source: Any, options: ReadOptions) -> tuple[list[SystemRuns], list[FileNotes]]:
    parts: list[SystemRuns] = []
    notes: list[FileNotes] = []
    first_measures: dict[str, tuple[Table, str]] = {}  # the first table and column, by role
    all_columns: dict[str, None] = {}
    directions = Directions(options.lower_is_better)
    score_reader = ScoreReader(options, directions)
    field_reader = FieldReader(options.slices)
    for table in _tables(source, options.encoding):
        if not table.lines:
            raise InputError(f"{table.path} holds no runs. Give one row a run.")
        may_be_unscored = options.may_lack_scores and "quality" not in options.columns
        is_unscored = may_be_unscored and lacks_quality(table)
        if is_unscored:
            table.columns["quality"] = [""] * len(table.lines)
        table = one_row_a_run(table, options)
        all_columns |= dict.fromkeys(table.columns)
        claimed = claimed_columns(table, options.scores)
        roles = _roles(table, options, claimed.values())
        for role in ("quality", role_of(options.minimize or "quality")):
            column = roles[role]
            first_table, first_column = first_measures.setdefault(role, (table, column))
            check_same_measure(
                role, first_table=first_table, first_column=first_column, table=table, column=column
            )

        taken = {column for role, column in roles.items() if role != "content"}
        taken.update(claimed.values())
        free = [column for column in table.columns if column not in taken]
        marked = marked_columns(table, free, quality=roles["quality"], taken_names=options.scores)
        scores = score_reader.read(table, claimed, marked)
        shown = {column for name, column in marked.items() if name in scores}
        free = [column for column in free if column not in shown]
        field_columns = field_reader.columns(table, _possible_fields(table, roles, free))
        fields = {name: field_cells(table.columns[field_columns[name]]) for name in field_columns}
        spare = {name: column for name, column in field_columns.items() if column in free}
        unmarked = unmarked_fractions(table, list(spare.values()))
        parts.extend(
            runs_by_system(
                table, roles, options, directions, scores=scores, unmarked=unmarked, fields=fields
            )
        )
        if is_unscored:
            table.notes.append("No column was taken for the quality.")
        else:
            table.notes.append(_quality_note(table, roles["quality"]))
        notes.append(FileNotes(table.path.name, table.notes, spare))
    _check_named_columns(parts, options, list(all_columns))
    directions.check_all_used()

    systems = merge_systems(parts)
    notes.append(FileNotes("Pairing", pair_by_content(systems), {}))
    first_table, quality_column = first_measures["quality"]
    is_guessed = "quality" not in options.columns and not first_table.score_names
    if is_guessed and not options.may_lack_scores:
        check_quality_is_a_result(systems, quality_column, options.scores)
    return systems, notes


def _roles(table: Table, options: ReadOptions, claimed: Collection[str]) -> dict[str, str]:
    chosen = dict(options.columns)
    if chosen.get("content") == _NO_CONTENT:
        del chosen["content"]
    roles = assign_roles(table, chosen, options.minimize, claimed)
    if "content" not in options.columns and (column := content_column(table, roles)):
        roles["content"] = column
    return roles


def _quality_note(table: Table, column: str) -> str:
    if not table.score_names:
        return f"Quality is the column {column!r}."
    if table.columns[column] is table.columns.get("scores.success"):
        column = "success"
    return f"Quality is the log's {column.removeprefix('scores.')!r}."


def _possible_fields(table: Table, roles: dict[str, str], free_columns: list[str]) -> list[str]:
    """The columns that may describe the task."""
    if table.score_names is not None:
        return []  # the table of a tool's log has only results
    columns = list(free_columns)
    if names_question(roles["task"]):
        columns.append(roles["task"])
    if roles.get("group", roles["task"]) != roles["task"]:
        columns.append(roles["group"])
    return columns


def _check_named_columns(parts: list[SystemRuns], options: ReadOptions, columns: list[str]) -> None:
    """Refuses a name that no file has. Where only some lack it, their runs have it unknown."""
    for option, names, found in (
        ("margins", options.scores, {name for part in parts for name in part.scores}),
        ("slices", options.slices, {name for part in parts for name in part.fields}),
    ):
        for name in names:
            if name not in found:
                raise InputError(
                    f"{option} names {name!r}, but the results have no such column. Name one of "
                    f"{columns!s:.300}."
                )


def _tables(source: Any, encoding: str | None) -> Iterator[Table]:
    """Yields a table for each file that `source` names, or one for the rows that it holds."""
    items = _items(source)
    are_files = bool(items) and all(isinstance(item, str | os.PathLike) for item in items)
    if not are_files:
        yield table_of_records(_IN_MEMORY, enumerate(items, 1), row_noun="row")
        return

    files = [locate(item, Path.cwd()) for item in items]
    if len(set(files)) < len(files):
        raise InputError("A file is named twice, so its runs would count twice. Name it once.")
    for path, part in files:
        table = _table_of_file(path, part, encoding)
        if part:
            table.path = path.with_name(f"{path.name}#{part.replace('/', '_')}")
        yield table


def _table_of_file(path: Path, part: str | None, encoding: str | None) -> Table:
    content, notes = read_file(path, part, encoding)
    if not isinstance(content, Table):
        if part:
            content = ((line, part_of(document, part, path)) for line, document in content)
        table = _table_of_json(content, path, notes)
    elif promptfoo_csv.recognizes(content):
        table = promptfoo_csv.results(content)
    else:
        table = content
    table.notes[:0] = notes
    return table


def _items(source: Any) -> list[Any]:
    """Returns the files or the rows of `source`."""
    if isinstance(source, str | os.PathLike):
        return [source]
    rows = frame_rows(source)
    if rows is not None:
        return rows
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(f"The results are {source!r:.80}. Give files, rows or a data frame.")
    return list(source)


def _table_of_json(documents: JsonDocuments, path: Path, notes: list[str]) -> Table:
    """Reads a tool's log, JSON Lines, or a single document that holds all the runs."""
    first_line, first = next(documents, (1, []))
    log_format = logs.format_of(first)
    if log_format is not None:
        others = [document for _, document in documents]
        return logs.logged_results(log_format, [first, *others], path)

    # JSON Lines are passed on as an iterator, so that a million records are never all in memory.
    second = next(documents, None)
    if second is not None:
        records: JsonDocuments = chain([(first_line, first), second], documents)
        return table_of_records(path, records, row_noun="line")
    items = _records_in(first, path, notes)
    if items and (log_format := logs.format_of(items[0])):  # a log's lines, saved as an array
        return logs.logged_results(log_format, items, path)
    return table_of_records(path, enumerate(items, 1), row_noun="item")


def _records_in(document: Any, path: Path, notes: list[str]) -> list[Any]:
    """Finds the runs in a file's only document."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if "n-shot" in document:  # the summary that lm-evaluation-harness writes beside its samples
        raise InputError(f"{path} has only means. Name the samples_*.jsonl file of --log_samples.")

    values = list(document.values())
    # {"old": [run, ...], "new": [run, ...]}
    if len(values) > 1 and all(map(is_record_list, values)):
        return [
            {"system": system, **run} if isinstance(run, dict) else run
            for system, runs in document.items()
            for run in runs
        ]
    records = rows_of_columns(document) or keyed_records(document)
    return records or only_list(document, path, notes) or [document]
