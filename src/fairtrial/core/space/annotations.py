"""What one field's type allows: constants, a range of numbers, nested models, or something else."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo

from fairtrial.core.errors import InputError
from fairtrial.core.space.dimensions import Log, Range, decimals


@dataclass
class AllowedValues:
    """The values of one field. `other` says why some of them cannot be listed or drawn."""

    constants: list[Any] = field(default_factory=list)
    range: Range | None = None
    models: list[type[BaseModel]] = field(default_factory=list)
    other: str | None = None


def allowed(path: str, info: FieldInfo) -> AllowedValues:
    """What the type and the constraints of the field at `path` allow."""
    values = AllowedValues()
    for kind, constraints in _alternatives(info.annotation, _constraints(info)):
        if get_origin(kind) is Literal:
            values.constants += get_args(kind)
        elif kind is NoneType or kind is None:
            values.constants.append(None)
        elif kind is bool:
            values.constants += (False, True)
        elif _is_subclass(kind, Enum):
            values.constants += kind
        elif _is_subclass(kind, BaseModel) and not _is_subclass(kind, RootModel):
            values.models.append(kind)
        elif kind is int or kind is float:
            numbers = _range(path, kind, constraints)
            if numbers is None:
                values.other = "a number without both bounds; give it ge= and le= to search it"
            elif numbers.low == numbers.high:
                values.constants.append(numbers.low)
            elif numbers.low < numbers.high and (values.range is None or kind is float):
                values.range = numbers
        elif kind is str:
            values.other = "free text, which only an expert can vary; or list values in a Literal"
        else:
            name = getattr(kind, "__name__", "unknown")
            values.other = f"of type {name}, which only an expert can vary"
    return values


def union_members(annotation: Any) -> list[Any]:
    """The types that an annotation admits, without their constraints and aliases."""
    return [kind for kind, _ in _alternatives(annotation, [])]


def _is_subclass(kind: Any, base: type) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, base)


def _alternatives(kind: Any, constraints: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each member of a union, with the constraints that apply to it."""
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        inner = [constraint for marker in args[1:] for constraint in _constraints(marker)]
        yield from _alternatives(args[0], constraints + inner)
    elif origin is Union or origin is UnionType:
        for member in args:
            yield from _alternatives(member, constraints)
    elif type(kind).__name__ == "TypeAliasType":
        yield from _alternatives(kind.__value__, constraints)
    elif hasattr(kind, "__supertype__"):  # NewType
        yield from _alternatives(kind.__supertype__, constraints)
    else:
        yield kind, constraints


def _constraints(constraint: object) -> list[Any]:
    if not isinstance(constraint, FieldInfo):
        return [constraint]
    extra = constraint.json_schema_extra
    if isinstance(extra, dict) and extra.get("log"):
        return [*constraint.metadata, Log]
    return list(constraint.metadata)


def _range(path: str, kind: type, constraints: list[Any]) -> Range | None:
    """The range that the constraints leave, or None if it is open at an end."""

    def given(name: str) -> list[Fraction]:
        values = (getattr(constraint, name, None) for constraint in constraints)
        return [
            Fraction(str(value)) for value in values if value is not None and math.isfinite(value)
        ]

    lows = given("ge") + given("gt")
    highs = given("le") + given("lt")
    if not lows or not highs:
        return None
    low, high = max(lows), min(highs)
    low_excluded = low in given("gt")
    high_excluded = high in given("lt")
    log = any(constraint is Log for constraint in constraints)
    steps = given("multiple_of")
    if kind is int:
        steps = [Fraction(math.lcm(*(step.numerator for step in steps)))]
    if steps:
        step = max(steps)
        first = math.floor(low / step) + 1 if low_excluded else math.ceil(low / step)
        last = math.ceil(high / step) - 1 if high_excluded else math.floor(high / step)
        numbers = Range(kind(first * step), kind(last * step), kind(step), log)
        low = first * step
    else:
        # An excluded bound moves inward by the smallest step that a drawn value takes.
        if low < high and (low > 0 or not log):
            span = high - low
            if low_excluded:
                low += _resolution(min(span, low) if log else span)
            if high_excluded:
                high -= _resolution(span)
        numbers = Range(float(low), float(high), None, log)
    if log and low <= 0:
        raise InputError(
            f"The field {path!r} is on a log scale, but its lower bound is {float(low):g}. Give it "
            f"a lower bound above 0, such as ge={1 if kind is int else 0.001}, or drop the scale."
        )
    return numbers


def _resolution(span: Fraction) -> Fraction:
    return Fraction(10) ** -decimals(float(span))
