"""Confidence sequences for a bounded mean: intervals that hold at every sample size at once.

A mean is ruled out once betting against it has made 1 / alpha (Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting", theorem 1). The wealth is spread evenly
over a few constant stakes, so an interval does not depend on the order of the values, and is
about as tight after an early stop as at the end of the plan.
"""

import math

import numpy as np

from fairtrial.core.arrays import Floats

_BINS = 4096
_HALVINGS = 30


def interval(
    least: Floats, most: Floats, low: float, high: float, *, level: float, planned: int
) -> tuple[float, float]:
    """Bounds on the mean of values from `low` to `high`, each between its `least` and `most`."""
    width = high - low
    if width <= 0 or not len(least):
        return low, high
    alpha = (1 - level) / 2
    stakes = 0.9 * 0.5 ** np.arange(1 + math.ceil(math.log2(planned) / 2))
    return (
        low + width * _lower((least - low) / width, stakes, alpha),
        high - width * _lower((high - most) / width, stakes, alpha),
    )


def _lower(values: Floats, stakes: Floats, alpha: float) -> float:
    """The highest mean that is ruled out from below, for values from 0 to 1."""
    points, weights = _binned(values)
    target = math.log(len(stakes) / alpha)
    out, within = 0.0, float(values.mean())
    if within <= 1e-12:
        return 0.0
    for _ in range(_HALVINGS):  # the wealth falls as the mean rises
        mean = (out + within) / 2
        log_wealth = np.log1p(np.outer(stakes, points / mean - 1)) @ weights
        if np.logaddexp.reduce(log_wealth) >= target:
            out = mean
        else:
            within = mean
    return out


def _binned(values: Floats) -> tuple[Floats, Floats]:
    """Each value shared between the two grid points around it, keeping its mean.

    Log wealth is concave in a value, so this can only lower it, and widen the interval.
    """
    places = np.clip(values, 0, 1) * _BINS
    below = np.minimum(places.astype(np.intp), _BINS - 1)
    above = places - below
    weights = np.bincount(below, 1 - above, _BINS + 1) + np.bincount(below + 1, above, _BINS + 1)
    used = np.flatnonzero(weights)
    return used / _BINS, weights[used].astype(np.float64)
