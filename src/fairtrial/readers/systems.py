"""One system's recorded runs, and how the systems of several files are told apart or joined.

Files that share a system's name may be parts of one evaluation, or two evaluations of something
that changed in between. Joining the second kind would average a baseline with its candidate. So
runs under one name are joined only if no task is in two files and there is another system to
compare them with. Otherwise each file's runs are a system, named after the file.
"""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.arrays import Floats
from fairtrial.readers.table import unzipped

LabelColumn = NDArray[np.object_]


@dataclass
class SystemRuns:
    """The runs of one system, as columns of equal length."""

    name: str
    file: Path
    suite: str  # the benchmark, if a tool's log names one
    labels: dict[str, LabelColumn]  # the task, and any group, output, feedback, content or digest
    values: dict[str, Floats]  # the quality and each metric, with NaN for an empty cell
    scores: dict[str, Floats]  # the further scores, likewise
    unmarked: dict[str, Floats]  # other columns from 0 to 1, which may be scores too
    fields: dict[str, LabelColumn]  # the other columns as text, some of which describe the task
    settings: str = ""  # of the model, if a tool's log gives them
    alias: str | None = None  # the longer name that the tool gives it


def file_label(path: Path) -> str:
    """Returns the short name of a file, or of the sheet that `file.xlsx#sheet` names."""
    _, _, sheet = path.name.partition("#")
    return sheet or unzipped(path).stem


def merge_systems(parts: list[SystemRuns]) -> list[SystemRuns]:
    """Turns the systems of each file into those of all files. It may change `parts`."""
    parts_by_name: dict[str, list[SystemRuns]] = defaultdict(list)
    for part in parts:
        parts_by_name[part.name].append(part)
    systems_per_file = Counter(part.file for part in parts)

    systems: list[list[SystemRuns]] = []
    for namesakes in parts_by_name.values():
        if len(namesakes) == 1 or (len(parts_by_name) > 1 and _are_one_evaluation(namesakes)):
            systems.append(namesakes)
            continue
        for part in namesakes:
            part.name = _name_by_file(part, systems_per_file)
            systems.append([part])

    # An id means something only within its benchmark, unless the inputs show two to be the same.
    suites = {part.suite for part in parts} - {""}
    if len(suites) > 1:
        for part in parts:
            qualifier = part.labels.get("digest", part.suite)
            part.labels["task"] = part.labels["task"] + "/" + qualifier
    return [_concatenate(system_parts) for system_parts in systems]


def repack_tasks(systems: list[SystemRuns]) -> None:
    """Makes the tasks' names anew, side by side in memory, once their tables are gone.

    They were allocated among all the other cells, and would keep Python from giving back any of
    that memory: a fifth of the peak, on a million rows.
    """
    lengths = [len(system.labels["task"]) for system in systems]
    joined = ["\0".join(system.labels["task"].tolist()) for system in systems]
    if any(text.count("\0") >= length for text, length in zip(joined, lengths, strict=True)):
        return  # a name holds the separator
    for system in systems:
        del system.labels["task"]
    names_by_text = {text: np.array(text.split("\0"), dtype=object) for text in set(joined)}
    for system, text in zip(systems, joined, strict=True):
        system.labels["task"] = names_by_text[text]


def _are_one_evaluation(parts: list[SystemRuns]) -> bool:
    if len({(part.suite, part.settings) for part in parts}) > len({part.suite for part in parts}):
        return False  # two configs of one model, on one benchmark
    seen: set[tuple[str, str]] = set()
    for part in parts:
        tasks = {(part.suite, task) for task in part.labels["task"]}
        if not seen.isdisjoint(tasks):
            return False
        seen |= tasks
    return True


def _name_by_file(part: SystemRuns, systems_per_file: Counter[Path]) -> str:
    """Returns the shortest name that tells `part` from every other: its file's, or more."""
    label = file_label(part.file)
    if any(file != part.file and file_label(file) == label for file in systems_per_file):
        label = os.path.relpath(part.file)
    if systems_per_file[part.file] > 1:
        return f"{label}/{part.name}"
    return label


def _concatenate(parts: list[SystemRuns]) -> SystemRuns:
    if len(parts) == 1:
        return parts[0]
    lengths = [len(part.labels["task"]) for part in parts]
    return replace(
        parts[0],
        labels=_concatenate_columns([part.labels for part in parts], lengths, blank=None),
        values=_concatenate_columns([part.values for part in parts], lengths, blank=np.nan),
        scores=_concatenate_columns([part.scores for part in parts], lengths, blank=np.nan),
        unmarked=_concatenate_columns([part.unmarked for part in parts], lengths, blank=np.nan),
        fields=_concatenate_columns([part.fields for part in parts], lengths, blank=""),
    )


def _concatenate_columns(
    parts: list[dict[str, Any]], lengths: list[int], *, blank: object
) -> dict[str, Any]:
    """Joins columns by name. A part that lacks a column gets `blank` in each of its rows."""
    names = dict.fromkeys(name for columns in parts for name in columns)
    joined = {}
    for name in names:
        pieces = [
            columns.get(name, np.full(length, blank))
            for columns, length in zip(parts, lengths, strict=True)
        ]
        joined[name] = np.concatenate(pieces)
    return joined
