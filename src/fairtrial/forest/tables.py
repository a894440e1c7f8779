"""Checks a table, weights and uniforms where they enter the forest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.arrays import Floats
from fairtrial.core.errors import InputError
from fairtrial.forest.trees import FeatureMatrix

_LARGEST = float(np.finfo(np.float32).max)
_MAX_CATEGORIES = 200


def columns_of(table: Any, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """These columns of a mapping or a data frame, by position and all of one length."""
    columns = {}
    for name in names:
        try:
            column = table[name]
        except Exception:  # each kind of frame has an error of its own
            present = table.keys() if hasattr(table, "keys") else getattr(table, "columns", ())
            raise InputError(
                f"The table has no column {name!r}, only {[*present]!r:.200}. Give a mapping of "
                "columns, or a data frame, that has it."
            ) from None
        columns[name] = np.asarray(column)
        if (
            columns[name].ndim != 1
            or len(columns[name]) != len(columns[names[0]])
            or np.ma.is_masked(column)
        ):
            raise InputError(
                f"The column {name!r} has the shape {columns[name].shape}. Each column must have "
                "one dimension, no masked value, and the same length as the others."
            )
    return columns


def numbers(what: str, values: Any) -> Floats:
    """`values` as finite floats, without a copy if they are that already."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError(
            f"{what} is {values!r:.80}, but it must hold numbers. Convert it."
        ) from None
    if array.size and not -_LARGEST <= array.min() <= array.max() <= _LARGEST:
        row = int(np.argmin(np.abs(array.ravel()) <= _LARGEST))
        raise InputError(
            f"{what} has {array.ravel()[row]} in row {row}, but it must hold finite numbers "
            "below 3e38. Fill in or drop that row."
        )
    return array


def uniforms(what: str, given: object, targets: Sequence[str], rows: int) -> dict[str, Floats]:
    """`given` as one uniform for each row, by target. `what` names it in an error."""
    if not isinstance(given, Mapping) or set(given) != set(targets):
        present = [*given] if isinstance(given, Mapping) else type(given).__name__
        raise InputError(f"{what} has {present}, but it must map exactly {[*targets]} to uniforms.")
    checked = {name: numbers(f"{what}[{name!r}]", given[name]) for name in targets}
    for name, array in checked.items():
        if array.shape != (rows,):
            raise InputError(f"{what}[{name!r}] has the shape {array.shape}. Give {rows} values.")
        if rows and not 0 <= array.min() <= array.max() < 1:
            raise InputError(
                f"{what}[{name!r}] goes from {array.min()} to {array.max()}, but a uniform is at "
                "least 0 and below 1."
            )
    return checked


def categories_of(name: str, column: NDArray[Any]) -> list[str] | None:
    """The distinct texts of a column of text; None for any other."""
    if column.dtype.kind not in "OUT" or not all(isinstance(value, str) for value in column):
        return None
    categories = sorted(map(str, set(column)))
    if len(categories) > _MAX_CATEGORIES:
        raise InputError(
            f"The column {name!r} has {len(categories):,} different texts, and at most "
            f"{_MAX_CATEGORIES} can be categories. Convert it to numbers, or group its values."
        )
    return categories


def checked(
    columns: Mapping[str, NDArray[Any]], categories: Mapping[str, list[str]]
) -> dict[str, NDArray[Any]]:
    """The columns, as numbers or as known categories."""
    for name, known in categories.items():
        unknown = set(columns[name]) - set(known)
        if unknown:
            raise InputError(
                f"The column {name!r} has {unknown.pop()!r}, which it did not have when the forest "
                f"was fitted. Use one of {known!r:.200}, or fit again."
            )
    return {
        name: column if name in categories else numbers(f"The column {name!r}", column)
        for name, column in columns.items()
    }


def matrix(
    columns: Mapping[str, NDArray[Any]], categories: Mapping[str, list[str]], rows: Any
) -> FeatureMatrix:
    """Those rows of checked columns, with a column of 0 and 1 for each category."""
    parts = []
    for name, column in columns.items():
        part = column[rows, None]
        if name in categories:
            part = part == np.array(categories[name])
        parts.append(part)
    # Adding zero turns -0.0 into 0.0, so that equal tables give equal bytes.
    return np.hstack(parts, dtype=np.float32, casting="unsafe") + np.float32(0)
