"""Rows from a data frame. The libraries are recognized by their methods, and never imported."""

from typing import Any

from fairtrial.core.errors import InputError


def frame_rows(frame: Any) -> list[Any] | None:
    """Returns the rows of a Polars, Arrow or pandas table as dicts, or None for anything else."""
    if hasattr(frame, "to_dicts"):  # Polars
        return list(frame.to_dicts())
    if hasattr(frame, "to_pylist"):  # Arrow
        check_distinct_columns(getattr(frame, "column_names", []))
        return list(frame.to_pylist())
    if hasattr(frame, "columns") and hasattr(frame, "reset_index"):
        return _pandas_rows(frame)
    return None


def _pandas_rows(frame: Any) -> list[Any]:
    # A named index is data. An unnamed one is a row's position, which is no part of a task.
    index_names = [name for name in frame.index.names if name not in (None, *frame.columns)]
    if index_names:
        frame = frame.reset_index(level=index_names)
    check_distinct_columns(list(frame.columns))
    return list(frame.to_dict("records"))


def check_distinct_columns(column_names: list[object]) -> None:
    for name in column_names:
        if column_names.count(name) > 1:
            raise InputError(
                f"The data frame has several columns named {name!r}, so all but one would be "
                "lost. Rename or drop the others."
            )
