"""Finds the field of a config that a user has told an expert to write, or says why it cannot."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from fairtrial.core.errors import InputError
from fairtrial.core.space import Dump, Space
from fairtrial.core.space.annotations import union_members
from fairtrial.core.space.dumps import fields_of, hidden, value_at


def writable_types(space: Space, path: str, expert: str) -> list[Any]:
    """The types that the field at a dotted path admits. The path may lead into a dict.

    Raises:
        InputError: If the baseline has no such field, or no config may change it.
    """
    refusal = f"{expert} was given the field {path!r}, but"
    holder: Any = space.baseline
    types: list[Any] = []
    names = path.split(".")
    for depth, name in enumerate(names):
        outer = ".".join(names[:depth]) or "the config"
        values = fields_of(holder) if isinstance(holder, BaseModel) else holder
        if not isinstance(values, Mapping):
            raise InputError(
                f"{refusal} in the baseline {outer} is {holder!r:.40}, which has no fields. "
                "Name a field that the baseline has."
            )
        if name not in values:
            raise InputError(
                f"{refusal} {outer} has no {name!r}. Name one of {', '.join(map(str, values))}."
            )
        annotation: Any = type(values[name])
        if isinstance(holder, BaseModel) and (info := type(holder).model_fields.get(name)):
            if locked := hidden(type(holder)).get(name) or (info.frozen and "frozen"):
                raise InputError(
                    f"{refusal} {name} is {locked}, so every config keeps the baseline's value. "
                    "Name another field, or let this one change."
                )
            if info.annotation not in (Any, object):
                annotation = info.annotation
        types = union_members(annotation)
        holder = values[name]
    return types


def has_field(dump: Dump, path: str) -> bool:
    """Whether a config has this field. It has none inside a nested model that is switched off."""
    outer, _, name = path.rpartition(".")
    holder = value_at(dump, outer) if outer else dump
    return isinstance(holder, dict) and name in holder
