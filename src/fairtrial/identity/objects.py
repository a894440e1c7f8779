"""Looking at arbitrary objects without running their code."""

import functools
import inspect
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

MISSING: Any = object()
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, which a proxy or a mock can neither fool nor break."""
    return issubclass(type(value), kinds)


def is_saved(value: object) -> bool:
    """Whether it is one of fairtrial's own models, whose content is its `to_bytes`."""
    return peek(type(value), "__fairtrial_saved__") is True


def peek(value: object, name: str) -> Any:
    """An attribute as it is stored, or MISSING. No property and no `__getattr__` is called."""
    try:
        found = inspect.getattr_static(value, name)
        if is_a(found, MemberDescriptorType) and not is_a(value, type):
            return found.__get__(value)
    except AttributeError:
        return MISSING
    return found


def attributes(value: object) -> dict[str, Any]:
    """What an instance holds in its `__dict__`, its slots and pydantic's side tables."""
    found: dict[str, Any] = {}
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if is_a(slot, MemberDescriptorType):
                    with suppress(AttributeError):
                        found[name] = slot.__get__(value)
    for table in ("__pydantic_extra__", "__pydantic_private__"):
        found.update(found.pop(table, None) or {})
    return {name: item for name, item in found.items() if not is_dunder(name)}


def is_dunder(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def wrapped(value: Any) -> Any:
    """The callable that `value` stands in front of, or MISSING."""
    if is_a(value, MethodType | staticmethod | classmethod):
        return value.__func__
    if is_a(value, functools.partial | functools.partialmethod | functools.cached_property):
        return value.func
    if is_a(value, property):
        return value.fget
    return MISSING if is_a(value, type) else peek(value, "__wrapped__")


def innermost(value: Any) -> Any:
    """What is left of a callable without its decorators and bound arguments."""
    for _ in range(100):  # a wrapper may wrap itself
        if (inner := wrapped(value)) is MISSING:
            break
        value = inner
    return value


def cells(fn: FunctionType) -> dict[str, Any]:
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


def contents(cell: Any) -> Any:
    with suppress(ValueError):  # not yet assigned
        return cell.cell_contents
    return MISSING


def defaults(fn: FunctionType) -> dict[str, Any]:
    names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    positional = zip(reversed(names), reversed(fn.__defaults__ or ()), strict=False)
    return dict(positional) | (fn.__kwdefaults__ or {})
