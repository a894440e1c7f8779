"""Splits delimited text into rows of cells, once its layout is known."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.readers.layout import TableLayout
from fairtrial.readers.text import error_at

# The line on which a row starts, and its cells. A named tuple would cost too much for each row.
NumberedCells = tuple[int, list[str]]

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_QUOTED_CELL_OR_LINE = re.compile(r'"(?P<quoted>[^"]*(?:""[^"]*)*)"$|^.+', re.MULTILINE)
_MAX_FIELD_SIZE_LIMIT = 2**31 - 1  # a C long on Windows


def split_rows(body: str, layout: TableLayout, path: Path) -> Iterator[NumberedCells]:
    """Returns the rows of `body`, which starts at the header. Blank rows may be among them."""
    if layout.delimiter is None:
        return _single_column_rows(body, layout.header_line)
    if layout.delimiter != "\t" or '"' not in body:
        return _csv_rows(body, layout, path)
    try:
        return iter(list(_csv_rows(body, layout, path)))
    except InputError:
        # Many tools write TSV with no quoting at all, so a cell may simply start with a quote.
        numbered_lines = enumerate(body.split("\n"), layout.header_line)
        rows = [(line, text.split("\t")) for line, text in numbered_lines]
        widths = {len(cells) for _, cells in rows if cells != [""]}
        if len(widths) == 1:
            return iter(rows)
        raise


def _csv_rows(body: str, layout: TableLayout, path: Path) -> Iterator[NumberedCells]:
    # StringIO would hold a second copy of the text, at four bytes a character.
    lines = map(re.Match.group, _LINE.finditer(body))
    reader = csv.reader(
        lines, delimiter=layout.delimiter or ",", skipinitialspace=layout.padded, strict=True
    )
    # A cell may be as long as the file. The limit is the whole process's, so it is put back.
    previous_limit = csv.field_size_limit()
    csv.field_size_limit(max(previous_limit, min(len(body), _MAX_FIELD_SIZE_LIMIT)))
    line = layout.header_line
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
        csv.field_size_limit(previous_limit)


def _single_column_rows(body: str, first_line: int) -> Iterator[NumberedCells]:
    """Takes each line as one cell, commas included. A quoted cell may span several lines."""
    line = first_line
    previous_start = 0
    for match in _QUOTED_CELL_OR_LINE.finditer(body):
        line += body.count("\n", previous_start, match.start())
        previous_start = match.start()
        if match["quoted"] is None:
            yield line, [match.group()]
        else:
            yield line, [match["quoted"].replace('""', '"')]
