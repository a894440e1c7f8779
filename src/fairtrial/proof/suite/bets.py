"""A lower bound on the mean gain over fixed tasks, which holds however the pairs were stopped.

Task i has the true mean gain m_i, and the claim is about M, the mean of the m_i over the n tasks.
A pair on task i shows a gain g from -1 to 1. For a center c_i and a stake s_i that are chosen
before the pair is run,

    E[1 + s_i (g - c_i)]  =  1 + s_i (m_i - c_i)  <=  exp(s_i (m_i - c_i)).

There are two ways to add such bets up so that only M is left in the exponent:

- In a *sweep*, each task has one pair, with the same stake s and a center of 0. The exponents add
  up to n s M.
- In a *draw*, task i is picked with chance q_i and gets the stake s_i = s / (n q_i). Averaged over
  the pick, the factor's mean is 1 + s (M - C), where C is the mean of the centers.

So if `total` adds up log(1 + s_i (g - c_i)) and s C, and `exposure` adds up the s, then
exp(total - exposure M) is a nonnegative supermartingale. By Ville's inequality it ever reaches
1 / alpha with chance alpha at most, which gives

    M  >=  (total - log(1 / alpha)) / exposure      at all times, with chance 1 - alpha.

These are the bets of Waudby-Smith and Ramdas (2024), with importance weights and a control variate.
A flaky task is drawn often with a small stake, and a steady one seldom with a large stake. The
centers keep lasting differences between tasks from counting as noise.

The bound would break if a stake or a center depended on its own pair's task or result, if a task
had no chance to be drawn, or if it were read in the middle of a sweep.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats

# Of the wealth, on the worst result of one pair. A single flaky run must not ruin the bettor.
MOST_RISKED = 0.8


class Wager(NamedTuple):
    """The bet on one draw, whichever task it picks."""

    exposure: float
    stakes: Floats
    centers: Floats
    mean_center: float


def wager_on(gap: float, chances: Floats, centers: Floats, variances: Floats) -> Wager:
    """The Kelly bet that the mean gain is `gap` above what is claimed, within `MOST_RISKED`."""
    weights = 1 / (len(chances) * chances)
    variance = float((variances * weights).mean())
    worst_loss = float((weights * (1 + np.maximum(centers, 0))).max())
    exposure = min(gap / variance, MOST_RISKED / worst_loss)
    return Wager(exposure, exposure * weights, centers, float(centers.mean()))


def best_chances(gap: float, centers: Floats, variances: Floats) -> Floats:
    """The chances that prove a `gap` in the fewest pairs.

    That is Neyman's allocation, in proportion to each task's standard deviation, with a smooth
    floor for the steady tasks, whose stakes cannot grow beyond `MOST_RISKED`.
    """
    deviations = np.sqrt(variances)
    for_noise = deviations.mean() * deviations / gap
    for_range = (1 + np.abs(centers)) / MOST_RISKED
    shares = (for_noise**4 + for_range**4) ** 0.25
    return np.asarray(shares / shares.sum(), dtype=np.float64)


class LowerBound:
    """`value` is the highest bound so far, and `log_wealth` the most evidence for M > `claimed`."""

    def __init__(self, claimed: float, alpha: float) -> None:
        self.value = -1.0
        self.log_wealth = 0.0
        self.log_wealth_now = 0.0
        self._claimed = claimed
        self._log_goal = -math.log(alpha)
        self._total = 0.0
        self._exposure = 0.0

    def add_sweep(self, stake: float, gains: Iterable[float]) -> None:
        """`gains` has one for every task."""
        for gain in gains:
            self._total += math.log1p(stake * gain)
            self._exposure += stake
        self._update()

    def add_draw(self, wager: Wager, task: int, gain: float) -> None:
        self._total += math.log1p(wager.stakes[task] * (gain - wager.centers[task]))
        self._total += wager.exposure * wager.mean_center
        self._exposure += wager.exposure
        self._update()

    def _update(self) -> None:
        self.value = max(self.value, (self._total - self._log_goal) / self._exposure)
        self.log_wealth_now = self._total - self._exposure * self._claimed
        self.log_wealth = max(self.log_wealth, self.log_wealth_now)
