"""What each candidate is worth: its gain, times the chance that the proof will confirm it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.goal import Goal
from fairtrial.search.race import Sums

Floats = NDArray[np.float64]

# Most configs are worse than one that someone chose to ship. Shrinking towards that belief
# keeps a few lucky tasks from making a leader.
_PRIOR_LOSS, _PRIOR_SPREAD = 0.08, 0.12
_PRIOR_VARIANCE, _PRIOR_TASKS = 0.2, 4
_OPTIMISM = 1.3  # standard errors


class Worths(NamedTuple):
    """One value for each lane."""

    expected: Floats
    optimistic: Floats
    chance: Floats


def worths(sums: Sums, goal: Goal, proof_units: int) -> Worths:
    """The worth of each lane when the proof will have `proof_units` tasks or groups."""
    n = np.maximum(sums.n, 1)
    scatter = np.maximum(sums.dd - sums.d**2 / n, 0)
    variance = (scatter + _PRIOR_VARIANCE * _PRIOR_TASKS) / (sums.n + _PRIOR_TASKS)
    precision = sums.n / variance + _PRIOR_SPREAD**-2
    shift = (sums.d / variance - _PRIOR_LOSS / _PRIOR_SPREAD**2) / precision
    doubt = precision**-0.5
    proof = _Proof(goal.alpha, proof_units)

    chance = proof.chance(shift + goal.margin, variance, doubt)
    hope = proof.chance(shift + goal.margin + _OPTIMISM * doubt, variance, 0 * doubt)
    if goal.minimize is None:
        gain, high = shift, shift + _OPTIMISM * doubt
    else:
        gain, spread, error = _saving(sums)
        high = np.minimum(gain + _OPTIMISM * error, 1)
        chance *= proof.chance(gain, spread, error)
        hope *= proof.chance(high, spread, 0 * error)
    chance[0] = hope[0] = 0  # the baseline is no gain over itself
    return Worths(np.maximum(gain, 0) * chance, np.maximum(high, 0) * hope, chance)


def _saving(sums: Sums) -> tuple[Floats, Floats, Floats]:
    """The share saved, the variance of one task's saving, and the share's standard error."""
    m = np.maximum(sums.m, 1)
    known = sums.b > 0
    b = np.where(known, sums.b, 1)
    ratio = np.where(known, sums.c / b, 1)
    residual = np.maximum(sums.cc - 2 * ratio * sums.cb + ratio**2 * sums.bb, 0)
    spread = np.maximum((sums.cc - 2 * sums.cb + sums.bb) * m / b**2 - (1 - ratio) ** 2, 1e-6)
    return 1 - ratio, spread, np.sqrt(residual) / b


class _Proof(NamedTuple):
    alpha: float
    units: int

    def chance(self, slack: Floats, variance: Floats, doubt: Floats) -> Floats:
        """The chance of proving a claim that holds by `slack`, give or take `doubt`."""
        evidence = math.log(1 / self.alpha) / self.units
        # A bettor's log wealth grows by slack^2 / (2 variance) a task, and by the slack at most.
        needed = np.maximum(np.sqrt(2 * evidence * variance), evidence)
        z = (slack - needed) / np.sqrt(variance / self.units + doubt**2)
        result: Floats = 0.5 + 0.5 * np.tanh(0.7979 * z + 0.0357 * z**3)  # the normal CDF
        return result
