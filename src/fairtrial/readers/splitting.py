"""Splits delimited text into rows of cells with the csv module, once its layout is known.

Rows come in batches, so that a million of them are neither all in memory nor handled one by one.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.readers.layout import TableLayout
from fairtrial.readers.table import ROWS_PER_BATCH
from fairtrial.readers.text import error_at, line_blocks

_QUOTED_CELL_OR_LINE = re.compile(r'"(?P<quoted>[^"]*(?:""[^"]*)*)"$|^.+', re.MULTILINE)
_MAX_FIELD_SIZE_LIMIT = 2**31 - 1  # a C long on Windows


class RowBatch(NamedTuple):
    lines: Sequence[int]  # on which each row starts
    rows: list[list[str]]


def split_rows(body: str, layout: TableLayout, path: Path) -> Iterator[RowBatch]:
    """Returns the rows of `body`, which starts at the header. Blank rows may be among them."""
    if layout.delimiter is None:
        return iter([_single_column_rows(body, layout.header_line)])
    if layout.delimiter != "\t" or '"' not in body:
        return _csv_rows(body, layout, path)
    try:
        return iter(list(_csv_rows(body, layout, path)))
    except InputError:
        # Many tools write TSV with no quoting at all, so a cell may simply start with a quote.
        rows = [line.split("\t") for line in body.split("\n")]
        widths = {len(cells) for cells in rows if cells != [""]}
        if len(widths) == 1:
            return iter([RowBatch(range(layout.header_line, layout.header_line + len(rows)), rows)])
        raise


def _csv_rows(body: str, layout: TableLayout, path: Path) -> Iterator[RowBatch]:
    # One StringIO for all of the text would hold a second copy, at four bytes a character.
    lines = chain.from_iterable(io.StringIO(body[start:end]) for start, end in line_blocks(body))
    reader = csv.reader(
        lines, delimiter=layout.delimiter or ",", skipinitialspace=layout.padded, strict=True
    )
    # A cell may be as long as the file. The limit is the whole process's, so it is put back.
    previous_limit = csv.field_size_limit()
    csv.field_size_limit(max(previous_limit, min(len(body), _MAX_FIELD_SIZE_LIMIT)))
    line = layout.header_line
    rows: list[list[str]] = []
    try:
        while True:
            rows = []
            rows.extend(islice(reader, ROWS_PER_BATCH))  # on an error, the earlier rows are kept
            if not rows:
                return
            next_line = layout.header_line + reader.line_num
            if next_line - line == len(rows):
                yield RowBatch(range(line, next_line), rows)
            else:
                yield RowBatch(_starting_lines(rows, line)[:-1], rows)
            line = next_line
    except csv.Error:
        raise error_at(
            path,
            _starting_lines(rows, line)[-1],
            "a cell opens a double quote that does not close at the cell's end. Put the whole "
            'cell in double quotes, and write each quote inside it twice ("").',
        ) from None
    finally:
        csv.field_size_limit(previous_limit)


def _starting_lines(rows: list[list[str]], first_line: int) -> list[int]:
    """Returns the line on which each row starts, and then the one after the last row."""
    heights = (1 + "".join(cells).count("\n") for cells in rows)
    return list(accumulate(heights, initial=first_line))


def _single_column_rows(body: str, first_line: int) -> RowBatch:
    """Takes each line as one cell, commas included. A quoted cell may span several lines."""
    lines, rows = [], []
    line = first_line
    previous_start = 0
    for match in _QUOTED_CELL_OR_LINE.finditer(body):
        line += body.count("\n", previous_start, match.start())
        previous_start = match.start()
        lines.append(line)
        if match["quoted"] is None:
            rows.append([match.group()])
        else:
            rows.append([match["quoted"].replace('""', '"')])
    return RowBatch(lines, rows)
