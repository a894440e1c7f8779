"""Finds the objects that a function writes to when it runs: counters, caches, logs, lazy indexes.

They hold history and not meaning. If they counted, an agent's identity would change with each of
its runs and nothing would ever be reused, so they stay out of it.

The analysis starts at the entry point and follows calls. `effects` gives each function's writes
and calls as access paths, which are resolved here against the real globals, closures and
arguments. So a method that ran only while the module was loading, or that runs on another
instance, marks nothing as state.

Whatever is marked here is hidden from the identity. So marking too much is the dangerous mistake,
since an edit to a constant would go unnoticed. Marking too little only costs reuse.
"""

import functools
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, Protocol

import numpy as np

from fairtrial.identity.bytecode import parameters
from fairtrial.identity.effects import ANY, AbstractValue, Access, AccessPath, Effects, effects_of
from fairtrial.identity.objects import (
    MISSING,
    SCALARS,
    attributes,
    cell_value,
    closure_cells,
    defaults,
    is_a,
    peek,
    wrapped,
)
from fairtrial.identity.ownership import Ownership

_MAX_WRAPPERS = 50
_CONTAINERS: tuple[type, ...] = (list, dict, set, deque, bytearray, array, np.ndarray)
_MUTATING_METHODS = frozenset(
    """add append appendleft clear difference_update discard extend extendleft fill insert
    intersection_update move_to_end pop popitem popleft remove setdefault subtract
    symmetric_difference_update update""".split()  # noqa: SIM905
)
_REORDERING_METHODS = frozenset({"sort", "reverse", "rotate"})
_MUTATING_FUNCTIONS = ("heappush", "heappop", "heapreplace", "insort")  # prefixes of their names
_IMPLICITLY_CALLED = (
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__next__", "__missing__"),
    *("__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__contains__"),
)
_READS_ANY_KEY = (ANY, "get", "items", "values")

# The objects that each parameter may be bound to, by its name.
_PossibleArguments = Mapping[str, list[Any]]


class _PathResolver(Protocol):
    def __call__(self, path: AccessPath, /) -> list[Any]:
        """The objects that a path may lead to, in one call of one function."""


