"""How alike two configs are, from their fields alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.address import canonical
from fairtrial.core.records.search import Problem
from fairtrial.core.space import Dump, Range, diff
from fairtrial.core.space.dumps import value_at

Floats = NDArray[np.float64]

_REACH = 0.3  # of a numeric field's range, over which configs stay alike
_APART = 0.05  # the likeness of configs that differ in every field


class Kernel:
    """A config is a point: one coordinate a field, in [0, 1] for a number and else 10 apart."""

    def __init__(self, problem: Problem) -> None:
        self._baseline = problem.baseline
        self._paths = [each["path"] for each in problem.dimensions]
        self._ranges = [each["range"] and Range(*each["range"]) for each in problem.dimensions]
        self._ordered = [
            sorted(choice for choice in each["choices"] if _is_number(choice))
            for each in problem.dimensions
        ]
        self._codes: dict[str, float] = {}

    def point(self, config: Dump) -> list[float]:
        """The last coordinate stands for all that is no dimension, such as free text."""
        point = []
        for path, numbers, ordered in zip(self._paths, self._ranges, self._ordered, strict=True):
            value = value_at(config, path)
            if _is_number(value) and numbers:
                point.append(numbers.share(value))
            elif _is_number(value) and value in ordered and len(ordered) > 2:
                point.append(ordered.index(value) / (len(ordered) - 1))
            else:
                point.append(self._code(sorted(value) if isinstance(value, Mapping) else value))
        rest = [each for each in diff(self._baseline, config) if each[0] not in self._paths]
        return [*point, self._code(rest)]

    def between(self, rows: Floats, columns: Floats) -> Floats:
        """Each field that differs takes a share away, so that fields count alone and together."""
        varied = np.flatnonzero(np.ptp(np.concatenate([rows, columns]), axis=0))
        least = _APART ** (1 / max(len(varied), 3))
        alike = np.ones((len(rows), len(columns)))
        for field in varied:
            values, places = np.unique(rows[:, field], return_inverse=True)
            gaps = np.minimum(np.abs(values[:, None] - columns[:, field]), 3) / _REACH
            alike *= (least + (1 - least) * np.exp(-0.5 * gaps**2))[places]
        return alike

    def _code(self, value: object) -> float:
        return self._codes.setdefault(canonical(value), 10.0 * (len(self._codes) + 1))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
