"""The `fairtrial` command."""

import io
import sys

from fairtrial.cli import report_commands, rollout_commands  # noqa: F401 (they add their commands)
from fairtrial.cli.commands import app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    app(prog_name="fairtrial")
