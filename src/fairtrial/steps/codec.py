"""Values as JSON text that keeps their types. Nothing is pickled or imported."""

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

from fairtrial.identity.objects import attributes, is_saved

# What JSON cannot say is written {_TAG: [kind, ...]}. No mapping of the user's is written so.
_TAG = "\0"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SETS: dict[str, Any] = {"set": set, "frozenset": frozenset}
_MAPS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_TEXTS = {k.__name__: k for k in (Decimal, UUID, complex, type(Path()), PurePosixPath, ZoneInfo)}
_KINDS = {kind: name for name, kind in (_SETS | _MAPS | _TEXTS).items()}
_MAKERS: dict[str, Any] = _SETS | _MAPS | _TEXTS | {"tuple": tuple, "bytes": base64.b64decode}
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Unstorable(Exception):
    """`value` has no stored form, or its class cannot be found."""

    def __init__(self, value: object) -> None:
        self.value = value


class Encoder:
    """Writes results. `name_class` says what stands for a class in the text."""

    def __init__(self, name_class: Callable[[type], object]) -> None:
        self._name_class = name_class

    def text(self, value: object) -> str:
        try:
            return _dumps(self._plain(value))
        except RecursionError:
            raise Unstorable(...) from None

    def _plain(self, value: Any) -> object:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is list:
            return value if _SCALARS.issuperset(map(type, value)) else [*map(self._plain, value)]
        if kind is dict and _TAG not in value and {str}.issuperset(map(type, value)):
            return {key: self._plain(item) for key, item in value.items()}
        return {_TAG: self._tagged(value, kind)}

    def _tagged(self, value: Any, kind: type) -> list[object]:
        name = _KINDS.get(kind)
        if kind is tuple:
            return ["tuple", self._plain(list(value))]
        if kind is bytes:
            return ["bytes", self._bytes(value)]
        if name in _SETS:
            return [name, sorted(map(self._plain, value), key=_dumps)]
        if name in _MAPS:
            return [name, [[self._plain(key), self._plain(item)] for key, item in value.items()]]
        if name in _TEXTS:
            return [name, str(value)]
        if (parts := _time_parts(value)) is not None:
            return [kind.__name__, self._plain(parts)]
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            shape = value.shape if kind is np.ndarray else None
            dtype = self._plain(dtype_to_descr(value.dtype))
            return ["array", dtype, shape, self._bytes(value.tobytes())]
        if is_saved(value):
            return ["saved", self._name_class(kind), self._bytes(value.to_bytes())]
        if isinstance(value, Enum):
            return ["enum", self._name_class(kind), self._plain(value.value)]
        if isinstance(value, BaseModel):
            state = [vars(value), value.__pydantic_extra__, value.__pydantic_private__]
            return ["model", self._name_class(kind), self._plain(state), *self._set(value)]
        if dataclasses.is_dataclass(kind):
            return ["dataclass", self._name_class(kind), self._plain(attributes(value))]
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return ["namedtuple", self._name_class(kind), self._plain(list(value))]
        return self._other(value)

    def _bytes(self, data: bytes) -> str:
        return base64.b64encode(data).decode()

    def _set(self, model: BaseModel) -> list[object]:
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

    def _set(self, model: BaseModel) -> list[object]:
        return []  # a default counts like the same value given

    def _other(self, value: object) -> list[object]:
        return ["other", self._describe(value)]


def decode(text: str, find_class: Callable[[Any], Any]) -> Any:
    """A fresh value from `Encoder.text`."""
    if '{"\\u0000":' not in text:
        return json.loads(text)
    return json.loads(text, object_hook=lambda d: _built(find_class, *d[_TAG]) if _TAG in d else d)


def without_modules(text: str) -> str:
    """`Encoder.text`, the same wherever its classes are defined."""
    return re.sub(r'(\["(?:enum|model|dataclass|namedtuple)",\[)"[^"]*",', r"\1", text)


def _time_parts(value: Any) -> list[object] | None:
    kind = type(value)
    if kind is datetime or kind is time:
        return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]
    if kind is date:
        return [value.isoformat()]
    if kind is timedelta:
        return [value.days, value.seconds, value.microseconds]
    return [value.utcoffset(None)] if kind is timezone else None


def _built(find_class: Callable[[Any], Any], kind: str, first: Any, *rest: Any) -> Any:
    if kind in _MAKERS:
        return _MAKERS[kind](dict(first) if kind in _MAPS else first)
    match kind:
        case "datetime" | "time":
            naive = (datetime if kind == "datetime" else time).fromisoformat(first[0])
            return naive.replace(tzinfo=first[1], fold=first[2])
        case "date":
            return date.fromisoformat(*first)
        case "timedelta" | "timezone":
            return (timedelta if kind == "timedelta" else timezone)(*first)
        case "array":
            dtype, shape, data = (
                descr_to_dtype(first),
                rest[0],
                bytearray(base64.b64decode(rest[1])),
            )
            array = np.ndarray(shape or (), dtype, data if dtype.itemsize else None)
            return array[()] if shape is None else array
        case "saved":
            return find_class(first).from_bytes(base64.b64decode(rest[0]))
        case "enum":
            return find_class(first)(rest[0])
        case "namedtuple":
            return tuple.__new__(find_class(first), rest[0])
    # Not through `__init__`: validators have already had their say.
    made = object.__new__(find_class(first))
    state = rest[0]
    if kind == "model":
        slots = (
            "__dict__",
            "__pydantic_extra__",
            "__pydantic_private__",
            "__pydantic_fields_set__",
        )
        state = dict(zip(slots, (*state, set(rest[1])), strict=True))
    for name, item in state.items():
        object.__setattr__(made, name, item)
    return made
