"""Asks which column is the quality, when the one that was guessed does not depend on the system.

A column named `correct` may say whether the answer was right, or hold the right answer. With yes
and no as answers the two look alike, and the second would make any two systems seem equal. What
gives it away is that every run of a task has the same value in it, while other columns differ.
Likewise `success`, if it is always true, may only say that the call returned.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.errors import InputError
from fairtrial.core.records.options import FLOOR
from fairtrial.readers.columns import normalized
from fairtrial.readers.systems import SystemRuns

_MAY_HOLD_THE_ANSWER = ("correct", "result", "outcome", "grade")
_FEW_ANSWERS = 5  # outputs of so few kinds are labels, which a column of answers could be too


def check_quality_is_a_result(
    systems: list[SystemRuns], column: str, claimed: Collection[str]
) -> None:
    """Refuses the guess that `column` is the quality, if another could be so as well."""
    name = normalized(column)
    qualities = [system.values["quality"] for system in systems]
    is_always_true = name == "success" and not any((values < 1).any() for values in qualities)
    if name not in _MAY_HOLD_THE_ANSWER and not is_always_true:
        return
    if len(systems) < 2 or len(qualities[0]) < FLOOR or _depends_on_run(systems, qualities):
        return

    rivals = {
        score: [system.scores.get(score) for system in systems]
        for score in systems[0].scores.keys() - set(claimed)
    }
    if not is_always_true:
        for other in systems[0].unmarked:
            rivals[other] = [system.unmarked.get(other) for system in systems]
        outputs = [system.labels["output"].astype(str) for system in systems if _has_labels(system)]
        if len(outputs) == len(systems):
            rivals["the output"] = list(outputs)
    differing = sorted(rival for rival in rivals if _depends_on_run(systems, rivals[rival]))
    if differing:
        raise InputError(
            f"{systems[0].file}: {column!r} is the same for every system on every task, though "
            f"they differ in {', '.join(differing):.200}. So it may hold the expected answer or a "
            "status, and not the quality. Name the quality's column with --column quality=NAME, "
            f"which may be {column!r}."
        )


def _has_labels(system: SystemRuns) -> bool:
    outputs = system.labels.get("output")
    return outputs is not None and len(set(map(str, outputs))) <= _FEW_ANSWERS


def _depends_on_run(systems: list[SystemRuns], columns: Iterable[NDArray[Any] | None]) -> bool:
    """Says whether some task has two values in the systems' `columns`."""
    pairs: set[tuple[str, object]] = set()
    for system, values in zip(systems, columns, strict=True):
        if values is not None:
            known = ~np.isnan(values) if values.dtype.kind == "f" else values != ""
            pairs.update(zip(system.labels["task"][known], values[known].tolist(), strict=True))
    return len(pairs) > len({task for task, _ in pairs})
