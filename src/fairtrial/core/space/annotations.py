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
class Allowed:
    """`other` says why some of the field's values cannot be listed or drawn."""

    constants: list[Any] = field(default_factory=list)
    range: Range | None = None
    models: list[type[BaseModel]] = field(default_factory=list)
    other: str | None = None


def allowed(path: str, info: FieldInfo) -> Allowed:
    found = Allowed()
    for kind, notes in _alternatives(info.annotation, _notes(info)):
        if get_origin(kind) is Literal:
            found.constants += get_args(kind)
        elif kind is NoneType or kind is None:
            found.constants.append(None)
        elif kind is bool:
            found.constants += (False, True)
        elif _is(kind, Enum):
            found.constants += kind
        elif _is(kind, BaseModel) and not _is(kind, RootModel):
            found.models.append(kind)
        elif kind is int or kind is float:
            numbers = _range(path, kind, notes)
            if numbers is None:
                found.other = "a number without both bounds; give it ge= and le= to search it"
            elif numbers.low == numbers.high:
                found.constants.append(numbers.low)
            elif numbers.low < numbers.high and (found.range is None or kind is float):
                found.range = numbers
        elif kind is str:
            found.other = "free text, which only an expert can vary; or list values in a Literal"
        else:
            name = getattr(kind, "__name__", "unknown")
            found.other = f"of type {name}, which only an expert can vary"
    return found


def _is(kind: Any, base: type) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, base)


def _alternatives(kind: Any, notes: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each member of a union, with the constraints that apply to it."""
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        inner = [note for each in args[1:] for note in _notes(each)]
        yield from _alternatives(args[0], notes + inner)
    elif origin is Union or origin is UnionType:
        for member in args:
            yield from _alternatives(member, notes)
    elif type(kind).__name__ == "TypeAliasType":
        yield from _alternatives(kind.__value__, notes)
    elif hasattr(kind, "__supertype__"):  # NewType
        yield from _alternatives(kind.__supertype__, notes)
    else:
        yield kind, notes


def _notes(note: object) -> list[Any]:
    if not isinstance(note, FieldInfo):
        return [note]
    extra = note.json_schema_extra
    return [*note.metadata, *([Log] if isinstance(extra, dict) and extra.get("log") else [])]


def _range(path: str, kind: type, notes: list[Any]) -> Range | None:
    """The range that the constraints leave, or None if it is open at an end."""

    def given(name: str) -> list[Fraction]:
        values = (getattr(note, name, None) for note in notes)
        return [Fraction(str(v)) for v in values if v is not None and math.isfinite(v)]

    above, below = given("gt"), given("lt")
    lows, highs = given("ge") + above, given("le") + below
    if not lows or not highs:
        return None
    low, high = max(lows), min(highs)
    log = any(note is Log for note in notes)
    steps = given("multiple_of")
    if kind is int:
        steps = [Fraction(math.lcm(*(step.numerator for step in steps)))]
    if steps:
        step = max(steps)
        first = math.ceil(low / step) + (low in above and low % step == 0)
        last = math.floor(high / step) - (high in below and high % step == 0)
        numbers = Range(kind(first * step), kind(last * step), kind(step), log)
        low = first * step
    else:
        # An excluded bound moves inward by the smallest step that a drawn value takes.
        if low < high and (low > 0 or not log):
            span = high - low
            low += (low in above) * _last_place(min(span, low) if log else span)
            high -= (high in below) * _last_place(span)
        numbers = Range(float(low), float(high), None, log)
    if log and low <= 0:
        raise InputError(
            f"The field {path!r} is on a log scale, but its lower bound is {float(low):g}. Give it "
            f"a lower bound above 0, such as ge={1 if kind is int else 0.001}, or drop the scale."
        )
    return numbers


def _last_place(span: Fraction) -> Fraction:
    return Fraction(10) ** -decimals(float(span))
