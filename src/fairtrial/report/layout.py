"""The one shape of every terminal view: a headline, then labelled lines."""

import shutil
import sys
import textwrap
from collections.abc import Iterable

from rich.text import Text

from fairtrial.report.words import printable

Row = tuple[str, str]
STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow", None: "bold"}
_INDENT = 12


def page(headline: str, rows: Iterable[Row], *, style: str = "bold") -> Text:
    """Plain text that is never read as markup. A label that repeats is shown once."""
    # Lines stay whole in a pipe, where they are searched rather than read.
    width = min(max(shutil.get_terminal_size().columns, 40), 110) if sys.stdout.isatty() else None
    text, last = Text.assemble((printable(headline), style), "\n"), None
    for label, words in rows:
        lines = textwrap.wrap(printable(words), width - _INDENT) if width else [printable(words)]
        text.append(f"\n  {label if label != last else '':<{_INDENT - 2}}", style="dim")
        text.append(f"\n{' ' * _INDENT}".join(lines))
        last = label
    return text
