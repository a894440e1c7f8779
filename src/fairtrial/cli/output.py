"""Where a command's output goes, and the status that it exits with.

Scripts rely on two things. Exit status 1 means a failed proof and nothing else, so every error is
caught here and given another status. With `--json`, standard output holds one JSON document and
nothing else, so whatever the user's agent prints is sent to standard error.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from rich.console import Console, RenderableType
from rich.text import Text

from fairtrial.cli.exiting import COULD_NOT_GO_ON, guard_exit
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.core.signals import Terminated
from fairtrial.report.words import printable

VERDICT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
WRONG_INPUT = 2

_STDOUT, _STDERR = 1, 2  # file descriptors


@dataclass
class CommandOutput:
    """A command shows its result as text, and sets `document` for `--json` to print instead."""

    as_json: bool
    stderr: Console
    document: Any = None
    exit_status: int = 0

    def show(self, view: RenderableType) -> None:
        """Prints a view, unless the output is JSON."""
        if not self.as_json:
            Console(highlight=False, soft_wrap=not sys.stdout.isatty()).print(view)

    def show_always(self, view: RenderableType) -> None:
        """Prints a view that a person must see: to standard error if the output is JSON."""
        if self.as_json:
            self.stderr.print(view)
        else:
            self.show(view)

    def point_to_report(self, file: Path) -> None:
        self.document = (self.document or {}) | {"report": str(file)}
        self.show(Text(f"\nThe report is in {printable(str(file))}"))

    @contextmanager
    def keeping_verdict(self) -> Iterator[None]:
        """For writing a report after a verdict was paid for, which stands without the report."""
        try:
            yield
        except InputError as error:
            self.stderr.print(Text(printable(str(error))))
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            self.stderr.print("That error kept the report from being written. The verdict stands.")

    def fail(self, message: str, exit_status: int) -> None:
        self.stderr.print(Text(printable(message, keep_newlines=True), style="red"))
        self.document = {"error": message}
        self.exit_status = exit_status


@contextmanager
def command_output(as_json: bool) -> Iterator[CommandOutput]:
    """Runs a command's body, reports any error in it, and exits with the status that it set."""
    output = CommandOutput(as_json, stderr=Console(stderr=True, highlight=False, soft_wrap=True))
    guard_exit(as_json=as_json)
    try:
        with ExitStack() as stack:
            if as_json:
                stack.enter_context(_stdout_to_stderr())
            else:
                # This restores sys.stdout afterwards, in case the user's code replaces it.
                stack.enter_context(redirect_stdout(sys.stdout))
            yield output
    except (KeyboardInterrupt, Terminated) as stop:
        stopped = f"Stopped by {stop.signal_name}" if isinstance(stop, Terminated) else "Stopped"
        message = f"{stopped}. All that finished is kept: run the same command to go on."
        output.fail(message, COULD_NOT_GO_ON)
    except InputError as error:
        output.fail(str(error), WRONG_INPUT)
    except FairtrialError as error:
        output.fail(str(error), COULD_NOT_GO_ON)
    except BaseException as error:  # SystemExit too, which only the user's code raises here
        sys.excepthook(type(error), error, error.__traceback__)
        message = f"The study could not go on: {error!r}. All that finished is kept."
        output.fail(message, COULD_NOT_GO_ON)
    if as_json:
        print(json.dumps(output.document, indent=2), flush=True)
    raise typer.Exit(output.exit_status)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirects the file descriptor as well as `sys.stdout`, so that child processes follow."""
    sys.stdout.flush()
    original_stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original_stdout, _STDOUT)
        os.close(original_stdout)
