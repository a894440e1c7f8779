"""Constants, by content."""

import functools
import threading
import typing
from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from pathlib import PurePath
from types import FunctionType, ModuleType, UnionType
from typing import Any

from fairtrial.core.address import address, canonical
from fairtrial.identity import foreign
from fairtrial.identity.bindings import Bindings
from fairtrial.identity.bulk import ORDERED, plain_bytes, sha
from fairtrial.identity.bytecode import family
from fairtrial.identity.objects import MISSING, SCALARS, attributes, innermost, is_a, peek
from fairtrial.identity.origin import Origin, is_fairtrial, library_name
from fairtrial.identity.scrub import Scrubber
from fairtrial.identity.state import State

STATE = ["state"]

_DEEPEST = 30  # levels on Python's stack at once; the rest waits its turn
_WATCHED = 5  # levels of a constant in which an edit is noticed at once
_COLLECTIONS = (dict, list, tuple, deque, set, frozenset)
_PASSIVE = frozenset({"builtins", "abc", "typing", "collections", "types", "enum", "contextlib"})


class Values(ABC):
    """Turns values into JSON tokens that differ whenever their content does."""

    def __init__(self, origin: Origin, state: State) -> None:
        self.origin, self.state = origin, state
        self.scrubber = Scrubber()
        self.opaque: set[str] = set()
        self.ambient: list[Any] = []
        self.bindings = Bindings()
        self._where = ""
        self._depth = 0
        self._known: dict[int, tuple[object, object]] = {}  # holds the value: its id stays its own
        self._deeper: list[object] = []

    @abstractmethod
    def code(self, value: Any, *, declaration: bool = True) -> object:
        """The token of a function, a class, a module or a wrapper; None for any other value."""

    def content(self, label: str, value: object) -> list[object]:
        """The tokens for all of `value`. What cannot be covered is reported under `label`."""
        self._where, self._deeper = label, []
        tokens = [self.token(value)]
        for each in self._deeper:  # which grows meanwhile
            del self._known[id(each)]
            tokens.append(self.token(each))
        return tokens

    def token(self, value: Any) -> object:
        if type(value) in SCALARS:
            return self._scalar(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if self.origin.skips(value):
            return ["skipped"]
        if id(value) in self.state.whole:
            self.opaque.add(self._where)
            return STATE
        if self._watches(value):
            self.bindings.watch_content(value)
        if self._depth >= _DEEPEST:
            self._deeper.append(value)
            self._known[id(value)] = value, ["deeper", len(self._deeper)]
            return self._known[id(value)][1]
        self._known[id(value)] = value, ["cycle", self._depth]
        self._depth += 1
        try:
            token = self.code(value) or ["value", address("value", self._compound(value))]
        except Exception:  # an object may do anything when it is looked at
            self.opaque.add(self._where)
            token = ["opaque", type(value).__name__]
        finally:
            self._depth -= 1
        self._known[id(value)] = value, token
        return token

    def _watches(self, value: object) -> bool:
        watched = self._where == "entry point" or self._where.startswith("constant")
        if not watched or self._depth > _WATCHED or id(value) in self.state.touched:
            return False
        plain = type(value) in (dict, list, set) or is_a(value, foreign.NAMESPACES)
        return plain or (not is_a(value, type) and self.origin.owns(type(value)))

    def unwritten(self, holder: object, items: dict[Any, Any]) -> dict[Any, Any]:
        """`items` without those that the code itself assigns."""
        if written := self.state.slots.get(id(holder)):
            self.opaque.update(f"{self._where}: {name}" for name in written)
            if len(items) <= ORDERED:
                for name in items.keys() - written:
                    self.bindings.watch_name(holder, name)
            return {name: item for name, item in items.items() if name not in written}
        return items

    def _scalar(self, value: Any) -> object:
        if type(value) is str:
            return self.scrubber.scrub(value)
        if type(value) is bytes:
            return ["bytes", sha(value)]
        return [hex(value) if type(value) is int else repr(value)]

    def _compound(self, value: Any) -> object:
        kind = type(value)
        if is_a(value, Enum):  # its other members are no concern of the code that names this one
            own = {name: item for name, item in attributes(value).items() if name[0] != "_"}
            member = (value._name_, value._value_, own)
            return [self.code(kind, declaration=False), self.token(member)]
        if is_a(value, PurePath):
            return ["path", self.scrubber.scrub(str(value)).replace("\\", "/")]
        if (generic := typing.get_origin(value)) is not None:
            union = generic in (typing.Union, UnionType)
            return ["hint", union or self.token(generic), self.token(typing.get_args(value))]
        tokens = [self.token(kind)]
        if is_a(value, _COLLECTIONS):
            tokens.append(self._collection(value))
        elif base := next((each for each in SCALARS if is_a(value, each)), None):
            tokens.append(self._scalar(base.__getnewargs__(value)[0]))  # type: ignore[attr-defined]
        elif (content := foreign.content(value)) is not MISSING:
            tokens.append(self.token(content))
        elif not self.origin.owns(kind):
            tokens.append(self._foreign(value))
        if self.origin.owns(kind):
            tokens.append(self._attributes(value, self._own_attributes(value)))
        return tokens

    def _collection(self, value: Any) -> object:
        if is_a(value, dict):
            table = self.unwritten(value, dict(value.items()))
            factory = None
            if is_a(value, defaultdict):  # merely reading a key adds an empty entry
                factory = value.default_factory
                table = {key: item for key, item in table.items() if not _is_empty(item)}
            keys = list(table)
            if len(keys) > ORDERED and not is_a(value, OrderedDict):
                keys = self._sorted(keys)
            items = list(map(table.__getitem__, keys))
            return [self.token(factory), self._items(keys), self._items(items)]
        base: Any = next(each for each in _COLLECTIONS if is_a(value, each))
        items = list(base.__iter__(value))
        if base in (set, frozenset) or id(value) in self.state.reordered:
            if _is_sortable(items):
                return self._items(sorted(items))
            return sorted(canonical(self.token(each)) for each in self._sorted(items))
        return self._items(items)

    def _items(self, items: list[Any]) -> object:
        data = plain_bytes(items, self.state.touched) if len(items) > ORDERED else None
        if data is not None and not self.scrubber.may_change(data):
            return sha(data)
        return [self.token(each) for each in items]

    def _sorted(self, items: list[Any]) -> list[Any]:
        """An order that holds in every process, so that labels are handed out in one order."""
        return sorted(items) if _is_sortable(items) else sorted(items, key=_sketch)

    def _attributes(self, value: object, found: dict[str, Any]) -> object:
        kept = sorted(self.unwritten(value, found).items())
        lazy = functools.cached_property
        return [[n, self.token(item)] for n, item in kept if not is_a(peek(type(value), n), lazy)]

    def _own_attributes(self, value: object) -> dict[str, Any]:
        found, bases = attributes(value), type(value).__mro__
        libraries = {b.__module__.partition(".")[0] for b in bases if not self.origin.owns(b)}
        if libraries <= _PASSIVE or foreign.fields(value) is not None:
            return found
        # A library's base class keeps its own state here: take what the user's methods name.
        self.opaque.add(self._where)
        members = (innermost(m) for b in bases if self.origin.owns(b) for m in vars(b).values())
        codes = (code for m in members if is_a(m, FunctionType) for code in family(m.__code__))
        named = {name for code in codes for name in code.co_names}
        return {name: item for name, item in found.items() if name in named} | foreign.settings(
            value
        )

    def _foreign(self, value: Any) -> object:
        if is_a(value, ContextVar | threading.local):
            self.ambient.append(value)
        if (fields := foreign.fields(value)) is not None:
            return self._attributes(value, fields)
        function = _own_name(value) if callable(value) else None  # such as a ufunc
        if function is None:
            self.opaque.add(self._where)
        held = (
            {} if is_a(value, threading.local) or is_fairtrial(type(value)) else attributes(value)
        )
        code = {name: found for name, item in held.items() if (found := self.own_code([item]))}
        return [function, self._attributes(value, code | foreign.settings(value))]

    def own_code(self, values: Iterable[Any]) -> list[object]:
        """The user's functions and classes among `values`, or in a list or dict among them."""
        found: list[object] = []
        for value in values:
            if type(value) in (dict, list, tuple) and len(value) <= 1000:
                candidates = list(value.values() if type(value) is dict else value)
            else:
                candidates = [value]
            for each in filter(callable, candidates):
                inner = innermost(each)
                if self.origin.owns(inner if is_a(inner, FunctionType | type) else type(inner)):
                    found.append(each)
        return found


def _is_sortable(items: list[Any]) -> bool:
    return set(map(type, items)) in ({str}, {int})


def _is_empty(value: object) -> bool:
    return (type(value) in SCALARS or is_a(value, _COLLECTIONS)) and not value


def _own_name(value: Any) -> str | None:
    with suppress(Exception):
        if is_a(name := value.__name__, str):
            return library_name(getattr(value, "__module__", ""), name)
    return None


def _sketch(value: Any, depth: int = 3) -> str:
    """A rough description that holds no address in memory."""
    if type(value) in SCALARS or is_a(value, PurePath):
        return ascii(value)
    if is_a(value, FunctionType):
        return f"{value.__qualname__} {value.__code__.co_firstlineno:9}"
    if is_a(value, type | ModuleType):
        return str(value.__name__)
    if not depth:
        return ""
    if is_a(value, tuple):
        return str([_sketch(each, depth - 1) for each in value])
    if is_a(value, frozenset):
        return str(sorted(_sketch(each, depth - 1) for each in value))
    if is_a(value, foreign.PRINTED):
        return str(value)
    held = {"": value._name_} if is_a(value, Enum) else attributes(value)
    return str([type(value).__name__, [(n, _sketch(held[n], depth - 1)) for n in sorted(held)]])
