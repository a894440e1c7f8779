"""The digest of a function's body: its syntax tree, without what cannot change its behaviour.

Comments, layout, docstrings and annotations are left out. A tree is the same under every version
of Python, which bytecode is not, so upgrading Python keeps stored runs.

The file may have been edited since it was imported, and the digest has to describe the code that
will really run. So a tree is used only if it compiles to the code that is loaded. Otherwise the
bytecode's fingerprint stands in.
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
from typing import NamedTuple

from fairtrial.core.address import address
from fairtrial.identity.bytecode import fingerprint, walk_code
from fairtrial.reads.syntax import f_string_pieces

_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED_FIELDS = frozenset({"ctx", "kind", "type_comment", "type_params", "returns", "simple"})
_PAST_LAST_LINE = 10**7


@dataclass(frozen=True)
class FunctionBody:
    """A function's digest, and the names that it uses in annotations and nowhere else."""

    digest: str
    annotation_names: frozenset[str] = frozenset()


class _SourceFunction(NamedTuple):
    compiled: CodeType
    node: _FunctionNode


def body_of(code: CodeType) -> FunctionBody:
    """The digest of a function's syntax tree, or of its bytecode if no source matches it."""
    # Code objects that compare equal may differ in file and name, so both are in the cache's key.
    return _body(code, code.co_filename, code.co_qualname)


@functools.lru_cache(maxsize=4096)
def _body(code: CodeType, file: str, qualified_name: str) -> FunctionBody:
    flags = code.co_flags & __future__.annotations.compiler_flag
    for function in _functions(_text(file), flags).get(qualified_name, ()):
        if fingerprint(function.compiled) == fingerprint(code):
            tokens = list(_tokens(function.node))
            distinct_tokens = set(tokens)
            names = {node.id for node in ast.walk(function.node) if isinstance(node, ast.Name)}
            unused = frozenset(name for name in names if ascii(name) not in distinct_tokens)
            return FunctionBody(address("syntax", tokens), unused)
    return FunctionBody(fingerprint(code))


def _text(file: str) -> str:
    try:
        with tokenize.open(file) as source:
            return source.read()
    except (OSError, SyntaxError, ValueError):
        return "".join(linecache.getlines(file))  # where a notebook keeps its cells


@functools.lru_cache(maxsize=64)
def _functions(text: str, flags: int) -> dict[str, list[_SourceFunction]]:
    """Each function of a file, as compiled and as written, by qualified name."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them already
            tree = ast.parse(text)
            nodes = _index_functions(tree)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(tree, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    functions: dict[str, list[_SourceFunction]] = {}
    for code in walk_code(module):
        node = nodes.get((code.co_name, code.co_firstlineno))
        if node is not None:
            functions.setdefault(code.co_qualname, []).append(_SourceFunction(code, node))
    return functions


def _index_functions(tree: ast.Module) -> dict[tuple[str, int], _FunctionNode]:
    """The functions in `tree`, by the name and the first line that their code objects will have.

    Several lambdas may share a line, so each is moved to a line of its own.
    """
    nodes: dict[tuple[str, int], _FunctionNode] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            node.lineno = _PAST_LAST_LINE + len(nodes)
            node.end_lineno = node.lineno + 1
            nodes["<lambda>", node.lineno] = node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            nodes[node.name, first.lineno] = node
    return nodes


def _tokens(function: _FunctionNode) -> Iterator[str]:
    """A function's tree in prefix order. Its defaults and decorators count by value, elsewhere."""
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
        elif type(item) is int:
            yield hex(item)
        else:
            yield ascii(item)


def _fields(node: ast.AST) -> dict[str, object]:
    """The fields of a node that bear on behaviour."""
    if isinstance(node, ast.arg):
        return {"arg": node.arg}
    if isinstance(node, ast.JoinedStr):
        return {"values": f_string_pieces(node)}
    fields: dict[str, object] = {}
    for name, value in sorted(ast.iter_fields(node)):
        if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
            value = _statements(value, in_class=isinstance(node, ast.ClassDef))
        # Leaving out what is empty also leaves out the fields that newer versions add.
        if name == "is_lazy" and not value:  # of an import, since 3.15
            continue
        if name not in _IGNORED_FIELDS and value is not None and value != []:
            fields[name] = value
    return fields


def _statements(body: list[ast.stmt], *, in_class: bool = False) -> list[ast.stmt]:
    """`body` without annotations, docstrings and `pass`."""
    kept: list[ast.stmt] = []
    for statement in body:
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if is_docstring or isinstance(statement, ast.Pass):
            continue
        if not isinstance(statement, ast.AnnAssign) or in_class:  # there it declares a field
            kept.append(statement)
        elif statement.value is not None:
            kept.append(ast.Assign([statement.target], statement.value))
    return kept
