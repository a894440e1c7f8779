"""The objects that a function writes to when it runs: counters, memos, logs and lazy indexes.

They hold history rather than meaning, so they stay out of the key. Calls are followed from the
entry point with the real objects bound to parameters, so that a method which only ran while the
module was loading, or which runs on another instance, hides nothing.
"""

import functools
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fairtrial.identity.bytecode import parameters
from fairtrial.identity.effects import ANY, Place, Step, Value, effects
from fairtrial.identity.objects import (
    MISSING,
    SCALARS,
    attributes,
    cells,
    contents,
    defaults,
    is_a,
    peek,
    wrapped,
)
from fairtrial.identity.origin import Origin

_CONTAINERS: tuple[type, ...] = (list, dict, set, deque, bytearray, array, np.ndarray)
_MUTATORS = frozenset(
    """add append appendleft clear difference_update discard extend extendleft fill insert
    intersection_update move_to_end pop popitem popleft remove setdefault subtract
    symmetric_difference_update update""".split()  # noqa: SIM905
)
_REORDERERS = frozenset({"sort", "reverse", "rotate"})
_MUTATE_ARGUMENT = ("heappush", "heappop", "heapreplace", "insort")
_IMPLICIT = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__next__", "__missing__")
_IMPLICIT_READS = ("__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__contains__")

Bound = Mapping[str, list[Any]]


