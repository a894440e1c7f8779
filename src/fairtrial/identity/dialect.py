"""Keeps identities the same under every version of Python.

An object of the standard library counts by its name and its class, which versions change at will:
`Literal` has another class since 3.13, and `dataclasses.MISSING` since 3.15. The compiler shows
too, since from 3.12 on `super().run()` reads the variable `__class__`.

A *dialect* is the way in which one version describes these things. Any interpreter can write any
dialect, and a new store uses that of 3.11. The others exist because fairtrial's first release
wrote the dialect of whichever Python ran it, and its stores must keep their keys.

An interpreter writes its own dialect with no translation at all, so that no entry here can move a
key that the release gave. To support a new Python, run tests/test_python_versions.py under it and
add an entry for each object that has moved.
"""

import asyncio
import dataclasses
import functools
import math
import os
import pathlib
import re
import sys
import threading
import typing
from dataclasses import dataclass
from typing import NamedTuple

from fairtrial.core.address import address

_LOCK_TYPE = type(threading.Lock())


class Spelling(NamedTuple):
    """An object's token. A class or a Python function has it in place; the rest are constants."""

    token: list[object]
    is_definition: bool


@dataclass(frozen=True)
class Dialect:
    """How Python 3.`minor` describes code."""

    minor: int

    @property
    def is_native(self) -> bool:
        """Whether it is this interpreter's, and so needs no translation."""
        return self.minor == sys.version_info.minor

    @property
    def super_reads_class(self) -> bool:
        return self.minor >= 12

    def spelling(self, value: object) -> Spelling | None:
        """How `value` is written, if this interpreter might write it otherwise."""
        if self.is_native or id(value) not in _SPELLINGS:
            return None
        by_version = _SPELLINGS[id(value)]
        return by_version[max(since for since in by_version if since <= self.minor)]

    def class_token(self, instance: object) -> list[object] | None:
        """The token of the class of a lock, which since 3.13 is also the function that makes it."""
        return ["thread.lock"] if type(instance) is _LOCK_TYPE else None


PORTABLE = Dialect(11)
# The release could not open a store's file on any later version.
DIALECTS = tuple(map(Dialect, (11, 12, 13, 14)))

_value_token = functools.partial(address, "value")


def _class(name: str) -> Spelling:
    return Spelling([name], is_definition=True)


def _function(name: str) -> Spelling:
    """A library's Python function with no closure: no options, no user code and no overloads."""
    empty = ["value", _value_token([["builtins.list"], []])]
    closure = ["value", _value_token([["builtins.list"], [empty, empty, ["None"]]])]
    return Spelling([name, closure], is_definition=True)


def _builtin(name: str) -> Spelling:
    return Spelling([name], is_definition=False)


def _instance(class_name: str, content: list[object]) -> Spelling:
    return Spelling(["value", _value_token([[class_name], content])], is_definition=False)


def _special_form(class_name: str, name: str) -> Spelling:
    return _instance(f"typing.{class_name}", [f"typing.{name}", []])


# Each object, with its spelling from each version on.
_CHANGED: list[tuple[object, dict[int, Spelling]]] = [
    (
        typing.Literal,
        {
            11: _special_form("_LiteralSpecialForm", "Literal"),
            13: _special_form("_TypedCacheSpecialForm", "Literal"),
        },
    ),
    (
        typing.Annotated,
        {11: _class("typing.Annotated"), 13: _special_form("_TypedCacheSpecialForm", "Annotated")},
    ),
    (typing.Union, {11: _special_form("_SpecialForm", "Union"), 14: _class("typing.Union")}),
    (typing.ForwardRef, {11: _class("typing.ForwardRef"), 14: _class("annotationlib.ForwardRef")}),
    (dataclasses.MISSING, {11: _instance("dataclasses._MISSING_TYPE", ["None"])}),
    (re.error, {11: _class("re.error"), 13: _class("re.PatternError")}),
    (re.match, {11: _function("re.match")}),
    (threading.Lock, {11: _builtin("thread.allocate_lock"), 13: _class("thread.lock")}),
    (
        asyncio.all_tasks,
        {11: _function("asyncio.tasks.all_tasks"), 14: _builtin("asyncio.all_tasks")},
    ),
    (
        asyncio.current_task,
        {11: _function("asyncio.tasks.current_task"), 12: _builtin("asyncio.current_task")},
    ),
    *(
        (getattr(math, name), {11: _builtin(f"math.{name}")})
        for name in ("comb", "factorial", "gcd", "isqrt", "lcm", "perm")
    ),
    *(
        (
            getattr(pathlib.Path, name).__func__,
            {
                11: _function(f"pathlib.Path.{name}"),
                13: _function(f"pathlib.PathBase.{name}"),
                14: _function(f"pathlib.Path.{name}"),
            },
        )
        for name in ("cwd", "home")
    ),
]
if sys.version_info >= (3, 12):
    _CHANGED.append(
        (
            typing.TypeAliasType,
            {11: _class("typing_extensions.TypeAliasType"), 12: _class("typing.TypeAliasType")},
        )
    )
if os.name == "posix":
    _CHANGED += [
        (os.path.islink, {11: _function("posixpath.islink"), 12: _function("genericpath.islink")}),
        (
            os.path.lexists,
            {11: _function("posixpath.lexists"), 13: _function("genericpath.lexists")},
        ),
        (
            os.path.normpath,
            {11: _function("posixpath.normpath"), 12: _builtin("posix._path_normpath")},
        ),
    ]
_SPELLINGS = {id(value): by_version for value, by_version in _CHANGED}
