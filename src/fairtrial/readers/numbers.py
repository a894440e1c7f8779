"""Reads numbers as people write them: decimal commas, percentages, currency signs and words.

The danger is a cell like 1,234, which is a thousand times larger in one locale than in another.
So the decimal mark is settled for the whole file, from the cells that can be read only one way.
If no cell settles it and the user has not, such a cell is an error.
"""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.readers.table import Table

_MISSING = {"", "-", "\u2013", "\u2014", "na", "n/a", "nan", "null", "none", "<na>", "\\n"}
FORMULA_ERRORS = {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!"}
_MISSING |= {error.lower() for error in FORMULA_ERRORS}
_TRUE_WORDS = {"true", "yes", "y", "pass", "passed", "correct", "success", "wahr", "vrai"}
_FALSE_WORDS = {"false", "no", "n", "fail", "failed", "incorrect", "failure", "falsch", "faux"}
_CURRENCY = re.compile(r"us\$|[$€£¥]|usd|eur|gbp")
_SPACE_OR_APOSTROPHE = re.compile(r"[\s'\u2019]")  # thousands marks that are never decimal marks
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 and 1,234
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}  # East Asian forms
_THOUSANDS_MARK = {".": ",", ",": "."}  # by decimal mark


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # Groups before the last may have two digits, as in the Indian 1,00,000.
    grouped = rf"[1-9]\d?\d?(\{thousands}\d\d\d?)*\{thousands}\d{{3}}"
    return re.compile(rf"[-+]?(\d*|{grouped})(\{decimal}\d*)?(e[-+]?\d+)?")


_NUMBER_PATTERNS = {mark: _number_pattern(mark, other) for mark, other in _THOUSANDS_MARK.items()}


def decimal_mark(table: Table, column_names: Iterable[str], given: str | None) -> str | None:
    """Returns the mark that these columns show, or else the one given, which may be None."""
    text = "\n".join(_joined_strings(table.columns[name]) for name in column_names)
    if "," not in text:
        # Another delimiter hints at a locale in which 1.234 is over a thousand.
        may_group_with_dots = table.delimiter not in (None, ",") and re.search(r"\.\d{3}\b", text)
        if not may_group_with_dots:
            return "."

    marks_shown = set()
    for cell in set(text.lower().split("\n")):
        number = _bare_number(cell)
        fitting = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(number)]
        if len(fitting) == 1:
            marks_shown.add(fitting[0])
    if len(marks_shown) == 1:
        return marks_shown.pop()
    return given


def is_fraction(cell: object) -> bool:
    """Says whether a cell is read on a scale of 0 to 1, whatever the scale of its column."""
    text = str(cell).strip().lower()
    return text.endswith("%") or text in _TRUE_WORDS or text in _FALSE_WORDS


def read_numbers(table: Table, column_name: str, mark: str | None) -> Floats:
    """Returns a column as numbers, with NaN for an empty cell. `mark` is the decimal mark."""
    cells = table.columns[column_name]
    if mark == ".":
        values = _plain_floats(cells)
        if values is not None:
            return values

    values = np.empty(len(cells))
    value_by_text: dict[str, float] = {}
    currencies: set[str] = set()
    for row, cell in enumerate(cells):
        try:
            if not isinstance(cell, str):
                values[row] = _from_object(cell)
                continue
            if cell not in value_by_text:
                value_by_text[cell] = _from_text(cell.strip().lower(), mark)
                currencies.update(_currencies_in(cell))
                if len(currencies) > 1:
                    raise ValueError("is in another currency than earlier cells. Convert it")
            values[row] = value_by_text[cell]
        except ValueError as error:
            raise table.cell_error(row, column_name, f"{cell!r:.60} {error}.") from None
        except ArithmeticError:
            raise table.cell_error(row, column_name, f"{cell!r:.60} is too large.") from None

    for currency in currencies - {"$"}:
        table.notes.append(f"{column_name!r} is in {currency}. It is shown with $, unconverted.")
    return values


def unreadable_words(cells: list[Any]) -> list[str]:
    """Returns the distinct texts that are no number in any locale, in the order of the cells."""
    words = []
    for cell in dict.fromkeys(cell for cell in cells if isinstance(cell, str)):
        try:
            _from_text(cell.strip().lower(), ".")
        except (ValueError, ArithmeticError):
            if re.search(r"[^\d\s.,+-]", cell):
                words.append(cell)
    return words


def _plain_floats(cells: list[Any]) -> Floats | None:
    """Reads the usual column quickly. Returns None if any cell needs more than `float`."""
    try:
        try:
            values = np.fromiter(map(float, cells), dtype=np.float64, count=len(cells))
        except (ValueError, TypeError):
            values = np.array(
                [math.nan if cell is None or cell == "" else float(cell) for cell in cells]
            )
    except (ValueError, TypeError, OverflowError):
        return None
    if np.isinf(values).any():
        return None
    return values


def _joined_strings(cells: list[Any]) -> str:
    try:
        return "\n".join(cells)
    except TypeError:  # cells from JSON need not be strings
        if str not in set(map(type, cells)):
            return ""
        return "\n".join([cell for cell in cells if type(cell) is str])


def _currencies_in(cell: str) -> list[str]:
    return _CURRENCY.findall(cell.lower().replace("usd", "$").replace("us$", "$"))


def _bare_number(text: str) -> str:
    """Strips currency, spaces and a percent sign from a cell in lower case."""
    number = _SPACE_OR_APOSTROPHE.sub("", _CURRENCY.sub("", text.translate(_FROM_FULL_WIDTH)))
    return number.replace("\u2212", "-").removesuffix("%")


def _from_object(cell: object) -> float:
    """Converts a cell that is not text. A `ValueError` is worded to follow the cell's value."""
    if cell is None or type(cell).__name__ == "NAType":  # pandas.NA, without importing pandas
        return math.nan
    if not isinstance(cell, Real | Decimal | np.bool_) or math.isinf(cell):
        raise ValueError("is not a finite number. Mend it, or leave the cell empty")
    return float(cell)


def _from_text(text: str, file_mark: str | None) -> float:
    """Parses a stripped cell in lower case. A `ValueError` is worded to follow the cell's value."""
    if text in _MISSING:
        return math.nan
    if text in _TRUE_WORDS:
        return 1.0
    if text in _FALSE_WORDS:
        return 0.0

    number = _bare_number(text)
    if file_mark is None and _AMBIGUOUS.fullmatch(number):
        raise ValueError('may have a decimal mark or a thousands mark. Give --decimal "." or ","')
    mantissa, _, _ = number.partition("e")
    if re.search(r"\d", mantissa):
        # A cell that the file's mark does not fit can have only one other reading.
        for mark in (file_mark or ".", ",", "."):
            if _NUMBER_PATTERNS[mark].fullmatch(number):
                normalized = number.replace(_THOUSANDS_MARK[mark], "").replace(",", ".")
                # Scaling as a Decimal makes 7% the same float as 0.07.
                exponent = -2 if text.endswith("%") else 0
                return _from_object(Decimal(normalized).scaleb(exponent))
    raise ValueError(
        "is not a number, a percentage, true or false. Mend it, or leave the cell empty"
    )
