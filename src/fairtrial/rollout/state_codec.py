"""Turns a rollout's folded state into JSON and back, whatever fields that state has.

Pickle would do this, but anyone who can write to the store could then run code in every service.
Here decoding builds only containers, arrays, validated records and instances of this package's
classes, whose own methods it never calls.

A canary has tens of thousands of small objects, so they are handled in groups of one type, with a
column for each attribute. Groups come after those that they refer to, and their members are
numbered in order. A column holds either plain JSON values or such numbers, so an object that two
others share is still shared after decoding. A cycle cannot be encoded.
"""

import base64
import sys
from collections import defaultdict, deque
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from fairtrial.core.record import Record

_Column = dict[str, list[Any]]  # its one key is "values", "numbers" or "range"
_Group = dict[str, Any]

_PLAIN = {type(None), bool, int, float, str}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_OWN_MODULES = "fairtrial.rollout."


def encode(value: object) -> list[_Group]:
    """Raises `TypeError` for a value that holds a type which cannot be restored."""
    encoder = _Encoder()
    encoder.column([[value]])  # the list is the last object to be numbered
    return encoder.groups


def decode(groups: Iterable[_Group]) -> Any:
    objects: list[Any] = []
    for group in groups:
        columns = [_values(column, objects) for column in group["columns"]]
        objects += _members(group, columns)
    return objects[-1][0]


def _values(column: _Column, objects: list[Any]) -> list[Any]:
    if "values" in column:
        return column["values"]
    if "range" in column:
        return objects[slice(*column["range"])]
    return [objects[number] for number in column["numbers"]]


class _Encoder:
    def __init__(self) -> None:
        self.groups: list[_Group] = []
        self._objects: list[Any] = []  # this also keeps their ids from being reused
        self._numbers: dict[int, int] = {}  # by id

    def column(self, values: Iterable[Any]) -> _Column:
        values = list(values)
        if _PLAIN.issuperset(map(type, values)):
            return {"values": values}
        new_by_type: dict[type, dict[int, Any]] = defaultdict(dict)
        for value in values:
            if id(value) not in self._numbers:
                new_by_type[type(value)][id(value)] = value
        for kind, by_id in new_by_type.items():
            members = list(by_id.values())
            self.groups.append(self._group(kind, members))
            # A member that was also inside another has been numbered since, and keeps that number.
            for number, identity in enumerate(by_id, start=len(self._objects)):
                self._numbers.setdefault(identity, number)
            self._objects += members
        numbers = [self._numbers[id(value)] for value in values]
        span = [numbers[0], numbers[0] + len(numbers)]
        if numbers == list(range(*span)):
            return {"range": span}
        return {"numbers": numbers}

    def _group(self, kind: type, members: list[Any]) -> _Group:
        class_name = [kind.__module__, kind.__name__]
        group: _Group
        columns: list[Iterable[Any]]
        if kind in _PLAIN:
            return {"kind": "plain", "columns": [{"values": members}]}
        if issubclass(kind, np.generic):
            return {"kind": "plain", "columns": [{"values": [value.item() for value in members]}]}
        if issubclass(kind, Record):
            contents = [record.to_json() for record in members]
            return {"kind": "record", "class": class_name, "columns": [{"values": contents}]}

        if kind in _COLLECTIONS.values():
            group = {"kind": kind.__name__}
            columns = [map(len, members), chain.from_iterable(members)]
        elif kind is dict:
            group = {"kind": "dict"}
            items = chain.from_iterable(map(dict.values, members))
            columns = [map(len, members), chain.from_iterable(members), items]
        elif kind is Decimal:
            group = {"kind": "decimal"}
            columns = [map(str, members)]
        elif kind is np.ndarray:
            group = {"kind": "array"}
            data = (base64.b64encode(array.tobytes()).decode() for array in members)
            columns = [data, *(map(attrgetter(name), members) for name in ("dtype.str", "shape"))]
        elif kind.__module__.startswith(_OWN_MODULES):
            names = _attributes(members[0])
            group = {"kind": "instance", "class": class_name, "attributes": names}
            group["count"] = len(members)
            columns = [map(attrgetter(name), members) for name in names]
        else:
            raise TypeError(f"A checkpoint cannot hold a {kind.__name__}.")
        return group | {"columns": [self.column(column) for column in columns]}


def _attributes(instance: Any) -> list[str]:
    """The names of the attributes, which every instance of the class must have."""
    if isinstance(instance, tuple):
        return list(instance._fields)  # type: ignore[attr-defined]
    return list(getattr(instance, "__slots__", None) or vars(instance))


def _members(group: _Group, columns: list[list[Any]]) -> Iterable[Any]:
    match group["kind"]:
        case "plain":
            return columns[0]
        case "record":
            record = _loaded_class(*group["class"], within="fairtrial.")
            if not issubclass(record, Record):
                raise TypeError(f"{record.__name__} is not a record.")
            return map(record.model_validate, columns[0])
        case "dict":
            lengths, keys, values = columns
            return _split(dict, zip(keys, values, strict=True), lengths)
        case "decimal":
            return map(Decimal, columns[0])
        case "array":
            return [
                np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
                for data, dtype, shape in zip(*columns, strict=True)
            ]
        case "instance":
            kind = _loaded_class(*group["class"], within=_OWN_MODULES)
            return _instances(kind, group["count"], group["attributes"], columns)
        case collection:
            lengths, items = columns
            return _split(_COLLECTIONS[collection], iter(items), lengths)


def _split(kind: type, items: Iterable[Any], lengths: list[int]) -> Iterable[Any]:
    """Deals an iterator's items out to collections of these lengths."""
    return map(kind, map(islice, repeat(items), lengths))


def _instances(kind: type, count: int, names: list[str], columns: list[list[Any]]) -> Iterable[Any]:
    if issubclass(kind, Record):
        raise TypeError("A record must be validated.")
    if issubclass(kind, tuple):
        return map(tuple.__new__, repeat(kind), zip(*columns, strict=True))
    instances: list[Any] = [object.__new__(kind) for _ in range(count)]
    for name, column in zip(names, columns, strict=True):
        if name.startswith("__"):
            raise TypeError(f"{name} is not data.")
        deque(map(setattr, instances, repeat(name), column), maxlen=0)
    return instances


def _loaded_class(module: str, name: str, *, within: str) -> type:
    """Finds a class in a module that is already imported."""
    found = getattr(sys.modules[module], name)
    if not isinstance(found, type) or not found.__module__.startswith(within):
        raise TypeError(f"A checkpoint cannot hold a {name}.")
    return found
