"""Encodes constants as JSON tokens, by their content.

Values with different content must get different tokens. Equal values must get the same token in
every process, so a token holds no memory address, no hash order, no secret and no absolute path
inside the project.

Three kinds of value are not covered in full. Mutable state (see `state`) is replaced by a marker.
An object of a library that is not understood counts by its class, its settings and any code of
the user's that it holds. An object that raises when it is inspected counts by its class's name.
Each is reported in `gaps`, so that the user can declare a version for it.
"""

import functools
import threading
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from pathlib import PurePath
from types import FunctionType, UnionType
from typing import Any, Protocol

from fairtrial.core.added_fields import without_unset
from fairtrial.core.address import address, canonical
from fairtrial.identity.bindings import Bindings
from fairtrial.identity.bulk import MAX_ORDERED, marshalled, sha256
from fairtrial.identity.bytecode import walk_code
from fairtrial.identity.foreign import NAMESPACES, known_content, record_fields, settings
from fairtrial.identity.gaps import Gap
from fairtrial.identity.objects import (
    MISSING,
    SCALARS,
    attributes,
    definition_of,
    innermost,
    is_a,
    peek,
)
from fairtrial.identity.ordering import is_sortable, stable_order
from fairtrial.identity.ownership import Ownership, is_fairtrial, library_name
from fairtrial.identity.scrub import Scrubber
from fairtrial.identity.state import MutableState

STATE = ["state"]  # the token of anything that the code writes to

_MAX_DEPTH = 30  # a value that is nested deeper is deferred, to spare Python's stack
_MAX_WATCHED_DEPTH = 5  # the levels of a constant in which `Bindings` notices an edit
_MAX_SEARCHED = 1000  # a larger container in a library's object is not searched for user code
_COLLECTIONS = (dict, list, tuple, deque, set, frozenset)

# Base classes from these modules keep no state of their own on an instance.
_STATELESS_MODULES = frozenset(
    {"builtins", "abc", "typing", "collections", "types", "enum", "contextlib"}
)


class CodeEncoder(Protocol):
    """Gives tokens to the code that a constant holds, such as the functions in a dict of tools."""

    def code_token(self, value: Any) -> list[object] | None:
        """The token of a module, a class, a function or a wrapper; None for any other value."""

    def class_token(self, cls: type, *, with_declaration: bool) -> list[object]:
        """The token of a class, with or without its fields or members."""


