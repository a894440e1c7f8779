"""A study's runs as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

from fairtrial.report.words import printable

_LEADING_COLUMNS = ("system", "task", "repetition", "quality", "split", "status")
_FORMULA_STARTS = ("=", "+", "-", "@")
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read the file as UTF-8


def render_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    rows = list(rows)
    names = columns(rows)
    return csv_text([names, *([row.get(name) for name in names] for row in rows)])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return _BYTE_ORDER_MARK + text.getvalue()


def columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Every column's name: those that identify a run, then the rest as they first appear."""
    names = dict.fromkeys(_LEADING_COLUMNS)
    for row in rows:
        names.update(dict.fromkeys(row))
    return list(names)


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value, keep_newlines=True)
    if text.lstrip().startswith(_FORMULA_STARTS):
        return f"'{text}"  # or a spreadsheet would run it as a formula
    return text
