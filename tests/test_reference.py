"""The manual's reference pages name all that is public, as it is, and nothing else."""

import inspect
import re
import tomllib
from enum import Enum
from functools import cache

import typer
from pydantic import BaseModel
from pydantic_core import PydanticUndefined
from test_surface import PRINTED, ROOT, fields, own_members, public, reason_codes

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.cli.exiting import COULD_NOT_GO_ON
from fairtrial.cli.output import VERDICT_STATUS, WRONG_INPUT
from fairtrial.rollout import ShareStatus, Status

# Users do not call these classes, so the manual describes them without a signature.
NOT_CALLED = """
    Allocation Assessment Brief Calibration Call Capability Check Comparison Evidence Example
    Expert FairtrialError Failure Found InputError LimitReached Log Plan Reason Result SeedSource
    ShareStatus Spent Standing Status StoreError StudyError Summary Turn WorkerLost
"""
# The first release made these methods public by accident. They keep working, undocumented.
HELPERS = """
    Arm.loaded_limits Canary.completed Canary.problem Candidate.loaded_limits Evidence.seal
    Limits.enforced Outcome.reported Price.of Proposal.terms Reason.of
"""


@cache
def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def quoted(text):
    """The words in `text` that stand within backticks."""
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]*)`", prose))))


def first_cells(text):
    return "\n".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE))


class Shown(str):
    """A default, as the manual writes it."""

    __repr__ = str.__str__


def shown(default):
    if isinstance(default, Enum):
        return Shown(f"{type(default).__name__}.{default.name}")
    if isinstance(default, str):
        return Shown(f'"{default}"')
    if isinstance(default, tuple) and default:
        return Shown(repr(default).replace("'", '"'))
    if isinstance(default, int | float | tuple | dict | None):
        return default
    return Shown("...")


def parameters_of(function):
    if not (inspect.isclass(function) and issubclass(function, BaseModel)):
        return inspect.signature(function).parameters.values()
    keyword, required = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    defaults = {
        name: field.get_default(call_default_factory=True)
        for name, field in function.model_fields.items()
    }
    return [
        inspect.Parameter(name, keyword, default=required if value is PydanticUndefined else value)
        for name, value in defaults.items()
    ]


def signature(name, function):
    """The call as the manual writes it: with defaults, and without `self` or annotations."""
    parameters = []
    for parameter in parameters_of(function):
        default = parameter.default
        if default is not parameter.empty:
            default = shown(default)
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}"


def callables():
    """All that users call, by the name under which the manual has it."""
    found = {}
    for path, value in public():
        name = path.rpartition(".")[2]
        if name not in NOT_CALLED.split():
            found[name] = value
        if not inspect.isclass(value) or name == "Provider":  # its methods are OpenFeature's
            continue
        for member in own_members(value):
            method = getattr(value, member, None)
            is_of_an_expert = member in ("suggest", "check") and hasattr(value, "suggest")
            is_shared = member == "to_json" or (is_of_an_expert and name != "Expert")
            is_helper = f"{name}.{member}" in HELPERS.split()
            if callable(method) and inspect.isroutine(method) and not is_shared and not is_helper:
                found[f"{name}.{member}"] = method
    return found


def test_the_api_has_every_signature_as_it_is():
    blocks = "".join(re.findall(r"^```text\n(.*?)^```", page("api"), re.DOTALL | re.MULTILINE))
    documented = re.sub(r"\n +", " ", blocks).splitlines()
    assert sorted(documented) == sorted(signature(*item) for item in callables().items())


def test_the_api_describes_every_other_name_and_every_extra():
    names = {path.rpartition(".")[2] for path, _ in public()}
    assert set(NOT_CALLED.split()) <= names & quoted(page("api"))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    documented = first_cells(page("api").partition("## Extras")[2].partition("\n## ")[0])
    assert quoted(documented) == set(extras["optional-dependencies"])


def test_the_api_explains_every_option_of_the_main_classes():
    explained = quoted(first_cells(page("api")))
    for kind in (ft.Study, ft.Rollout):
        assert {parameter.name for parameter in parameters_of(kind)} <= explained
    assert set(ft.Canary.model_fields) - quoted(first_cells(page("canary"))) == {"rules"}


def commands(name, command):
    if not hasattr(command, "commands"):
        yield name, command
        return
    for inner, subcommand in command.commands.items():
        yield from commands(f"{name} {inner}", subcommand)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def test_every_command_has_its_usage_with_exactly_its_flags():
    usages = re.findall(r"^fairtrial .*(?:\n +.*)*", page("commands"), re.MULTILINE)
    documented = {re.match(r"[a-z ]+", usage)[0].strip(): flags_in(usage) for usage in usages}
    actual = {}
    for name, command in commands("fairtrial", typer.main.get_command(app)):
        names = [flag for option in command.params for flag in option.opts + option.secondary_opts]
        actual[name] = flags_in(" ".join(names))
    assert documented == actual
    explained = flags_in(" ".join(quoted(page("commands"))))
    assert explained == set().union(*actual.values(), {"--help", "--version"})


def test_every_exit_status_is_listed():
    listed = re.findall(r"^\| (\d) \|", page("commands"), re.MULTILINE)
    assert set(map(int, listed)) == {*VERDICT_STATUS.values(), WRONG_INPUT, COULD_NOT_GO_ON}


def test_every_json_field_is_named():
    printed = (*PRINTED, ft.Plan, ft.Summary, ft.Check, ft.Comparison, Status, ShareStatus)
    lines = {line for record in printed for line in fields(record)}
    json = page("commands").partition("\n## JSON")[2]
    named = quoted(json)
    # These are written as the options that made them, which the API's page has.
    options = ("json Bounds.", "json Goal.", "json Thresholds.")
    unnamed = {line for line in lines if line.rpartition(".")[2] not in named}
    assert {line for line in unnamed if not line.startswith(options)} == set()
    in_tables = quoted(first_cells(json.partition("\n### ")[2]))
    assert in_tables - {line.rpartition(".")[2] for line in lines} == set()


def test_the_reasons_are_exactly_those_of_the_source():
    assert quoted(first_cells(page("reasons"))) == reason_codes()
