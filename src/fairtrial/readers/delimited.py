"""CSV and TSV, as tables of text."""

import csv
import re
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.layout import Layout, find_layout
from fairtrial.readers.table import Table
from fairtrial.readers.text import error_at

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_CHUNK = 300
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)  # Excel's first line
_LONE_CELL = re.compile(r'"([^"]*(?:""[^"]*)*)"$|^.+', re.MULTILINE)
_UNIT = re.compile(r":?-+:?|[(\[][^\W\d]{1,8}[)\]]|[(\[]?[%$€][)\]]?")
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+$€£\d.,% ]+")


def parse_table(text: str, path: Path, delimiter: str | None = None) -> Table:
    """The table in `text`, less its title and its blank rows and columns. No cell is changed."""
    delimiters = delimiter or ("\t,;|" if path.suffix.lower() in (".tsv", ".tab") else ",;\t|")
    if declared := _DECLARED.match(text):
        delimiters, text = declared[1], text[declared.end() :]
    layout = find_layout(text, path, delimiters)
    body = text.split("\n", layout.header_line - 1)[-1]
    rows = (row for row in _rows(body, layout, path) if "".join(row[1]).strip())
    if (first := next(rows, None)) is None or not text.strip(delimiters + " \n"):
        raise InputError(f"{path} has only blank rows. Add a header and a row for each record.")
    header_line, header = first
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    columns: list[list[str]] = [[] for _ in range(width)]
    lines, edges = array("q"), list[Row]()
    while chunk := list(islice(rows, _CHUNK)):
        for line, cells in chunk:
            if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
                raise error_at(
                    path,
                    line,
                    f"the row has {len(cells)} cell(s), but the header on line {header_line} has "
                    f"{width}. Give it one cell for each column, with double quotes around any "
                    f"cell that holds {layout.delimiter!r} or a line break.",
                )
            if cells == header and width > 1:
                raise error_at(path, line, "the header is repeated, as in joined files. Delete it.")
        starts, records = zip(*chunk, strict=True)
        lines.extend(starts)
        for column, part in zip(columns, zip(*records, strict=False), strict=False):
            shared = dict(zip(part, part, strict=True))  # a million rows repeat most of their cells
            column += map(shared.__getitem__, part)
        edges = [*edges, *chunk][:2] + chunk[-1:] * (len(lines) > 2)
    _check_edges(edges, path)
    named = _named(header_line, header, columns, path)
    return Table(path, named, lines, header_line, delimiter=layout.delimiter)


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


def _named(
    line: int, header: list[str], columns: list[list[str]], path: Path
) -> dict[str, list[Any]]:
    """The columns that have a name or data."""
    places: dict[str, int] = {}
    for place, (name, cells) in enumerate(zip(map(str.strip, header), columns, strict=False)):
        if not name and not any(map(str.strip, cells)):
            continue
        if not name and places:  # only the first may lack one: it is a data frame's index
            raise error_at(
                path, line, f"column {place + 1} has data but no name. Name or delete it."
            )
        if (first := places.setdefault(name or "unnamed", place)) != place:
            raise error_at(
                path,
                line,
                f"columns {first + 1} and {place + 1} are both named {name!r}, so one would be "
                "lost. Rename or delete one.",
            )
    return {name: columns[place] for name, place in places.items()}


def _rows(body: str, layout: Layout, path: Path) -> Iterator[Row]:
    if layout.delimiter is None:
        return _lone_column(body, layout.header_line)
    if layout.delimiter != "\t" or '"' not in body:
        return _quoted(body, layout, path)
    try:
        return iter(list(_quoted(body, layout, path)))
    except InputError:
        # Many tools write TSV with no quoting at all, so a cell may simply start with a quote.
        bare = [(n, row.split("\t")) for n, row in enumerate(body.split("\n"), layout.header_line)]
        if len({len(row) for _, row in bare if row != [""]}) == 1:
            return iter(bare)
        raise


def _quoted(body: str, layout: Layout, path: Path) -> Iterator[Row]:
    lines, line = map(re.Match.group, _LINE.finditer(body)), layout.header_line
    reader = csv.reader(
        lines, delimiter=layout.delimiter or ",", skipinitialspace=layout.padded, strict=True
    )
    limit = csv.field_size_limit(max(csv.field_size_limit(), min(len(body), 2**31 - 1)))
    try:
        for cells in reader:
            yield line, cells
            line = layout.header_line + reader.line_num
    except csv.Error:
        raise error_at(
            path,
            line,
            "a cell opens a double quote that does not close at the cell's end. Put the whole "
            'cell in double quotes, and write each quote inside it twice ("").',
        ) from None
    finally:
        csv.field_size_limit(limit)  # the limit is the whole process's


def _lone_column(body: str, line: int) -> Iterator[Row]:
    """One cell a line, commas and all, or one a quoted stretch."""
    previous = 0
    for cell in _LONE_CELL.finditer(body):
        line += body.count("\n", previous, cell.start())
        previous = cell.start()
        yield line, [cell[0] if cell[1] is None else cell[1].replace('""', '"')]
