"""The `fairtrial` command."""

from fairtrial.cli import report_commands, rollout_commands  # noqa: F401 (they add their commands)
from fairtrial.cli.commands import app


def main() -> None:
    app(prog_name="fairtrial")
