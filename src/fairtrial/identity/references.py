"""The names outside itself that a function's code reads."""

import functools
from types import CodeType
from typing import NamedTuple

from fairtrial.identity.bytecode import Op, nested, operations

_GLOBAL = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_STORE = frozenset({"STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"})


class Reference(NamedTuple):
    """A dotted name. `scope` is "global", "cell" or "import"; the last two fields are imports'."""

    scope: str
    name: str
    path: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    level: int = 0


@functools.lru_cache(maxsize=4096)
def references(code: CodeType) -> tuple[Reference, ...]:
    """Every dotted name that `code` or the code nested in it may read, sorted."""
    scopes = _scopes(code, frozenset(code.co_freevars))
    imports: dict[str, set[Reference]] = {}
    found: set[Reference] = set()
    for ops, _ in scopes:
        for name, reference, is_global in _imports(ops):
            imports.setdefault(name, set()).add(reference)
            if is_global:  # other functions may use any of it
                found.add(reference)
    for ops, cells in scopes:
        for place, (op, name) in enumerate(ops):
            if op not in _GLOBAL and op not in _CELL and op != "LOAD_FAST":
                continue
            roots = set(imports.get(name, ()))
            if op in _GLOBAL:
                roots.add(Reference("global", name))
            elif op in _CELL and name in cells:
                roots.add(Reference("cell", name))
            found.update(root._replace(path=root.path + _path(ops, place + 1)) for root in roots)
    return tuple(sorted(found))


def _scopes(code: CodeType, cells: frozenset[str]) -> list[tuple[list[Op], frozenset[str]]]:
    """Each scope's operations, with those of the outermost closure's cells that it sees."""
    scopes = [(operations(code), cells)]
    for inner in nested(code):
        scopes += _scopes(inner, cells & frozenset(inner.co_freevars))
    return scopes


def _imports(ops: list[Op]) -> list[tuple[str, Reference, bool]]:
    """The names that import statements bind, to what, and whether as globals."""
    bound = []
    module = current = None
    for place, (op, arg) in enumerate(ops):
        if op == "IMPORT_NAME":
            level, names = ops[place - 2][1], ops[place - 1][1]
            module = current = Reference("import", arg, (), names or (), level)
        elif op == "IMPORT_FROM" and module:
            # `from a import b, c` starts from `a` each time; `import a.b.c as d` goes deeper.
            start = module if module.names or current is None else current
            current = start._replace(path=(*start.path, arg))
        elif op in _STORE and current:
            bound.append((arg, current, op == "STORE_GLOBAL"))
            current = None
    return bound


def _path(ops: list[Op], start: int) -> tuple[str, ...]:
    path = []
    for place in range(start, len(ops)):
        op, arg = ops[place]
        if op in ("LOAD_ATTR", "STORE_ATTR"):
            path.append(arg)
        augmented = (op, arg) == ("COPY", 1) and ops[place + 1][0] == "LOAD_ATTR"  # a.b += 1
        if op != "LOAD_ATTR" and not augmented:
            break
    return tuple(path)
