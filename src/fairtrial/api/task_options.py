"""Reads a study's `tasks` and `held_out`, and splits them between search and the proof."""

import os
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.tasks import TaskSet, split_tasks
from fairtrial.core.unlabelled import InputLog, Unlabelled, split_inputs
from fairtrial.readers import read_tasks

Tasks = str | os.PathLike[str] | Iterable[Any]


class Split(NamedTuple):
    tasks: TaskSet
    inputs: InputLog | None = None  # if the proof is on unlabelled inputs
    held_out_share: float | None = None  # if chance made the split


def read_and_split(
    tasks: Tasks | None,
    held_out: Any,
    *,
    folder: Path,
    encoding: str | None,
    group_by: str | None,
) -> Split:
    """`held_out` is a share, tasks of its own, or `Unlabelled`. Paths are taken from `folder`."""

    def read(source: Tasks | None) -> Any:
        return read_tasks(source, base=folder, encoding=encoding)

    if isinstance(held_out, Unlabelled):
        contents = read(held_out.inputs)
        labelled = read(() if tasks is None else tasks)
        return Split(*split_inputs(labelled, contents, held_out, group_by))
    share: Any = held_out if isinstance(held_out, Real) else None
    listed_or_share = read(held_out) if share is None else share
    task_set = split_tasks(read(tasks), held_out=listed_or_share, group_by=group_by)
    return Split(task_set, held_out_share=share)
