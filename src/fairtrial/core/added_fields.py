"""The fields that one of fairtrial's own records or dataclasses has gained since its release.

Users' code holds such values as constants, and steps take and return them, so their fields are in
identities, step keys and stored results. A new field must move none of those while it is unset, or
finished work would be paid for again. So a class lists the fields that it was released with in
`_released_fields`, and any other is left out wherever it holds its default.

The default of an added field must therefore never change, and no name may join such a list.
"""

import copy
import dataclasses
import inspect
from functools import cache
from typing import Any

from pydantic import BaseModel


def added_fields(cls: Any) -> dict[str, Any]:
    """The default of each added field of `cls`, which may be a user's subclass of one of ours."""
    for depth, base in enumerate(cls.__mro__):
        if str(base.__module__).startswith("fairtrial."):
            subclasses = cls.__mro__[:depth]
            redeclared = {name for sub in subclasses for name in inspect.get_annotations(sub)}
            added = _added_to_own_class(base)
            return {name: default for name, default in added.items() if name not in redeclared}
    return {}


def without_unset(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of an instance of `cls`, without the added fields that hold their default."""
    added = added_fields(cls)
    if not added:
        return state
    return {
        name: value
        for name, value in state.items()
        if name not in added or not _is_default(value, added[name])
    }


def with_unset(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `without_unset`."""
    unset = {name: default for name, default in added_fields(cls).items() if name not in state}
    return state | copy.deepcopy(unset)


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, int | float) and isinstance(default, int | float):
        return value == default
    return type(value) is type(default) and value == default


@cache
def _added_to_own_class(cls: type) -> dict[str, Any]:
    released = getattr(cls, "_released_fields", "").split()
    if not released:
        return {}
    return {name: default for name, default in _defaults(cls).items() if name not in released}


def _defaults(cls: Any) -> dict[str, Any]:
    if issubclass(cls, BaseModel):
        return {
            name: field.get_default(call_default_factory=True)
            for name, field in cls.model_fields.items()
        }
    defaults = {}
    for field in dataclasses.fields(cls):
        defaults[field.name] = field.default
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults
