"""Reads a sheet with one row a task and one column a system, as one row a run.

Nothing in such a sheet says that `large` is a system and `difficulty` is not. So it is read this
way only if the user names one of its columns as the baseline or the candidate. A system's other
measures may stand in columns such as `large_cost` or `cost large`.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fairtrial.core import column_names
from fairtrial.core.errors import InputError
from fairtrial.readers.columns import has_column_for, normalized, role_of
from fairtrial.readers.fields import folded
from fairtrial.readers.grades import read_scores
from fairtrial.readers.numbers import decimal_mark
from fairtrial.readers.options import ReadOptions
from fairtrial.readers.scores import names_an_amount
from fairtrial.readers.systems import file_label
from fairtrial.readers.table import Table

_SEPARATOR = re.compile(r"[_ .:/]+")
_MEASURES = ("quality", "cost_usd", "latency_ms", "tokens", "model_calls", "tool_calls", "output")
_ERROR = "error"
_FLAG = re.compile(r"(is|has|needs)_")  # says something of the task


def one_row_a_run(table: Table, options: ReadOptions) -> Table:
    """Returns `table` itself, unless the user has named its columns as systems."""
    if table.score_names or "system" in options.columns or has_column_for(table, "system"):
        return table
    measures: dict[str, dict[str, str]] = defaultdict(dict)  # each system's column, by measure
    spellings = {folded(name): name for name in options.systems}
    for column in table.columns:
        system, measure = column, "quality"
        if folded(column) not in spellings:
            system, measure = _split(column, options.scores)
        if system not in options.systems and spellings.get(folded(system)) not in table.columns:
            system = spellings.get(folded(system), system)
        measures[system].setdefault(measure, column)

    named = set(options.systems) - {file_label(table.path)}
    systems = {
        system: columns
        for system, columns in measures.items()
        if _quality_column(columns) and (system in named or _has_results(table, columns, options))
    }
    if named.isdisjoint(systems):
        return table
    qualities = [_quality_column(columns) for columns in systems.values()]
    table.notes.append(f"Each of the columns {qualities!s:.300} was read as one system's quality.")
    return _stacked(table, systems)


def _split(column: str, scores: Collection[str]) -> tuple[str, str]:
    """Splits a name such as `large_cost_usd` into its system and its measure."""
    separators = list(_SEPARATOR.finditer(column))
    halves = [(column[: match.start()], column[match.end() :]) for match in separators]
    # The longest measure is tried first, at the end of the name and then at its start.
    for system, measure in [*halves, *((second, first) for first, second in reversed(halves))]:
        is_measure = role_of(measure) in _MEASURES or normalized(measure) == _ERROR
        if system and role_of(column) == column and (is_measure or measure in scores):
            return system, measure
    return column, "quality"


def _quality_column(columns: dict[str, str]) -> str | None:
    qualities = [column for measure, column in columns.items() if role_of(measure) == "quality"]
    return qualities[0] if qualities else None


def _has_results(table: Table, columns: dict[str, str], options: ReadOptions) -> bool:
    """Says whether a column that the user did not name could be one more system's quality."""
    column = _quality_column(columns) or ""
    is_spoken_for = column in (*options.columns.values(), *options.slices, *options.scores)
    if is_spoken_for or role_of(column) != column or names_an_amount(column):
        return False
    if column_names.role_of(column) in ("id", "label", "note") or _FLAG.match(normalized(column)):
        return False
    scratch = replace(table, columns={column: list(table.columns[column])}, notes=[])
    mark = decimal_mark(table, [column], options.decimal)
    try:
        values = read_scores(scratch, column, mark, grades=options.grades, scale=options.scale)
    except InputError:
        return False
    return bool((values >= 0).any() and not (values > max(options.scale, 1)).any())


def _stacked(table: Table, systems: dict[str, dict[str, str]]) -> Table:
    height = len(table.lines)
    columns: dict[str, list[Any]] = {"system": [name for name in systems for _ in range(height)]}
    for measure in dict.fromkeys(measure for own in systems.values() for measure in own):
        columns[measure] = []
        for own in systems.values():
            columns[measure] += table.columns[own[measure]] if measure in own else [""] * height
    taken = {column for own in systems.values() for column in own.values()}
    for column, cells in table.columns.items():
        if column not in taken:
            columns.setdefault(column, cells * len(systems))
    return replace(table, columns=columns, lines=list(table.lines) * len(systems))
