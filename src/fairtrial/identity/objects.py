"""Introspection that does not run the code of the object that it looks at.

A user's globals may hold proxies, mocks and lazy clients, on which `isinstance` or `getattr` can
lie, raise or open a connection. These functions read types and `__dict__` directly instead.
"""

import functools
import inspect
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

MISSING: Any = object()
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})

_MAX_WRAPPERS = 100  # a wrapper may wrap itself


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, which a proxy or a mock can neither fool nor break."""
    return issubclass(type(value), kinds)


def is_saved(value: object) -> bool:
    """Whether `value` is one of fairtrial's fitted models, whose content is its `to_bytes`."""
    return peek(type(value), "__fairtrial_saved__") is True


def is_dunder(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def peek(value: object, name: str) -> Any:
    """An attribute as it is stored, or MISSING. No property and no `__getattr__` is called."""
    try:
        attribute = inspect.getattr_static(value, name)
        if is_a(attribute, MemberDescriptorType) and not is_a(value, type):  # a slot
            return attribute.__get__(value)
    except AttributeError:
        return MISSING
    return attribute


def attributes(value: object) -> dict[str, Any]:
    """What an instance holds in its `__dict__`, its slots and pydantic's side tables."""
    stored: dict[str, Any] = {}
    with suppress(AttributeError):
        stored.update(object.__getattribute__(value, "__dict__"))
    for base in type(value).__mro__:
        if "__slots__" not in vars(base):
            continue
        for name, slot in vars(base).items():
            if is_a(slot, MemberDescriptorType):
                with suppress(AttributeError):  # the slot is empty
                    stored[name] = slot.__get__(value)
    for table in ("__pydantic_extra__", "__pydantic_private__"):
        stored.update(stored.pop(table, None) or {})
    return {name: item for name, item in stored.items() if not is_dunder(name)}


def definition_of(value: Any) -> Any:
    """A function or a class as it is, and for any other value its class."""
    if is_a(value, FunctionType | type):
        return value
    return type(value)


def wrapped(value: Any) -> Any:
    """The callable that `value` wraps, or MISSING."""
    if is_a(value, MethodType | staticmethod | classmethod):
        return value.__func__
    if is_a(value, functools.partial | functools.partialmethod | functools.cached_property):
        return value.func
    if is_a(value, property):
        return value.fget
    if is_a(value, type):
        return MISSING
    return peek(value, "__wrapped__")


def innermost(value: Any) -> Any:
    """What is left of a callable without its decorators and bound arguments."""
    for _ in range(_MAX_WRAPPERS):
        inner = wrapped(value)
        if inner is MISSING:
            break
        value = inner
    return value


def closure_cells(fn: FunctionType) -> dict[str, Any]:
    """The cells of a function's closure, by variable name."""
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


def cell_value(cell: Any) -> Any:
    """What a closure's cell holds; MISSING if its variable is not yet assigned."""
    with suppress(ValueError):
        return cell.cell_contents
    return MISSING


def defaults(fn: FunctionType) -> dict[str, Any]:
    """A function's default arguments, by parameter name."""
    names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    positional = zip(reversed(names), reversed(fn.__defaults__ or ()), strict=False)
    return dict(positional) | (fn.__kwdefaults__ or {})
