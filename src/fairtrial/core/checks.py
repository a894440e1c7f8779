"""Checks on the values that users hand in."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from os import PathLike

import numpy as np

from fairtrial.core.errors import InputError


def number(name: str, value: object, *, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a float, if it is a finite number from `low` to `high`."""
    if isinstance(value, Real | Decimal | np.bool_):
        result = float(value)
        if math.isfinite(result) and low <= result <= high:
            return result
    if high < math.inf:
        wanted = f"a number from {low:g} to {high:g}"
    else:
        wanted = "a finite number" + (f" of at least {low:g}" if low > -math.inf else "")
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
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(each, str | PathLike) for each in items):
        raise InputError(f"{name} is {value!r:.80}, but it must be a list of names.")
    return tuple(map(str, items))


def versions(version: object) -> dict[str, str]:
    """What `version=` says, by name."""
    given = version if isinstance(version, Mapping) else {"version": version}
    return {str(name): str(value) for name, value in given.items() if value is not None}
