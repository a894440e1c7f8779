"""CSV and TSV, as tables of text."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.readers.layout import Layout, find_layout
from fairtrial.readers.text import error_at

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)  # Excel's first line
_LONE_CELL = re.compile(r'"([^"]*(?:""[^"]*)*)"$|^.+', re.MULTILINE)
_UNIT = re.compile(r":?-+:?|[(\[][^\W\d]{1,8}[)\]]|[(\[]?[%$€][)\]]?")
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+$€£\d.,% ]+")


@dataclass(frozen=True)
class Table:
    """Distinct column names, and rows with one cell for each. No cell is trimmed or converted."""

    columns: list[str]
    rows: list[Row]
    header_line: int


def parse_table(text: str, path: Path) -> Table:
    """The table in `text`, less its title and its blank rows and columns."""
    delimiters = "\t,;|" if path.suffix.lower() in (".tsv", ".tab") else ",;\t|"
    if declared := _DECLARED.match(text):
        delimiters, text = declared[1], text[declared.end() :]
    layout = find_layout(text, path, delimiters)
    body = text.split("\n", layout.header_line - 1)[-1]
    rows = [row for row in _rows(body, layout, path) if any(map(str.strip, row[1]))]
    if not rows or not text.strip(delimiters + " \n"):
        raise InputError(f"{path} has only blank rows. Add a header and a row for each record.")

    header_line, header = rows[0]
    places = _columns(rows, path)
    names = [header[place].strip() for place in places]
    for line, cells in rows[1:]:
        if len(cells) <= places[-1] or any(map(str.strip, cells[places[-1] + 1 :])):
            raise error_at(
                path,
                line,
                f"the row has {len(cells)} cell(s), but the header on line {header_line} has "
                f"{places[-1] + 1}. Give it one cell for each column, with double quotes around "
                f"any cell that holds {layout.delimiter!r} or a line break.",
            )
        if cells == header and len(names) > 1:
            raise error_at(path, line, "the header is repeated, as in joined files. Delete it.")
    _check_edges(rows[1:], path)
    return Table(
        [name or "unnamed" for name in names],
        [(line, [cells[place] for place in places]) for line, cells in rows[1:]],
        header_line,
    )


def _check_edges(rows: list[Row], path: Path) -> None:
    """Refuse a row of units or totals, which could be neither kept nor dropped in silence."""
    if len(rows) < 2 or len(rows[0][1]) < 2:
        return
    top, second, bottom = (
        [cell.strip() for cell in cells if cell.strip()] for _, cells in (*rows[:2], rows[-1])
    )
    if all(map(_UNIT.fullmatch, top)) and not any(map(_UNIT.fullmatch, second)):
        line, cells, kind = rows[0][0], top, "units or a rule under the header"
    elif (
        _TOTAL.fullmatch(bottom[0])
        and all(map(_FIGURE.fullmatch, bottom[1:]))
        and len(bottom) < min(len(top), len(second))
    ):
        line, cells, kind = rows[-1][0], bottom, "a row of totals"
    else:
        return
    raise error_at(
        path,
        line,
        f"{cells!r:.80} looks like {kind}, not a record. Delete the row or, if it is a record, "
        "move it among the others.",
    )


def _columns(rows: list[Row], path: Path) -> list[int]:
    """The places of the columns that have a name or data."""
    header_line, header = rows[0]
    names = [cell.strip() for cell in header]
    last = max(place for place, name in enumerate(names) if name)
    places: dict[str, int] = {}
    for place, name in enumerate(names[: last + 1]):
        if not name and not any("".join(cells[place : place + 1]).strip() for _, cells in rows):
            continue
        if not name and places:  # only the first may lack one: it is a data frame's index
            raise error_at(
                path, header_line, f"column {place + 1} has data but no name. Name or delete it."
            )
        if (first := places.setdefault(name or "unnamed", place)) != place:
            raise error_at(
                path,
                header_line,
                f"columns {first + 1} and {place + 1} are both named {name!r}, so one would be "
                "lost. Rename or delete one.",
            )
    return list(places.values())


def _rows(body: str, layout: Layout, path: Path) -> list[Row]:
    if layout.delimiter is None:
        return list(_lone_column(body, layout.header_line))
    reader = csv.reader(
        io.StringIO(body), delimiter=layout.delimiter, skipinitialspace=layout.padded, strict=True
    )
    rows, line = [], layout.header_line
    limit = csv.field_size_limit(max(csv.field_size_limit(), min(len(body), 2**31 - 1)))
    try:
        for cells in reader:
            rows.append((line, cells))
            line = layout.header_line + reader.line_num
    except csv.Error:
        # Many tools write TSV with no quoting at all, so a cell may simply start with a quote.
        bare = [(n, row.split("\t")) for n, row in enumerate(body.split("\n"), layout.header_line)]
        if layout.delimiter == "\t" and len({len(row) for _, row in bare if row != [""]}) == 1:
            return bare
        raise error_at(
            path,
            line,
            "a cell opens a double quote that does not close at the cell's end. Put the whole "
            'cell in double quotes, and write each quote inside it twice ("").',
        ) from None
    finally:
        csv.field_size_limit(limit)  # the limit is the whole process's
    return rows


def _lone_column(body: str, line: int) -> Iterator[Row]:
    """One cell a line, commas and all, or one a quoted stretch."""
    previous = 0
    for cell in _LONE_CELL.finditer(body):
        line += body.count("\n", previous, cell.start())
        previous = cell.start()
        yield line, [cell[0] if cell[1] is None else cell[1].replace('""', '"')]
