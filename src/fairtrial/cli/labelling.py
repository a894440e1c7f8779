"""Asks a person about one pair at a time. Each answer is saved before the next pair is shown."""

import typer
from rich.console import Console

from fairtrial.api.sheets import reviewer_or_login
from fairtrial.core.records.labels import PairAnswer
from fairtrial.engine.unlabelled.labelling import Labelling
from fairtrial.report.terminal.pairs import pair_view

_QUESTION = "Which is right? 1 first, 2 second, b both, n neither; s skip, u undo, q quit"
_KEYS: dict[str, PairAnswer] = {
    "1": "first",
    "2": "second",
    "b": "both",
    "n": "neither",
    "s": "skip",
}


def label_in_terminal(labelling: Labelling, console: Console, reviewer: str | None) -> None:
    """Goes on until the proof is decided, no pair is left, or the person quits."""
    name = reviewer_or_login(reviewer)
    pairs = labelling.open_pairs()
    position = 0
    while position < len(pairs):
        pair = labelling.blind(pairs[position])
        console.print(pair_view(pair, position + 1, len(pairs)))
        key = _ask()
        if key == "q":
            return
        if key == "u":
            if position:
                position -= 1
                labelling.record([(pairs[position].id, None, name)])
            continue
        labelling.record([(pair.id, _KEYS[key], name)])
        position += 1
        if key != "s" and labelling.is_decided():
            console.print("\nThe proof is decided, and needs no more labels.\n")
            return


def _ask() -> str:
    words = {answer: key for key, answer in _KEYS.items()} | {"undo": "u", "quit": "q"}
    while True:
        try:
            reply = str(typer.prompt(_QUESTION, err=True)).strip().casefold()
        except typer.Abort:  # Ctrl-C, or the end of the input
            return "q"
        if reply in words.values():
            return reply
        if reply in words:
            return words[reply]
