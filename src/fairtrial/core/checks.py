"""Checks on the values that users hand in."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from os import PathLike

import numpy as np

from fairtrial.core.errors import InputError

# The usual types come first, since a check against an abstract class is slow.
NUMBER_TYPES = (float, int, Real, Decimal, np.bool_)


def number(name: str, value: object, *, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a float, if it is a finite number from `low` to `high`."""
    if isinstance(value, NUMBER_TYPES):
        result = float(value)
        if math.isfinite(result) and low <= result <= high:
            return result
    if high < math.inf:
        wanted = f"a number from {low:g} to {high:g}"
    elif low > -math.inf:
        wanted = f"a finite number of at least {low:g}"
    else:
        wanted = "a finite number"
    raise InputError(f"{name} is {value!r:.80}, but it must be {wanted}.")


def whole(name: str, value: object, *, low: int = 0) -> int:
    """`value` as an int, if it is a whole number of at least `low`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise InputError(f"{name} is {value!r:.80}, but it must be a whole number of at least {low}.")


def names(name: str, value: object) -> tuple[str, ...]:
    """One name or path, or several, as a tuple of strings."""
    items: tuple[object, ...] = (value,)
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = tuple(value)
    if not all(isinstance(item, str | PathLike) for item in items):
        raise InputError(f"{name} is {value!r:.80}, but it must be a list of names.")
    return tuple(map(str, items))


def versions(version: object) -> dict[str, str]:
    """The option `version=` as a dict. A single version gets the name "version"."""
    given = version if isinstance(version, Mapping) else {"version": version}
    return {str(name): str(value) for name, value in given.items() if value is not None}


def is_pandas_missing(value: object) -> bool:
    """Whether `value` is `pandas.NA` or `pandas.NaT`, told without importing pandas."""
    return type(value).__name__ in ("NAType", "NaTType")
