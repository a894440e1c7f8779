"""Digests of Python source.

A digest leaves out comments, layout and credentials, and is the same under every version of
Python. Unlike an identity it keeps docstrings and annotations, from which frameworks make tool
descriptions and schemas. It is part of the stored format.
"""

import ast
import inspect
from collections.abc import Iterator

from fairtrial.core.address import address
from fairtrial.reads import secrets
from fairtrial.reads.syntax import f_string_pieces, is_call_of, parse

# Since 3.15 every import has `is_lazy`, which only says when it runs.
_LAYOUT_FIELDS = frozenset({"ctx", "kind", "type_comment", "simple", "is_lazy"})


def module_digest(source: str) -> str:
    """One digest for all of a module."""
    tree = parse(source)
    return tree_digest(tree) if tree else address("source", secrets.without_settings(source))


def tree_digest(tree: ast.AST) -> str:
    """The address of a tree in prefix order."""
    tokens = []
    credentials: set[int] = set()
    pending: list[object] = [tree]
    while pending:  # a long chain of operators would overflow a recursive walk
        item = pending.pop()
        if isinstance(item, list):
            tokens.append(f"[{len(item)}")
            pending += reversed(item)
        elif isinstance(item, ast.AST):
            credentials.update(map(id, _credentials_in(item)))
            fields = {} if id(item) in credentials else _fields(item)
            tokens.append(f"{type(item).__name__}({','.join(fields)})")
            pending += reversed(fields.values())
        elif isinstance(item, str):
            tokens.append(ascii(secrets.without_shapes(item)))
        else:
            tokens.append(hex(item) if type(item) is int else ascii(item))
    return address("source", tokens)


def _fields(node: ast.AST) -> dict[str, object]:
    if isinstance(node, ast.JoinedStr):
        return {"values": f_string_pieces(node)}
    if isinstance(node, ast.Expr) and isinstance(text := getattr(node.value, "value", None), str):
        lines = inspect.cleandoc(text).strip().splitlines()  # formatters indent docstrings
        return {"docstring": [line.rstrip() for line in lines]}
    # Leaving out what is empty also leaves out the fields that newer versions add.
    return {
        name: value
        for name, value in sorted(ast.iter_fields(node))
        if name not in _LAYOUT_FIELDS and value is not None and value != []
    }


def _credentials_in(node: ast.AST) -> Iterator[ast.AST]:
    """The literals directly in `node` that it gives the name of a credential."""
    pairs: list[tuple[object, ast.AST | None]] = []
    if isinstance(node, ast.keyword):
        pairs = [(node.arg, node.value)]
    elif isinstance(node, ast.Assign):
        pairs = [(target, node.value) for target in node.targets]
    elif isinstance(node, ast.AnnAssign):
        pairs = [(node.target, node.value)]
    elif isinstance(node, ast.Dict):
        pairs = list(zip(node.keys, node.values, strict=True))
    elif isinstance(node, ast.arguments):
        positional = reversed([*node.posonlyargs, *node.args])
        pairs += zip(positional, reversed(node.defaults), strict=False)
        pairs += zip(node.kwonlyargs, node.kw_defaults, strict=True)
    elif isinstance(node, ast.Call) and len(node.args) == 2:  # as in getenv("API_KEY", "default")
        if any(is_call_of(node, name) for name in ("get", "getenv", "setdefault")):
            pairs = [(node.args[0], node.args[1])]
    elif isinstance(node, ast.Call) and is_call_of(node, "SecretStr"):
        yield from (value for value in node.args if isinstance(value, ast.Constant))
    for name, value in pairs:
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            text = _text_of_name(name)
            if secrets.is_secret(text, value.value, is_variable=text.isupper()):
                yield value


def _text_of_name(name: object) -> str:
    if isinstance(name, ast.Subscript):
        name = name.slice
    for attribute in ("id", "attr", "arg", "value"):
        if isinstance(text := getattr(name, attribute, None), str):
            return text
    return name if isinstance(name, str) else ""
