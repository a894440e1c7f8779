"""Turns text into HTML. Every string that is not a constant of ours must pass through here."""

import html
import re

from fairtrial.report.words import printable

_COMMAND = re.compile("`(fairtrial [^`]+|--[^`]+)`")


def escape(text: str) -> str:
    """`text` exactly as it is, safe in an element or a quoted attribute."""
    return html.escape(printable(text, keep_newlines=True))


def prose(text: str) -> str:
    """A sentence, with its arrows and commands typeset. Stored reasons are written this way too."""
    with_arrows = escape(text).replace(" -&gt; ", " → ")
    return _COMMAND.sub(r"<code>\1</code>", with_arrows)
