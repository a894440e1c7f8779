"""Checks that a claim on a metric also holds without its caps, by a one-sided t-test.

The t-test has no guarantee on skewed values, so it can only block a pass. It keeps a cap from
hiding the overruns that a proof has seen.
"""

from statistics import NormalDist

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.proof.methods.betting_2.rounds import RunningTotal


class UncappedCheck:
    """Follows the t-test as units come. Further dimensions of the gains are further tests."""

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._units = 0
        self._sum = RunningTotal()
        self._sum_of_squares = RunningTotal()
        self._known_sum = RunningTotal()

    def add(self, worst: Floats, known: Floats) -> Flags:
        """Takes further units, and says whether the check holds after each.

        The test is on the `worst` gains, with unknown values at their worst. The gains of the
        `known` pairs, whose means are the ones that are shown, must add up to a gain too.
        """
        units = self._units + np.arange(1.0, len(worst) + 1).reshape(-1, *[1] * (worst.ndim - 1))
        self._units += len(worst)
        degrees = np.maximum(units - 1, 1)
        mean = self._sum.after_each(worst) / units
        squares = self._sum_of_squares.after_each(worst * worst) - units * mean * mean
        error = np.sqrt(np.maximum(squares, 0) / degrees / units)
        is_significant = (units > 1) & (mean > t_quantile(self._alpha, degrees) * error)
        return np.asarray(is_significant & (self._known_sum.after_each(known) > 0))


def t_quantile(alpha: float, degrees: Floats | float) -> Floats:
    """Student's upper `alpha` quantile, by the series in Abramowitz and Stegun, 26.7.5.

    SciPy has it exactly, but is too slow to import for every assessment.
    """
    z = -NormalDist().inv_cdf(alpha)
    first = (z**3 + z) / 4
    second = (5 * z**5 + 16 * z**3 + 3 * z) / 96
    third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return np.asarray(z + (first + (second + third / degrees) / degrees) / degrees)
