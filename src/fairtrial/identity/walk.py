"""The walk from a function to all that it refers to, giving each thing a label and a digest."""

import dis
from collections import deque
from collections.abc import Callable, Collection
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from fairtrial.identity import classes
from fairtrial.identity.bytecode import family
from fairtrial.identity.declared import declared_parts, short
from fairtrial.identity.foreign import NAMESPACES
from fairtrial.identity.objects import (
    MISSING,
    SCALARS,
    attributes,
    cells,
    contents,
    defaults,
    innermost,
    is_a,
    is_dunder,
    peek,
)
from fairtrial.identity.origin import Origin, folder_of, is_fairtrial, library_name, project_of
from fairtrial.identity.references import Reference, references
from fairtrial.identity.source import body_of
from fairtrial.identity.state import State
from fairtrial.identity.values import STATE, Values

_DECLARED = "__fairtrial_declared__"
_LOCATION = frozenset({"__name__", "__file__", "__package__", "__spec__", "__builtins__"})


class Walk(Values):
    """One part holds the labels of those it refers to, so an edit moves only its own digest."""

    def __init__(self, origin: Origin, state: State, space: Collection[type]) -> None:
        super().__init__(origin, state)
        self.parts: dict[str, str] = {}
        self._space = space
        self._labels: dict[object, str] = {}
        self._todo: deque[tuple[str, Callable[[], object]]] = deque()
        self._folders: set[object] = set()
        self.documented: list[Any] = []
        self._reads_docstrings = False

    def run(self, entry: object) -> None:
        self._locate(innermost(entry))
        self._part("entry", "entry point", lambda: entry)
        while self._todo:
            label, describe = self._todo.popleft()
            self.parts[label] = short(self.content(label, describe()))
        if self._reads_docstrings:  # as when they describe tools to a model
            self.parts["docstrings"] = short(
                [str(each.__doc__).split() for each in self.documented]
            )

    def declare(self, label: str, value: str) -> None:
        while self.parts.setdefault(label, value) != value:
            label += "'"

    def code(self, value: Any, *, declaration: bool = True) -> object:
        if is_a(value, ModuleType):
            if not self.origin.owns(value):
                return ["module", value.__name__]
            return self._part(id(value), f"module {value.__name__}", lambda: self._module(value))
        if is_a(value, type):
            return self._class(value, declaration)
        if is_a(value, FunctionType) and self.origin.owns(value):
            label = f"function {value.__code__.co_qualname.replace('<locals>.', '')}"
            token = self._part(id(value), label, lambda: self._function(value))
        elif is_a(value, FunctionType):
            token = self._library_function(value)
        elif is_a(value, BuiltinFunctionType) and is_a(value.__self__, ModuleType | None):
            return [library_name(value.__module__, value.__qualname__)]
        elif not _is_wrapper(value):
            return None
        else:
            own = self.origin.owns(type(value))
            token = [self.token(type(value)), self._compound(value) if own else None]
        if peek(value, _DECLARED) is not MISSING:
            name = getattr(innermost(value), "__name__", type(value).__name__)
            label = f"declaration of {name}"
            token += self._part(("declared", id(value)), label, lambda: self._declared(value, name))
        inner = MISSING if peek(value, "__wrapped__") is MISSING else value.__wrapped__
        return token if inner is MISSING else [*token, self.token(inner)]

    def _part(self, key: object, label: str, describe: Callable[[], object]) -> list[object]:
        """A token that names a part, whose content is described later: no cycle can recurse."""
        if key not in self._labels:
            unique, count = label, 1
            while unique in self.parts:
                count += 1
                unique = f"{label} ({count})"
            self._labels[key], self.parts[unique] = unique, ""
            self._todo.append((unique, describe))
        return ["part", self._labels[key]]

    def _locate(self, thing: Any) -> None:
        owner = thing if is_a(thing, FunctionType | type) else type(thing)
        if self.origin.owns(owner) and (folder := folder_of(owner)) not in self._folders:
            self._folders.add(folder)
            self.scrubber.add_project(project_of(folder))

    def _declared(self, wrapper: Any, name: str) -> object:
        rest = dict(getattr(wrapper, _DECLARED))
        version, files, packages = (rest.pop(key, None) for key in ("version", "files", "packages"))
        parts = declared_parts(innermost(wrapper), version, files or (), packages or ())
        if rest.get("platform"):
            self.declare("platform", "declared")
        for label, value in parts.items():
            self.declare(f"version of {name}" if label == "version" else label, value)
        return sorted(parts), sorted(rest.items())

    def _module(self, module: ModuleType) -> object:
        """All of a module that is used as a value, as in `getattr(tools, name)`."""
        self._where = self._labels[id(module)]
        return [
            (name, value)
            for name, value in sorted(self.unwritten(vars(module), vars(module)).items())
            if (name == "__getattr__" or not is_dunder(name)) and not is_a(value, ModuleType)
        ]

    def _function(self, fn: FunctionType) -> object:
        self._locate(fn)
        self.documented.append(fn)
        for code in family(fn.__code__):
            self._reads_docstrings |= "getdoc" in code.co_names or (
                "__doc__" in code.co_names and "__qualname__" not in code.co_names  # not a class
            )
        body = body_of(fn.__code__)
        used = [
            (each.name, each.path, found)
            for each in references(fn.__code__)
            if each.name not in body.annotations
            and (found := self._reference(fn, each)) is not None
        ]
        held = {k: v for k, v in attributes(fn).items() if not self.state.writes(fn, k)}
        return body.digest, used, sorted(defaults(fn).items()), sorted(held.items())

    def _library_function(self, fn: FunctionType) -> list[object]:
        if is_fairtrial(fn):  # whose wrappers may be rewritten without moving anyone's keys
            return ["fairtrial", None if "__wrapped__" in vars(fn) else fn.__name__]
        # A decorator's closure holds the user's function, and options such as `retries=3`.
        counters = {i.argval for i in dis.get_instructions(fn) if i.opname == "STORE_DEREF"}
        held = {name: contents(cell) for name, cell in cells(fn).items() if name not in counters}
        options = {
            name: item for name, item in held.items() if type(item) in SCALARS - {type(None)}
        }
        name = library_name(fn.__globals__.get("__name__"), fn.__code__.co_qualname)
        overloads = vars(fn).get("registry")  # of `singledispatch`
        return [
            name,
            self.token([sorted(options.items()), self.own_code(held.values()), overloads]),
        ]

    def _class(self, cls: type, declaration: bool) -> object:
        if not self.origin.owns(cls):
            return [library_name(cls.__module__, cls.__qualname__)]
        name = cls.__qualname__.replace("<locals>.", "")
        token = self._part(id(cls), f"class {name}", lambda: self._behaviour(cls))
        if cls not in self._space:
            if declaration and (declared := classes.declaration(cls)):
                noun = "members" if issubclass(cls, Enum) else "fields"
                token += self._part(("fields", id(cls)), f"{noun} of {name}", lambda: declared)
        elif id(cls) in self.state.called and (filled := classes.field_defaults(cls)):
            token += self._part(("fields", id(cls)), f"defaults of {name}", lambda: filled)
        return token

    def _behaviour(self, cls: type) -> object:
        self._locate(cls)
        self.documented.append(cls)
        members = classes.behaviour(cls, self.origin, validators=cls not in self._space)
        self._where = self._labels[id(cls)]
        metaclass = type(cls) if self.origin.owns(type(cls)) else None
        return cls.__bases__, metaclass, list(self.unwritten(cls, members).items())

    def _reference(self, fn: FunctionType, reference: Reference) -> object:
        """What a dotted name stands for: code, or else the label of a constant."""
        name, path = reference.name, list(reference.path)
        slot: tuple[object, str] = fn.__globals__, name
        if reference.scope == "import":
            value = self.origin.imported(fn, name, reference.names, reference.level)
            if value is MISSING:
                self.opaque.add(f"module {name}")
            if value is MISSING or value is None:  # the statement itself is in the code
                return None
            slot = None, name
        elif reference.scope == "cell":
            slot = cells(fn)[name], "cell_contents"
            value = contents(slot[0])
        elif name == "globals":  # a look-up by name may reach any function
            found = sorted(fn.__globals__.items())
            return [v for k, v in found if k[0] != "_" and is_a(innermost(v), FunctionType)]
        else:
            value = MISSING if name in _LOCATION else fn.__globals__.get(name, MISSING)
        slots = [slot]
        while path and not self.state.writes(*slot) and (step := self._narrow(value, path[0])):
            name = path[0] if is_a(value, ModuleType) else f"{name}.{path[0]}"
            slot, value = (step[0], path.pop(0)), step[1]
            slots.append(slot)
        if self.state.writes(*slot) or id(value) in self.state.whole:
            self.opaque.add(f"variable {name}")
            return STATE
        for each in slots:
            self.bindings.watch_name(*each)
        if value is MISSING or self.origin.skips(value):
            return None
        if is_a(value, ModuleType | FunctionType | type) or _is_wrapper(value):
            return value
        key = id(slot[0]), slot[1]
        return self._part(key, f"constant {name}", lambda: value)

    def _narrow(self, value: Any, name: str) -> tuple[object, object] | None:
        """The holder and the value of an attribute, if nothing else in `value` bears on it."""
        if self.origin.skips(value):
            return None
        if is_a(value, ModuleType):
            names = vars(value) if self.origin.owns(value) else None
            if names is None or (name not in names and ("__getattr__" in names or is_dunder(name))):
                return None
            return names, MISSING if name in _LOCATION else names.get(name, MISSING)
        if is_a(value, type):
            members = value.__members__ if issubclass(value, Enum) else {}
            return (value, members[name]) if name in members else None
        kind = type(value)
        if is_a(value, NAMESPACES) or (self.origin.owns(kind) and not callable(value)):
            plain = not is_a(peek(kind, "__getattribute__"), FunctionType)
            computed = hasattr(type(peek(kind, name)), "__get__")
            if plain and not computed and name in (held := attributes(value)):
                return value, held[name]
        return None


def _is_wrapper(value: object) -> bool:
    if is_a(value, MethodType | staticmethod | classmethod):
        return False
    return peek(value, "__wrapped__") is not MISSING or peek(value, _DECLARED) is not MISSING
