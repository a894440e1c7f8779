"""A mean with its standard error, over units that may hold several tasks."""

import math
from typing import NamedTuple, Self

import numpy as np

from fairtrial.core.arrays import Floats, Ints

FEWEST_UNITS = 8


class SampleMean(NamedTuple):
    """From fewer than `FEWEST_UNITS` units the error is infinite, so that it shows nothing."""

    value: float
    error: float

    @classmethod
    def of(cls, values: Floats, units: Ints) -> Self:
        """Averages the known `values` within each of their `units`, and then over the units."""
        known = ~np.isnan(values)
        if not known.any():
            return cls(math.nan, math.inf)
        counts = np.bincount(units[known])
        totals = np.bincount(units[known], weights=values[known])
        unit_means = totals[counts > 0] / counts[counts > 0]
        error = math.inf
        if len(unit_means) >= FEWEST_UNITS:
            error = float(unit_means.std(ddof=1)) / math.sqrt(len(unit_means))
        return cls(float(unit_means.mean()), error)

    def minus(self, other: "SampleMean") -> "SampleMean":
        """The difference from the mean of an independent sample."""
        return SampleMean(self.value - other.value, math.hypot(self.error, other.error))

    def is_above(self, threshold: float, *, errors: float) -> bool:
        """Whether it is above `threshold` by more than this many standard errors."""
        # Rounding keeps the error of averaging from counting as a difference.
        return round(self.value - errors * self.error - threshold, 12) > 0
