"""Reads a sheet of a workbook as the table that saving it as CSV would give."""

import csv
import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from fairtrial.core.errors import InputError
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.table import Table

_XLSX_ERROR_CELL = re.compile(rb"""\st=["']e["']""")
_XLSX_UNCALCULATED_CELL = re.compile(rb"</f>(<v ?/>|<v></v>)?</c>")
_XLSX_EMPTY_TEXT_CELL = re.compile(rb't="str"[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>')
_MOST_LINES_OF_A_NOTE = 5
_ODS_ERROR_CELL = b'value-type="error"'


def read_workbook(
    data: bytes, path: Path, sheet: str | None, *, sheets_xml: Iterable[bytes]
) -> Table:
    """Returns the table on one sheet. `sheets_xml` is the source of all, if they are in XML."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    notes: list[str] = []
    sheet = _choose_sheet(workbook, path, sheet, notes)
    rows: list[list[Any]] = workbook.get_sheet_by_name(sheet).to_python(skip_empty_area=False)

    # Calamine is fast and reads every kind of workbook, but gives "" for a cell with no value.
    has_errors = False
    for xml in sheets_xml:
        has_errors = has_errors or bool(_XLSX_ERROR_CELL.search(xml))
        if _ODS_ERROR_CELL in xml:
            notes.append("Cells that hold an error are read as empty. Mend their formulas.")
        if len(_XLSX_UNCALCULATED_CELL.findall(xml)) > len(_XLSX_EMPTY_TEXT_CELL.findall(xml)):
            notes.append(
                "Some formulas were never calculated, and are read as empty. Open the workbook "
                "in a spreadsheet, and save it."
            )
    if has_errors:
        notes.extend(_restore_errors(rows, data, sheet))

    # Going through CSV gives a sheet the same treatment of titles, blank rows and totals.
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    table = parse_table(text.getvalue(), path, delimiter=",")
    table.notes.extend(dict.fromkeys(notes))
    return table


def _restore_errors(rows: list[list[Any]], data: bytes, sheet: str) -> list[str]:
    """Puts each error, such as #REF!, into its cell of `rows`. Returns a note if there are any."""
    import openpyxl  # slow, and seldom needed

    with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
        source = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)[sheet]
        source.reset_dimensions()
        errors = [cell for row in source.iter_rows() for cell in row if cell.data_type == "e"]
    for cell in errors:
        rows[cell.row - 1][cell.column - 1] = cell.value
    if not errors:
        return []
    return [
        f"{len(errors):,} cell(s) hold a formula's error, such as {errors[0].value} in "
        f"{errors[0].coordinate}. They are read as that text, and as empty where a number is due."
    ]


def _choose_sheet(
    workbook: CalamineWorkbook, path: Path, requested: str | None, notes: list[str]
) -> str:
    """Returns the requested sheet, or with none requested the only one that has a table."""
    sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    with_data = [name for name, sheet in sheets.items() if sheet.start]
    if requested and requested in with_data:
        return requested
    if not with_data:
        raise InputError(f"{path} has only empty sheets. Add a header and a row for each record.")
    tables = [
        name
        for name in with_data
        if sheets[name].width > 1 or sheets[name].height > _MOST_LINES_OF_A_NOTE
    ] or with_data
    if requested or len(tables) > 1:
        raise InputError(
            f"{path} has data on the sheets {with_data}. Name one, as in '{path.name}#{tables[0]}'."
        )
    if skipped := [name for name in with_data if name not in tables]:
        notes.append(f"The sheet {tables[0]!r} was read, and not the few lines on {skipped}.")
    return tables[0]


def _cell_text(cell: object) -> str:
    """Writes a cell as Excel would in a CSV file."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).replace("\r\n", "\n")
