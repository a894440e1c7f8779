"""Builds the table of a tool's log from its samples."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.table import Table, table_of_records


def table_of_samples(path: Path, rows: Iterable[dict[str, Any]]) -> Table:
    """Returns a table of rows that hold their scores by name, in a dict under "scores"."""
    table = table_of_records(path, enumerate(rows, 1), row_noun="sample")
    table.score_names = [
        column.removeprefix("scores.") for column in table.columns if column.startswith("scores.")
    ]
    if not table.score_names:
        raise InputError(f"{path} has no scored sample. Score it first, or run it with a scorer.")
    return table
