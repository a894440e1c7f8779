"""The walk from an entry point to all the code and constants that it refers to.

Each of the user's functions, classes, modules and named constants becomes a part: a label and a
digest. A part refers to another by its label and not by its digest. So an edit changes only the
digest of the thing that was edited, and recursive code needs no special case.

A part goes through three forms. Its *description* is a Python value that holds all that matters
about it, such as a function's body, references and defaults. `ValueEncoder` turns the description
into *tokens*, which are JSON, and calls back here for any code that it meets. The tokens are
hashed to the *digest*.

Parts are described breadth first, and namesakes are numbered in the order in which they are met.
That order has to be the same in every process, so sets and namespaces are sorted before they are
visited. Descriptions are hashed with their types: turning one of their tuples into a list or a
named tuple would move every address.
"""

import dis
from collections import deque
from collections.abc import Callable, Collection
from enum import Enum
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from fairtrial.identity.bytecode import walk_code
from fairtrial.identity.classes import behaviour, declaration, field_defaults
from fairtrial.identity.declared import declared_parts, part_digest
from fairtrial.identity.foreign import NAMESPACES
from fairtrial.identity.gaps import Gap
from fairtrial.identity.objects import (
    MISSING,
    SCALARS,
    attributes,
    cell_value,
    closure_cells,
    defaults,
    definition_of,
    innermost,
    is_a,
    is_dunder,
    peek,
)
from fairtrial.identity.ownership import (
    Ownership,
    folder_of,
    is_fairtrial,
    library_name,
    project_of,
)
from fairtrial.identity.references import Reference, references
from fairtrial.identity.source import body_of
from fairtrial.identity.state import MutableState
from fairtrial.identity.values import STATE, ValueEncoder
from fairtrial.reads import hooks

# Where `@ft.step` and the marks of calls keep their options on the function that they return.
_DECLARED = "__fairtrial_declared__"

# Globals that say where and how a module was loaded, which differs between machines.
_LOCATION = frozenset({"__name__", "__file__", "__package__", "__spec__", "__builtins__"})


class _Variable(NamedTuple):
    """A name and its value. `holder` is a module's globals, a closure's cell or an object."""

    holder: object
    name: str
    value: Any


