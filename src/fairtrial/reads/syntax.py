"""Parses Python, and finds the names that a syntax tree binds, uses and acts on."""

import ast
import warnings
from collections.abc import Iterator

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
DefinitionNode = FunctionNode | ast.ClassDef


def parse(source: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them already
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def is_call_of(node: ast.AST, name: str) -> bool:
    if not isinstance(node, ast.Call):
        return False
    function = node.func.value if isinstance(node.func, ast.Subscript) else node.func
    return name in (getattr(function, "id", None), getattr(function, "attr", None))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and all in it, without what is inside a function, a class or a comprehension."""
    pending = [node]
    while pending:
        inner = pending.pop()
        yield inner
        if not isinstance(inner, DefinitionNode | ast.Lambda | ast.comprehension):
            pending += ast.iter_child_nodes(inner)


def bound_names(node: ast.AST) -> set[str]:
    names = set()
    for inner in _own_nodes(node):
        if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.add(inner.id)
        elif isinstance(inner, DefinitionNode):
            names.add(inner.name)
        elif isinstance(inner, ast.alias):
            names.add(inner.asname or inner.name.partition(".")[0])
    return names


def free_names(node: ast.AST) -> set[str]:
    """The names that `node` takes from outside. In doubt, a name is included."""
    names = set()
    pending: list[tuple[ast.AST, frozenset[str]]] = [(node, frozenset())]
    while pending:
        inner, local = pending.pop()
        if isinstance(inner, ast.Name):
            if isinstance(inner.ctx, ast.Load) and inner.id not in local:
                names.add(inner.id)
        elif isinstance(inner, FunctionNode | ast.Lambda):
            body = inner.body if isinstance(inner.body, list) else [inner.body]
            own = {arg.arg for arg in ast.walk(inner.args) if isinstance(arg, ast.arg)}
            own.update(*map(bound_names, body))
            for declaration in ast.walk(inner):
                if isinstance(declaration, ast.Global | ast.Nonlocal):
                    own.difference_update(declaration.names)
            for child in ast.iter_child_nodes(inner):
                pending.append((child, local | own if child in body else local))
        else:
            targets = [loop.target for loop in getattr(inner, "generators", ())]
            if isinstance(inner, ast.With):
                targets += [item.optional_vars for item in inner.items if item.optional_vars]
            local = local.union(*map(bound_names, targets))
            pending += [(child, local) for child in ast.iter_child_nodes(inner)]
    return names


def passed_names(nodes: list[ast.AST]) -> Iterator[str]:
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and id(node) not in called:
            yield node.id if isinstance(node, ast.Name) else node.attr
        elif isinstance(node, ast.alias) and node.asname:
            yield node.name


def acted_on(node: ast.stmt) -> Iterator[str]:
    """`BOT` in `BOT.add(x)`, `BOT.limit = 3`, or a function that is decorated with `@BOT.tool`."""
    for inner in _own_nodes(node):
        targets: list[ast.expr] = []
        if isinstance(inner, DefinitionNode):
            targets = inner.decorator_list
        elif isinstance(inner, ast.Expr):
            targets = [inner.value]
        elif isinstance(inner, ast.Attribute | ast.Subscript):
            targets = [] if isinstance(inner.ctx, ast.Load) else [inner]
        yield from filter(None, map(root_name, targets))


def root_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Await):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def names_in_quotes(hint: ast.AST | None) -> set[str]:
    texts = [node.value for node in ast.walk(hint or ast.Pass()) if isinstance(node, ast.Constant)]
    trees = [parse(text) for text in texts if isinstance(text, str)]
    return set().union(*(free_names(tree) for tree in trees if tree))


def imported_modules(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        package = "." * node.level + (node.module or "")
        yield package
        separator = "." if node.module else ""
        yield from (package + separator + alias.name for alias in node.names)


def f_string_pieces(node: ast.JoinedStr) -> list[object]:
    """The parts of an f-string, whose text each version of Python splits differently."""
    pieces: list[object] = [""]
    for part in node.values:
        if isinstance(part, ast.Constant):
            pieces[-1] = f"{pieces[-1]}{part.value!s}"
        else:
            pieces += [part, ""]
    return pieces
