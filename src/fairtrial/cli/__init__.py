"""The `fairtrial` command."""

from fairtrial.cli.commands import app


def main() -> None:
    app(prog_name="fairtrial")
