"""Named columns, with the place in its file of each row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError


@dataclass
class Table:
    """Cells are text, or from JSON whatever it gave. `scores` are a log's columns of quality."""

    path: Path
    columns: dict[str, list[Any]]
    lines: Sequence[int]
    header_line: int = 1
    delimiter: str | None = None
    noun: str = "row"
    scores: list[str] | None = None
    suite: str = ""  # a log's benchmark, within which its ids are unique
    notes: list[str] = field(default_factory=list)

    def error(self, row: int, column: str, problem: str) -> InputError:
        return InputError(
            f"{self.path}, {self.noun} {self.lines[row]}, column {column!r}: {problem}"
        )


def of_records(path: Path, records: Iterable[tuple[int, Any]], noun: str) -> Table:
    """A field that a record lacks is an empty cell. Those of a nested object get dotted names."""
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    texts: dict[str, str] = {}

    def put(record: Mapping[Any, Any], prefix: str) -> None:
        for name, value in record.items():
            if type(value) is dict and not prefix:
                put(value, f"{name}.")
                continue
            if (column := columns.get(name := f"{prefix}{name}")) is None:
                if len(columns) > 2000:
                    raise InputError(f"{path} has over 2,000 fields. Give one flat record a run.")
                column = columns[name] = []
            if len(column) != count:
                column[count:] = []
                column += [None] * (count - len(column))
            column.append(texts.setdefault(value, value) if type(value) is str else value)

    for count, (line, record) in enumerate(records):  # noqa: B007 (`put` reads it)
        if not isinstance(record, Mapping):
            raise InputError(f"{path}, {noun} {line}: {record!r:.60} is no object. Give one a run.")
        put(record, "")
        lines.append(line)
    for column in columns.values():
        column += [None] * (len(lines) - len(column))
    return Table(path, columns, lines, noun=noun)
