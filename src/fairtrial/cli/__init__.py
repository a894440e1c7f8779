"""The `fairtrial` command."""

from fairtrial.cli.rollout_commands import app


def main() -> None:
    app(prog_name="fairtrial")
