"""Reads a column of scores that may be words, such as a judge's "Correct" and "Refusal"."""

import math
from collections.abc import Mapping
from numbers import Real

from fairtrial.core.arrays import Floats
from fairtrial.core.errors import InputError
from fairtrial.readers.fields import cell_text, folded
from fairtrial.readers.numbers import read_numbers, unreadable_words
from fairtrial.readers.table import Table

Grades = Mapping[str, float | None]  # each word's score, or None if it means a missing run

_MOST_GRADES = 12  # a column with more words holds answers or remarks


def checked_grades(grades: object, scale: float) -> dict[str, float | None]:
    """Checks the user's `grades` option. Returns it with the words in lower case."""
    given = {} if grades is None else grades
    if not isinstance(given, Mapping):
        raise InputError(f'grades is {grades!r:.80}, but it must be like {{"good": 1, "bad": 0}}.')
    for word, score in given.items():
        if score is not None and not (isinstance(score, Real) and 0 <= float(score) <= scale):
            raise InputError(
                f"The grade {word!r} is worth {score!r}, but it must be a number from 0 to "
                f"{scale:g}, or None (--grade '{word}=missing') for a missing run."
            )
    return {_folded(word): score for word, score in given.items()}


def unreadable_grades(grades: Grades) -> Grades:
    """Leaves out grades such as `yes` and `1`, which mean what they say in a further score."""
    return {word: grades[word] for word in unreadable_words(list(grades))}


def read_scores(
    table: Table, column: str, mark: str | None, *, grades: Grades, scale: float
) -> Floats:
    """Returns a column as numbers, with each word in `grades` worth its share of `scale`."""
    # A percentage is the one kind of cell that no scale is applied to again.
    cell_by_word = {word: _percentage(score, 1) for word, score in table.grades.items()}
    cell_by_word |= {word: _percentage(score, scale) for word, score in grades.items()}
    cells = table.columns[column]
    if cell_by_word:
        cells[:] = [cell_by_word.get(_folded(cell), cell) for cell in cells]
    try:
        return read_numbers(table, column, mark)
    except InputError:
        words = unreadable_words(cells)
        if not words:
            raise
    first = words[0]
    remedy = "Mend it, or name another column with --column quality=NAME."
    if len(words) <= _MOST_GRADES:
        remedy = (
            f"If the words {words!s:.400} are grades, give each its score, as in --grade "
            f"'{first.strip():.60}=1'. Otherwise name another column with --column quality=NAME."
        )
    problem = f"{first!r:.60} is not a number, a percentage, true or false. {remedy}"
    raise table.cell_error(cells.index(first), column, problem)


def _folded(cell: object) -> str:
    return folded(cell_text(cell))


def _percentage(score: float | None, scale: float) -> str | float:
    if score is None:
        return math.nan
    return f"{100 * score / scale:.12f}%"