class MutableState:
    """What the code that is reachable from `entries` changes. Objects are known by their `id`.

    Attributes:
        mutated: The objects whose whole content is state, such as a list that is appended to.
        reordered: The sequences whose order is state, although their items are not.
        slots: The single globals, attributes and keys that are assigned, by their holder.
        touched: The objects in any of those three.
        called: The objects that are called, which tells whether a class is instantiated.
    """

    def __init__(
        self, ownership: Ownership, entries: Iterable[object], *, ignore_closure_of: object = None
    ) -> None:
        self.mutated: set[int] = set()
        self.reordered: set[int] = set()
        self.slots: dict[int, set[object]] = {}
        self.called: set[int] = set()
        self._keys_read: dict[int, set[object]] = {}
        self._ownership = ownership
        self._ignore_closure_of = ignore_closure_of
        self._visited: dict[object, object] = {}  # keeps objects alive, so that no id is reused
        self._pending: deque[tuple[FunctionType, _PossibleArguments]] = deque()

        for entry in entries:
            self._call(entry, [], {})
        while self._pending:
            fn, arguments = self._pending.popleft()
            with suppress(Exception):  # an object may raise; missing a write only moves a key
                self._analyse(fn, arguments)
        self.touched = self.mutated | self.reordered | set(self.slots)

    def writes(self, holder: object, key: object) -> bool:
        """Whether the code assigns this global, attribute or key of `holder`."""
        return key in self.slots.get(id(holder), ())

    def restrict_to(self, first: "MutableState", second: "MutableState") -> None:
        """Keep as state only what at least one of two other analyses also found."""
        self.mutated &= first.mutated | second.mutated
        for holder, written in self.slots.items():
            written &= first.slots.get(holder, set()) | second.slots.get(holder, set())
        holders = {holder for holder, written in self.slots.items() if written}
        self.touched = self.mutated | self.reordered | holders

    def add_unread_slots(self, peers: "MutableState") -> None:
        """In an object that this code writes to, mark what `peers` write and it never reads.

        An agent and its scorer may keep their counters in one object, and neither one's identity
        should change with the other's count.
        """
        for holder, written in self.slots.items():
            read = self._keys_read.get(holder, set())
            if read and read.isdisjoint(_READS_ANY_KEY):
                written |= peers.slots.get(holder, set()) - read

    # The effects of one function

    def _analyse(self, fn: FunctionType, arguments: _PossibleArguments) -> None:
        @functools.cache
        def resolve(path: AccessPath) -> list[Any]:
            if path.accesses:
                access = path.accesses[-1]
                targets = [
                    target
                    for holder in resolve(path.parent)
                    for target in self._follow(holder, access)
                ]
            else:
                targets = self._resolve_root(fn, path, arguments)
            return [
                target
                for target in targets
                if type(target) not in SCALARS and target is not MISSING
            ]

        effects = effects_of(fn.__code__, as_released=self._ownership.dialect.is_native)
        self._follow_calls(effects, resolve)
        self._note_keys_read(effects, resolve)
        self._note_writes(fn, effects, resolve)
        self._note_default_entries(effects, resolve)

    def _follow_calls(self, effects: Effects, resolve: _PathResolver) -> None:
        def objects(value: AbstractValue) -> list[Any]:
            return [target for path in value for target in resolve(path)]

        for call in effects.calls:
            for callee in objects(call.callee):
                self.called.add(id(callee))
                args = [objects(value) for value in call.args]
                keywords = {name: objects(value) for name, value in call.keywords.items()}
                self._call(callee, args, keywords)
        for value in objects(frozenset(effects.reads)):
            if type(value) not in (dict, list, tuple) and self._is_first_visit("read", value):
                self._follow_implicit_calls(value)

    def _note_keys_read(self, effects: Effects, resolve: _PathResolver) -> None:
        for path in (*effects.reads, *effects.writes):
            if not path.accesses:
                continue
            access = path.accesses[-1]
            key = access.key if access.kind in ("attr", "item") else ANY
            for holder in resolve(path.parent):
                if not is_a(holder, ModuleType):
                    self._keys_read.setdefault(id(holder), set()).add(key)

    def _note_writes(self, fn: FunctionType, effects: Effects, resolve: _PathResolver) -> None:
        for path in effects.updates:
            self.mutated.update(id(target) for target in resolve(path) if is_a(target, _CONTAINERS))
        for path in effects.writes:
            if path.accesses:
                for holder in resolve(path.parent):
                    self._write(holder, path.accesses[-1])
            elif path.scope == "global":
                self._write(fn.__globals__, Access("item", path.root))
            elif fn is not self._ignore_closure_of:
                self._write(closure_cells(fn)[path.root], Access("attr", "cell_contents"))

    def _note_default_entries(self, effects: Effects, resolve: _PathResolver) -> None:
        """Changing an entry of a defaultdict, as in `log[key].append(x)`, also creates it."""
        mutations = [
            path
            for path in effects.reads
            if path.accesses and path.accesses[-1].key in _MUTATING_METHODS
        ]
        for path in (*mutations, *effects.writes):
            for length, access in enumerate(path.accesses[:-1]):
                for holder in resolve(path.prefix(length)):
                    if access.kind == "item" and is_a(holder, defaultdict):
                        self._write(holder, access)

    def _write(self, holder: Any, access: Access) -> None:
        kind, key = access
        if is_a(holder, ModuleType):  # `module.name = ...` assigns a global
            holder = vars(holder)
            kind = "item"
        setter = peek(type(holder), "__setitem__" if kind == "item" else str(key))
        if is_a(setter, property):
            self._call(setter.fset, [[holder]], {})
        elif kind == "item" and self._ownership.owns_function(setter):
            self._call(setter, [[holder]], {})
        elif kind == "attr" or (is_a(holder, dict) and key is not ANY):
            self.slots.setdefault(id(holder), set()).add(key)
        else:
            self.mutated.add(id(holder))

    # From access paths to objects

    def _resolve_root(
        self, fn: FunctionType, path: AccessPath, arguments: _PossibleArguments
    ) -> list[Any]:
        if path.scope == "global":
            return [fn.__globals__.get(path.root, MISSING)]
        if path.scope == "cell" and fn is not self._ignore_closure_of:
            return [cell_value(closure_cells(fn)[path.root])]
        if path.scope == "import":
            return [self._ownership.imported(fn, *path.root)]
        if path.scope == "parameter":
            return arguments.get(path.root, [])
        return []

    def _follow(self, holder: Any, access: Access) -> list[Any]:
        """The objects that one access on `holder` may give."""
        if self._ownership.skips(holder):
            return []
        if access.kind == "attr":
            return self._attribute(holder, access.key)
        if is_a(holder, dict):
            return self._dict_entries(holder, access)
        if access.kind == "item" and type(holder) in (list, tuple, deque, set, frozenset):
            items = list(holder)
            if type(access.key) is int:
                return items[access.key :][:1]  # empty if the index is past the end
            return items
        return []

    def _dict_entries(self, holder: dict[Any, Any], access: Access) -> list[Any]:
        if access.kind == "item":
            if access.key is ANY:
                return list(dict.values(holder))
            return [dict.get(holder, access.key)]
        # A list stands in for the view. It is made once, so that a second visit is recognised.
        view = dict.items(holder) if access.kind == "pairs" else dict.values(holder)
        return [self._visited.setdefault((access.kind, id(holder)), list(view))]

    def _attribute(self, holder: Any, name: str) -> list[Any]:
        """What `holder.name` may be. A method that calls `super()` brings those it overrides."""
        if name == "__class__":
            return [type(holder)]
        changes_container = name in _MUTATING_METHODS or name in _REORDERING_METHODS
        if type(holder) in _CONTAINERS and not changes_container:
            return []  # spares a loop over a large corpus the general case
        if is_a(holder, type):
            cls = holder
        else:
            cls = type(holder)
            stored = attributes(holder)
            if name in stored:
                return [stored[name]]

        targets: list[Any] = []
        for base in cls.__mro__:
            if name not in vars(base):
                continue
            member = vars(base)[name]
            if is_a(member, property | functools.cached_property):
                self._call(member, [[holder]], {})
            elif is_a(member, classmethod):
                targets.append(MethodType(member.__func__, cls))
            elif callable(member) and holder is not cls and not is_a(member, staticmethod | type):
                targets.append(MethodType(member, holder))
            else:
                targets.append(member)
            calls_super = is_a(member, FunctionType) and "super" in member.__code__.co_names
            if not calls_super:
                break
        return targets

    # Calls. Each argument is given as the list of the objects that it may be.

    def _call(
        self, callee: Any, args: list[list[Any]], keywords: _PossibleArguments, depth: int = 0
    ) -> None:
        """Follow a call through any methods, partials and decorators to the user's functions."""
        if depth > _MAX_WRAPPERS or callee is None or self._ownership.skips(callee):
            return
        inner = wrapped(callee)
        if is_a(callee, MethodType | BuiltinMethodType):
            if not self._ownership.owns_function(inner):
                self._note_library_call(callee, args)
            args = [[callee.__self__], *args]
        elif is_a(callee, functools.partial):
            args = [[value] for value in callee.args] + args
            keywords = {name: [value] for name, value in callee.keywords.items()} | dict(keywords)
        elif is_a(callee, FunctionType):
            self._enqueue(callee, args, keywords)
        elif is_a(callee, type):  # a new instance is nobody's constant, so `self` stays unbound
            for name in ("__init__", "__post_init__"):
                initialiser = peek(callee, name)
                if is_a(initialiser, FunctionType):
                    self._enqueue(initialiser, [[], *args], keywords)
        else:
            call_method = peek(type(callee), "__call__")
            if is_a(call_method, FunctionType):
                self._call(call_method, [[callee], *args], keywords, depth + 1)
        if inner is not MISSING:
            self._call(inner, args, keywords, depth + 1)

    def _note_library_call(self, method: Any, args: list[list[Any]]) -> None:
        """A library's code is not analysed. Its name says whether it changes a container."""
        name = str(getattr(method, "__name__", ""))
        first_argument = args[0] if args else []
        if name.startswith(_MUTATING_FUNCTIONS):
            self.mutated.update(map(id, first_argument))
        elif name == "shuffle":
            self.reordered.update(map(id, first_argument))
        elif name in _MUTATING_METHODS and is_a(method.__self__, _CONTAINERS):
            self.mutated.add(id(method.__self__))
        elif name in _REORDERING_METHODS:
            self.reordered.add(id(method.__self__))

    def _follow_implicit_calls(self, value: Any) -> None:
        """Whatever is read may be handed to a library, or to syntax, that calls it."""
        if self._ownership.owns(type(value)):
            for name in _IMPLICITLY_CALLED:
                for method in self._attribute(value, name):
                    self._call(method, [], {})
        if callable(value) and not is_a(value, type):
            self._call(value, [], {})

    def _enqueue(
        self, fn: FunctionType, args: list[list[Any]], keywords: _PossibleArguments
    ) -> None:
        """Have `fn` analysed with those arguments that it has not been analysed with before."""
        if not self._ownership.owns(fn):
            for value in map(cell_value, closure_cells(fn).values()):
                if self._ownership.owns_function(value):  # under a decorator without `wraps`
                    self._enqueue(value, args, keywords)
            return
        positional_names = parameters(fn.__code__)[: fn.__code__.co_argcount]
        arguments = {name: [value] for name, value in defaults(fn).items()}
        arguments.update(zip(positional_names, args, strict=False))
        arguments.update(keywords)
        new_arguments = {
            name: [value for value in values if self._is_first_visit((id(fn), name), value)]
            for name, values in arguments.items()
        }
        if self._is_first_visit("entered", fn) or any(new_arguments.values()):
            self._pending.append((fn, new_arguments))

    def _is_first_visit(self, purpose: object, value: Any) -> bool:
        # A bound method is made afresh at each look-up, so its own id says nothing.
        if is_a(value, MethodType):
            key: tuple[object, ...] = (purpose, id(value.__func__), id(value.__self__))
        elif is_a(value, BuiltinMethodType):
            key = (purpose, value.__name__, id(value.__self__))
        else:
            key = (purpose, id(value))
        if key in self._visited:
            return False
        self._visited[key] = value
        return True
