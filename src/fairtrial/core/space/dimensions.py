"""The things that can vary, each as a map from the unit interval to JSON values."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from fairtrial.core.space.dumps import Dump, same, value_at

# Beside listed choices, a range is drawn as often as this many of them at most.
_MAX_RANGE_WEIGHT = 4


# The name of this class is in the identity of any model that uses `Log`, so it must not change.
class _Log:
    """Marks a number as searched by ratios: `Annotated[float, Field(ge=1e-4, le=1), Log]`."""

    def __repr__(self) -> str:
        return "Log"


Log = _Log()


def decimals(span: float) -> int:
    """The decimal places that cut `span` into some hundreds of steps."""
    return 3 - math.ceil(math.log10(span) - 1e-9)


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included: multiples of `step`, or any float."""

    low: float
    high: float
    step: float | None = None
    log: bool = False

    @cached_property
    def size(self) -> float:
        """How many values the range holds."""
        if self.step is None:
            return math.inf
        return round((self.high - self.low) / self.step) + 1

    def nth(self, index: int) -> float:
        """The value at `index`, from 0, in a range that has a step."""
        if isinstance(self.step, int):
            return self.low + index * self.step
        return float(Decimal(repr(self.low)) + index * Decimal(repr(self.step)))

    def at(self, u: float) -> float:
        """The value a share `u` of the way up, rounded to read well; beyond an end, that end."""
        start, stop = self._ends
        value = start + min(max(u, 0.0), 1.0) * (stop - start)
        if self.log:
            value = math.exp(value)
        if self.step is not None:
            index = round((value - self.low) / self.step)
            return self.nth(min(max(index, 0), int(self.size) - 1))
        span = self.high - self.low
        value = round(value, decimals(min(span, value) if self.log else span))
        return min(max(value, self.low), self.high) + 0.0  # -0.0 is 0.0

    def share(self, value: float) -> float:
        """How far up `value` lies: the inverse of `at`."""
        start, stop = self._ends
        value = min(max(value, self.low), self.high)
        if self.log:
            value = math.log(value)
        return (value - start) / (stop - start)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        half = (self.step or 0) / 2  # so that the end values are drawn as often as the others
        start, stop = self.low - half, self.high + half
        if self.log:
            return math.log(start), math.log(stop)
        return start, stop


@dataclass(frozen=True)
class Variant:
    """One model that a field may hold. `tags` are its one-valued fields, which tell it apart."""

    names: frozenset[str]
    tags: Dump

    def holds(self, value: object) -> bool:
        """Whether `value` is a whole dump of this model."""
        return isinstance(value, dict) and value.keys() == self.names and self.admits(value)

    def admits(self, value: Dump) -> bool:
        """Whether `value` could be part of a dump of this model."""
        tagged = all(same(value.get(name, tag), tag) for name, tag in self.tags.items())
        return tagged and value.keys() <= self.names


Conditions = tuple[tuple[str, Variant], ...]


def met(conditions: Conditions, dump: Dump) -> bool:
    """Whether each named field of `dump` holds the named model."""
    return all(variant.holds(value_at(dump, path)) for path, variant in conditions)


@dataclass(frozen=True)
class Dimension:
    """A field that takes one of `choices`, or a number in `range`. `path` is dotted.

    A choice that is a nested model is given as its starting dump. That model's own fields are
    further dimensions, which come later in the space and are `active` only while it is chosen.
    """

    path: str
    choices: tuple[Any, ...] = ()
    range: Range | None = None
    conditions: Conditions = ()

    def active(self, dump: Dump) -> bool:
        return not self.conditions or met(self.conditions, dump)

    def value(self, dump: Dump) -> Any:
        return value_at(dump, self.path)

    def at(self, u: float) -> Any:
        """The value for a uniform `u`. The choices come first in the interval, then the range."""
        count = len(self.choices)
        if self.range is None:
            return self.choices[min(int(u * count), count - 1)]
        weight = min(self.range.size, _MAX_RANGE_WEIGHT)
        position = u * (count + weight)
        if position < count:
            return self.choices[int(position)]
        return self.range.at((position - count) / weight)

    def where(self, value: Any) -> float | None:
        """With a range, the uniform at which `at` gives `value`, if there is one."""
        assert self.range is not None
        count = len(self.choices)
        weight = min(self.range.size, _MAX_RANGE_WEIGHT)
        if value in self.choices:
            return (self.choices.index(value) + 0.5) / (count + weight)
        if type(value) in (int, float):
            return (count + weight * self.range.share(value)) / (count + weight)
        return None
