"""Guesses where a delimited file's header is, and what separates its columns.

Files that people export often have a title or notes above the header, a delimiter that depends on
their locale, or a single column of prose that is full of commas. `csv.Sniffer` handles none of
these. So the start of the file is split with each possible delimiter, a header is sought in each
reading, and the best reading wins.

The evidence that a row is a header is that it has a name that columns often have, that all of its
cells look like names, and that it follows a blank row. Everything above the header is dropped, so
a wrong guess would lose records in silence. A row is therefore skipped only if it cannot be the
header itself, and a file that reads as well with a title as without one is refused.
"""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.column_names import role_of
from fairtrial.readers.text import error_at

_SAMPLE_CHARACTERS = 100_000  # below the csv module's limit on a cell
_SAMPLE_ROWS = 100
_HEADER_SEARCH_ROWS = 10
_LOOKS_LIKE_NAME = re.compile(r"[^\W\d][\w\-./()%$# ]{0,39}(?<!\.)")
_NAMES_OF_QUESTIONS = ("question", "prompt", "input", "query")
_COMMON_NAME = re.compile(
    r"(\w+[ _-])?(id|task|question|prompt|input|query|text|answer|expected|output|target|label"
    r"|system|model|score|quality|passed|correct)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TableLayout:
    delimiter: str | None  # None for a single column
    header_line: int
    padded: bool = False  # a space follows each delimiter


@dataclass(frozen=True)
class _SampleRow:
    """One of the file's first rows that are not blank, as one delimiter splits it."""

    line: int
    cells: list[str]
    after_blank: bool

    @property
    def filled_cells(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def padded(self) -> bool:
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])

    @property
    def has_common_name(self) -> bool:
        return any(_COMMON_NAME.fullmatch(cell) for cell in self.filled_cells)

    @property
    def looks_like_names(self) -> bool:
        # Prose has a space after each comma.
        return all(map(_LOOKS_LIKE_NAME.fullmatch, self.filled_cells)) and not self.padded


@dataclass(frozen=True)
class _LayoutGuess:
    """The sample as one delimiter splits it, with the row that would be its header."""

    delimiter: str
    rows: list[_SampleRow]
    header_index: int

    @property
    def header(self) -> _SampleRow:
        return self.rows[self.header_index]

    @property
    def fit(self) -> float:
        """The share of the rows below the header that have as many cells as it has."""
        body = self.rows[self.header_index + 1 :]
        fitting = [row for row in body if len(row.cells) == len(self.header.cells)]
        return len(fitting) / max(len(body), 1)

    def is_plausible(self) -> bool:
        return self.header_index == 0 or self.header.has_common_name or self.fit > 0.5

    def rank(self) -> tuple[bool, float, int]:
        return self.header.has_common_name, self.fit, len(self.header.cells)


def find_layout(text: str, path: Path, delimiters: Sequence[str]) -> TableLayout:
    """Returns the layout that fits `text` best. A tie goes to the earlier delimiter."""
    guesses = []
    for delimiter in delimiters:
        rows = _sample(text, delimiter)
        header_index = _find_header(rows)
        if header_index is not None:
            guess = _LayoutGuess(delimiter, rows, header_index)
            if guess.is_plausible():
                guesses.append(guess)
    if not guesses:
        header_line = _single_column_header_line(_sample(text, delimiters[0]))
        return TableLayout(delimiter=None, header_line=header_line)

    best = max(guesses, key=_LayoutGuess.rank)
    _check_not_single_column(best, path)
    table_rows = best.rows[best.header_index :]
    has_unpadded_row = any(_lacks_padding(row, best.delimiter) for row in table_rows)
    padded = best.header.padded and not has_unpadded_row
    return TableLayout(best.delimiter, best.header.line, padded)


def _check_not_single_column(guess: _LayoutGuess, path: Path) -> None:
    """Refuses a file whose first row could be a title, or just as well a single column's name."""
    first = guess.rows[0]
    header = guess.header
    if guess.header_index == 0 or len(first.cells) > 1:
        return
    if header.has_common_name:
        if not _may_be_a_cell(guess):
            return
    elif not first.has_common_name and (header.after_blank or _is_title(first, header)):
        return
    raise error_at(
        path,
        header.line,
        f"{guess.delimiter.join(header.cells)!r:.80} may be a header under a title, or a cell of a "
        f"column named {first.filled_cells[0]!r:.80}. Delete the title, or put each cell of the "
        "one column in double quotes.",
    )