class DependencyWalk:
    """Collects the parts of one identity.

    Attributes:
        parts: The digest of each part, by label.
        definitions: The user's functions and classes, in the order in which they were described.
        values: The encoder, which also knows what could not be covered.
    """

    def __init__(self, ownership: Ownership, state: MutableState, space: Collection[type]) -> None:
        self.parts: dict[str, str] = {}
        self.definitions: list[Any] = []
        self.values = ValueEncoder(ownership, state, code=self)
        self._ownership = ownership
        self._state = state
        self._space = space
        self._labels: dict[object, str] = {}
        self._pending: deque[tuple[str, Callable[[], object]]] = deque()
        self._folders: set[Path] = set()
        self._reads_docstrings = False

    def run(self, entry: object) -> None:
        """Describe `entry` and everything that it reaches."""
        self._note_project(innermost(entry))
        self._part("entry", "entry point", lambda: entry)
        while self._pending:
            label, describe = self._pending.popleft()
            self.values.start_part(label)
            self.parts[label] = part_digest(self.values.part_tokens(describe()))
        if self._reads_docstrings:  # as when they describe tools to a model
            words = [str(definition.__doc__).split() for definition in self.definitions]
            self.parts["docstrings"] = part_digest(words)

    def declare(self, label: str, value: str) -> None:
        """Add a part that the user declared. A label that has another value gains a prime."""
        while self.parts.setdefault(label, value) != value:
            label += "'"

    def code_token(self, value: Any) -> list[object] | None:
        """The token of a module, a class, a function or a wrapper; None for any other value."""
        value = hooks.original(value)
        if spelling := self._ownership.dialect.spelling(value):
            return list(spelling.token)
        if is_a(value, ModuleType):
            return self._module_token(value)
        if is_a(value, type):
            return self.class_token(value, with_declaration=True)
        if is_a(value, BuiltinFunctionType) and is_a(value.__self__, ModuleType | None):
            return [library_name(value.__module__, value.__qualname__)]

        if is_a(value, FunctionType):
            token = self._function_token(value)
        elif _is_wrapper(value):
            token = self._wrapper_token(value)
        else:
            return None
        if peek(value, _DECLARED) is not MISSING:
            token += self._declaration_token(value)
        if peek(value, "__wrapped__") is not MISSING:
            token.append(self.values.token(value.__wrapped__))
        return token

    def class_token(self, cls: type, *, with_declaration: bool) -> list[object]:
        """The token of a class. Its fields or members are a part of their own."""
        if not self._ownership.owns(cls):
            return [library_name(cls.__module__, cls.__qualname__)]
        name = cls.__qualname__.replace("<locals>.", "")
        token = self._part(id(cls), f"class {name}", lambda: self._describe_class(cls))
        fields_key = ("fields", id(cls))
        if cls in self._space:
            # A config's fields are in the key of its runs, but not those of one that code builds.
            if id(cls) in self._state.called and (filled := field_defaults(cls)):
                token += self._part(fields_key, f"defaults of {name}", lambda: filled)
        elif with_declaration and (declared := declaration(cls)):
            noun = "members" if issubclass(cls, Enum) else "fields"
            token += self._part(fields_key, f"{noun} of {name}", lambda: declared)
        return token

    def _part(self, key: object, label: str, describe: Callable[[], object]) -> list[object]:
        """The token that refers to a part. A new part is queued, to be described later."""
        if key not in self._labels:
            unique_label = label
            count = 1
            while unique_label in self.parts:
                count += 1
                unique_label = f"{label} ({count})"
            self._labels[key] = unique_label
            self.parts[unique_label] = ""  # reserves the label
            self._pending.append((unique_label, describe))
        return ["part", self._labels[key]]

    def _module_token(self, module: ModuleType) -> list[object]:
        if not self._ownership.owns(module):
            return ["module", module.__name__]
        label = f"module {module.__name__}"
        return self._part(id(module), label, lambda: self._describe_module(module))

    def _function_token(self, fn: FunctionType) -> list[object]:
        if self._ownership.owns(fn):
            name = fn.__code__.co_qualname.replace("<locals>.", "")
            return self._part(id(fn), f"function {name}", lambda: self._describe_function(fn))
        if not is_fairtrial(fn):
            return self._library_function_token(fn)
        if "__wrapped__" in vars(fn):  # so that our wrappers can be rewritten, and move no key
            return ["fairtrial", None]
        return ["fairtrial", fn.__name__]

    def _library_function_token(self, fn: FunctionType) -> list[object]:
        # A decorator's closure holds the user's function, and options such as `retries=3`.
        counters = {
            instruction.argval
            for instruction in dis.get_instructions(fn)
            if instruction.opname == "STORE_DEREF"
        }
        closure = {
            name: cell_value(cell)
            for name, cell in closure_cells(fn).items()
            if name not in counters
        }
        options = sorted(
            (name, value)
            for name, value in closure.items()
            if value is not None and type(value) in SCALARS
        )
        user_code = self.values.user_code_in(closure.values())
        overloads = vars(fn).get("registry")  # of `singledispatch`
        name = library_name(fn.__globals__.get("__name__"), fn.__code__.co_qualname)
        return [name, self.values.token([options, user_code, overloads])]

    def _wrapper_token(self, wrapper: object) -> list[object]:
        """The token of a decorator that is an object, such as what `functools.cache` returns."""
        class_token = self.values.token(type(wrapper))
        if self._ownership.owns(type(wrapper)):
            return [class_token, self.values.content(wrapper)]
        return [class_token, None]

    def _declaration_token(self, wrapper: object) -> list[object]:
        name = getattr(innermost(wrapper), "__name__", type(wrapper).__name__)
        return self._part(
            ("declared", id(wrapper)),
            f"declaration of {name}",
            lambda: self._describe_declaration(wrapper, name),
        )

    def _describe_declaration(self, wrapper: Any, name: str) -> object:
        options = dict(getattr(wrapper, _DECLARED))
        parts = declared_parts(
            innermost(wrapper),
            version=options.pop("version", None),
            files=options.pop("files", None) or (),
            packages=options.pop("packages", None) or (),
        )
        if options.get("platform"):
            self.declare("platform", "declared")
        for label, value in parts.items():
            if label == "version":
                label = f"version of {name}"
            self.declare(label, value)
        return sorted(parts), sorted(options.items())

    def _describe_module(self, module: ModuleType) -> object:
        """All of a module that is used as a value, as in `getattr(tools, name)`."""
        constants = self.values.without_state(vars(module), vars(module))
        return [
            (name, value)
            for name, value in sorted(constants.items())
            if (name == "__getattr__" or not is_dunder(name)) and not is_a(value, ModuleType)
        ]

    def _describe_class(self, cls: type) -> object:
        self._note_project(cls)
        self.definitions.append(cls)
        members = behaviour(cls, self._ownership, validators=cls not in self._space)
        metaclass = type(cls) if self._ownership.owns(type(cls)) else None
        return cls.__bases__, metaclass, list(self.values.without_state(cls, members).items())

    def _describe_function(self, fn: FunctionType) -> object:
        self._note_project(fn)
        self.definitions.append(fn)
        if any(map(_reads_docstrings, walk_code(fn.__code__))):
            self._reads_docstrings = True

        body = body_of(fn.__code__)
        dependencies = []
        for reference in references(fn.__code__, self._ownership.dialect):
            if reference.name in body.annotation_names:
                continue
            target = self._describe_reference(fn, reference)
            if target is not None:
                dependencies.append((reference.name, reference.path, target))
        constants = {
            name: value
            for name, value in attributes(fn).items()
            if not self._state.writes(fn, name)
        }
        return body.digest, dependencies, sorted(defaults(fn).items()), sorted(constants.items())

    def _describe_reference(self, fn: FunctionType, reference: Reference) -> object:
        """What a dotted name stands for: code, a constant's label, or None if it does not count."""
        if reference.scope == "global" and reference.name == "globals":
            return _public_functions(fn.__globals__)  # a look-up by name may reach any of them
        variable = self._root_variable(fn, reference)
        if variable is None:
            return None

        # Follow `settings.search.top_k` as far as possible, so that its siblings do not count.
        name = reference.name
        chain = [variable]
        for attribute in reference.path:
            if self._state.writes(variable.holder, variable.name):
                break
            inner = self._plain_attribute(variable.value, attribute)
            if inner is None:
                break
            # A constant has the same label whether it is imported or read from its module.
            name = attribute if is_a(variable.value, ModuleType) else f"{name}.{attribute}"
            variable = inner
            chain.append(variable)

        value = variable.value
        if self._state.writes(variable.holder, variable.name) or id(value) in self._state.mutated:
            self.values.gaps.add(Gap(f"variable {name}", "state"))
            return STATE
        for link in chain:
            self.values.bindings.watch_name(link.holder, link.name)
        if value is MISSING or self._ownership.skips(value):
            return None
        if self._is_definition(value):
            return value
        return self._part((id(variable.holder), variable.name), f"constant {name}", lambda: value)

    def _is_definition(self, value: object) -> bool:
        if spelling := self._ownership.dialect.spelling(value):
            return spelling.is_definition
        value = hooks.original(value)
        return is_a(value, ModuleType | FunctionType | type) or _is_wrapper(value)

    def _root_variable(self, fn: FunctionType, reference: Reference) -> _Variable | None:
        """The variable at which a dotted name starts; None for an import that is not followed."""
        name = reference.name
        if reference.scope == "global":
            return _global_variable(fn.__globals__, name)
        if reference.scope == "cell":
            cell = closure_cells(fn)[name]
            return _Variable(cell, "cell_contents", cell_value(cell))
        module = self._ownership.imported(fn, name, reference.names, reference.level)
        if module is MISSING:
            self.values.gaps.add(Gap(f"module {name}", "import"))
        if module is MISSING or module is None:  # the statement itself is in the body's digest
            return None
        return _Variable(None, name, module)

    def _plain_attribute(self, value: Any, name: str) -> _Variable | None:
        """The attribute `name`, if nothing else in `value` has a bearing on it."""
        if self._ownership.skips(value):
            return None
        if is_a(value, ModuleType):
            namespace = vars(value)
            if not self._ownership.owns(value):
                return None
            if name not in namespace and ("__getattr__" in namespace or is_dunder(name)):
                return None
            return _global_variable(namespace, name)
        if is_a(value, type):
            if issubclass(value, Enum) and name in value.__members__:
                return _Variable(value, name, value.__members__[name])
            return None

        cls = type(value)
        is_record = is_a(value, NAMESPACES) or (self._ownership.owns(cls) and not callable(value))
        if not is_record:
            return None
        intercepted = is_a(peek(cls, "__getattribute__"), FunctionType)
        computed = hasattr(type(peek(cls, name)), "__get__")
        if intercepted or computed:
            return None
        stored = attributes(value)
        if name not in stored:
            return None
        return _Variable(value, name, stored[name])

    def _note_project(self, value: Any) -> None:
        """Have paths inside the project that defines `value` count as relative ones."""
        definition = definition_of(value)
        if not self._ownership.owns(definition):
            return
        folder = folder_of(definition)
        if folder not in self._folders:
            self._folders.add(folder)
            self.values.scrubber.add_project(project_of(folder))


def _global_variable(namespace: dict[str, Any], name: str) -> _Variable:
    if name in _LOCATION:
        return _Variable(namespace, name, MISSING)
    return _Variable(namespace, name, namespace.get(name, MISSING))


def _public_functions(namespace: dict[str, Any]) -> list[object]:
    return [
        value
        for name, value in sorted(namespace.items())
        if not name.startswith("_") and is_a(innermost(value), FunctionType)
    ]


def _reads_docstrings(code: CodeType) -> bool:
    is_class_body = "__qualname__" in code.co_names  # which names `__doc__` in order to set it
    return "getdoc" in code.co_names or ("__doc__" in code.co_names and not is_class_body)


def _is_wrapper(value: object) -> bool:
    if is_a(value, MethodType | staticmethod | classmethod):
        return False
    return peek(value, "__wrapped__") is not MISSING or peek(value, _DECLARED) is not MISSING