class ValueEncoder:
    """Turns the descriptions of one identity's parts into tokens.

    Attributes:
        gaps: What could not be covered.
        ambient: The context variables and thread-locals that were met.
        bindings: The variables and small containers that were read.
    """

    def __init__(self, ownership: Ownership, state: MutableState, code: CodeEncoder) -> None:
        self.scrubber = Scrubber()
        self.gaps: set[Gap] = set()
        self.ambient: list[Any] = []
        self.bindings = Bindings()
        self._ownership = ownership
        self._state = state
        self._code = code
        self._label = ""
        self._depth = 0
        self._deferred: list[object] = []
        self._tokens: dict[int, object] = {}  # by the `id` of the value
        self._keep_alive: list[object] = []  # so that none of those ids is reused

    def start_part(self, label: str) -> None:
        """Begin a part. What cannot be covered from here on is reported under `label`."""
        self._label = label
        self._deferred = []

    def part_tokens(self, description: object) -> list[object]:
        """The token of a part's description, followed by those of the values that it deferred."""
        tokens = [self.token(description)]
        for value in self._deferred:  # the list grows meanwhile
            del self._tokens[id(value)]
            tokens.append(self.token(value))
        return tokens

    def token(self, value: Any) -> object:
        """The token of any value. An object that is met again gets the token that it had."""
        if type(value) in SCALARS:
            return self._scalar(value)
        if id(value) in self._tokens:
            return self._tokens[id(value)]
        if self._ownership.skips(value):
            return ["skipped"]
        if id(value) in self._state.mutated:
            self.gaps.add(Gap(self._label, "state"))
            return STATE
        if self._should_watch(value):
            self.bindings.watch_content(value)

        self._keep_alive.append(value)
        if self._depth >= _MAX_DEPTH:
            self._deferred.append(value)
            token: object = ["deeper", len(self._deferred)]
        else:
            self._tokens[id(value)] = ["cycle", self._depth]  # in case it contains itself
            token = self._encode(value)
        self._tokens[id(value)] = token
        return token

    def content(self, value: Any) -> object:
        """The tokens of the class and the content of a value that is not a plain scalar."""
        cls = type(value)
        if is_a(value, Enum):
            return self._enum_member(value)
        if is_a(value, PurePath):
            return ["path", self.scrubber.scrub(str(value)).replace("\\", "/")]
        if typing.get_origin(value) is not None:
            return self._type_hint(value)

        tokens = [self._ownership.dialect.class_token(value) or self.token(cls)]
        is_users = self._ownership.owns(cls)
        if is_a(value, dict):
            tokens.append(self._dict(value))
        elif is_a(value, _COLLECTIONS):
            tokens.append(self._sequence_or_set(value))
        elif (scalar := _base_scalar(value)) is not MISSING:
            tokens.append(self._scalar(scalar))
        elif (content := known_content(value)) is not MISSING:
            tokens.append(self.token(content))
        elif not is_users:
            tokens.append(self._library_object(value))
        if is_users:
            tokens.append(self._attributes(value, self._user_attributes(value)))
        return tokens

    def without_state(self, holder: object, items: dict[Any, Any]) -> dict[Any, Any]:
        """`items`, which belong to `holder`, without those that the code itself assigns."""
        written = self._state.slots.get(id(holder))
        if not written:
            return items
        self.gaps.update(Gap(f"{self._label}: {name}", "state") for name in written)
        if len(items) <= MAX_ORDERED:  # the holder cannot be watched as a whole
            for name in items.keys() - written:
                self.bindings.watch_name(holder, name)
        return {name: item for name, item in items.items() if name not in written}

    def user_code_in(self, values: Iterable[Any]) -> list[object]:
        """The user's callables among `values`, or in a list, a tuple or a dict among them."""
        user_code: list[object] = []
        for value in values:
            if type(value) not in (dict, list, tuple) or len(value) > _MAX_SEARCHED:
                candidates = [value]
            elif type(value) is dict:
                candidates = list(value.values())
            else:
                candidates = list(value)
            for candidate in filter(callable, candidates):
                if self._ownership.owns(definition_of(innermost(candidate))):
                    user_code.append(candidate)
        return user_code

    def _encode(self, value: Any) -> object:
        self._depth += 1
        try:
            return self._code.code_token(value) or ["value", address("value", self.content(value))]
        except Exception:  # an object may do anything when it is looked at
            self.gaps.add(Gap.of_object(self._label, value))
            return ["opaque", type(value).__name__]
        finally:
            self._depth -= 1

    def _should_watch(self, value: object) -> bool:
        """Whether an edit to `value` in place should make the identity be taken again."""
        in_constant = self._label == "entry point" or self._label.startswith("constant")
        if not in_constant or self._depth > _MAX_WATCHED_DEPTH or id(value) in self._state.touched:
            return False
        if type(value) in (dict, list, set) or is_a(value, NAMESPACES):
            return True
        return not is_a(value, type) and self._ownership.owns(type(value))

    def _scalar(self, value: Any) -> object:
        if type(value) is str:
            return self.scrubber.scrub(value)
        if type(value) is bytes:
            return ["bytes", sha256(value)]
        if type(value) is int:
            return [hex(value)]  # Python refuses to print a very large integer in decimal
        return [repr(value)]

    def _enum_member(self, member: Enum) -> object:
        """The other members of the Enum are no concern of the code that names this one."""
        public = {name: item for name, item in attributes(member).items() if name[0] != "_"}
        return [
            self._code.class_token(type(member), with_declaration=False),
            self.token((member._name_, member._value_, public)),
        ]

    def _type_hint(self, hint: object) -> object:
        origin = typing.get_origin(hint)
        if origin in (typing.Union, UnionType):  # two spellings of one thing
            return ["hint", True, self.token(typing.get_args(hint))]
        return ["hint", self.token(origin), self.token(typing.get_args(hint))]

    def _dict(self, value: Any) -> object:
        entries = self.without_state(value, dict(value.items()))
        factory = None
        if is_a(value, defaultdict):  # merely reading a key adds an empty entry
            factory = value.default_factory
            entries = {key: item for key, item in entries.items() if not _is_empty(item)}
        keys = list(entries)
        if len(keys) > MAX_ORDERED and not is_a(value, OrderedDict):
            keys = stable_order(keys)
        items = list(map(entries.__getitem__, keys))
        return [self.token(factory), self._items(keys), self._items(items)]

    def _sequence_or_set(self, value: Any) -> object:
        base: Any = next(base for base in _COLLECTIONS if is_a(value, base))
        items = list(base.__iter__(value))  # a subclass's own `__iter__` is not run
        is_ordered = base not in (set, frozenset) and id(value) not in self._state.reordered
        if is_ordered:
            return self._items(items)
        if is_sortable(items):
            return self._items(sorted(items))
        return sorted(canonical(self.token(item)) for item in stable_order(items))

    def _items(self, items: list[Any]) -> object:
        if len(items) > MAX_ORDERED:
            data = marshalled(items, self._state.touched)
            if data is not None and not self.scrubber.may_change(data):
                return sha256(data)
        return [self.token(item) for item in items]

    def _attributes(self, instance: object, stored: dict[str, Any]) -> object:
        stored = without_unset(type(instance), stored)
        # A cached property is left out, since it is there only if it has been read.
        return [
            [name, self.token(item)]
            for name, item in sorted(self.without_state(instance, stored).items())
            if not is_a(peek(type(instance), name), functools.cached_property)
        ]

    def _user_attributes(self, instance: object) -> dict[str, Any]:
        """The attributes that count in an instance of one of the user's classes."""
        stored = attributes(instance)
        user_bases = []
        libraries = set()
        for base in type(instance).__mro__:
            if self._ownership.owns(base):
                user_bases.append(base)
            else:
                libraries.add(base.__module__.partition(".")[0])
        if libraries <= _STATELESS_MODULES or record_fields(instance) is not None:
            return stored

        # A library's base class keeps its own state here: take what the user's methods name.
        self.gaps.add(Gap.of_object(self._label, instance))
        names = _names_in_methods(user_bases)
        named = {name: item for name, item in stored.items() if name in names}
        return named | settings(instance)

    def _library_object(self, value: Any) -> object:
        if is_a(value, ContextVar | threading.local):
            self.ambient.append(value)
        fields = record_fields(value)
        if fields is not None:
            return self._attributes(value, fields)

        function_name = _function_name(value)
        if function_name is None:
            self.gaps.add(Gap.of_object(self._label, value))
        counted: dict[str, object] = {}
        if not is_a(value, threading.local) and not is_fairtrial(type(value)):
            for name, item in attributes(value).items():
                if user_code := self.user_code_in([item]):
                    counted[name] = user_code
        return [function_name, self._attributes(value, counted | settings(value))]


def _base_scalar(value: Any) -> Any:
    """The plain value inside an instance of a subclass of `str`, `int` or the like; or MISSING."""
    base: Any
    for base in SCALARS:
        if is_a(value, base):
            return base.__getnewargs__(value)[0]
    return MISSING


def _is_empty(value: object) -> bool:
    return (type(value) in SCALARS or is_a(value, _COLLECTIONS)) and not value


def _names_in_methods(classes: Iterable[type]) -> set[str]:
    """The names of the attributes and globals that the classes' methods mention."""
    names: set[str] = set()
    for cls in classes:
        for method in map(innermost, vars(cls).values()):
            if is_a(method, FunctionType):
                for code in walk_code(method.__code__):
                    names.update(code.co_names)
    return names


def _function_name(value: Any) -> str | None:
    """The name of a library's object that serves as a function, such as a NumPy ufunc."""
    if callable(value):
        with suppress(Exception):
            name = value.__name__
            if is_a(name, str):
                return library_name(getattr(value, "__module__", ""), name)
    return None
