"""Reads CSV and TSV as a table of text.

No cell is changed or converted. Only blank rows, blank columns and a title are dropped, and the
title is reported. Anything else that is not a record, such as a row of totals, is an error.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.layout import find_layout
from fairtrial.readers.splitting import RowBatch, split_rows
from fairtrial.readers.table import Table, extend_column, unzipped
from fairtrial.readers.text import error_at

NumberedCells = tuple[int, list[str]]  # the line on which a row starts, and its cells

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
    *above, body = text.split("\n", layout.header_line - 1)
    batches = filter(itemgetter(1), map(_without_blank_rows, split_rows(body, layout, path)))
    first = next(batches, None)
    if first is None or not text.strip(delimiters + " \n"):
        raise InputError(f"{path} has only blank rows. Add a header and a row for each record.")

    header_line, header = first.lines[0], first.rows[0]
    batches_below = chain([RowBatch(first.lines[1:], first.rows[1:])], batches)
    columns, lines = _read_columns(batches_below, (header_line, header), layout.delimiter, path)
    named_columns = _name_columns(columns, header, header_line, path)
    table = Table(path, named_columns, lines, header_line, delimiter=layout.delimiter)
    if title := list(filter(None, (line.strip(delimiters + ' "') for line in above))):
        table.notes.append(
            f"Line {header_line} is the header. The {len(title)} line(s) above it were skipped as "
            f"a title: {' / '.join(title)!r:.200}."
        )
    return table


def without_repeat_number(name: str) -> str:
    """Returns a column's name as the header has it, where several have the same by design."""
    return re.sub(r" \(column \d+\)$", "", name)


def _likely_delimiters(path: Path) -> str:
    """Returns the delimiters to try, likeliest first."""
    if unzipped(path).suffix.lower() in (".tsv", ".tab"):
        return "\t,;|"
    return ",;\t|"


def _without_blank_rows(batch: RowBatch) -> RowBatch:
    if all(batch.rows) and all(map(str.strip, map(itemgetter(0), batch.rows))):
        return batch  # the first cells are enough to show that no row is blank
    kept = [index for index, cells in enumerate(batch.rows) if "".join(cells).strip()]
    return RowBatch([batch.lines[index] for index in kept], [batch.rows[index] for index in kept])


def _read_columns(
    batches: Iterator[RowBatch], header_row: NumberedCells, delimiter: str | None, path: Path
) -> tuple[list[list[str]], "array[int]"]:
    """Checks the rows below the header. Returns their columns, and the line of each row."""
    header_line, header = header_row
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    columns: list[list[str]] = [[] for _ in range(width)]
    lines = array("q")

    for batch in batches:
        if set(map(len, batch.rows)) != {width}:
            for line, cells in zip(batch.lines, batch.rows, strict=True):
                # Spreadsheets pad rows with blank cells, so only extra cells with data are wrong.
                if len(cells) < width or _filled(cells[width:]):
                    raise error_at(
                        path,
                        line,
                        f"the row has {len(cells)} cell(s), but the header on line {header_line} "
                        f"has {width}. Give it one cell for each column, with double quotes around "
                        f"any cell that holds {delimiter!r} or a line break.",
                    )
        if width > 1 and header in batch.rows:
            line = batch.lines[batch.rows.index(header)]
            raise error_at(path, line, "the header is repeated, as in joined files. Delete it.")
        lines.extend(batch.lines)
        for column, new_cells in zip(columns, zip(*batch.rows, strict=False), strict=False):
            extend_column(column, new_cells)

    if len(lines) >= 2:
        first, second, last = (
            (lines[row], [column[row] for column in columns]) for row in (0, 1, -1)
        )
        _check_for_units_or_totals(first, second, last, path)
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
    # promptfoo writes the same few names after each provider's column.
    repeats_by_design = [name.strip().lower() for name in header].count("grader reason") > 1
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
        if name in index_by_name and repeats_by_design:
            name = f"{name} (column {index + 1})"
        if name in index_by_name:
            raise error_at(
                path,
                header_line,
                f"columns {index_by_name[name] + 1} and {index + 1} are both named {name!r}, so "
                "one would be lost. Rename or delete one.",
            )
        index_by_name[name] = index
    return {name: columns[index] for name, index in index_by_name.items()}
