"""Turns one table of results into each system's runs, with every cell checked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import LATENCY
from fairtrial.readers.columns import LABEL_ROLES, in_seconds
from fairtrial.readers.fields import cell_text
from fairtrial.readers.numbers import decimal_mark, read_numbers
from fairtrial.readers.scores import quality_as_fractions
from fairtrial.readers.systems import LabelColumn, SystemRuns, file_label
from fairtrial.readers.table import Table

_AVERAGED = (
    "A task's several rows were averaged as repetitions. If they differ in a setting, give each "
    "setting its own system. If they are the calls of one run, add them up first."
)


@dataclass(frozen=True)
class ReadOptions:
    """The user's answers, for a file that could be read in several ways."""

    columns: Mapping[str, str] = field(default_factory=dict)  # by role
    decimal: str | None = None  # the decimal mark, if the cells do not show it
    scale: float = 1.0  # the highest possible quality
    seconds: tuple[str, ...] = ()  # columns that the user has called latency_s
    minimize: str | None = None  # as the user named it
    scores: tuple[str, ...] = ()  # the further scores that have a margin
    slices: tuple[str, ...] = ()  # the columns that the user has asked to slice by


def runs_by_system(
    table: Table,
    roles: dict[str, str],
    options: ReadOptions,
    *,
    scores: Mapping[str, Floats],
    unmarked: Mapping[str, Floats],
    fields: Mapping[str, LabelColumn],
) -> Iterator[SystemRuns]:
    """Yields the runs of each system in the table. `roles` has the column of each role."""
    values = _read_values(table, roles, options)
    labels = _read_labels(table, roles)
    repetitions = labels.pop("repetition", None)
    rows_by_system = _rows_by_system(table, labels.pop("system", None))
    for system, rows in rows_by_system.items():
        selection = np.array(rows)
        runs = SystemRuns(
            name=system,
            file=table.path,
            suite=table.suite,
            labels={role: column[selection] for role, column in labels.items()},
            values={role: column[selection] for role, column in values.items()},
            scores={name: column[selection] for name, column in scores.items()},
            unmarked={name: column[selection] for name, column in unmarked.items()},
            fields={name: column[selection] for name, column in fields.items()},
        )
        tasks = runs.labels["task"]
        if repetitions is None:
            if _AVERAGED not in table.notes and len(set(tasks)) < len(tasks):
                table.notes.append(_AVERAGED)
        else:
            _check_tasks_repeat(table, roles, tasks, repetitions[selection])
            _check_runs_distinct(table, roles["repetition"], rows, tasks, repetitions[selection])
        yield runs


def _rows_by_system(table: Table, systems: LabelColumn | None) -> dict[str, list[int]]:
    """Groups the row numbers. A table with no column of systems is one, named after its file."""
    if systems is None:
        return {file_label(table.path): list(range(len(table.lines)))}
    rows_by_system: dict[str, list[int]] = defaultdict(list)
    for row, system in enumerate(systems):
        rows_by_system[system].append(row)
    return rows_by_system


def _read_values(table: Table, roles: dict[str, str], options: ReadOptions) -> dict[str, Floats]:
    """Reads the quality as a fraction, the latency in milliseconds, and other metrics as given."""
    numeric_columns = {role: column for role, column in roles.items() if role not in LABEL_ROLES}
    mark = decimal_mark(table, numeric_columns.values(), options.decimal)
    values_by_role = {}
    for role, column in numeric_columns.items():
        values = read_numbers(table, column, mark)
        if role == LATENCY and (in_seconds(column) or column in options.seconds):
            values = (1000 * values).round(9)
        elif role == "quality":
            values = quality_as_fractions(table, column, values, options.scale)
        _check_range(table, role, column, values)
        values_by_role[role] = values
    return values_by_role


def _check_range(table: Table, role: str, column: str, values: Floats) -> None:
    out_of_range = values < 0
    allowed = "0 or more"
    if role == "quality":
        out_of_range |= values > 1
        allowed = "from 0 to 1"
    if not out_of_range.any():
        return
    row = int(out_of_range.argmax())
    remedy = "Mend it"
    if values[row] > 1:
        remedy = "Give the highest possible score, as in --scale 100"
    cell = table.columns[column][row]
    raise table.cell_error(row, column, f"{cell!r} is not {allowed}. {remedy}.")


def _read_labels(table: Table, roles: dict[str, str]) -> dict[str, LabelColumn]:
    labels = {}
    for role in LABEL_ROLES:
        if role in roles and role != "output":
            labels[role] = _required_labels(table, role, roles[role])
    if table.score_names and "digest" in table.columns and all(table.columns["digest"]):
        labels["digest"] = np.array(table.columns["digest"], dtype=object)
    if "output" in roles:  # an output may be empty, and is kept as it is
        labels["output"] = np.fromiter(table.columns[roles["output"]], dtype=object)
    return labels


def _required_labels(table: Table, role: str, column: str) -> LabelColumn:
    # Most cells are strings, and skipping the call for those matters on a million rows.
    texts = [
        cell.strip() if type(cell) is str else cell_text(cell) for cell in table.columns[column]
    ]
    if "" in texts:
        problem = f"it is empty, but each run needs its {role}."
        raise table.cell_error(texts.index(""), column, problem)
    return np.fromiter(texts, dtype=object, count=len(texts))


def _check_tasks_repeat(
    table: Table, roles: dict[str, str], tasks: LabelColumn, repetitions: LabelColumn
) -> None:
    """Refuses ids that number the rows, which would count repetitions as independent tasks."""
    if len(set(repetitions)) > 1 and len(set(tasks)) == len(tasks) and not table.score_names:
        raise InputError(
            f"{table.path} has repetitions in {roles['repetition']!r}, but no task in "
            f"{roles['task']!r} is repeated, as if it numbered the rows. Name the task's column "
            "with --column task=NAME, or remove that of the repetitions."
        )


def _check_runs_distinct(
    table: Table, column: str, rows: list[int], tasks: LabelColumn, repetitions: LabelColumn
) -> None:
    """Refuses a system that has the same repetition of a task twice."""
    first_row_by_run: dict[tuple[str, str], int] = {}
    for row, task, repetition in zip(rows, tasks, repetitions, strict=True):
        first_row = first_row_by_run.setdefault((task, repetition), row)
        if first_row != row:
            earlier = f"{table.row_noun} {table.lines[first_row]}"
            problem = f"{earlier} has this system, task and repetition too. Remove one."
            raise table.cell_error(row, column, problem)
