"""Configs as JSON values, and the differences between two of them."""

import dataclasses
import math
from collections.abc import Mapping, Set
from enum import Enum
from functools import lru_cache
from typing import Any, get_args, get_origin

import numpy as np
from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from fairtrial.core.address import address, canonical
from fairtrial.core.errors import InputError

Dump = dict[str, Any]

MASK = "**********"
_SECRETS = (SecretStr, SecretBytes, Secret)


def diff(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Each (dotted path, value in `a`, value in `b`) at which two dumps differ."""
    changes: list[tuple[str, Any, Any]] = []
    for name in {**a, **b}:
        old, new = a.get(name), b.get(name)
        if isinstance(old, dict) and isinstance(new, dict) and _alike(old, new):
            changes += [(f"{name}.{path}", before, after) for path, before, after in diff(old, new)]
        elif not same(old, new):
            changes.append((name, old, new))
    return changes


def _alike(a: Dump, b: Dump) -> bool:
    """Whether dotted paths can say how two dicts differ."""
    return a.keys() == b.keys() and not any("." in key for key in a)


def patch(dump: Mapping[str, Any], changes: Mapping[str, Any]) -> Dump:
    """`dump` with a new value at each dotted path. It shares the parts that do not change."""
    result = dict(dump)
    for path, value in changes.items():
        name, dot, rest = path.partition(".")
        if dot and path not in dump:
            inner = result.get(name)
            result[name] = patch(inner if isinstance(inner, dict) else {}, {rest: value})
        else:
            result[path] = value
    return result


def value_at(dump: Any, path: str) -> Any:
    """The value at a dotted path, or None if the path leads nowhere."""
    for name in path.split("."):
        dump = dump.get(name) if isinstance(dump, dict) else None
    return dump


def same(a: object, b: object) -> bool:
    """Equality of JSON values, in which true is not 1."""
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def plain(value: Any) -> Any:
    """`value` as JSON, without its secrets.

    A model's own serializers are passed over: they may rename, add or drop fields, and a dump
    must hold exactly what it takes to build the config again.
    """
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is float:
        return value + 0.0 if math.isfinite(value) else repr(value)  # -0.0 is 0.0
    if isinstance(value, RootModel):
        return plain_field(kind, "root", value.root)
    if isinstance(value, BaseModel):
        return {name: plain_field(kind, name, item) for name, item in fields_of(value).items()}
    if isinstance(value, Enum):
        try:
            return plain(value.value)
        except InputError:
            return value.name
    if isinstance(value, _SECRETS):
        return MASK
    if isinstance(value, Mapping):
        pairs = [(plain(key), plain(item)) for key, item in value.items()]
        return {key if isinstance(key, str) else canonical(key): item for key, item in pairs}
    if isinstance(value, Set):
        return sorted(map(plain, value), key=canonical)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return plain(value.tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    try:
        return to_jsonable_python(value)
    except ValueError:
        raise InputError(
            f"holds a {kind.__name__}, which cannot be written as JSON. Name it with a Literal or "
            "an Enum and build the object inside the agent, or mark the field exclude=True."
        ) from None


def fields_of(config: BaseModel) -> dict[str, Any]:
    """The declared and the extra fields of a config, without computed ones."""
    stored = config.__dict__
    declared = {name: stored[name] for name in type(config).__pydantic_fields__ if name in stored}
    return declared | (config.__pydantic_extra__ or {})


def plain_field(model: type[BaseModel], name: str, value: object) -> Any:
    """What a dump holds for one field of `model`."""
    hidden_as = None if value is None else hidden(model).get(name)
    if hidden_as == "secret":
        return MASK
    try:
        result = plain(value)
    except InputError as error:
        if hidden_as:
            return MASK
        if str(error).startswith("holds"):
            raise InputError(f"The field {name!r} of {model.__name__} {error}") from None
        raise
    # An excluded value stays out of the store, but a change to it must still change the id.
    if hidden_as:
        return MASK + address("excluded", result)[:12]
    return result


@lru_cache(maxsize=256)
def hidden(model: type[BaseModel]) -> dict[str, str]:
    """The fields whose values no dump may hold: each is "secret" or "excluded"."""
    fields = model.model_fields.items()
    # By type and not by value, since a default is not validated and may be a bare string.
    secrets = {name: "secret" for name, field in fields if _is_secret(field.annotation)}
    return {name: "excluded" for name, field in fields if field.exclude} | secrets


def _is_secret(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, _SECRETS):
        return True
    return any(map(_is_secret, get_args(annotation)))
