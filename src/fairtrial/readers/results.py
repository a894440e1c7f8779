"""Recorded runs from files, rows or a data frame, by system."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.errors import InputError
from fairtrial.core.outcome import LATENCY
from fairtrial.readers import columns, logs, numbers
from fairtrial.readers.files import locate, read_file
from fairtrial.readers.table import Table, of_records
from fairtrial.readers.tasks import frame_rows

_ROWS = Path("The rows")


@dataclass
class Runs:
    """One system's. `values` has the quality and each metric, with NaN where a cell is empty."""

    name: str
    file: Path
    suite: str
    labels: dict[str, NDArray[np.object_]]  # the task, and any group or output
    values: dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Reading:
    """What settles a file that could be read in several ways."""

    columns: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    scale: float = 1.0
    seconds: tuple[str, ...] = ()  # columns that the user has called latency_s
    minimize: str | None = None  # as the user named it


def read_results(source: Any, how: Reading) -> tuple[list[Runs], list[str]]:
    """Each system's runs, and notes on how they were read."""
    parts, notes, measures = list[Runs](), list[str](), dict[str, tuple[Table, str]]()
    for table in _tables(source):
        if not len(table.lines):
            raise InputError(f"{table.path} holds no runs. Give one row a run.")
        roles = columns.roles(table, how.columns, how.minimize)
        for role in ("quality", columns.role_of(how.minimize or "quality")):
            columns.check_alike(
                role, *measures.setdefault(role, (table, roles[role])), table, roles[role]
            )
        parts += _by_system(table, roles, how)
        notes += (f"{table.path.name}: {note}" for note in table.notes)
    return _merged(parts), notes


def _tables(source: Any) -> Iterator[Table]:
    if isinstance(source, str | os.PathLike):
        source = [source]
    if (rows := frame_rows(source)) is None:
        if isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise InputError(f"The results are {source!r:.80}. Give files, rows or a data frame.")
        rows = list(source)
    if not rows or not all(isinstance(each, str | os.PathLike) for each in rows):
        yield of_records(_ROWS, enumerate(rows, 1), "row")
        return
    places = [locate(each, Path.cwd()) for each in rows]
    if len({*places}) < len(places):
        raise InputError("A file is named twice, so its runs would count twice. Name it once.")
    for path, sheet in places:
        table = (
            found if isinstance(found := read_file(path, sheet), Table) else _of_json(found, path)
        )
        table.path = path.with_name(f"{path.name}#{sheet}") if sheet else path
        yield table


def _of_json(values: Iterator[tuple[int, Any]], path: Path) -> Table:
    line, first = next(values, (1, []))
    if logs.tool_of(first):
        return logs.logged_results([first, *(value for _, value in values)], path)
    if (second := next(values, None)) is not None:
        return of_records(path, chain([(line, first), second], values), "line")
    if isinstance(first, dict):
        if "n-shot" in first:
            raise InputError(
                f"{path} has only means. Name the samples_*.jsonl file of --log_samples."
            )
        lists = [v for v in first.values() if v and isinstance(v, list) and isinstance(v[0], dict)]
        if len(lists) > 1 and len(lists) == len(first):  # each system's runs under its name
            first = [{"system": name, **run} for name, runs in first.items() for run in runs]
        elif first and all(isinstance(v, dict) and "0" in v for v in first.values()):  # pandas'
            first = [
                {n: v.get(row) for n, v in first.items()} for row in next(iter(first.values()))
            ]
        else:
            first = lists[0] if len(lists) == 1 else [first]
    return of_records(path, enumerate(first if isinstance(first, list) else [first], 1), "item")


def _by_system(table: Table, roles: dict[str, str], how: Reading) -> Iterator[Runs]:
    if table.scores is None and (unused := [n for n in table.columns if n not in roles.values()]):
        table.notes.append(f"Columns that were not used: {', '.join(unused):.300}.")
    measured = {role: name for role, name in roles.items() if role not in columns.LABELS}
    mark = numbers.decimal_mark(table, measured.values(), how.decimal)
    values = {role: _numbers(table, role, name, mark, how) for role, name in measured.items()}
    labels = {
        r: _labels(table, r, roles[r]) for r in columns.LABELS if r in roles and r != "output"
    }
    if table.scores and "digest" in table.columns and all(table.columns["digest"]):
        labels["digest"] = np.array(table.columns["digest"], dtype=object)
    if "output" in roles:
        labels["output"] = np.fromiter(table.columns[roles["output"]], dtype=object)
    rows: dict[str, list[int]] = defaultdict(list)
    for row, system in enumerate(labels.pop("system", [_stem(table.path)] * len(table.lines))):
        rows[system].append(row)
    repetitions = labels.pop("repetition", None)
    for system, own in rows.items():
        at = np.array(own)
        if repetitions is not None:
            _check_repeated(table, roles, labels["task"][at], repetitions[at])
            _check_once(
                table,
                roles["repetition"],
                own,
                zip(labels["task"][at], repetitions[at], strict=True),
            )
        picked = ({name: column[at] for name, column in each.items()} for each in (labels, values))
        yield Runs(system, table.path, table.suite, *picked)


