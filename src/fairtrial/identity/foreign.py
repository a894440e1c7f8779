"""What counts in an object whose class comes from a library.

Such an object's attributes cannot simply be hashed: they include connections, locks and caches,
and change between versions. So this module lists the types whose content is known, and the few
settings that matter in an SDK's client. Teaching it another type moves the identity of every agent
that holds one.
"""

import argparse
import collections
import dataclasses
import datetime
import functools
import operator
import re
import string
import textwrap
import typing
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from types import BuiltinMethodType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import AnyUrl, BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticUndefined

from fairtrial.identity.bulk import array_content, table_content
from fairtrial.identity.objects import MISSING, attributes, is_a, is_saved, peek

NAMESPACES = SimpleNamespace | argparse.Namespace

# Types whose `str` gives their whole content.
PRINTED = (
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
    *(Decimal, Fraction, UUID, AnyUrl, range, slice, np.dtype, typing.TypeVar),
)
# Types whose attributes are their whole content.
_RECORDS = (
    *(NAMESPACES, string.Template, textwrap.TextWrapper),
    *(collections.UserDict, collections.UserList, collections.UserString, collections.ChainMap),
)
_SENTINELS = (..., NotImplemented, PydanticUndefined, dataclasses.MISSING, MISSING)
_SETTINGS = ("base_url", "model", "model_name")


def known_content(value: Any) -> object:
    """The values that make up `value`, or MISSING if its type is not one that is understood."""
    if is_a(value, (SecretStr, SecretBytes, Secret)):  # rotating a key must move nothing
        return None
    if any(value is sentinel for sentinel in _SENTINELS):
        return None
    if is_a(value, np.ndarray | np.generic):
        return array_content(value)
    if is_saved(value):
        return value.to_bytes()
    if is_a(value, PRINTED):
        return str(value)
    if is_a(value, re.Pattern):
        return value.pattern, value.flags
    if is_a(value, MappingProxyType):
        return dict(value)
    if is_a(value, memoryview) or is_a(value, bytearray) or type(value).__module__ == "array":
        return getattr(value, "typecode", None), bytes(value)
    if is_a(value, (operator.itemgetter, operator.attrgetter, operator.methodcaller)):
        return value.__reduce__()
    if is_a(value, MethodType):
        return value.__func__, value.__self__
    if is_a(value, BuiltinMethodType):
        return value.__name__, value.__self__
    if is_a(value, functools.partial | functools.partialmethod):
        return value.func, value.args, sorted(value.keywords.items())
    if is_a(value, property):
        return value.fget, value.fset, value.fdel
    if is_a(value, functools.cached_property):
        return value.func
    if is_a(value, functools.singledispatchmethod):
        return value.dispatcher
    if is_a(value, staticmethod | classmethod):
        return value.__func__
    if is_a(value, typing.ForwardRef):
        return value.__forward_arg__
    if type(value).__name__ == "TypeAliasType":
        return value.__value__
    table = table_content(value)
    if table is not None:
        return table
    return MISSING


def record_fields(value: Any) -> dict[str, Any] | None:
    """The fields of a library's record, without private ones; None if `value` is no record."""
    cls = type(value)
    if is_a(value, _RECORDS):
        return attributes(value)
    if is_a(value, BaseModel) or dataclasses.is_dataclass(cls):
        return {name: item for name, item in attributes(value).items() if name[0] != "_"}
    if cls.__module__.startswith("pydantic.") and cls.__name__ == "_PydanticGeneralMetadata":
        return attributes(value)
    return None


def settings(value: Any) -> dict[str, str]:
    """Which service and model an SDK client talks to, and the prices that `ft.metered` gave it."""
    values = {}
    for client in (value, peek(value, "_client")):
        prices = peek(client, "fairtrial_prices")
        if is_a(prices, str):
            values["prices"] = prices
    for name in _SETTINGS:
        if peek(value, name) is MISSING:
            continue
        with suppress(Exception):  # it may be a property
            setting = getattr(value, name)
            if is_a(setting, str) or type(setting).__name__ == "URL":
                values[name] = str(setting)
    return values
