"""The one shape of every terminal view: a headline, then labelled lines."""

import shutil
import sys
import textwrap
from collections.abc import Iterable

from rich.text import Text

from fairtrial.report.words import printable

LabelledText = tuple[str, str]

_INDENT = 12  # the column at which the text starts, after its label
_NARROWEST, _WIDEST = 40, 110


def screen(headline: str, rows: Iterable[LabelledText], *, style: str = "bold") -> Text:
    """Lays out text that is never read as markup. A label that repeats is shown once."""
    width = _terminal_width()
    view = Text.assemble((printable(headline), style), "\n")
    previous_label = None
    for label, text in rows:
        shown_label = "" if label == previous_label else label
        previous_label = label
        view.append("\n" + f"  {shown_label}".ljust(_INDENT), style="dim")

        lines = [printable(text)]
        if width is not None:
            lines = textwrap.wrap(printable(text), width - _INDENT)
        view.append(f"\n{' ' * _INDENT}".join(lines))
    return view


def _terminal_width() -> int | None:
    """None in a pipe, where lines stay whole because they are searched rather than read."""
    if not sys.stdout.isatty():
        return None
    return min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