def _numbers(table: Table, role: str, name: str, mark: str | None, how: Reading) -> Any:
    values = numbers.read_numbers(table, name, mark)
    if role == LATENCY and (columns.in_seconds(name) or name in how.seconds):
        values = (1000 * values).round(9)
    elif role == "quality":
        # A cell with its own percent sign, or true or false, is a fraction already.
        bare = np.array(
            [not numbers.is_fraction(cell) for cell in table.columns[name]]
            if how.scale != 1 or "%" in name
            else [False]
        )
        scale = 100 if "%" in name and how.scale == 1 else how.scale
        if scale > 2 and bare.any() and not (values[bare] > 1).any():
            scale = 1
            table.notes.append(f"No value of {name!r} is above 1, so they were read as fractions.")
        values = np.where(bare, values / scale, values)
    wrong = (values < 0) | (values > 1) * (role == "quality")
    if wrong.any():
        row = int(wrong.argmax())
        remedy = (
            "Give the highest possible score, as in --scale 100" if values[row] > 1 else "Mend it"
        )
        wanted = "from 0 to 1" if role == "quality" else "0 or more"
        raise table.error(row, name, f"{table.columns[name][row]!r} is not {wanted}. {remedy}.")
    return values


def _labels(table: Table, role: str, name: str) -> NDArray[np.object_]:
    def text(cell: object) -> str:
        if isinstance(cell, float):  # a data frame's whole numbers, beside an empty cell
            return "" if cell != cell else f"{cell:.0f}" if cell.is_integer() else str(cell)
        return "" if cell is None else str(cell).strip()

    texts = [cell.strip() if type(cell) is str else text(cell) for cell in table.columns[name]]
    if "" in texts:
        raise table.error(texts.index(""), name, f"it is empty, but each run needs its {role}.")
    return np.fromiter(texts, dtype=object, count=len(texts))


def _check_repeated(table: Table, roles: dict[str, str], tasks: Any, repetitions: Any) -> None:
    """Ids that number the rows would make independent tasks of one task's repetitions."""
    if len({*repetitions}) > 1 and len({*tasks}) == len(tasks) and not table.scores:
        raise InputError(
            f"{table.path} has repetitions in {roles['repetition']!r}, but no task in "
            f"{roles['task']!r} is repeated, as if it numbered the rows. Name the task's column "
            "with --column task=NAME, or remove that of the repetitions."
        )


def _check_once(table: Table, name: str, rows: list[int], keys: Iterable[object]) -> None:
    first: dict[object, int] = {}
    for row, key in zip(rows, keys, strict=True):
        if first.setdefault(key, row) != row:
            earlier = f"{table.noun} {table.lines[first[key]]}"
            raise table.error(
                row, name, f"{earlier} has this system, task and repetition too. Remove one."
            )


def _stem(path: Path) -> str:
    return path.name.partition("#")[2] or path.stem


def _merged(parts: list[Runs]) -> list[Runs]:
    """One system may span files, on other tasks in each. On the same tasks, it is several."""
    named: dict[str, list[Runs]] = defaultdict(list)
    for part in parts:
        named[part.name].append(part)
    stems, sizes = Counter(map(_stem, {p.file for p in parts})), Counter(p.file for p in parts)
    systems: list[list[Runs]] = []
    for same in named.values():
        tasks = [{(p.suite, task) for task in p.labels["task"]} for p in same] if same[1:] else []
        if sum(map(len, tasks)) == len(set[object]().union(*tasks)) and len(named) > 1:
            systems.append(same)
            continue
        for part in same if same[1:] else ():
            label = _stem(part.file) if stems[_stem(part.file)] == 1 else os.path.relpath(part.file)
            part.name = label if sizes[part.file] == 1 else f"{label}/{part.name}"
        systems += ([part] for part in same)
    # Ids mean something only within a benchmark, unless its inputs show it to be the same one.
    if len({part.suite for part in parts} - {""}) > 1:
        for part in parts:
            part.labels["task"] = part.labels["task"] + "/" + part.labels.get("digest", part.suite)
    return [_joined(same) for same in systems]


def _joined(same: list[Runs]) -> Runs:
    def joined(tables: list[dict[str, Any]], blank: object) -> dict[str, Any]:
        blanks = [np.full(len(part.labels["task"]), blank) for part in same]
        return {
            name: np.concatenate([t.get(name, b) for t, b in zip(tables, blanks, strict=True)])
            for name in dict.fromkeys(chain(*tables))
        }

    first = same[0]
    if same[1:]:
        labels, values = (
            joined([p.labels for p in same], None),
            joined([p.values for p in same], np.nan),
        )
        first.labels, first.values = labels, values
    return first
