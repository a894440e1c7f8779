"""Reads the columns that have no role, since some of them describe the task.

Which ones do shows only beside another system's runs (`engine/recorded/fields.py`). Here their
cells become text, so that 7 in a JSON file and "7" in a CSV file are the same value.
"""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from fairtrial.core.checks import is_pandas_missing
from fairtrial.core.errors import InputError
from fairtrial.readers.columns import columns_named_like, normalized
from fairtrial.readers.systems import LabelColumn
from fairtrial.readers.table import Table


class FieldReader:
    """Reads the fields of each table in turn. A field keeps the spelling that it first had."""

    def __init__(self, named: Sequence[str]) -> None:
        self._named = named
        self._spellings = {normalized(name): name for name in named}

    def columns(self, table: Table, others: Sequence[str]) -> dict[str, str]:
        """The column of each field: those that the user named, if the table has them, and more."""
        columns = {}
        for name in self._named:
            matches = [name] if name in table.columns else columns_named_like(table, name)
            if len(matches) > 1:
                raise InputError(
                    f"{table.path}: the slices of {name!r} could be any of the columns {matches}. "
                    "Give one column's exact name."
                )
            if matches:
                columns[name] = matches[0]
        for column in others:
            if column not in columns.values():
                name = self._spellings.setdefault(normalized(column), column)
                columns[column if name in columns else name] = column
        return columns


def field_cells(cells: Sequence[object]) -> LabelColumn:
    """Each cell as text, which is empty for a blank one. A list of tags becomes a tuple."""
    # Most cells are strings, and skipping the call for those matters on a million rows.
    texts = (cell.strip() if type(cell) is str else _field_cell(cell) for cell in cells)
    return np.fromiter(texts, dtype=object, count=len(cells))


def _field_cell(cell: object) -> str | tuple[str, ...]:
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, list | tuple):
        return tuple(map(cell_text, cell)) or ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if is_pandas_missing(cell):
        return ""
    return cell_text(cell)


def folded(text: str) -> str:
    """Returns a text without what nobody means by it: case, spacing and Unicode's variant forms."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def cell_text(cell: object) -> str:
    """A cell that names something, as text."""
    if cell is None:
        return ""
    # A data frame turns a column of integers into floats, with NaN, if any cell is empty.
    if isinstance(cell, float):
        if math.isnan(cell):
            return ""
        if cell.is_integer():
            return f"{cell:.0f}"
    return str(cell).strip()
