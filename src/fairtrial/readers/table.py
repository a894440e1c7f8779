"""The form that every file of records is read into: named columns, and where each row came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError

_MAX_FIELDS = 2000


@dataclass
class Table:
    """Columns of equal length. Cells are text, or any value if they came from JSON or Python."""

    path: Path
    columns: dict[str, list[Any]]
    lines: Sequence[int]  # each row's number in the file, for errors
    header_line: int = 1
    delimiter: str | None = None
    row_noun: str = "row"  # what `lines` count: rows, lines, items or samples
    score_names: list[str] | None = None  # of a tool's log; each has a column `scores.NAME`
    suite: str = ""  # a log's benchmark, within which its ids are unique
    notes: list[str] = field(default_factory=list)  # for the user, on how the file was read

    def cell_error(self, row: int, column: str, problem: str) -> InputError:
        """Returns an error that says where in the file the cell is."""
        return InputError(
            f"{self.path}, {self.row_noun} {self.lines[row]}, column {column!r}: {problem}"
        )


def table_of_records(path: Path, records: Iterable[tuple[int, Any]], row_noun: str) -> Table:
    """Builds a table from numbered mappings.

    A field that a record lacks is an empty cell. A nested dict is flattened by one level, to
    columns with dotted names.
    """
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    interned: dict[str, str] = {}  # a million rows repeat most of their strings

    def add_fields(record: Mapping[Any, Any], row: int, prefix: str) -> None:
        for key, value in record.items():
            if type(value) is str:
                value = interned.setdefault(value, value)
            elif type(value) is dict and not prefix:
                add_fields(value, row, f"{key}.")
                continue
            name = f"{prefix}{key}"
            column = columns.get(name)
            if column is None:
                if len(columns) > _MAX_FIELDS:
                    raise InputError(
                        f"{path} has over {_MAX_FIELDS:,} fields. Give one flat record a run."
                    )
                column = columns[name] = []
            if len(column) != row:
                # Earlier records lacked the field, or this one has it both dotted and nested.
                _resize(column, row)
            column.append(value)

    for row, (line, record) in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(
                f"{path}, {row_noun} {line}: {record!r:.60} is no object. Give one a run."
            )
        add_fields(record, row, "")
        lines.append(line)
    for column in columns.values():
        _resize(column, len(lines))
    return Table(path, columns, lines, row_noun=row_noun)


def _resize(column: list[Any], length: int) -> None:
    """Cuts a column to `length`, or pads it with empty cells."""
    del column[length:]
    column.extend([None] * (length - len(column)))
