"""Finds the columns of recorded runs that describe the task, and the slices that they give.

A results file mixes what was asked, such as a language, with what came of it, such as an error.
Slicing by the second kind would pick tasks by their results, and find harm where there is none. So
a column counts as the task's only if both systems have it and all of a task's scored runs agree in
it. A column that the user names is taken at their word, and its blank cells are filled from the
task's other runs.
"""

from collections.abc import Sequence

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.slice_fields import SliceValue, check_named_column, slices_of_columns
from fairtrial.engine.recorded.pair import RecordedPair
from fairtrial.readers.columns import normalized
from fairtrial.readers.systems import LabelColumn


def task_fields(pair: RecordedPair) -> dict[str, LabelColumn]:
    """Every task's value, in each column that describes the task."""
    baseline_quality, candidate_quality = pair.qualities()
    both_scored = ~np.isnan(baseline_quality + candidate_quality)
    fields = {}
    for name, field in pair.baseline.fields.items():
        other = pair.candidate.fields.get(name)
        if other is None or field.varies or other.varies:
            continue
        baseline, candidate = pair.field_values(name)
        if (baseline[both_scored] == candidate[both_scored]).all():
            takes_candidate = np.isnan(baseline_quality) & (candidate != "")
            fields[name] = np.where(takes_candidate, candidate, baseline)
    return fields


def slice_values(
    pair: RecordedPair, fields: dict[str, LabelColumn], named: Sequence[str], group_by: str | None
) -> dict[str, list[SliceValue]]:
    """Every task's value in the `named` columns, and in those of `fields` with a few values."""
    # Sliced by its group, a task would be in a slice of one unit, which can show nothing.
    group = normalized(group_by or "")
    columns = {name: fields[name].tolist() for name in fields if normalized(name) != group}
    for name in named:
        columns[name] = _named_column(pair, name).tolist()
        check_named_column(name, columns[name])
    return slices_of_columns(columns, named)


def _named_column(pair: RecordedPair, name: str) -> LabelColumn:
    for system in (pair.baseline, pair.candidate):
        if name in system.fields and (clash := system.fields[name].clash):
            raise _two_values(name, *clash)
    baseline, candidate = pair.field_values(name)
    differs = (baseline != candidate) & (baseline != "") & (candidate != "")
    if differs.any():
        position = int(differs.argmax())
        raise _two_values(name, pair.tasks[position], baseline[position], candidate[position])
    values = np.where(baseline != "", baseline, candidate)
    if (values == "").all():
        raise InputError(
            f"slices names {name!r}, but no run of {pair.baseline.summary.name!r} or "
            f"{pair.candidate.summary.name!r} has a value in that column. Fill it in."
        )
    return values


def _two_values(name: str, task: str, first: object, second: object) -> InputError:
    return InputError(
        f"The tasks cannot be sliced by {name!r}: task {task!r:.80} has both {first!r:.60} and "
        f"{second!r:.60} there. Slice by a column that describes the task, and is the same in all "
        "of its runs."
    )
