"""Writes blind pairs as a CSV file or an Excel sheet, in which all text stays text."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from fairtrial.core.errors import InputError
from fairtrial.core.records.labels import PairAnswer
from fairtrial.engine.unlabelled.labelling import BlindPair
from fairtrial.report.csv_table import csv_text
from fairtrial.report.words import printable

PAIR, ANSWER, REVIEWER = "pair", "right", "reviewer"
_WIDTHS = {PAIR: 19, "input": 50, "first": 50, "second": 50, ANSWER: 10, REVIEWER: 14}
_LONGEST_CELL = 32_000  # Excel holds 32,767 characters
_CUT = " [cut here: label this pair in the terminal]"


def write_sheet(pairs: Sequence[BlindPair], file: Path) -> None:
    """Never overwrites a file, which may hold answers that have not been imported."""
    rows = [list(_WIDTHS)]
    for pair in pairs:
        rows.append([pair.id, *map(_fitted, (pair.input, pair.first, pair.second)), "", ""])
    if file.suffix.lower() == ".csv":
        data = csv_text(rows).encode()
    elif file.suffix.lower() == ".xlsx":
        data = _workbook(rows)
    else:
        raise InputError(f"The sheet is named {file}, but its name must end in .csv or .xlsx.")
    try:
        with file.open("xb") as stream:
            stream.write(data)
    except OSError as error:
        raise InputError(f"{file} was not written: {error.strerror}. Name a new file.") from None


def _fitted(text: str) -> str:
    text = printable(text, keep_newlines=True)
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + _CUT


def _workbook(rows: list[list[str]]) -> bytes:
    # Slow to import, and seldom needed.
    from openpyxl import Workbook
    from openpyxl.styles import Alignment
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook = Workbook()
    sheet = workbook.create_sheet("pairs")
    workbook.remove(workbook.worksheets[0])
    for row_number, row in enumerate(rows, 1):
        for column_number, text in enumerate(row, 1):
            cell = sheet.cell(row_number, column_number, text or None)
            cell.number_format = "@"
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            if text:
                cell.data_type = "s"  # or text that starts with "=" would be a formula
    for letter, width in zip("ABCDEF", _WIDTHS.values(), strict=True):
        sheet.column_dimensions[letter].width = width
    choices = DataValidation(type="list", formula1=f'"{",".join(get_args(PairAnswer))}"')
    choices.add(f"E2:E{len(rows)}")
    sheet.add_data_validation(choices)
    sheet.freeze_panes = "A2"
    data = io.BytesIO()
    workbook.save(data)
    return data.getvalue()
