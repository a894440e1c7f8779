"""What is released must keep working. surface.txt may gain lines, and may never lose one.

After an addition, `uv run python tests/test_surface.py` writes the new lines into it.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.audit.explaining import Explanation
from fairtrial.audit.pinning import Pinned
from fairtrial.audit.verifying import Verification
from fairtrial.cli import app
from fairtrial.rollout.decisions import Signed

PINNED, ROOT = Path(__file__).with_name("surface.txt"), Path(__file__).parents[1]
MODULES = ("", ".search", ".forest", ".evidence", ".rollout", ".integrations.openfeature")


def public():
    for module in (import_module(f"fairtrial{name}") for name in MODULES):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else place
        plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        yield f"{name}({each.name}{default}) {where}"


def members(name, kind):
    if not issubclass(kind, BaseModel | BaseException | tuple):
        yield from parameters(name, kind.__init__)
    yield from (f"{name}.{each}" for each in getattr(kind, "_fields", ()))
    for each, value in vars(kind).items():
        if not each.startswith("_") and each != "model_config":
            yield f"{name}.{each}"
            if inspect.isfunction(value) or isinstance(value, classmethod):
                yield from parameters(f"{name}.{each}", getattr(kind, each))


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


def reason_codes():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    stated = re.findall(r'(?:Reason\.of\(\s*|code=|code = \(?\s*)"([a-z_]+)"', source)
    built = """quality_proven metric_proven guardrail_proven evidence_expired approval_expired
        performance_threshold_failed shadow_overhead_exceeded latency_evidence_missing
        cost_evidence_missing missing_held_out_comparison calibration_error_exceeded"""
    return {*stated, *built.split()} - {"metric", "guardrail"}


def surface():
    for name, value in public():
        yield name
        if inspect.isclass(value):
            yield from members(name, value)
            yield from fields(value) if issubclass(value, BaseModel) else ()
        elif inspect.isfunction(value):
            yield from parameters(name, value)
    for printed in (Explanation, Pinned, Signed, Verification):
        yield from fields(printed)
    yield from flags("fairtrial", typer.main.get_command(app))
    yield from (f"reason {code}" for code in reason_codes())


def test_the_surface_is_the_pinned_one():
    today, pinned = {*surface()}, {*PINNED.read_text().splitlines()}
    # An argument that was required may have gained a default.
    without_defaults = {re.sub(r"(\(\w+)=.*\)", r"\1)", line) for line in today}
    assert (today - pinned, pinned - today - without_defaults) == (set(), set())


def test_everything_public_has_a_docstring_and_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name, value in public():
        made_up = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
        assert value.__doc__ and not (made_up and value.__doc__.startswith(f"{value.__name__}(")), (
            name
        )
        assert re.search(rf"[`.]{name.rpartition('.')[2]}\b", manual), name
    for kind in (ft.Study, ft.Rollout):
        assert all(v.__doc__ for n, v in vars(kind).items() if not n.startswith("_")), kind
    assert [code for code in reason_codes() if f"`{code}`" not in manual] == []


if __name__ == "__main__":
    before = PINNED.read_text().splitlines() if PINNED.exists() else ()
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*before, *surface()})))
