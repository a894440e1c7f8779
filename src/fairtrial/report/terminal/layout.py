"""The one shape of every terminal view: a headline, then labelled lines."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from fairtrial.report.differences import DiffLine, TextSpan
from fairtrial.report.wording.facts import Fact
from fairtrial.report.words import printable

LabelledText = tuple[str, str]

_INDENT = 12  # the column at which the text starts, after its label
_NARROWEST, _WIDEST = 40, 110
_DIFF_STYLES = {"removed": "red", "added": "green", "same": "", "skipped": "dim"}


def screen(
    headline: str, rows: Iterable[tuple[str, str | Text] | Fact], *, style: str = "bold"
) -> Text:
    """Lays out text that is never read as markup. A label that repeats is shown once."""
    width = _terminal_width()
    view = Text.assemble((printable(headline), style), "\n")
    previous_label = None
    for row in rows:
        label, text = row[:2]
        shown_label = "" if label == previous_label else label
        previous_label = label
        view.append("\n" + f"  {shown_label}".ljust(_INDENT), style="dim")

        view.append(Text(f"\n{' ' * _INDENT}").join(_lines(text, width)))
        if isinstance(row, Fact):
            view.append(_diff(row.diff, width))
    return view


def verbatim(spans: Sequence[TextSpan], style: str = "") -> Text:
    """Users' text with its line breaks, in reverse video where it differs."""
    text = Text(style=style)
    for span in spans:
        text.append(printable(span.text, keep_newlines=True), "reverse" if span.differs else "")
    return text


def _lines(text: str | Text, width: int | None) -> Iterable[Text]:
    if isinstance(text, Text):
        return (
            text.split(allow_blank=True) if width is None else text.wrap(Console(), width - _INDENT)
        )
    if width is None:
        return [Text(printable(text))]
    return map(Text, textwrap.wrap(printable(text), width - _INDENT))


def _diff(lines: Sequence[DiffLine], width: int | None) -> Text:
    """A line that wraps repeats its sign, so that no part of it can pass for another kind."""
    view = Text()
    console = Console()
    for line in lines:
        style = _DIFF_STYLES[line.kind]
        text = verbatim(line.spans, style)
        parts = [text] if width is None else text.wrap(console, width - _INDENT - 2)
        for part in parts:
            view.append(f"\n{' ' * _INDENT}{line.sign} ", style)
            view.append(part)
    return view


def _terminal_width() -> int | None:
    """None in a pipe, where lines stay whole because they are searched rather than read."""
    if not sys.stdout.isatty():
        return None
    return min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
