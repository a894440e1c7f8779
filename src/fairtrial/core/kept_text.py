"""How much of an output or of feedback a run keeps, which a study sets with `keep_text`.

The size is in no address, so runs that kept different amounts meet in one store, and even in one
proof. No decision may depend on it. A text that is cut therefore leaves a digest of all of it, and
whatever asks whether two outputs are equal compares digests, never the parts that were kept.
"""

from typing import NamedTuple

from fairtrial.core.address import address_of_text
from fairtrial.core.record import Record
from fairtrial.core.text import whole_text

DEFAULT_KEEP_TEXT = 20_000  # characters


class TextCut(Record):
    """What is known of a text that was not kept whole."""

    length: int
    digest: str


class KeptText(NamedTuple):
    text: str | None
    cut: TextCut | None = None


def kept_text(value: object, most_characters: int) -> KeptText:
    """`value` as text without credentials. One that is cut ends in an ellipsis, or is None."""
    if value is None:
        return KeptText(None)
    text = whole_text(value)
    if len(text) <= most_characters:
        return KeptText(text)
    cut = TextCut(length=len(text), digest=text_digest(text))
    if most_characters == 0:
        return KeptText(None, cut)
    return KeptText(text[: most_characters - 1] + "…", cut)


def text_digest(text: str) -> str:
    return address_of_text("text", text)
