"""Reads the quality and the further scores of a table, as fractions.

A further score is a column that the user gave a margin, or one that its name marks as a score. The
first kind is checked as strictly as the quality. The second is only shown, so one that cannot be
read is left out with a note, and never stops a comparison.

The user's scale is the quality's. A further score is divided by it only if its values reach into
the upper half of that scale: a rating from 1 to 5, divided by 100, would meet any margin.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import clip_rounding_error
from fairtrial.readers.columns import columns_named_like, normalized
from fairtrial.readers.directions import Directions, sounds_lower_is_better
from fairtrial.readers.grades import read_scores, unreadable_grades
from fairtrial.readers.numbers import decimal_mark, is_fraction, read_numbers
from fairtrial.readers.options import ReadOptions
from fairtrial.readers.table import Table

_MARKED_AS_SCORE = re.compile(r"scores?[._ ](?P<after>.+)|(?P<before>.+)[._ ]score", re.IGNORECASE)
# The metrics of ragas and its like, whose names are those of scores without saying so.
_KNOWN_METRIC = re.compile(
    r"faithfulness|factual_correctness.*|noise_sensitivity.*|(tool_call|agent_goal)_accuracy"
    r"|(answer|semantic)_(relevancy|correctness|similarity|accuracy)|topic_adherence.*"
    r"|(\w+_)?context_(precision|recall|entity_recall|relevance|relevancy|utilization)\w*"
)
# Settings and amounts often lie from 0 to 1 too, and a fall in one is no loss.
_NOT_A_SCORE = re.compile(
    r"(^|_)(config|temperature|top_p|seed|retries|errors?|failed|timeout|cached|cost|usd|price"
    r"|latency|duration|time|seconds)(_|$)"
)


def names_an_amount(column: str) -> bool:
    return _NOT_A_SCORE.search(normalized(column)) is not None


def quality_as_fractions(table: Table, column: str, values: Floats, scale: float) -> Floats:
    """Divides by the user's scale, or by 100 if the column's name has a percent sign."""
    if scale == 1:
        if "%" not in column:
            return clip_rounding_error(values)
        scale = 100
    unscaled = _unscaled_cells(table, column)
    # The scale applies to every file, and one of them may hold fractions already.
    if scale > 2 and unscaled.any() and not (clip_rounding_error(values[unscaled]) > 1).any():
        _check_not_lowest_grades(table, column, values[unscaled], scale)
        table.notes.append(f"No value of {column!r} is above 1, so they were read as fractions.")
        return clip_rounding_error(values)
    return clip_rounding_error(np.where(unscaled, values / scale, values))


def _check_not_lowest_grades(table: Table, column: str, values: Floats, scale: float) -> None:
    """Refuses values up to 1 that may be grades: a broken system gets 1 out of 5 throughout."""
    known = values[~np.isnan(values)]
    if scale < 100 and known.any() and not (known % 0.5).any():
        raise InputError(
            f"{table.path}: no value of {column!r} is above 1, so a 1 could be full marks, or 1 "
            f"out of {scale:g}. Write them as percentages, such as 100% or {100 / scale:.3g}%."
        )


def claimed_columns(table: Table, claimed: Sequence[str]) -> dict[str, str]:
    """The column of each score that has a margin. A table need not have them all."""
    columns = {}
    for name in claimed:
        matches = columns_named_like(table, name) or [
            column
            for column in table.columns
            if normalized(_marked_name(column) or "") == normalized(name)
        ]
        if name in table.columns:
            matches = [name]
        if len(matches) > 1:
            raise InputError(
                f"{table.path}: the score {name!r} could be any of the columns {matches}. Give the "
                "margin under one column's exact name."
            )
        if matches:
            columns[name] = matches[0]
    return columns


class ScoreReader:
    """Reads the further scores of each table in turn, and keeps each score on one scale."""

    def __init__(self, options: ReadOptions, directions: Directions) -> None:
        self._scale = options.scale
        self._decimal = options.decimal
        self._grades = unreadable_grades(options.grades)
        self._directions = directions
        self._first_divisors: dict[str, tuple[float, Table]] = {}

    def read(
        self, table: Table, claimed: Mapping[str, str], unclaimed: Mapping[str, str]
    ) -> dict[str, Floats]:
        """Returns each score that can be read. Both mappings give a column for a score's name."""
        scores = {
            name: self._with_higher_better(
                table, name, column, self._fractions(table, name, column)
            )
            for name, column in claimed.items()
        }
        for name, column in unclaimed.items():
            try:
                values = self._fractions(table, name, column)
            except InputError:
                table.notes.append(f"{column!r} is not shown: it is not a score from 0 to 1.")
                continue
            try:
                scores[name] = self._with_higher_better(table, name, column, values)
            except InputError:
                table.notes.append(
                    f"{column!r} is not shown: it may be better when lower. Give --better "
                    f"'{name}=lower' or --better '{name}=higher'."
                )
        return scores

    def _with_higher_better(self, table: Table, name: str, column: str, values: Floats) -> Floats:
        return 1 - values if self._directions.is_lower_better(table, column, name) else values

    def _fractions(self, table: Table, name: str, column: str) -> Floats:
        mark = decimal_mark(table, [column], self._decimal)
        values = read_scores(table, column, mark, grades=self._grades, scale=self._scale)
        values = clip_rounding_error(values)
        if np.isnan(values).all():
            return values

        divisor = 1.0
        if "%" in column:
            divisor = 100.0
        elif np.nanmax(values) > max(self._scale / 2, 1):
            divisor = self._scale
        if divisor != 1:
            scaled = np.where(_unscaled_cells(table, column), values / divisor, values)
            values = clip_rounding_error(scaled)

        out_of_range = (values < 0) | (values > 1)
        if out_of_range.any():
            row = int(out_of_range.argmax())
            raise table.cell_error(
                row,
                column,
                f"{table.columns[column][row]!r} is not from 0 to 1. Write this score as a "
                "fraction or a percentage, with higher better.",
            )
        if "%" not in column:
            self._check_same_scale(table, name, divisor)
        if divisor != 1:
            table.notes.append(f"{column!r} was read as a score out of {divisor:g}.")
        return values

    def _check_same_scale(self, table: Table, name: str, divisor: float) -> None:
        first_divisor, first_table = self._first_divisors.setdefault(name, (divisor, table))
        if divisor != first_divisor:
            raise InputError(
                f"The score {name!r} seems to be out of {first_divisor:g} in {first_table.path}, "
                f"and out of {divisor:g} in {table.path}. Write it from 0 to 1 in both."
            )


