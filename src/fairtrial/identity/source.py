"""A function's syntax tree, without what cannot change its behaviour.

A tree is the same under every version of Python, which bytecode is not. But the file may have been
edited since it was imported, so a tree is used only if it compiles to the code that is loaded.
"""

import __future__

import ast
import functools
import linecache
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

from fairtrial.core.address import address
from fairtrial.identity.bytecode import family, fingerprint

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED = frozenset({"ctx", "kind", "type_comment", "type_params", "returns", "simple"})
_FAR = 10**7  # beyond the last line of any file


@dataclass(frozen=True)
class Body:
    """`annotations` are the names that the function uses in annotations and nowhere else."""

    digest: str
    annotations: frozenset[str] = frozenset()


def body_of(code: CodeType) -> Body:
    return _body(code, code.co_filename, code.co_qualname)  # equal code may differ in these two


@functools.lru_cache(maxsize=4096)
def _body(code: CodeType, file: str, name: str) -> Body:
    flags = code.co_flags & __future__.annotations.compiler_flag
    for compiled, node in _functions(_text(file), flags).get(name, ()):
        if fingerprint(compiled) == fingerprint(code):
            tokens = list(_tokens(node))
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            used = set(tokens)
            unused = frozenset(each for each in names if ascii(each) not in used)
            return Body(address("syntax", tokens), unused)
    return Body(fingerprint(code))


def _text(file: str) -> str:
    try:
        with tokenize.open(file) as source:
            return source.read()
    except (OSError, SyntaxError, ValueError):
        return "".join(linecache.getlines(file))  # where a notebook keeps its cells


@functools.lru_cache(maxsize=64)
def _functions(text: str, flags: int) -> dict[str, list[tuple[CodeType, _Function]]]:
    """Each function of a file as compiled and as written, by qualified name."""
    nodes: dict[tuple[str, int], _Function] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them already
            tree = ast.parse(text)
            for node in ast.walk(tree):
                if isinstance(node, ast.Lambda):  # several may share a line, so give each its own
                    node.lineno = _FAR + len(nodes)
                    node.end_lineno = node.lineno + 1
                    nodes["<lambda>", node.lineno] = node
                elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    first = node.decorator_list[0] if node.decorator_list else node
                    nodes[node.name, first.lineno] = node
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(tree, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    found: dict[str, list[tuple[CodeType, _Function]]] = {}
    for code in family(module):
        if written := nodes.get((code.co_name, code.co_firstlineno)):
            found.setdefault(code.co_qualname, []).append((code, written))
    return found


def _tokens(function: _Function) -> Iterator[str]:
    """The tree in prefix order. Its own defaults and decorators count by value, elsewhere."""
    args = function.args
    signature = [args.posonlyargs, args.args, args.vararg, args.kwonlyargs, args.kwarg]
    body = function.body if isinstance(function.body, ast.expr) else _statements(function.body)
    yield type(function).__name__
    stack: list[object] = [body, signature]
    while stack:  # a long chain of operators would overflow a recursive walk
        item = stack.pop()
        if isinstance(item, list):
            yield f"[{len(item)}"
            stack.extend(reversed(item))
        elif isinstance(item, ast.AST):
            fields = _fields(item)
            yield f"{type(item).__name__}({','.join(fields)})"
            stack.extend(reversed(fields.values()))
        else:
            yield hex(item) if type(item) is int else ascii(item)


def _fields(node: ast.AST) -> dict[str, object]:
    if isinstance(node, ast.arg):
        return {"arg": node.arg}
    if isinstance(node, ast.JoinedStr):
        return {"values": _pieces(node)}
    fields: dict[str, object] = {}
    for name, value in sorted(ast.iter_fields(node)):
        if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
            value = _statements(value, in_class=isinstance(node, ast.ClassDef))
        # Leaving out what is empty also leaves out the fields that newer versions add.
        if name not in _IGNORED and value is not None and value != []:
            fields[name] = value
    return fields


def _statements(body: list[ast.stmt], *, in_class: bool = False) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for each in body:
        if isinstance(each, ast.AnnAssign) and not in_class:  # in a class it declares a field
            if each.value is not None:
                kept.append(ast.Assign([each.target], each.value))
        elif not isinstance(each, ast.Pass) and not (
            isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)
        ):
            kept.append(each)
    return kept


def _pieces(node: ast.JoinedStr) -> list[object]:
    """The parts of an f-string, whose text each version of Python splits differently."""
    pieces: list[object] = [""]
    for each in node.values:
        if isinstance(each, ast.Constant):
            pieces[-1] = f"{pieces[-1]}{each.value!s}"
        else:
            pieces += [each, ""]
    return pieces
