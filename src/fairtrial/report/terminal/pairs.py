"""One blind pair for the terminal, with the words in which its outputs differ marked."""

import re
from difflib import SequenceMatcher

from rich.text import Text

from fairtrial.engine.unlabelled.labelling import BlindPair
from fairtrial.report.words import printable

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_MARK = "reverse"  # the same for both sides: red and green would suggest an old and a new


def pair_view(pair: BlindPair, number: int, total: int) -> Text:
    first, second = (_tokens(text) for text in (pair.first, pair.second))
    marked_first, marked_second = Text(), Text()
    for kind, start, stop, other_start, other_stop in SequenceMatcher(
        None, first, second
    ).get_opcodes():
        style = "" if kind == "equal" else _MARK
        marked_first.append("".join(first[start:stop]), style)
        marked_second.append("".join(second[other_start:other_stop]), style)
    return Text.assemble(
        (f"\nPair {number:,} of {total:,}\n", "bold"),
        ("Input\n", "bold"),
        printable(pair.input, keep_newlines=True),
        ("\n\nFirst\n", "bold"),
        marked_first,
        ("\n\nSecond\n", "bold"),
        marked_second,
        "\n",
    )


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(printable(text, keep_newlines=True))