def marked_columns(
    table: Table, free_columns: Sequence[str], *, quality: str, taken_names: Sequence[str]
) -> dict[str, str]:
    """The columns such as `score.NAME` and `NAME_score`, by NAME."""
    columns: dict[str, str] = {}
    for column in free_columns:
        name = _marked_name(column)
        # A log may hold the very cells of its quality under their own name too.
        if name is None or table.columns[column] is table.columns[quality]:
            continue
        if name == "quality" or name in taken_names or name in columns:
            name = column
        columns[name] = column
    return columns


def unmarked_fractions(table: Table, free_columns: Sequence[str]) -> dict[str, Floats]:
    """The columns that could be scores by their values, though nothing says that they are."""
    fractions = {}
    scratch = replace(table, notes=[])  # the user needs no note on how an unused column was read
    for column in free_columns:
        if names_an_amount(column) or sounds_lower_is_better(column):
            continue
        with suppress(InputError):
            values = clip_rounding_error(read_numbers(scratch, column, mark=None))
            if not ((values < 0) | (values > 1)).any():
                fractions[column] = values
    return fractions


def _marked_name(column: str) -> str | None:
    marked = _MARKED_AS_SCORE.fullmatch(column)
    if marked is None:
        return column if _KNOWN_METRIC.fullmatch(normalized(column)) else None
    return marked["after"] or marked["before"]


def _unscaled_cells(table: Table, column: str) -> Flags:
    return np.array([not is_fraction(cell) for cell in table.columns[column]])
