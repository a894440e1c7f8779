"""Turns one table of results into each system's runs, with every cell checked."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.readers.columns import LABEL_ROLES, in_seconds
from fairtrial.readers.directions import Directions
from fairtrial.readers.fields import cell_text, folded
from fairtrial.readers.grades import read_scores
from fairtrial.readers.numbers import FORMULA_ERRORS, decimal_mark, read_numbers
from fairtrial.readers.options import ReadOptions
from fairtrial.readers.outages import outage_rows
from fairtrial.readers.scores import quality_as_fractions
from fairtrial.readers.systems import LabelColumn, SystemRuns, file_label
from fairtrial.readers.table import Table

_NO_LABEL = {"", *FORMULA_ERRORS}
_AVERAGED = (
    "A task's several rows were averaged as repetitions. If they differ in a setting, give each "
    "setting its own system. If they are the calls of one run, add them up first."
)


def runs_by_system(
    table: Table,
    roles: dict[str, str],
    options: ReadOptions,
    directions: Directions,
    *,
    scores: Mapping[str, Floats],
    unmarked: Mapping[str, Floats],
    fields: Mapping[str, LabelColumn],
) -> Iterator[SystemRuns]:
    """Yields the runs of each system in the table. `roles` has the column of each role."""
    values = _read_values(table, roles, options)
    quality = values["quality"]
    # An outage is written as a score of 0, or as the worst score that there is.
    failed = quality == 0
    if directions.is_lower_better(table, roles["quality"], "quality"):
        quality = values["quality"] = 1 - quality
    failed |= quality == np.fmin.reduce(quality, initial=0.5)
    outages = outage_rows(table, failed, roles.get("output"))
    for column in (*values.values(), *scores.values(), *unmarked.values()):
        column[outages] = np.nan

    labels = _read_labels(table, roles)
    repetitions = labels.pop("repetition", None)
    rows_by_system = _rows_by_system(table, labels.pop("system", None))
    _join_spellings(table, rows_by_system, labels["task"], repetitions)
    for system, selection in rows_by_system.items():
        runs = SystemRuns(
            name=system,
            file=table.path,
            suite=table.suite,
            labels={role: column[selection] for role, column in labels.items()},
            values={role: column[selection] for role, column in values.items()},
            scores={name: column[selection] for name, column in scores.items()},
            unmarked={name: column[selection] for name, column in unmarked.items()},
            fields={name: column[selection] for name, column in fields.items()},
            settings=table.settings,
            alias=table.aliases.get(system),
        )
        if COST in values and (runs.values[COST] == 0).all():
            table.notes.append(
                f"Every cost of {system!r} is 0. Leave a cost empty if it is unknown."
            )
        tasks = runs.labels["task"]
        if repetitions is None:
            if _AVERAGED not in table.notes and len(set(tasks)) < len(tasks):
                table.notes.append(_AVERAGED)
        else:
            _check_tasks_repeat(table, roles, tasks, repetitions[selection])
            rows = selection.tolist()
            _check_runs_distinct(table, roles["repetition"], rows, tasks, repetitions[selection])
        yield runs


def _rows_by_system(table: Table, systems: LabelColumn | None) -> dict[str, Ints]:
    """Groups the row numbers. A table with no column of systems is one, named after its file."""
    if systems is None:
        return {file_label(table.path): np.arange(len(table.lines))}
    names = systems.tolist()
    number_of = {name: number for number, name in enumerate(dict.fromkeys(names))}
    numbers = np.fromiter(map(number_of.__getitem__, names), dtype=np.intp, count=len(names))
    rows = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    return dict(zip(number_of, rows, strict=True))


def _join_spellings(
    table: Table,
    rows_by_system: dict[str, Ints],
    tasks: LabelColumn,
    repetitions: LabelColumn | None,
) -> None:
    """Joins `GPT-4o` to `gpt-4o`, unless they have the same run and so must be two systems."""

    def runs(rows: Ints) -> set[tuple[str, str]]:
        return {(tasks[row], "" if repetitions is None else repetitions[row]) for row in rows}

    usual_spellings: dict[str, str] = {}
    for name in sorted(rows_by_system, key=lambda name: (-len(rows_by_system[name]), name)):
        usual = usual_spellings.setdefault(folded(name).rstrip("."), name)
        if usual == name:
            continue
        if runs(rows_by_system[usual]).isdisjoint(runs(rows_by_system[name])):
            rows_by_system[usual] = np.union1d(rows_by_system[usual], rows_by_system.pop(name))
            table.notes.append(f"The system {name!r} was read as {usual!r}.")
        else:
            table.notes.append(f"{name!r} and {usual!r} were read as two systems.")


def _read_values(table: Table, roles: dict[str, str], options: ReadOptions) -> dict[str, Floats]:
    """Reads the quality as a fraction, the latency in milliseconds, and other metrics as given."""
    numeric_columns = {role: column for role, column in roles.items() if role not in LABEL_ROLES}
    mark = decimal_mark(table, numeric_columns.values(), options.decimal)
    values_by_role = {}
    for role, column in numeric_columns.items():
        if role == "quality":
            values = read_scores(table, column, mark, grades=options.grades, scale=options.scale)
            values = quality_as_fractions(table, column, values, options.scale)
        else:
            values = read_numbers(table, column, mark)
        if role == LATENCY and (in_seconds(column) or column in options.seconds):
            values = (1000 * values).round(9)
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
    if role == "quality":
        remedy = "Mend it, give it a score with --grade, or name another --column quality=NAME"
    if values[row] > 1:
        remedy = "Give the highest possible score, as in --scale 100"
    cell = table.columns[column][row]
    raise table.cell_error(row, column, f"{cell!r} is not {allowed}. {remedy}.")


def _read_labels(table: Table, roles: dict[str, str]) -> dict[str, LabelColumn]:
    labels = {}
    for role in LABEL_ROLES:
        if role in roles and role not in ("output", "content"):
            labels[role] = _required_labels(table, role, roles[role])
    if table.score_names and "digest" in table.columns and all(table.columns["digest"]):
        labels["digest"] = np.array(table.columns["digest"], dtype=object)
    if "content" in roles:
        labels["content"] = np.array(_texts(table.columns[roles["content"]]), dtype=object)
    if "output" in roles:  # an output may be empty, and is kept as it is
        labels["output"] = np.fromiter(table.columns[roles["output"]], dtype=object)
    if table.feedback is not None:
        labels["feedback"] = np.fromiter(table.feedback, dtype=object)
    return labels


def _required_labels(table: Table, role: str, column: str) -> LabelColumn:
    texts = _texts(table.columns[column])
    if not _NO_LABEL.isdisjoint(texts):
        row = next(row for row, text in enumerate(texts) if text in _NO_LABEL)
        problem = f"it is {texts[row] or 'empty'}, but each run needs its {role}."
        raise table.cell_error(row, column, problem)
    return np.fromiter(texts, dtype=object, count=len(texts))


def _texts(cells: list[Any]) -> list[str]:
    try:
        return list(map(str.strip, cells))  # several times faster, on a million rows
    except TypeError:
        return list(map(cell_text, cells))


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
