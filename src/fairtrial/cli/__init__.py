"""The `fairtrial` command.

Each group of commands is two modules. `*_commands` declares the options and the help, and imports
little but typer. `*_actions` does the work, and a command imports it only when it runs. That keeps
`--help` quick, since it loads neither NumPy nor pydantic, and lets `compare` and `canary stop`
start without the search engine.
"""

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fairtrial.cli.check_commands import app as check_commands_app
from fairtrial.cli.exiting import run_and_exit
from fairtrial.cli.report_commands import app as report_commands_app
from fairtrial.cli.rollout_commands import app as rollout_commands_app
from fairtrial.cli.study_commands import app as study_commands_app
from fairtrial.core.connection_strings import is_connection_string, without_password
from fairtrial.core.version import VERSION


class _Commands(TyperGroup):
    """Keeps passwords out of usage errors, which quote the arguments that they are about."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        self._arguments = list(args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        self._arguments = []
        try:
            return super().invoke(ctx)
        except Exception as error:  # its class is click's, or that of typer's own copy of click
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = _without_passwords(message, self._arguments)
            raise


def _without_passwords(message: str, arguments: list[str]) -> str:
    values = [text.partition("=")[2] if text.startswith("--") else text for text in arguments]
    for value in sorted(filter(is_connection_string, values), key=len, reverse=True):
        for quoted in (repr(value)[1:-1], value):
            message = message.replace(quoted, without_password(value))
    return message


app = typer.Typer(
    cls=_Commands,
    help="Find a better configuration of an AI agent, and prove it on held-out tasks.",
    epilog="Exit status: 0 pass, 1 fail, 2 wrong usage or input, 3 inconclusive, "
    "4 the study could not go on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(study_commands_app)
app.add_typer(check_commands_app)
app.add_typer(report_commands_app)
app.add_typer(rollout_commands_app)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"fairtrial {VERSION}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass  # the option's own callback does the work


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    run_and_exit(lambda: app(prog_name="fairtrial"))
