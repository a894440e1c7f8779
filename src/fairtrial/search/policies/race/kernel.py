"""How similar two configs are, from their fields alone.

A config is encoded as a point with one coordinate for each field. The kernel is a product over the
d fields in which the points differ at all:

    k(x, y) = product over fields f of  c + (1 - c) exp(-((x_f - y_f) / length scale)^2 / 2)

Multiplied out, that is a sum over all subsets of the fields, so fields count both alone and
together (an ANOVA kernel). The constant c is set so that c^d is `_MIN_CORRELATION`. Categories get
codes so far apart that their factor is 1 if they are equal and c if they are not.

What no dimension of the space covers, such as a prompt, is left out. `text_code` stands for it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fairtrial.core.address import canonical
from fairtrial.core.arrays import Floats
from fairtrial.core.records.search import Problem
from fairtrial.core.space import Dump, Range, diff
from fairtrial.core.space.dumps import value_at

_LENGTH_SCALE = 0.17  # as a share of a numeric field's range
_MIN_CORRELATION = 1e-4  # between configs that differ in every field
_MIN_FIELDS = 3  # d is at least this, so that in a small space no one field decides everything
_CATEGORY_SPACING = 10.0  # between the codes of categories; numbers lie between 0 and 1
_MAX_DISTANCE = 3  # distances are cut here, since exp is slow where it underflows


class _EncodedField(NamedTuple):
    path: str
    range: Range | None
    numeric_choices: list[float]  # in rising order


class Kernel:
    """Encodes configs as points, and gives the correlation between points."""

    def __init__(self, problem: Problem) -> None:
        self._baseline = problem.baseline
        self._fields = [
            _EncodedField(
                path=dimension["path"],
                range=Range(*dimension["range"]) if dimension["range"] else None,
                numeric_choices=sorted(filter(_is_number, dimension["choices"])),
            )
            for dimension in problem.dimensions
        ]
        self._paths = {field.path for field in self._fields}
        self._codes: dict[str, float] = {}

    def encode(self, config: Dump) -> list[float]:
        """The config's point."""
        return [self._coordinate(field, value_at(config, field.path)) for field in self._fields]

    def text_code(self, config: Dump) -> float:
        """Equal for configs that are equal outside the dimensions of the space."""
        other_changes = [
            (path, old, new)
            for path, old, new in diff(self._baseline, config)
            if path not in self._paths
        ]
        return self._category_code(other_changes)

    def correlation(self, rows: Floats, columns: Floats) -> Floats:
        """The kernel matrix between two sets of points."""
        varied_fields = np.flatnonzero(np.ptp(np.concatenate([rows, columns]), axis=0))
        floor = _MIN_CORRELATION ** (1 / max(len(varied_fields), _MIN_FIELDS))
        matrix = np.ones((len(rows), len(columns)))
        for field in varied_fields:
            # A field has few distinct values, and the factor is computed once for each.
            values, inverse = np.unique(rows[:, field], return_inverse=True)
            distances = np.minimum(np.abs(values[:, None] - columns[:, field]), _MAX_DISTANCE)
            scaled = distances / _LENGTH_SCALE
            matrix *= (floor + (1 - floor) * np.exp(-0.5 * scaled**2))[inverse]
        return matrix

    def _coordinate(self, field: _EncodedField, value: Any) -> float:
        if _is_number(value):
            if field.range:
                return field.range.share(value)
            choices = field.numeric_choices
            if value in choices and len(choices) > 2:
                return choices.index(value) / (len(choices) - 1)
        if isinstance(value, Mapping):
            # A nested model is told by its keys. Its own fields have coordinates of their own.
            return self._category_code(sorted(value))
        return self._category_code(value)

    def _category_code(self, value: object) -> float:
        next_code = _CATEGORY_SPACING * (len(self._codes) + 1)
        return self._codes.setdefault(canonical(value), next_code)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)  # isinstance would take a bool too
