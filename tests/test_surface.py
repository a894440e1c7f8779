"""What is released must keep working. surface.txt may gain lines, and may never lose one.

After an addition, `uv run python tests/test_surface.py` writes the new lines into it.
"""

import ast
import dataclasses
import inspect
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.audit.explaining import Explanation
from fairtrial.audit.pinning import Pinned
from fairtrial.audit.verifying import Verification
from fairtrial.cli import app
from fairtrial.engine.progress import Progress
from fairtrial.rollout.decisions import Signed

PINNED, ROOT = Path(__file__).with_name("surface.txt"), Path(__file__).parents[1]
MODULES = ("", ".search", ".forest", ".evidence", ".rollout", ".integrations.openfeature")
# Commands print these, though they have no public name.
PRINTED = (Explanation, Pinned, Signed, Verification)
# Every record has these, for pydantic and for the store. They are no part of the promise.
PLUMBING = ("model_config", "model_post_init", "address_as", "addressed_content")


def public():
    for module in (import_module(f"fairtrial{name}") for name in MODULES):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else place
        plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        yield f"{name}({each.name}{default}) {where}"


def own_members(kind):
    """A class's public attributes, with those that it has from fairtrial's other classes."""
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("fairtrial")]
    found = {name: value for base in bases for name, value in vars(base).items()}
    return {
        name: value
        for name, value in found.items()
        if not name.startswith("_") and name not in PLUMBING
    }


def members(name, kind):
    if not issubclass(kind, BaseModel | BaseException | tuple):
        yield from parameters(name, kind.__init__)
    yield from (f"{name}.{each}" for each in getattr(kind, "_fields", ()))
    for member, value in own_members(kind).items():
        yield f"{name}.{member}"
        if inspect.isfunction(value) or isinstance(value, classmethod):
            yield from parameters(f"{name}.{member}", getattr(kind, member))


def fields(record):
    schema = record.model_json_schema(mode="serialization")
    for name, part in {record.__name__: schema, **schema.get("$defs", {})}.items():
        yield from (f"json {part.get('title', name)}.{each}" for each in part.get("properties", ()))


def flags(name, command):
    yield f"command {name}"
    for each in command.params:
        yield from (f"command {name} {flag}" for flag in (*each.opts, *each.secondary_opts))
    for inner, each in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {inner}", each)


def texts(node):
    constants = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return {text for text in constants if isinstance(text, str) and re.fullmatch("[a-z_]+", text)}


def code_expressions(tree):
    """The expressions in a module that give a reason its code."""
    takers = {"Reason.of"} | {
        node.name
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and [a.arg for a in node.args.args[:1]] == ["code"]
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "code":
            value = node.value
            yield from (value.body, value.orelse) if isinstance(value, ast.IfExp) else [value]
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            if called in takers:
                yield from node.args[:1]
            elif called == "Reason":
                yield from (keyword.value for keyword in node.keywords if keyword.arg == "code")
            elif called.endswith("Codes"):  # a named tuple of them
                yield from node.args


@cache
def reason_codes():
    """The codes that the source gives to reasons, directly or through a module's constant."""
    sources = (file.read_text() for file in (ROOT / "src").rglob("*.py"))
    trees = [ast.parse(source) for source in sources if re.search(r"\bReason[.(]", source)]
    expressions = [expression for tree in trees for expression in code_expressions(tree)]
    names = {n.id for found in expressions for n in ast.walk(found) if isinstance(n, ast.Name)}
    expressions += [
        node.value
        for tree in trees
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names
    ]
    return set().union(*map(texts, expressions))


def surface():
    for name, value in public():
        yield name
        if inspect.isclass(value):
            yield from members(name, value)
            yield from fields(value) if issubclass(value, BaseModel) else ()
        elif inspect.isfunction(value):
            yield from parameters(name, value)
    for printed in (*PRINTED, Progress):
        yield from fields(printed)
    yield from flags("fairtrial", typer.main.get_command(app))
    yield from (f"reason {code}" for code in reason_codes())


def test_the_surface_is_the_pinned_one():
    today, pinned = {*surface()}, {*PINNED.read_text().splitlines()}
    # An argument that was required may have gained a default.
    without_defaults = {re.sub(r"(\(\w+)=.*\)", r"\1)", line) for line in today}
    assert (today - pinned, pinned - today - without_defaults) == (set(), set())


def test_everything_public_has_a_docstring():
    for name, value in public():
        made_up = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
        assert value.__doc__ and not (made_up and value.__doc__.startswith(f"{value.__name__}(")), (
            name
        )
    for kind in (ft.Study, ft.Rollout):
        assert all(v.__doc__ for n, v in vars(kind).items() if not n.startswith("_")), kind


if __name__ == "__main__":
    before = PINNED.read_text().splitlines() if PINNED.exists() else ()
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*before, *surface()})))
