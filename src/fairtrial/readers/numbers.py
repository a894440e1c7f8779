"""Cells as people write numbers: decimal commas, percentages, currency signs and words."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from fairtrial.readers.table import Table

_EMPTY = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"}
_WORDS = dict.fromkeys(
    ("true", "yes", "y", "pass", "passed", "correct", "success", "wahr", "vrai"), 1.0
)
_WORDS |= dict.fromkeys(
    ("false", "no", "n", "fail", "failed", "incorrect", "failure", "falsch", "faux"), 0.0
)
_CURRENCY = re.compile(r"us\$|[$€£¥]|usd|eur|gbp")
_SPACES = re.compile(r"[\s'\u2019]")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 and 1,234
_FORMS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d?\d?(\{other}\d\d\d?)*\{other}\d{{3}})(\{mark}\d*)?(e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def decimal_mark(table: Table, names: Iterable[str], given: str | None) -> str | None:
    """The mark that the file's cells show, or else the one given. None leaves it open."""
    cells = "\n".join(_text(table.columns[name]) for name in names)
    if table.delimiter in (None, ",") and "," not in cells:
        return "."
    if "," not in cells and not re.search(r"\.\d{3}\b", cells):
        return "."
    marks = set()
    for digits in {_digits(cell) for cell in {*cells.lower().split("\n")}}:
        if len(fitting := [m for m, form in _FORMS.items() if form.fullmatch(digits)]) == 1:
            marks.update(fitting)
    return marks.pop() if len(marks) == 1 else given


def is_fraction(cell: object) -> bool:
    text = str(cell).strip().lower()
    return text.endswith("%") or text in _WORDS


def read_numbers(table: Table, name: str, mark: str | None) -> np.typing.NDArray[np.float64]:
    """NaN where a cell is empty."""
    cells = table.columns[name]
    if mark == ".":
        with suppress(ValueError, TypeError, OverflowError):
            plain = np.array([math.nan if c is None or c == "" else float(c) for c in cells])
            if not np.isinf(plain).any():
                return plain
    values, known, currencies = np.empty(len(cells)), dict[str, float](), set()
    for row, cell in enumerate(cells):
        try:
            if not isinstance(cell, str):
                values[row] = _typed(cell)
                continue
            if cell not in known:
                known[cell] = _parsed(cell.strip().lower(), mark)
                currencies.update(
                    _CURRENCY.findall(cell.lower().replace("usd", "$").replace("us$", "$"))
                )
                if len(currencies) > 1:
                    raise ValueError("is in another currency than earlier cells. Convert it")
            values[row] = known[cell]
        except (ValueError, ArithmeticError) as why:
            raise table.error(
                row, name, f"{cell!r:.60} {why if isinstance(why, ValueError) else 'is too large'}."
            ) from None
    if foreign := currencies - {"$"}:
        table.notes.append(f"{name!r} is in {foreign.pop()}. It is shown with $, unconverted.")
    return values


def _text(cells: list[Any]) -> str:
    try:
        return "\n".join(cells)
    except TypeError:
        return "\n".join([cell for cell in cells if type(cell) is str])


def _digits(text: str) -> str:
    return _SPACES.sub("", _CURRENCY.sub("", text)).replace("\u2212", "-").removesuffix("%")


def _typed(cell: object) -> float:
    if cell is None or type(cell).__name__ == "NAType":
        return math.nan
    if not isinstance(cell, Real | Decimal | np.bool_) or math.isinf(cell):
        raise ValueError("is not a finite number. Mend it, or leave the cell empty")
    return float(cell)


def _parsed(text: str, mark: str | None) -> float:
    if text in _EMPTY or text in _WORDS:
        return _WORDS.get(text, math.nan)
    digits = _digits(text)
    if mark is None and _EITHER.fullmatch(digits):
        raise ValueError('may have a decimal mark or a thousands mark. Give --decimal "." or ","')
    for each in (mark or ".", ",", "."):
        if _FORMS[each].fullmatch(digits) and re.search(r"\d", digits.partition("e")[0]):
            plain = digits.replace(",."[each == ","], "").replace(",", ".")
            return _typed(Decimal(plain).scaleb(-2 * text.endswith("%")))
    raise ValueError(
        "is not a number, a percentage, true or false. Mend it, or leave the cell empty"
    )
