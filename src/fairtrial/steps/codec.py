"""Writes a step's arguments and results as JSON text that keeps their types.

A JSON value is written as itself. Anything else is written as an object with the single key `_TAG`,
whose value lists the kind and its parts: the tuple (1, 2) becomes {_TAG: ["tuple", [1, 2]]}. A
user's dict that has that key is itself written in the tagged form, so the two cannot be confused.

A store may come from someone else, so reading unpickles nothing and imports nothing. A class is
written by name, and the caller finds it among the classes that are loaded already.

The text of an argument is hashed into keys, and the text of a result is stored. New kinds may be
added, but the text of a value that can be written today must never change.
"""

import base64
import dataclasses
import hashlib
import json
import re
from collections import Counter, OrderedDict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from pydantic import BaseModel

from fairtrial.core.added_fields import with_unset, without_unset
from fairtrial.identity.objects import attributes, is_saved

STORABLE_KINDS = "JSON values, tuples, sets, bytes, NumPy arrays, dataclasses and pydantic models"

_TAG = "\0"
_TAG_IN_TEXT = '{"\\u0000":'
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SETS: dict[str, Any] = {"set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
# Types whose constructor reads what `str` writes.
_STRING_LIKE: dict[str, Any] = {
    cls.__name__: cls for cls in (Decimal, UUID, complex, type(Path()), PurePosixPath, ZoneInfo)
}
_KIND_OF_TYPE = {cls: kind for kind, cls in (_SETS | _MAPPINGS | _STRING_LIKE).items()}
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Unstorable(Exception):
    """`value` has no stored form, or is the name of a class that cannot be found.

    `...` stands for a value that contains itself.
    """

    def __init__(self, value: object) -> None:
        self.value = value

    @property
    def description(self) -> str:
        """The value, as an error message names it."""
        if self.value is ...:
            return "a value that contains itself"
        return f"{self.value!r:.80}, of type {type(self.value).__name__}"


class Encoder:
    """Writes results. `name_class` says what stands for a class in the text."""

    def __init__(self, name_class: Callable[[type], object]) -> None:
        self._name_class = name_class

    def text(self, value: object) -> str:
        try:
            return _dumps(self._to_json(value))
        except RecursionError:
            raise Unstorable(...) from None

    def _to_json(self, value: Any) -> object:
        # Types are compared exactly, since a subclass would be read back as its base.
        cls = type(value)
        if cls in _SCALARS:
            return value
        if cls is list:
            if _SCALARS.issuperset(map(type, value)):
                return value
            return [self._to_json(item) for item in value]
        if cls is dict and _TAG not in value and {str}.issuperset(map(type, value)):
            return {key: self._to_json(item) for key, item in value.items()}
        return {_TAG: self._tagged(value, cls)}

    def _tagged(self, value: Any, cls: type) -> list[object]:
        """The kind of a value that JSON lacks, followed by its parts."""
        if cls is tuple:
            return ["tuple", self._to_json(list(value))]
        if cls is bytes:
            return ["bytes", self._bytes(value)]
        kind = _KIND_OF_TYPE.get(cls)
        if kind in _SETS:
            return [kind, sorted(map(self._to_json, value), key=_dumps)]
        if kind in _MAPPINGS:
            pairs = [[self._to_json(key), self._to_json(item)] for key, item in value.items()]
            return [kind, pairs]
        if kind in _STRING_LIKE:
            return [kind, str(value)]
        if (parts := _time_parts(value)) is not None:
            return [cls.__name__, self._to_json(parts)]
        if (cls is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            shape = value.shape if cls is np.ndarray else None  # None for a NumPy scalar
            dtype = self._to_json(dtype_to_descr(value.dtype))
            return ["array", dtype, shape, self._bytes(value.tobytes())]
        if is_saved(value):
            return ["saved", self._name_class(cls), self._bytes(value.to_bytes())]
        if isinstance(value, Enum):
            return ["enum", self._name_class(cls), self._to_json(value.value)]
        if isinstance(value, BaseModel):
            fields = without_unset(cls, vars(value))
            state = [fields, value.__pydantic_extra__, value.__pydantic_private__]
            return ["model", self._name_class(cls), self._to_json(state), *self._fields_set(value)]
        if dataclasses.is_dataclass(cls):
            fields = without_unset(cls, attributes(value))
            return ["dataclass", self._name_class(cls), self._to_json(fields)]
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            return ["namedtuple", self._name_class(cls), self._to_json(list(value))]
        return self._other(value)

    # An `ArgumentEncoder` differs in these three.

    def _bytes(self, data: bytes) -> str:
        return base64.b64encode(data).decode()

    def _fields_set(self, model: BaseModel) -> list[object]:
        return [sorted(model.model_fields_set)]

    def _other(self, value: object) -> list[object]:
        raise Unstorable(value)


class ArgumentEncoder(Encoder):
    """Writes arguments, which are never read back. `describe` stands in for other objects."""

    def __init__(
        self, name_class: Callable[[type], object], describe: Callable[[object], object]
    ) -> None:
        super().__init__(name_class)
        self._describe = describe

    def _bytes(self, data: bytes) -> str:
        return hashlib.sha256(data).hexdigest()

    def _fields_set(self, model: BaseModel) -> list[object]:
        return []  # a default counts like the same value given

    def _other(self, value: object) -> list[object]:
        return ["other", self._describe(value)]


def decode(text: str, find_class: Callable[[Any], Any]) -> Any:
    """A fresh value from `Encoder.text`. `find_class` is the inverse of its `name_class`."""
    if _TAG_IN_TEXT not in text:  # the hook makes reading much slower
        return json.loads(text)

    def from_object(members: dict[str, Any]) -> Any:
        if _TAG in members:
            return _from_tagged(members[_TAG], find_class)
        return members

    return json.loads(text, object_hook=from_object)


def without_types(text: str) -> Any:
    """`Encoder.text` as a JSON value for people to read, for which no class has to be found."""

    def from_object(members: dict[str, Any]) -> Any:
        match members.get(_TAG):
            case None:
                return members
            case ["model", _, [fields, extra, _], *_]:
                return fields | (extra or {})
            case ["bytes" | "array" | "saved" | "other" as kind, *_]:
                return f"<{kind}>"
            case [kind, pairs] if kind in _MAPPINGS:
                return {str(key): value for key, value in pairs}
            case tagged:
                return tagged[-1]

    return json.loads(text, object_hook=from_object)


def without_modules(text: str) -> str:
    """`Encoder.text`, the same wherever its classes are defined."""
    return re.sub(r'(\["(?:enum|model|dataclass|namedtuple)",\[)"[^"]*",', r"\1", text)


def _time_parts(value: Any) -> list[object] | None:
    """The parts of a value of the `datetime` module, or None for any other value."""
    cls = type(value)
    if cls is datetime or cls is time:
        return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]
    if cls is date:
        return [value.isoformat()]
    if cls is timedelta:
        return [value.days, value.seconds, value.microseconds]
    if cls is timezone:
        return [value.utcoffset(None)]
    return None


def _from_tagged(tagged: list[Any], find_class: Callable[[Any], Any]) -> Any:
    """The inverse of `Encoder._tagged`. The parts have been decoded already."""
    match tagged:
        case ["tuple", items]:
            return tuple(items)
        case ["model", class_name, [fields, extra, private], fields_set]:
            cls = find_class(class_name)
            state = {
                "__dict__": with_unset(cls, fields),
                "__pydantic_extra__": extra,
                "__pydantic_private__": private,
                "__pydantic_fields_set__": set(fields_set),
            }
            return _restore(cls, state)
        case ["dataclass", class_name, state]:
            cls = find_class(class_name)
            return _restore(cls, with_unset(cls, state))
        case ["namedtuple", class_name, items]:
            return tuple.__new__(find_class(class_name), items)
        case ["enum", class_name, value]:
            return find_class(class_name)(value)
        case ["saved", class_name, data]:
            return find_class(class_name).from_bytes(base64.b64decode(data))
        case ["bytes", data]:
            return base64.b64decode(data)
        case ["array", dtype_description, shape, data]:
            return _array(descr_to_dtype(dtype_description), shape, base64.b64decode(data))
        case [kind, items] if kind in _SETS:
            return _SETS[kind](items)
        case [kind, pairs] if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(pairs))
        case [kind, text] if kind in _STRING_LIKE:
            return _STRING_LIKE[kind](text)
        case ["datetime", [text, zone, fold]]:
            return datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)
        case ["time", [text, zone, fold]]:
            return time.fromisoformat(text).replace(tzinfo=zone, fold=fold)
        case ["date", [text]]:
            return date.fromisoformat(text)
        case ["timedelta", [days, seconds, microseconds]]:
            return timedelta(days, seconds, microseconds)
        case ["timezone", [offset]]:
            return timezone(offset)
    raise Unstorable(tagged[0])  # such as a WindowsPath on Linux


def _array(dtype: np.dtype[Any], shape: list[int] | None, data: bytes) -> Any:
    buffer = bytearray(data) if dtype.itemsize else None  # a bytearray, so that it is writable
    if shape is None:
        return np.ndarray((), dtype, buffer)[()]
    return np.ndarray(shape, dtype, buffer)


def _restore(cls: type, state: dict[str, Any]) -> object:
    # Not through `__init__`: validators have run once, and a second time might change the value.
    instance: object = object.__new__(cls)
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance
