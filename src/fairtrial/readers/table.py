"""The form that every file of records is read into: named columns, and where each row came from."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError

# A batch is freed before it can set off the garbage collector, which would walk every column.
ROWS_PER_BATCH = 250
_MAX_FIELDS = 2000
_SAMPLED_CELLS = 16


@dataclass
class Table:
    """Columns of equal length. Cells are text, or any value if they came from JSON or Python."""

    path: Path
    columns: dict[str, list[Any]]
    lines: Sequence[int]  # each row's number in the file, for errors
    header_line: int = 1
    delimiter: str | None = None
    row_noun: str = "row"  # what `lines` count: rows, lines, items or samples
    notes: list[str] = field(default_factory=list)  # for the user, on how the file was read
    # The rest is what a tool's log says of itself. Each of its scores is a column `scores.NAME`.
    score_names: list[str] | None = None  # the scores that could be the quality
    suite: str = ""  # the benchmark, within which its ids are unique
    settings: str = ""  # of the model, which tell two systems of one name apart
    lower_is_better: dict[str, bool] = field(default_factory=dict)  # by column
    grades: dict[str, float | None] = field(default_factory=dict)  # the tool's own words
    aliases: dict[str, str] = field(default_factory=dict)  # a longer name for each system
    feedback: list[str | None] | None = None  # the graders' on each row, which only reports show

    def cell_error(self, row: int, column: str, problem: str) -> InputError:
        """Returns an error that says where in the file the cell is."""
        return InputError(
            f"{self.path}, {self.row_noun} {self.lines[row]}, column {column!r}: {problem}"
        )


def unzipped(path: Path) -> Path:
    """Returns the name that a file had before gzip compressed it."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def extend_column(column: list[Any], cells: Sequence[Any]) -> None:
    """Appends cells. Equal texts come to share one string, since a large file repeats most."""
    sample = cells[:_SAMPLED_CELLS]
    is_text = set(map(type, sample)) == {str}
    if is_text and len(set(sample)) < len(sample) and set(map(type, cells)) == {str}:
        shared = dict(zip(cells, cells, strict=True))
        column.extend(map(shared.__getitem__, cells))
    else:
        column.extend(cells)


def table_of_records(path: Path, records: Iterable[tuple[int, Any]], row_noun: str) -> Table:
    """Builds a table from numbered mappings.

    A field that a record lacks is an empty cell. A nested dict is flattened by one level, to
    columns with dotted names.
    """
    columns: dict[str, list[Any]] = {}
    lines = array("q")
    remaining = iter(records)
    while batch := list(islice(remaining, ROWS_PER_BATCH)):
        batch_lines, rows = zip(*batch, strict=True)
        if set(map(type, rows)) != {dict}:
            rows = tuple(_as_dict(record, f"{path}, {row_noun} {line}") for line, record in batch)
        for name, cells in _flat_columns(rows, path).items():
            column = columns.setdefault(name, [])
            column.extend(repeat(None, len(lines) - len(column)))
            extend_column(column, cells)
        _check_width(path, len(columns))
        lines.extend(batch_lines)
    for column in columns.values():
        column.extend(repeat(None, len(lines) - len(column)))
    return Table(path, columns, lines, row_noun=row_noun)


def _as_dict(record: Any, place: str) -> dict[Any, Any]:
    if not isinstance(record, Mapping):
        raise InputError(f"{place}: {record!r:.60} is no object. Give one a run.")
    return dict(record)


def _flat_columns(rows: Sequence[dict[Any, Any]], path: Path) -> dict[str, Sequence[Any]]:
    columns: dict[str, Sequence[Any]] = {}

    def add(name: str, cells: Sequence[Any]) -> None:
        if name in columns:  # a field may be dotted in some records, and nested in others
            pairs = zip(columns[name], cells, strict=True)
            cells = [earlier if cell is None else cell for earlier, cell in pairs]
        columns[name] = cells

    for key, cells in _by_key(rows, path).items():
        if dict not in set(map(type, cells)):
            add(str(key), cells)
            continue
        nested = [cell if type(cell) is dict else {} for cell in cells]
        for inner_key, inner_cells in _by_key(nested, path).items():
            add(f"{key}.{inner_key}", inner_cells)
        others = [None if type(cell) is dict else cell for cell in cells]
        if any(cell is not None for cell in others):
            add(str(key), others)
    return columns


def _by_key(rows: Sequence[dict[Any, Any]], path: Path) -> dict[Any, Sequence[Any]]:
    width = len(rows[0])
    if 1 < width <= _MAX_FIELDS and set(map(len, rows)) == {width}:
        with suppress(KeyError):  # the usual case, in which all rows have the same keys
            columns = zip(*map(itemgetter(*rows[0]), rows), strict=True)
            return dict(zip(rows[0], columns, strict=True))
    keys = dict.fromkeys(chain.from_iterable(rows))
    _check_width(path, len(keys))
    return {key: list(map(dict.get, rows, repeat(key))) for key in keys}


def _check_width(path: Path, fields: int) -> None:
    if fields > _MAX_FIELDS:
        raise InputError(f"{path} has over {_MAX_FIELDS:,} fields. Give one flat record a run.")
