"""The classes that make up a study's space."""

import dataclasses
import inspect
from enum import Enum
from types import FunctionType
from typing import Any, get_args

from pydantic import BaseModel

from fairtrial.identity.objects import MISSING, cells, contents, innermost, is_a, peek


def space_classes(config: object) -> list[type]:
    """The config class, the models and Enums in its fields at any depth, and their bases."""
    found: list[type] = []
    todo: list[Any] = [config]
    seen: dict[int, object] = {}
    while todo:
        hint = todo.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        todo += get_args(hint)
        if is_a(hint, Enum):  # a member in a Literal
            todo.append(type(hint))
        elif type(hint).__name__ == "TypeAliasType":
            todo.append(hint.__value__)
        elif is_a(hint, type) and issubclass(hint, BaseModel):
            found += hint.__mro__
            todo += [field.annotation for field in hint.model_fields.values()]
        elif is_a(hint, type) and (issubclass(hint, Enum) or dataclasses.is_dataclass(hint)):
            found += hint.__mro__
    return list(dict.fromkeys(found))


def annotated_space(entry: Any) -> object:
    """The class that annotates the parameter `config` or `cfg`, if there is one."""
    fn = entry if is_a(entry, FunctionType) else innermost(peek(type(entry), "__call__"))
    if not is_a(fn, FunctionType):
        return None
    try:
        hints = inspect.get_annotations(fn)
    except NameError:  # evaluated lazily, and imported for type checkers only
        return None
    hint = hints.get("config", hints.get("cfg"))
    if not isinstance(hint, str):
        return hint
    first, *rest = hint.strip("'\"").split(".")
    cell = cells(fn).get(first)
    hint = contents(cell) if cell else fn.__globals__.get(first, MISSING)
    for name in rest:
        hint = peek(hint, name)
    return hint
