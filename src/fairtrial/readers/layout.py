"""Where a delimited file's header is, and what separates its columns."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial.readers.text import error_at

_SAMPLE_CHARACTERS = 100_000  # below the csv module's limit on a cell
_SAMPLE_ROWS = 100
_TITLE_ROWS = 10
_NAME = re.compile(r"[^\W\d][\w\-./()%$# ]{0,39}(?<!\.)")
_USUAL_NAME = re.compile(
    r"(\w+[ _-])?(id|task|question|prompt|input|query|text|answer|expected|output|target|label"
    r"|system|model|score|quality|passed|correct)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """`delimiter` is None for one column. `padded` says that a space follows each delimiter."""

    delimiter: str | None
    header_line: int
    padded: bool = False


@dataclass(frozen=True)
class _Line:
    number: int
    cells: list[str]
    after_blank: bool

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def padded(self) -> bool:
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])

    @property
    def usual(self) -> bool:
        """Whether it holds a name that columns often have."""
        return any(_USUAL_NAME.fullmatch(cell) for cell in self.filled)

    @property
    def names(self) -> bool:
        """Whether it reads as column names. Prose has a space after each comma."""
        return all(map(_NAME.fullmatch, self.filled)) and not self.padded


def find_layout(text: str, path: Path, delimiters: Sequence[str]) -> Layout:
    """The reading of `text` that fits best; ties go to the earlier delimiter."""
    readings = []
    for delimiter in delimiters:
        lines = _sample(text, delimiter)
        if (place := _header(lines)) is not None:
            header, body = lines[place], lines[place + 1 :]
            fit = sum(len(line.cells) == len(header.cells) for line in body) / max(len(body), 1)
            if place == 0 or header.usual or fit > 0.5:
                readings.append(((header.usual, fit, len(header.cells)), delimiter, lines, place))
    if not readings:
        return Layout(None, _lone_header(_sample(text, delimiters[0])))

    _, delimiter, lines, place = max(readings, key=lambda reading: reading[0])
    header = lines[place]
    titled = not lines[0].usual and (header.after_blank or _is_title(lines[0], header))
    if place and not (header.usual or titled or len(lines[0].cells) > 1):
        raise error_at(
            path,
            header.number,
            f"{delimiter.join(header.cells)!r:.80} may be a header under a title, or a cell of a "
            f"column named {lines[0].filled[0]!r:.80}. Delete the title, or put each cell of the "
            "one column in double quotes.",
        )
    # Only a row's second cell is looked at: read without the padding, a quoted one falls apart.
    padded = header.padded and not any(_lacks_padding(row, delimiter) for row in lines[place:])
    return Layout(delimiter, header.number, padded)


def _lacks_padding(row: _Line, delimiter: str) -> bool:
    """Whether the second cell follows its delimiter at once, though it needed no quotes."""
    cell = "".join(row.cells[1:2])
    return cell[:1] not in ("", " ") and not any(mark in cell for mark in (delimiter, '"', "\n"))


def _sample(text: str, delimiter: str) -> list[_Line]:
    """The first rows that are not blank, read leniently."""
    reader = csv.reader(io.StringIO(text[:_SAMPLE_CHARACTERS]), delimiter=delimiter)
    lines, number, after_blank = [], 1, False
    for cells in reader:
        line = _Line(number, cells, after_blank)
        number, after_blank = reader.line_num + 1, not line.filled
        if line.filled:
            lines.append(line)
        if len(lines) == _SAMPLE_ROWS:
            break
    return lines


def _header(lines: list[_Line]) -> int | None:
    """The place of the header, if `lines` have several columns."""
    if not lines:
        return None
    first = lines[0]
    default = 0 if len(first.cells) > 1 else None
    if first.usual and (default == 0 or not any(line.after_blank for line in lines[1:2])):
        return default
    if not first.names and any(
        len(line.cells) == 1 and line.usual and line.after_blank for line in lines[1:2]
    ):
        return None  # a lone column, under a title that has a comma
    for place, line in enumerate(lines[:_TITLE_ROWS]):
        named = len(line.filled) > 1 and (line.usual or (line.names and place + 1 < len(lines)))
        if place and named and all(_is_preamble(above, line) for above in lines[:place]):
            return place
    return default


def _is_preamble(line: _Line, header: _Line) -> bool:
    """Whether `line` can be a title or a note, and so cannot be the real header."""
    if len(line.filled) == 1:
        return True
    if len(line.filled) < len(header.filled):
        return header.usual + header.after_blank + (not line.names) >= 2  # one clue can be chance
    return header.usual and line.padded and not header.padded


def _is_title(line: _Line, header: _Line) -> bool:
    """Whether `line` is surely not the name of a lone column."""
    words = line.filled[0].split()
    return len(words) > 2 or (len(words) > 1 and len(header.filled) > 2)


def _lone_header(lines: list[_Line]) -> int:
    """The line of a lone column's name: the first, unless a title or `# notes` stand above it."""
    for place, line in enumerate(lines[:_TITLE_ROWS]):
        notes = all(above.cells[0].startswith("# ") for above in lines[:place])
        if len(line.cells) == 1 and ((line.usual and line.after_blank) or (notes and line.names)):
            return line.number
    return lines[0].number if lines else 1