class State:
    """What the code reachable from `entries` changes, by the `id` of each object."""

    def __init__(self, origin: Origin, entries: Iterable[object], unclosed: object = None) -> None:
        self.whole: set[int] = set()
        self.reordered: set[int] = set()
        self.slots: dict[int, set[object]] = {}  # single globals, attributes and keys
        self.called: set[int] = set()  # classes
        self._read: dict[int, set[object]] = {}
        self._origin = origin
        self._unclosed = unclosed  # a function whose closure is not followed
        self._seen: dict[object, object] = {}  # keeps objects alive, so that no id is reused
        self._todo: deque[tuple[FunctionType, Bound]] = deque()
        for entry in entries:
            self._call(entry, [], {})
        while self._todo:
            with suppress(Exception):  # a hostile object: missing a write only moves a key
                self._run(*self._todo.popleft())
        self.touched = self.whole | self.reordered | set(self.slots)

    def writes(self, holder: object, key: object) -> bool:
        return key in self.slots.get(id(holder), ())

    def compare(self, peers: "State", lasting: "State | None") -> None:
        """Correct this by what `peers` write. With `lasting`, only what is in either is state."""
        if lasting is not None:
            self.whole &= peers.whole | lasting.whole
            for holder, written in self.slots.items():
                written &= peers.slots.get(holder, set()) | lasting.slots.get(holder, set())
            self.touched = self.whole | self.reordered | {k for k, v in self.slots.items() if v}
        # In an object that this code writes to, what others write and it never reads is state.
        for holder, written in self.slots.items():
            read = self._read.get(holder, set())
            if read and read.isdisjoint((ANY, "get", "items", "values")):
                written |= peers.slots.get(holder, set()) - read

    def _first(self, purpose: object, value: Any) -> bool:
        key: tuple[object, ...] = (purpose, id(value))
        if is_a(value, MethodType | BuiltinMethodType):  # made afresh at each look-up
            method = id(value.__func__) if is_a(value, MethodType) else value.__name__
            key = (purpose, method, id(value.__self__))
        if key in self._seen:
            return False
        self._seen[key] = value
        return True

    def _run(self, fn: FunctionType, bound: Bound) -> None:
        @functools.cache
        def find(place: Place) -> list[Any]:
            if place.steps:
                holders = find(place._replace(steps=place.steps[:-1]))
                found = [item for each in holders for item in self._follow(each, place.steps[-1])]
            else:
                found = self._root(fn, place, bound)
            return [each for each in found if type(each) not in SCALARS and each is not MISSING]

        def every(value: Value) -> list[Any]:
            return [each for place in value for each in find(place)]

        found = effects(fn.__code__)
        for callee, args, keywords in found.calls:
            for each in every(callee):
                self.called.add(id(each))
                self._call(each, [*map(every, args)], {k: every(v) for k, v in keywords.items()})
        for each in every(frozenset(found.reads)):
            if type(each) not in (dict, list, tuple) and self._first("read", each):
                self._use(each)
        for place in (each for each in (*found.reads, *found.writes) if each.steps):
            kind, key = place.steps[-1]
            for each in find(place._replace(steps=place.steps[:-1])):
                if not is_a(each, ModuleType):
                    self._read.setdefault(id(each), set()).add(
                        key if kind in ("attr", "item") else ANY
                    )
        for each in every(frozenset(found.updates)):
            if is_a(each, _CONTAINERS):
                self.whole.add(id(each))
        for place in found.writes:
            if place.steps:
                for each in find(place._replace(steps=place.steps[:-1])):
                    self._write(each, *place.steps[-1])
            elif place.scope == "global":
                self._write(fn.__globals__, "item", place.name)
            elif fn is not self._unclosed:
                self._write(cells(fn)[place.name], "attr", "cell_contents")
        # Changing an entry of a defaultdict also creates it.
        changed = [p for p in found.reads if p.steps and p.steps[-1][1] in _MUTATORS]
        for place in (*changed, *found.writes):
            for end, (kind, key) in enumerate(place.steps[:-1]):
                for each in find(place._replace(steps=place.steps[:end])):
                    if kind == "item" and is_a(each, defaultdict):
                        self._write(each, kind, key)

    def _root(self, fn: FunctionType, place: Place, bound: Bound) -> list[Any]:
        if place.scope == "global":
            return [fn.__globals__.get(place.name, MISSING)]
        if place.scope == "cell":
            return [] if fn is self._unclosed else [contents(cells(fn)[place.name])]
        if place.scope == "import":
            return [self._origin.imported(fn, *place.name)]
        return bound.get(place.name, []) if place.scope == "parameter" else []

    def _follow(self, holder: Any, step: Step) -> list[Any]:
        kind, key = step
        if self._origin.skips(holder):
            return []
        if kind == "attr":
            return self._attribute(holder, key)
        if is_a(holder, dict):
            if kind != "item":
                view = list(dict.items(holder) if kind == "pairs" else dict.values(holder))
                return [self._seen.setdefault((kind, id(holder)), view)]
            return list(dict.values(holder)) if key is ANY else [dict.get(holder, key)]
        if kind == "item" and type(holder) in (list, tuple, deque, set, frozenset):
            items = list(holder)
            return items[key:][:1] if type(key) is int else items
        return []

    def _attribute(self, holder: Any, name: str) -> list[Any]:
        if name == "__class__":
            return [type(holder)]
        if type(holder) in _CONTAINERS and name not in _MUTATORS and name not in _REORDERERS:
            return []  # spares a loop over a large corpus the general case
        if not is_a(holder, type) and name in (own := attributes(holder)):
            return [own[name]]
        cls = holder if is_a(holder, type) else type(holder)
        found: list[Any] = []
        for member in (vars(base)[name] for base in cls.__mro__ if name in vars(base)):
            if is_a(member, property | functools.cached_property):
                self._call(member, [[holder]], {})
            elif is_a(member, classmethod):
                found.append(MethodType(member.__func__, cls))
            elif callable(member) and holder is not cls and not is_a(member, staticmethod | type):
                found.append(MethodType(member, holder))
            else:
                found.append(member)
            if not is_a(member, FunctionType) or "super" not in member.__code__.co_names:
                break
        return found

    def _library_call(self, method: Any, first_argument: list[Any]) -> None:
        name = str(getattr(method, "__name__", ""))
        if name.startswith(_MUTATE_ARGUMENT):
            self.whole.update(map(id, first_argument))
        elif name == "shuffle":
            self.reordered.update(map(id, first_argument))
        elif name in _MUTATORS and is_a(method.__self__, _CONTAINERS):
            self.whole.add(id(method.__self__))
        elif name in _REORDERERS:
            self.reordered.add(id(method.__self__))

    def _write(self, holder: Any, kind: str, key: object) -> None:
        if is_a(holder, ModuleType):
            holder, kind = vars(holder), "item"
        custom = peek(type(holder), "__setitem__" if kind == "item" else str(key))
        if is_a(custom, property):
            self._call(custom.fset, [[holder]], {})
        elif kind == "item" and is_a(custom, FunctionType) and self._origin.owns(custom):
            self._call(custom, [[holder]], {})
        elif kind == "attr" or (is_a(holder, dict) and key is not ANY):
            self.slots.setdefault(id(holder), set()).add(key)
        else:
            self.whole.add(id(holder))

    def _use(self, value: Any) -> None:
        """Whatever is read may be handed to a library, or to syntax, that calls it."""
        if self._origin.owns(type(value)):
            for name in (*_IMPLICIT, *_IMPLICIT_READS):
                for method in self._attribute(value, name):
                    self._call(method, [], {})
        if callable(value) and not is_a(value, type):
            self._call(value, [], {})

    def _call(self, fn: Any, args: list[list[Any]], keywords: Bound, depth: int = 0) -> None:
        if depth > 50 or fn is None or self._origin.skips(fn):
            return
        if is_a(fn, MethodType | BuiltinMethodType):
            if not (is_a(wrapped(fn), FunctionType) and self._origin.owns(wrapped(fn))):
                self._library_call(fn, args[0] if args else [])
            args = [[fn.__self__], *args]
        elif is_a(fn, functools.partial):
            args = [*([each] for each in fn.args), *args]
            keywords = {**{name: [each] for name, each in fn.keywords.items()}, **keywords}
        elif is_a(fn, FunctionType):
            self._enter(fn, args, keywords)
        elif is_a(fn, type):  # a new instance is nobody's constant, so `self` stays unbound
            for name in ("__init__", "__post_init__"):
                if is_a(method := peek(fn, name), FunctionType):
                    self._enter(method, [[], *args], keywords)
        elif is_a(method := peek(type(fn), "__call__"), FunctionType):
            self._call(method, [[fn], *args], keywords, depth + 1)
        if (inner := wrapped(fn)) is not MISSING:
            self._call(inner, args, keywords, depth + 1)

    def _enter(self, fn: FunctionType, args: list[list[Any]], keywords: Bound) -> None:
        if not self._origin.owns(fn):
            for each in map(contents, cells(fn).values()):  # a decorator without `wraps`
                if is_a(each, FunctionType) and self._origin.owns(each):
                    self._enter(each, args, keywords)
            return
        code = fn.__code__
        given = {name: [each] for name, each in defaults(fn).items()}
        given |= zip(parameters(code)[: code.co_argcount], args, strict=False)
        fresh = {
            name: [each for each in values if self._first((id(fn), name), each)]
            for name, values in (given | dict(keywords)).items()
        }
        if self._first("entered", fn) or any(fresh.values()):
            self._todo.append((fn, fresh))
