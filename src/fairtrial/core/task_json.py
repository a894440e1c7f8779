"""A task's content as JSON, which is hashed to give the task its id.

Equal content must give equal JSON, whatever file or library it came from, and different content
never may. The encoding is a stored format: a change would give tasks new ids, and could move a task
that has been searched on to the held-out side.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import chain
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import AnyUrl, BaseModel

from fairtrial.core.address import canonical
from fairtrial.core.checks import is_pandas_missing
from fairtrial.core.errors import InputError

# What JSON cannot say is written {TAG: [kind, ...]}. No mapping of the user's is written so.
TAG = "\0"
_DIVIDER = {TAG: 0}  # `as_json` never gives it, and no JSON string can hold its text
_DEEPEST_PLAIN = 4  # levels, which also ends the check of a content that contains itself


def _tagged(kind: str, *parts: object) -> object:
    return {TAG: [kind, *parts]}


NAN = _tagged("float", "nan")


def as_json(value: Any) -> object:
    """`value` as JSON. Equal content gives equal JSON, and different content never does."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is float:
        if value.is_integer():
            return int(value)
        return value if math.isfinite(value) else _tagged("float", repr(value))
    if kind is list or kind is tuple:
        return [as_json(item) for item in value]
    if kind is dict:
        if TAG not in value and all(type(key) is str for key in value):  # the usual case
            return {key: as_json(item) for key, item in value.items()}
        pairs = [(as_json(key), as_json(item)) for key, item in value.items()]
        if all(isinstance(key, str) and key != TAG for key, _ in pairs):
            return dict(pairs)
        return _tagged("map", *sorted(pairs, key=canonical))
    return _object_as_json(value)


def _object_as_json(value: Any) -> object:
    # A class counts by its name alone: its module's name depends on how the study was started.
    name = type(value).__name__
    if isinstance(value, Enum):
        return _tagged("enum", name, as_json(value.value))
    if (fields := record_fields(value)) is not None:
        return _tagged("object", name, as_json(fields))
    if isinstance(value, np.ndarray | np.generic):
        return _numpy_as_json(value)
    if isinstance(value, bytes | bytearray):
        return _tagged("bytes", value.hex())
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return as_json(dict(value))
    if isinstance(value, Set):
        return _tagged("set", *sorted(map(as_json, value), key=canonical))
    if isinstance(value, list | tuple | range):
        return as_json(list(value))
    if is_pandas_missing(value):
        return NAN
    if isinstance(value, date | time):
        return _tagged("time", value.isoformat())
    if isinstance(value, PurePath):
        return _tagged("path", value.as_posix())
    if isinstance(value, int | float):
        return as_json(int(value) if isinstance(value, int) else float(value))
    if isinstance(value, timedelta | Decimal | Fraction | complex | UUID | AnyUrl):
        return _tagged(name, str(value))
    raise InputError(
        f"holds {value!r:.80}, and a value of type {name} has no stable content to identify the "
        "task by. Put text, numbers, lists or dicts in its place, such as a file's path or a "
        "record's key, and build the object inside the agent."
    )


def _numpy_as_json(value: Any) -> object:
    if value is np.ma.masked:
        return None
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "mMV":
            return [as_json(item) for item in value] if value.ndim else as_json(value[()])
        return as_json(value.tolist())
    if value.dtype.kind in "mM":  # .item() could give a bare count of nanoseconds
        return NAN if np.isnat(value) else _tagged("time", str(value))
    if value.dtype.names:
        return {name: as_json(value[name]) for name in value.dtype.names}
    item = value.item()
    return _tagged("longdouble", str(item)) if isinstance(item, np.generic) else as_json(item)


def record_fields(value: Any) -> dict[str, object] | None:
    """The fields of a record-like object, including those that it would not serialise."""
    if isinstance(value, BaseModel):
        declared = {name: getattr(value, name, None) for name in type(value).model_fields}
        return declared | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return vars(value) if isinstance(value, SimpleNamespace) else None


def canonical_texts(contents: Sequence[Any]) -> list[str]:
    """Each content's canonical JSON. One call encodes them all, which is several times faster."""
    parts: list[object] = [_DIVIDER] * (2 * len(contents) - 1)
    parts[::2] = contents if _is_plain(contents) else [as_json(content) for content in contents]
    return canonical(parts)[1:-1].split(f",{canonical(_DIVIDER)},")


def _is_plain(values: Sequence[Any], depth: int = 0) -> bool:
    """Whether `as_json` would leave all of them as they are. It looks at one level at a time."""
    kinds = set(map(type, values)) - {str, int, bool, type(None)}
    if not kinds:
        return True
    if depth == _DEEPEST_PLAIN or not kinds <= {dict, list}:
        return False
    dicts = [value for value in values if type(value) is dict]
    lists = [value for value in values if type(value) is list]
    keys = list(chain.from_iterable(dicts))
    if not set(map(type, keys)) <= {str} or TAG in keys:
        return False
    return _is_plain(list(chain(*map(dict.values, dicts), *lists)), depth + 1)
