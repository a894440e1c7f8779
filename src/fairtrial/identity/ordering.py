"""An order for the items of a set, or the keys of a dict, that is the same in every process.

Hash order changes with the hash seed and with memory addresses. Sorting the finished tokens is not
enough, since parts are labelled in the order in which they are met.
"""

from enum import Enum
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from fairtrial.identity.foreign import PRINTED
from fairtrial.identity.objects import SCALARS, attributes, is_a


def is_sortable(items: list[Any]) -> bool:
    """Whether the items are all strings or all integers."""
    return set(map(type, items)) in ({str}, {int})


def stable_order(items: list[Any]) -> list[Any]:
    if is_sortable(items):
        return sorted(items)
    return sorted(items, key=_sort_key)


def _sort_key(value: Any, depth: int = 3) -> str:
    """A rough description of `value` that holds no memory address."""
    if type(value) in SCALARS or is_a(value, PurePath):
        return ascii(value)
    if is_a(value, FunctionType):
        return f"{value.__qualname__} {value.__code__.co_firstlineno:9}"
    if is_a(value, type | ModuleType):
        return str(value.__name__)
    if depth == 0:
        return ""
    if is_a(value, tuple):
        return str([_sort_key(item, depth - 1) for item in value])
    if is_a(value, frozenset):
        return str(sorted(_sort_key(item, depth - 1) for item in value))
    if is_a(value, PRINTED):
        return str(value)
    fields = {"": value._name_} if is_a(value, Enum) else attributes(value)
    field_keys = [(name, _sort_key(fields[name], depth - 1)) for name in sorted(fields)]
    return str([type(value).__name__, field_keys])
