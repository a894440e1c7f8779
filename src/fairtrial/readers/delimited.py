"""Reads CSV and TSV as a table of text.

No cell is changed or converted. Only a title, blank rows and blank columns are dropped. Anything
else that is not a record, such as a row of totals, is an error: it could neither be kept nor be
dropped without the user's knowing.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.layout import find_layout
from fairtrial.readers.splitting import NumberedCells, split_rows
from fairtrial.readers.table import Table
from fairtrial.readers.text import error_at

# Rows are turned into columns a chunk at a time, so that they are never all in memory at once.
_ROWS_PER_CHUNK = 300
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)  # from Excel
_UNIT_OR_RULE = re.compile(r":?-+:?|[(\[][^\W\d]{1,8}[)\]]|[(\[]?[%$€][)\]]?")  # "(ms)", "---"
_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+$€£\d.,% ]+")


def parse_table(text: str, path: Path, delimiter: str | None = None) -> Table:
    """Returns the table in `text`. The delimiter is guessed, unless it is given or declared."""
    delimiters = delimiter or _likely_delimiters(path)
    declaration = _DELIMITER_DECLARATION.match(text)
    if declaration:
        delimiters = declaration[1]
        text = text[declaration.end() :]

    layout = find_layout(text, path, delimiters)
    body = text.split("\n", layout.header_line - 1)[-1]
    all_rows = split_rows(body, layout, path)
    rows = ((line, cells) for line, cells in all_rows if "".join(cells).strip())
    first_row = next(rows, None)
    if first_row is None or not text.strip(delimiters + " \n"):
        raise InputError(f"{path} has only blank rows. Add a header and a row for each record.")

    header_line, header = first_row
    columns, lines = _read_columns(rows, first_row, layout.delimiter, path)
    named_columns = _name_columns(columns, header, header_line, path)
    return Table(path, named_columns, lines, header_line, delimiter=layout.delimiter)


def _likely_delimiters(path: Path) -> str:
    """Returns the delimiters to try, likeliest first."""
    if path.suffix.lower() in (".tsv", ".tab"):
        return "\t,;|"
    return ",;\t|"


def _read_columns(
    rows: Iterator[NumberedCells], header_row: NumberedCells, delimiter: str | None, path: Path
) -> tuple[list[list[str]], "array[int]"]:
    """Checks the rows below the header. Returns their columns, and the line of each row."""
    header_line, header = header_row
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    columns: list[list[str]] = [[] for _ in range(width)]
    lines = array("q")
    first_rows: list[NumberedCells] = []
    last_row = header_row

    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        for line, cells in chunk:
            # Spreadsheets pad rows with blank cells, so only extra cells with data are wrong.
            if len(cells) != width and (len(cells) < width or _filled(cells[width:])):
                raise error_at(
                    path,
                    line,
                    f"the row has {len(cells)} cell(s), but the header on line {header_line} has "
                    f"{width}. Give it one cell for each column, with double quotes around any "
                    f"cell that holds {delimiter!r} or a line break.",
                )
            if cells == header and width > 1:
                raise error_at(path, line, "the header is repeated, as in joined files. Delete it.")

        chunk_lines, chunk_rows = zip(*chunk, strict=True)
        lines.extend(chunk_lines)
        chunk_columns = zip(*chunk_rows, strict=False)
        for column, new_cells in zip(columns, chunk_columns, strict=False):
            # Equal cells share one string, since a million rows repeat most of theirs.
            interned = dict(zip(new_cells, new_cells, strict=True))
            column.extend(map(interned.__getitem__, new_cells))
        first_rows = first_rows or chunk[:2]
        last_row = chunk[-1]

    if len(first_rows) == 2:
        _check_for_units_or_totals(first_rows[0], first_rows[1], last_row, path)
    return columns, lines


def _check_for_units_or_totals(
    first_row: NumberedCells, second_row: NumberedCells, last_row: NumberedCells, path: Path
) -> None:
    """Refuses a first row of units or a last row of totals. Other rows show what a record is."""
    first_line, first_cells = first_row
    _, second_cells = second_row
    last_line, last_cells = last_row
    if len(first_cells) < 2:
        return
    first = _filled(first_cells)
    second = _filled(second_cells)
    last = _filled(last_cells)

    if all(map(_UNIT_OR_RULE.fullmatch, first)) and not any(map(_UNIT_OR_RULE.fullmatch, second)):
        raise _not_a_record(path, first_line, first, "units or a rule under the header")

    label, *figures = last
    reads_as_totals = _TOTAL_LABEL.fullmatch(label) and all(map(_FIGURE.fullmatch, figures))
    if reads_as_totals and len(last) < min(len(first), len(second)):
        raise _not_a_record(path, last_line, last, "a row of totals")


def _not_a_record(path: Path, line: int, cells: list[str], description: str) -> InputError:
    return error_at(
        path,
        line,
        f"{cells!r:.80} looks like {description}, not a record. Delete the row or, if it is a "
        "record, move it among the others.",
    )


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _name_columns(
    columns: list[list[str]], header: list[str], header_line: int, path: Path
) -> dict[str, list[Any]]:
    """Returns the columns by name, without those that have neither a name nor data."""
    index_by_name: dict[str, int] = {}
    for index, cells in enumerate(columns):
        name = header[index].strip()
        if not name:
            if not any(map(str.strip, cells)):
                continue
            # Only the first column may lack a name, as the index of a data frame does.
            if index_by_name:
                problem = f"column {index + 1} has data but no name. Name or delete it."
                raise error_at(path, header_line, problem)
            name = "unnamed"
        if name in index_by_name:
            raise error_at(
                path,
                header_line,
                f"columns {index_by_name[name] + 1} and {index + 1} are both named {name!r}, so "
                "one would be lost. Rename or delete one.",
            )
        index_by_name[name] = index
    return {name: columns[index] for name, index in index_by_name.items()}
