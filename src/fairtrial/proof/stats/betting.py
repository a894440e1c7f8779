"""Tests by betting that the mean of bounded values is above zero.

A bettor starts with wealth 1 and stakes a share of it on each value before seeing it. If the mean
is at most zero no such bet is favourable, and by Ville's inequality the wealth ever reaches
1 / alpha with chance alpha at most (Waudby-Smith and Ramdas, "Estimating means of bounded random
variables by betting", the capital process of section 4). That holds for any stakes from 0 to 1
chosen from earlier values, so the constants below bear on power and never on validity.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from fairtrial.core.arrays import Flags, Floats

BOLDEST = 0.98  # the share of wealth that the worst value may take
_STEADY = 0.75  # the same, when the plan does not call for more
_PRIOR_SPREAD, _PRIOR_UNITS = 0.15, 15  # stands in for values not yet seen; a share of the range
_CAUTION = 0.5  # how much large losses, once seen, lower a stake
_DOUBT = 1.2  # standard errors taken off the mean before it raises a stake
_LEAST_GAP = 0.3  # of log wealth: stand-ins may leave the true gap wider than the known one
_OVERTIME = 0.05  # the share of the plan that always seems to be left, so the end is not all in
# Stakes aimed at the end of the plan can leave nothing to go on with. So part of the wealth is
# kept in a second account, which always bets as if the test were far from over.
_RESERVE, _FAR = 0.1, 1.5
_RESIZE = 8  # stakes are held for an eighth of the way to the nearer end of the plan


class Bettor:
    """Any number of tests side by side, each on values from `low` to `high`.

    `low`, `high` and `alpha` broadcast against one row of values. The stakes aim to reach
    1 / alpha within `planned` rows, and the test stays valid past them.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, alpha: ArrayLike, planned: int) -> None:
        width = np.subtract(high, low, dtype=np.float64)
        self._scale = _scale(low, high)
        self._prior = np.where(width > 0, _PRIOR_SPREAD * width * self._scale, 1) ** 2
        self._planned = planned
        self.target: Floats = -np.log(np.asarray(alpha, dtype=np.float64))
        self.log_wealth: Floats = np.zeros(())
        self._accounts = [np.log(1 - _RESERVE), np.log(_RESERVE)]
        self._played = 0
        self._block: list[tuple[Floats, Floats, Flags]] = []
        self._count = self._sum = self._squares = self._cubes = self._gained = np.zeros(())
        self._resize()

    def play(self, values: Floats, settled: Flags | None = None) -> Floats:
        """Bet on each row of `values` in turn, and return the log wealth after each.

        A value that is not `settled` stands in for one that may be learnt later. It is bet on, but
        sizes no stake. So putting the true value in its place changes no other bet, and if the
        stand-in was no higher, then neither was the wealth. Splitting the rows among several
        calls changes nothing.
        """
        path = np.empty(values.shape)
        if settled is None:
            settled = np.ones((len(values),) + (1,) * (values.ndim - 1), dtype=np.bool_)
        start = 0
        while start < len(values):
            stop = min(len(values), start + self._next_resize - self._played)
            scaled = values[start:stop] * self._scale
            gains = [np.log1p(stake * scaled) for stake in self._stakes]
            self._block.append((scaled, gains[0], settled[start:stop]))
            aimed, reserve = map(_running, self._accounts, gains)
            path[start:stop] = np.logaddexp(aimed, reserve)
            self._accounts = [aimed[-1], reserve[-1]]
            self.log_wealth = path[stop - 1].copy()
            self._played += stop - start
            if self._played == self._next_resize:
                self._learn()
                self._resize()
            start = stop
        return path

    def _learn(self) -> None:
        block, self._block = self._block, []
        scaled, gains, settled = (
            block[0] if len(block) == 1 else map(np.concatenate, zip(*block, strict=True))
        )
        if not settled.all():
            scaled, gains = scaled * settled, gains * settled
        self._count = self._count + settled.sum(axis=0)
        self._sum = self._sum + scaled.sum(axis=0)
        squares = scaled * scaled
        self._squares = self._squares + squares.sum(axis=0)
        self._cubes = self._cubes - (squares * np.minimum(scaled, 0)).sum(axis=0)  # of losses
        self._gained = self._gained + gains.sum(axis=0)

    def _resize(self) -> None:
        played, planned = self._played, self._planned
        left = max(planned - played, _OVERTIME * planned) if played < planned else played
        count = self._count + _PRIOR_UNITS
        square = (self._squares + _PRIOR_UNITS * self._prior) / count
        # The stake likeliest to close the gap in the rows that are left: the fixed-horizon bet of
        # Waudby-Smith and Ramdas, aimed afresh as in Voracek and Orabona, "STaR-Bets".
        gap = np.maximum(self.target - self._gained, _LEAST_GAP)
        steady = self.target / (_FAR * max(played, planned))
        paces = (gap / left if played < planned else steady, steady)
        # The stake that grows fastest (their aGRAPA), so that a clear case stops early.
        growing = (self._sum / count - _DOUBT * np.sqrt(square / count)) / square
        self._stakes = []
        for pace in paces:
            aimed = np.sqrt(2 * pace / square)
            # That takes log(1 + x) for x - x^2 / 2, which makes too little of a large loss.
            aimed = aimed / (1 + _CAUTION * aimed * self._cubes / (count * square))
            stake = np.maximum(np.minimum(aimed, BOLDEST), np.minimum(growing, _STEADY))
            self._stakes.append(stake)
        # Stakes change most at the start and at the end of the plan. In between they are held
        # for a block of rows, so that a million rows take a few hundred steps.
        self._next_resize = played + max(1, int(min(played, left)) // _RESIZE)


def _running(start: Floats, gains: Floats) -> Floats:
    """The log wealth after each gain, summed in an order that no split of the rows changes."""
    path = gains.copy()
    path[0] += start
    return path.cumsum(axis=0, out=path) if len(path) > 1 else path


def rows_to_win(values: Floats, low: float, high: float, gap: float) -> int | None:
    """About how many more rows like `values` would add `gap` to the log wealth, if any would."""
    mean = float(values.mean()) if len(values) else 0.0
    if mean <= 0:
        return None
    scaled = values * _scale(low, high)
    best = min(float(scaled.mean() / (scaled * scaled).mean()), _STEADY)
    growth = max(float(np.log1p(best * share * scaled).mean()) for share in (1, 0.7, 0.3, 0.1))
    return math.ceil(gap / growth) if growth > 1e-12 else None


def _scale(low: ArrayLike, high: ArrayLike) -> Floats:
    """What makes the worst value -1. Values that can hardly lose still get a finite stake."""
    loss = np.maximum(np.negative(low), 0.01 * np.subtract(high, low))
    return 1 / np.where(loss > 0, loss, 1.0)
