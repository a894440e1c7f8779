"""Finds the classes that make up a study's space.

Their fields and members say which configs exist, and each config is in the key of its own runs.
So these classes count in an identity by their methods alone, and a space can grow without making
any stored run stale.
"""

import dataclasses
import inspect
from enum import Enum
from types import FunctionType
from typing import Any, get_args

from pydantic import BaseModel

from fairtrial.identity.objects import MISSING, cell_value, closure_cells, innermost, is_a, peek


def space_classes(config: object) -> list[type]:
    """The config class, the models and Enums in its fields at any depth, and their bases."""
    classes: list[type] = []
    pending: list[Any] = [config]
    visited: dict[int, object] = {}  # by id, since a hint may not be hashable
    while pending:
        hint = pending.pop()
        if id(hint) in visited:
            continue
        visited[id(hint)] = hint
        pending += get_args(hint)
        if is_a(hint, Enum):  # a member in a Literal
            pending.append(type(hint))
        elif type(hint).__name__ == "TypeAliasType":
            pending.append(hint.__value__)
        elif is_a(hint, type) and issubclass(hint, BaseModel):
            classes += hint.__mro__
            pending += [field.annotation for field in hint.model_fields.values()]
        elif is_a(hint, type) and (issubclass(hint, Enum) or dataclasses.is_dataclass(hint)):
            classes += hint.__mro__
    return list(dict.fromkeys(classes))


def annotated_space(entry: Any) -> object:
    """The class that annotates the entry point's parameter `config` or `cfg`, if there is one."""
    fn = entry if is_a(entry, FunctionType) else innermost(peek(type(entry), "__call__"))
    if not is_a(fn, FunctionType):
        return None
    try:
        hints = inspect.get_annotations(fn)
    except NameError:  # evaluated lazily, and imported for type checkers only
        return None
    hint = hints.get("config", hints.get("cfg"))
    if isinstance(hint, str):
        return _look_up(fn, hint.strip("'\""))
    return hint


def _look_up(fn: FunctionType, dotted_name: str) -> object:
    """What a dotted name means inside `fn`, or MISSING. Nothing is evaluated."""
    variable, *path = dotted_name.split(".")
    cells = closure_cells(fn)
    if variable in cells:
        value = cell_value(cells[variable])
    else:
        value = fn.__globals__.get(variable, MISSING)
    for attribute in path:
        value = peek(value, attribute)
    return value
