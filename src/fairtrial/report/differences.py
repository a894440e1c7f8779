"""Where two texts differ: by word for two outputs, and by line and word for a changed setting."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
# Unrelated texts share their spaces and their short words, which is no likeness.
_LONGEST_CHANCE_MATCH = 5  # characters
_CONTEXT_LINES = 2
_CONTEXT_CHARACTERS = 60
_VISIBLE_SPACES = {" ": "␣", "\t": "⇥"}
_INKLESS_CATEGORIES = {"Cf", "Cn", "Zl", "Zp", "Zs"}  # format, unassigned, and separators
# Variation selectors, fillers and blanks, which Unicode classes with marks, letters and symbols.
_INKLESS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


class TextSpan(NamedTuple):
    text: str
    differs: bool = False


class DiffLine(NamedTuple):
    """A line of either text. A "skipped" line says how many unchanged ones it stands for."""

    kind: Literal["same", "removed", "added", "skipped"]
    spans: Sequence[TextSpan]

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)

    @property
    def sign(self) -> str:
        return {"removed": "-", "added": "+"}.get(self.kind, " ")


def word_differences(old: str, new: str) -> tuple[list[TextSpan], list[TextSpan]]:
    """Each text whole, in spans that are marked where the other text has something else."""
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    blocks = Levenshtein.opcodes(old_words, new_words).as_list()
    old_spans: list[TextSpan] = []
    new_spans: list[TextSpan] = []
    for position, (operation, old_start, old_stop, new_start, new_stop) in enumerate(blocks):
        old_text = "".join(old_words[old_start:old_stop])
        is_between_changes = 0 < position < len(blocks) - 1
        is_chance = is_between_changes and len(old_text) <= _LONGEST_CHANCE_MATCH
        differs = operation != "equal" or (is_chance and "\n" not in old_text)
        _append(old_spans, old_text, differs)
        _append(new_spans, "".join(new_words[new_start:new_stop]), differs)
    return old_spans, new_spans


def _append(spans: list[TextSpan], text: str, differs: bool) -> None:
    if spans and spans[-1].differs == differs:
        spans[-1] = TextSpan(spans[-1].text + text, differs)
    elif text:
        spans.append(TextSpan(text, differs))


def line_diff(old: str, new: str) -> list[DiffLine]:
    """All that was removed or added, with a little of the unchanged text around it."""
    old_lines = old.split("\n") if old else []
    new_lines = new.split("\n") if new else []
    blocks = SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_opcodes()
    lines: list[DiffLine] = []
    for position, (operation, old_start, old_stop, new_start, new_stop) in enumerate(blocks):
        removed, added = old_lines[old_start:old_stop], new_lines[new_start:new_stop]
        if operation == "equal":
            lines += _context(removed, follows=position > 0, precedes=position < len(blocks) - 1)
            continue
        old_spans, new_spans = word_differences("\n".join(removed), "\n".join(added))
        if removed:
            lines += [DiffLine("removed", _focused(spans)) for spans in _by_line(old_spans)]
        if added:
            lines += [DiffLine("added", _focused(spans)) for spans in _by_line(new_spans)]
    return lines


def _context(lines: Sequence[str], *, follows: bool, precedes: bool) -> Iterator[DiffLine]:
    """Unchanged lines: the first if they follow a change, and the last if they precede one."""
    head = _CONTEXT_LINES if follows else 0
    tail = _CONTEXT_LINES if precedes else 0
    skipped = len(lines) - head - tail
    for position, line in enumerate(lines):
        if skipped < 2 or not head <= position < head + skipped:
            yield DiffLine("same", _focused([TextSpan(line)]))
        elif position == head:
            yield DiffLine("skipped", [TextSpan(f"[{skipped:,} unchanged lines]")])


def _by_line(spans: Sequence[TextSpan]) -> list[list[TextSpan]]:
    lines: list[list[TextSpan]] = [[]]
    for span in spans:
        first, *others = span.text.split("\n")
        _append(lines[-1], first, span.differs)
        lines += [[TextSpan(text, span.differs)] if text else [] for text in others]
    return lines


def _focused(spans: Sequence[TextSpan]) -> list[TextSpan]:
    """A line with its changes made visible, and with the middle of long unchanged parts left out.

    A prompt is often one line of thousands of characters, in which a change could not be found.
    """
    focused = []
    for span in spans:
        text = span.text
        if span.differs:
            text = _visible(text)
        elif len(text) > 3 * _CONTEXT_CHARACTERS:
            head = text[:_CONTEXT_CHARACTERS].rsplit(" ", 1)[0]
            tail = text[-_CONTEXT_CHARACTERS:].split(" ", 1)[-1]
            text = f"{head} [{len(text) - len(head) - len(tail):,} unchanged characters] {tail}"
        focused.append(TextSpan(text, span.differs))
    return focused


def _visible(changed: str) -> str:
    """Changed text, with a sign for whatever would not show. A model reads that too."""
    if changed.isspace():
        return "".join(_VISIBLE_SPACES.get(space, ascii(space)[1:-1]) for space in changed)
    return spelt_out(changed)


def spelt_out(text: str) -> str:
    """`text` with an escape sequence for each character that has no ink, except a plain space."""

    def is_inkless(character: str) -> bool:
        category = unicodedata.category(character)
        return category in _INKLESS_CATEGORIES or _INKLESS.match(character) is not None

    return "".join(
        ascii(character)[1:-1] if is_inkless(character) else character for character in text
    )
