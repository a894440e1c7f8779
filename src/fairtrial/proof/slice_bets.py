"""Tests by betting whether one slice lost more than the margin, and whether it lost less.

A bettor who stakes a fixed share of their wealth on every unit's loss beyond the margin cannot
expect to gain if the mean loss is within it. By Ville's inequality their wealth then ever reaches
1 / alpha with chance alpha at most, so the test is valid at any sample size and stopping time
(Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting").

A slice may have only 30 units, which is too few to learn a stake from. So the wealth is divided
among a few constant stakes beforehand. Most goes to the boldest, which proves a collapse soonest,
and the timid ones find a small loss in a large slice. With constant stakes the wealth rises with
every value, so a run that is counted at its best for the candidate can never prove harm.

This module is FROZEN, like a method: `verify` derives stored slices again with it.
"""

import math
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats

_STAKES = np.array([0.9, 0.6, 0.3, 0.1, 0.02])  # the share that the worst value would take
_LOG_SHARES = np.log([0.7, 0.15, 0.09, 0.045, 0.015])  # of the wealth, for each stake

# The wealth is read after each of the first units, and then once in a block, which is far faster
# on a large slice. Reading it less often can only miss a peak.
_UNITS_READ_SINGLY = 1024
_BLOCK = 64
_LEAST_RANGE = 0.01  # keeps the bet finite at a margin of 1


class Wealth(NamedTuple):
    """How a bet stands, as logarithms."""

    peak: float
    by_stake: Floats  # after the last unit

    @property
    def last(self) -> float:
        return float(np.logaddexp.reduce(self.by_stake))

    def after(self, outcome: float, units: float) -> "Wealth":
        """The wealth after further `units`, all with the same outcome."""
        by_stake = self.by_stake + units * np.log1p(_STAKES * outcome)
        return Wealth(max(self.peak, float(np.logaddexp.reduce(by_stake))), by_stake)

    def wins_at(self, alpha: float) -> bool:
        return self.peak >= -math.log(alpha)


def harm_outcomes(gains: Floats, margin: float) -> Floats:
    """What the bet on a loss beyond the margin returns on each gain. It is at least -1."""
    return -(gains + margin) / (1 + margin)


def safety_outcomes(gains: Floats, margin: float) -> Floats:
    """What the bet on a loss within the margin returns on each gain. It is at least -1."""
    return (gains + margin) / max(1 - margin, _LEAST_RANGE)


def bet_on(outcomes: Floats) -> Wealth:
    """Bets that the mean of `outcomes` is above zero, on each in turn."""
    if not len(outcomes):
        return Wealth(0.0, _LOG_SHARES)
    head, tail = outcomes[:_UNITS_READ_SINGLY], outcomes[_UNITS_READ_SINGLY:]
    log_returns = np.log1p(np.outer(head, _STAKES))
    if len(tail):
        blocks = np.pad(tail, (0, -len(tail) % _BLOCK)).reshape(-1, _BLOCK)
        block_returns = [(1 + stake * blocks).prod(axis=1) for stake in _STAKES]
        log_returns = np.concatenate([log_returns, np.log(block_returns).T])
    by_stake = _LOG_SHARES + log_returns.cumsum(axis=0)
    peak = float(np.logaddexp.reduce(by_stake, axis=1).max())
    return Wealth(max(peak, 0.0), by_stake[-1])


def could_show_severe_loss(units: int, *, margin: float, alpha: float) -> bool:
    """Whether harm would be proven if half of `units` were lost outright, and the rest tied."""
    lost, tied = harm_outcomes(np.array([-1.0, 0.0]), margin)
    return Wealth(0.0, _LOG_SHARES).after(tied, units / 2).after(lost, units / 2).wins_at(alpha)
