"""Where a command's words go, and the status that it exits with."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from rich.console import Console, RenderableType
from rich.text import Text

from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.report.words import printable

EXIT = {"pass": 0, "fail": 1, "inconclusive": 3}
WRONG_INPUT, COULD_NOT_GO_ON = 2, 4


@dataclass
class Output:
    """Results go to standard output, as words or as one JSON document. The rest goes to `aside`."""

    as_json: bool
    aside: Console
    document: Any = None
    status: int = 0

    def show(self, view: RenderableType) -> None:
        if not self.as_json:
            Console(highlight=False, soft_wrap=not sys.stdout.isatty()).print(view)

    def point_to(self, report: Path) -> None:
        self.document = (self.document or {}) | {"report": str(report)}
        self.show(Text(f"\nThe report is in {printable(str(report))}"))

    def tell(self, view: RenderableType) -> None:
        """What a person should see even with --json."""
        if self.as_json:
            self.aside.print(view)
        self.show(view)


@contextmanager
def command(as_json: bool) -> Iterator[Output]:
    """Run a command's body. No error may exit with 1, which means a failed proof."""
    output = Output(as_json, Console(stderr=True, highlight=False, soft_wrap=True))
    try:
        with _stdout_set_aside() if as_json else redirect_stdout(sys.stdout):
            yield output
    except KeyboardInterrupt:
        _fail(output, "Stopped. All that finished is kept: run the same command to go on.")
    except FairtrialError as error:
        _fail(output, str(error), WRONG_INPUT if isinstance(error, InputError) else COULD_NOT_GO_ON)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        _fail(output, f"The study could not go on: {error!r}. All that finished is kept.")
    if as_json:
        print(json.dumps(output.document, indent=2))
    raise typer.Exit(output.status)


def _fail(output: Output, message: str, status: int = COULD_NOT_GO_ON) -> None:
    output.aside.print(Text(printable(message, lines=True), style="red"))
    output.document, output.status = {"error": message}, status


@contextmanager
def _stdout_set_aside() -> Iterator[None]:
    """Send what the user's code prints, and its child processes, to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