def _may_be_a_cell(guess: _LayoutGuess) -> bool:
    """Says whether a header with a common name may be a task with a comma, as `yes,correct` is."""
    header = guess.header
    if guess.delimiter != "," or header.after_blank or len(header.cells) > 2:
        return False
    roles = {role_of(cell) for cell in header.filled_cells}
    if "unknown" not in roles or "id" in roles:
        return False
    # A column is named by one word in the singular. A title of one word starts with a capital.
    [name] = guess.rows[0].filled_cells
    is_one_word = name.isidentifier() and not name.endswith("s")
    return is_one_word and (name.islower() or guess.header_index > 1)


def _lacks_padding(row: _SampleRow, delimiter: str) -> bool:
    """Says whether the second cell follows its delimiter at once, though it needed no quotes."""
    # Later cells show nothing: the sample ignores padding, so a padded, quoted cell falls apart.
    if len(row.cells) < 2:
        return False
    cell = row.cells[1]
    if not cell or cell.startswith(" "):
        return False
    return not any(character in cell for character in (delimiter, '"', "\n"))


def _sample(text: str, delimiter: str) -> list[_SampleRow]:
    """Splits the first rows that are not blank. Bad quoting is no error here."""
    reader = csv.reader(io.StringIO(text[:_SAMPLE_CHARACTERS]), delimiter=delimiter)
    rows = []
    line = 1
    after_blank = False
    for cells in reader:
        row = _SampleRow(line, cells, after_blank)
        line = reader.line_num + 1
        after_blank = not row.filled_cells
        if row.filled_cells:
            rows.append(row)
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def _find_header(rows: list[_SampleRow]) -> int | None:
    """Returns the index of the header, or None if the rows do not have several columns."""
    if not rows:
        return None
    first = rows[0]
    first_has_columns = len(first.cells) > 1
    if first.has_common_name and first_has_columns:
        return 0

    if len(rows) > 1:
        second = rows[1]
        if first.has_common_name and not second.after_blank:
            return None  # the name of a single column, with its first cell right below
        names_one_column = len(second.cells) == 1 and second.has_common_name
        if names_one_column and second.after_blank and not first.looks_like_names:
            return None  # a single column, under a title that may have a comma

    for index in range(1, min(len(rows), _HEADER_SEARCH_ROWS)):
        row = rows[index]
        has_rows_below = index + 1 < len(rows)
        names_columns = row.has_common_name or (row.looks_like_names and has_rows_below)
        if len(row.filled_cells) < 2 or not names_columns:
            continue
        if all(_is_preamble(above, row) for above in rows[:index]):
            return index
    return 0 if first_has_columns else None


def _is_preamble(row: _SampleRow, header: _SampleRow) -> bool:
    """Says whether `row` is a title or a note above `header`, and not the real header."""
    if len(row.filled_cells) == 1:
        return True
    if len(row.filled_cells) < len(header.filled_cells):
        clues = [header.has_common_name, header.after_blank, not row.looks_like_names]
        return clues.count(True) >= 2  # one clue can be chance
    return header.has_common_name and row.padded and not header.padded


def _is_title(row: _SampleRow, header: _SampleRow) -> bool:
    """Says whether `row` has too many words to be the name of a single column."""
    words = row.filled_cells[0].split()
    return len(words) > 2 or (len(words) > 1 and len(header.filled_cells) > 2)


def _single_column_header_line(rows: list[_SampleRow]) -> int:
    """Returns the line of the column's name: the first, unless a title or `# notes` are above."""
    if not rows:
        return 1
    for index, row in enumerate(rows[:_HEADER_SEARCH_ROWS]):
        if len(row.cells) != 1:
            continue
        follows_title = row.has_common_name and row.after_blank
        only_notes_above = all(above.cells[0].startswith("# ") for above in rows[:index])
        if follows_title or (only_notes_above and row.looks_like_names):
            return _below_title(rows[index : index + 3]).line
    return _below_title(rows[:3]).line


def _below_title(rows: list[_SampleRow]) -> _SampleRow:
    """Returns the first row, unless it is no usual name and a row such as `question` follows."""
    if not rows[0].has_common_name:
        for row in rows[1:]:
            if len(row.cells) == 1 and row.cells[0].strip().lower() in _NAMES_OF_QUESTIONS:
                return row
    return rows[0]
