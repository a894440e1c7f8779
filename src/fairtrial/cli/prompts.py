"""Questions for the person who signs. Each names the option that answers it in a script."""

import sys

import typer

from fairtrial.core.errors import InputError


def ask(question: str, *, option: str, hidden: bool = False) -> str:
    try:
        return str(typer.prompt(question, err=True, hide_input=hidden))
    except typer.Abort:
        print(file=sys.stderr)  # ends the prompt's line
        raise InputError(f"There was no answer, so nothing was signed. Give {option}.") from None


def confirm(question: str, *, option: str) -> bool:
    """Asks until the answer is yes or no. There is no default, so Enter alone signs nothing."""
    while True:
        answer = ask(f"{question} (yes or no)", option=option).lower()
        if answer in ("y", "yes"):
            return True
        if answer in ("n", "no"):
            return False
