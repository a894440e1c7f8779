"""Confidence sequences for a bounded mean: intervals that hold at every sample size at once.

A mean is ruled out once betting against it has made 1 / alpha (Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting", theorem 1). The wealth is spread evenly
over a few constant stakes, so an interval does not depend on the order of the values, and is
about as tight after an early stop as at the end of the plan.

Frozen: see the package's docstring.
"""

import math

import numpy as np

from fairtrial.core.arrays import Floats

_LARGEST_STAKE = 0.9
_BINS = 4096
_BISECTIONS = 30


def interval(
    least: Floats, most: Floats, low: float, high: float, *, level: float, planned: int
) -> tuple[float, float]:
    """Bounds the mean of values from `low` to `high`, each between its `least` and its `most`."""
    width = high - low
    if width <= 0 or not len(least):
        return low, high
    alpha = (1 - level) / 2
    # The best stake on n values is of the order of 1 / sqrt(n), so the stakes halve down to that.
    halvings = math.ceil(math.log2(planned) / 2)
    stakes = _LARGEST_STAKE * 0.5 ** np.arange(1 + halvings)
    return (
        low + width * _lower_bound((least - low) / width, stakes, alpha),
        high - width * _lower_bound((high - most) / width, stakes, alpha),
    )


def _lower_bound(values: Floats, stakes: Floats, alpha: float) -> float:
    """Finds the highest mean that is ruled out from below, for values from 0 to 1."""
    points, weights = _binned(values)
    target = math.log(len(stakes) / alpha)
    ruled_out = 0.0
    plausible = float(values.mean())
    if plausible <= 1e-12:
        return 0.0
    # The wealth falls as the mean that is bet against rises, so bisection finds the boundary.
    for _ in range(_BISECTIONS):
        mean = (ruled_out + plausible) / 2
        log_wealth = np.log1p(np.outer(stakes, points / mean - 1)) @ weights
        if np.logaddexp.reduce(log_wealth) >= target:
            ruled_out = mean
        else:
            plausible = mean
    return ruled_out


def _binned(values: Floats) -> tuple[Floats, Floats]:
    """Shares each value between the two grid points around it, keeping its mean.

    Log wealth is concave in a value, so this can only lower it, and widen the interval.
    """
    positions = np.clip(values, 0, 1) * _BINS
    point_below = np.minimum(positions.astype(np.intp), _BINS - 1)
    share_above = positions - point_below
    weights_below = np.bincount(point_below, weights=1 - share_above, minlength=_BINS + 1)
    weights_above = np.bincount(point_below + 1, weights=share_above, minlength=_BINS + 1)
    weights = weights_below + weights_above
    used = np.flatnonzero(weights)
    return used / _BINS, weights[used].astype(np.float64)
