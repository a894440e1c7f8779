"""Lists the dotted names that a function reads from outside itself.

A name may start at a global, at a cell of the closure, or at an import inside the function. The
attributes after it are kept, as in `settings.search.top_k`, so that the walk can leave out the
rest of `settings`. Listing a name that is never read only adds to an identity, whereas missing one
would hide an edit. So control flow is ignored, and every load counts.
"""

import functools
from types import CodeType
from typing import Literal, NamedTuple

from fairtrial.identity.bytecode import BytecodeOp, nested_code, operations
from fairtrial.identity.dialect import PORTABLE, Dialect

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_LOADS = _GLOBAL_LOADS | _CELL_LOADS | {"LOAD_FAST"}
_STORES = frozenset({"STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"})
_LOAD_SUPER = BytecodeOp("LOAD_GLOBAL", "super")
_LOAD_CLASS = BytecodeOp("LOAD_DEREF", "__class__")


class Reference(NamedTuple):
    """A variable or an imported module, and the attributes in `path` that are read from it.

    For an import, `names` and `level` are the statement's, as `__import__` takes them.
    """

    scope: Literal["global", "cell", "import"]
    name: str
    path: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    level: int = 0

    def extended(self, *attributes: str) -> "Reference":
        return self._replace(path=self.path + attributes)


class _CodeScope(NamedTuple):
    """The operations of one scope, and which cells of the outermost closure it sees."""

    ops: list[BytecodeOp]
    cells: frozenset[str]


class _ImportedName(NamedTuple):
    variable: str
    reference: Reference
    is_global: bool


@functools.lru_cache(maxsize=4096)
def references(code: CodeType, dialect: Dialect = PORTABLE) -> tuple[Reference, ...]:
    """Every dotted name that `code` or the code nested in it may read, sorted."""
    scopes = _scopes(code, frozenset(code.co_freevars), dialect)
    read: set[Reference] = set()
    imports: dict[str, set[Reference]] = {}
    for scope in scopes:
        for imported in _imported_names(scope.ops):
            imports.setdefault(imported.variable, set()).add(imported.reference)
            if imported.is_global:  # other functions may use any of it
                read.add(imported.reference)

    for scope in scopes:
        for index, op in enumerate(scope.ops):
            if op.name not in _LOADS:
                continue
            roots = set(imports.get(op.arg, ()))
            if op.name in _GLOBAL_LOADS:
                roots.add(Reference("global", op.arg))
            elif op.name in _CELL_LOADS and op.arg in scope.cells:
                roots.add(Reference("cell", op.arg))
            read.update(root.extended(*_attribute_chain(scope.ops, index + 1)) for root in roots)
    return tuple(sorted(read))


def _scopes(code: CodeType, cells: frozenset[str], dialect: Dialect) -> list[_CodeScope]:
    ops = operations(code)
    if not dialect.is_native:
        ops = _with_super_as_in(dialect, ops)
    scopes = [_CodeScope(ops, cells)]
    for inner in nested_code(code):
        scopes += _scopes(inner, cells & frozenset(inner.co_freevars), dialect)
    return scopes


def _with_super_as_in(dialect: Dialect, ops: list[BytecodeOp]) -> list[BytecodeOp]:
    """`ops`, in which `super().name` reads `__class__` only if it does in that dialect."""
    translated = []
    for index, op in enumerate(ops):
        if op == _LOAD_CLASS and ops[index - 1] == _LOAD_SUPER:
            is_implicit = ops[index + 2].name == "LOAD_SUPER_ATTR"
            if is_implicit and not dialect.super_reads_class:
                continue
        translated.append(op)
        is_called = op == _LOAD_SUPER and ops[index + 1] == ("CALL", 0)
        if is_called and ops[index + 2].name == "LOAD_ATTR" and dialect.super_reads_class:
            translated.append(_LOAD_CLASS)
    return translated


def _imported_names(ops: list[BytecodeOp]) -> list[_ImportedName]:
    """The variables that the import statements among `ops` bind."""
    imported = []
    module: Reference | None = None  # of the latest statement
    unbound: Reference | None = None  # what the next store will bind
    for index, op in enumerate(ops):
        if op.name == "IMPORT_NAME":
            level, names = ops[index - 2].arg, ops[index - 1].arg
            module = Reference("import", op.arg, names=names or (), level=level)
            unbound = module
        elif op.name == "IMPORT_FROM" and module is not None:
            # `from a import b, c` starts from `a` each time; `import a.b.c as d` goes deeper.
            if module.names or unbound is None:
                unbound = module
            unbound = unbound.extended(op.arg)
        elif op.name in _STORES and unbound is not None:
            imported.append(_ImportedName(op.arg, unbound, is_global=op.name == "STORE_GLOBAL"))
            unbound = None
    return imported


def _attribute_chain(ops: list[BytecodeOp], start: int) -> list[str]:
    """The attributes that are accessed one after another from `ops[start]` on."""
    chain = []
    for index in range(start, len(ops)):
        op = ops[index]
        if op.name in ("LOAD_ATTR", "STORE_ATTR"):
            chain.append(op.arg)
        is_augmented = op == ("COPY", 1) and ops[index + 1].name == "LOAD_ATTR"  # a.b += 1
        if op.name != "LOAD_ATTR" and not is_augmented:
            break
    return chain
