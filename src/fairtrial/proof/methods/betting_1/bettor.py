"""Tests by betting that the mean of bounded values is above zero.

A bettor starts with wealth 1 and stakes a share of it on each value before seeing it. If the mean
is at most zero no such bet is favourable, and by Ville's inequality the wealth ever reaches
1 / alpha with chance alpha at most (Waudby-Smith and Ramdas, "Estimating means of bounded random
variables by betting", the capital process of section 4).

The invariant is that every stake is from 0 to 1, and is chosen from earlier values only. Any such
stakes give a valid test, so `StakeSettings` bears on power and never on validity. A stake that
looked at its own value, or a value below the declared range, would void the guarantee.

Frozen: see the package's docstring.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairtrial.core.arrays import Flags, Floats


@dataclass(frozen=True, kw_only=True)
class StakeSettings:
    """The constants by which stakes are sized. A stake is the share that the worst value takes.

    Attributes:
        boldest: The largest stake, which is used only where the plan calls for it.
        boldest_for_growth: The largest stake that is made for the sake of an early stop.
        prior_spread: The standard deviation assumed before any value, as a share of the range.
        prior_rows: How many values that assumption counts for.
        loss_caution: How much large losses, once seen, lower a stake.
        mean_discount: Standard errors that are taken off the mean before it raises a stake.
        least_gap: The least log wealth to aim for. Unsettled values may leave the true gap wider
            than the known one.
        overtime: The share of the plan that always seems to be left, so the end is not all in.
        reserve_share: Stakes aimed at the end of the plan can leave nothing to go on with. So this
            share of the wealth is kept in a second account, which bets as if the end were far off.
        reserve_horizon: How far off, as a multiple of the plan or of the rows played.
        blocks_to_end: Stakes are held for the distance to the nearer end of the plan, over this.
    """

    boldest: float
    boldest_for_growth: float
    prior_spread: float
    prior_rows: int
    loss_caution: float
    mean_discount: float
    least_gap: float
    overtime: float
    reserve_share: float
    reserve_horizon: float
    blocks_to_end: int


STAKES = StakeSettings(
    boldest=0.98,
    boldest_for_growth=0.75,
    prior_spread=0.15,
    prior_rows=15,
    loss_caution=0.5,
    mean_discount=1.2,
    least_gap=0.3,
    overtime=0.05,
    reserve_share=0.1,
    reserve_horizon=1.5,
    blocks_to_end=8,
)

_NO_GROWTH = 1e-12  # of log wealth on one row
_ROUNDING_ALLOWANCE = 1e-6  # of log wealth


class _PlayedRows(NamedTuple):
    """Rows that have been bet on, and not yet learnt from."""

    scaled: Floats
    log_returns: Floats  # of the main account
    settled: Flags


class Bettor:
    """Any number of tests side by side, each on values from `low` to `high`.

    `low`, `high` and `alpha` broadcast against one row of values. The stakes aim to reach
    1 / alpha within `planned` rows, and the test stays valid past them.

    Attributes:
        target: The log wealth at which each test is won.
        log_wealth: Each test's log wealth after the last row.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        alpha: ArrayLike,
        planned: int,
        stakes: StakeSettings = STAKES,
    ) -> None:
        self.target: Floats = -np.log(np.asarray(alpha, dtype=np.float64))
        self.log_wealth: Floats = np.zeros(())
        self._settings = stakes
        self._planned = planned
        self._scale = _scale(low, high)
        width = np.subtract(high, low, dtype=np.float64)
        self._prior_square = np.where(width > 0, stakes.prior_spread * width * self._scale, 1) ** 2
        largest_stake = max(stakes.boldest, stakes.boldest_for_growth)
        largest_return = largest_stake * np.maximum(high, 0) * self._scale
        self._greatest_growth: Floats = np.maximum(np.log1p(largest_return), _NO_GROWTH)

        self._main_log_wealth = np.log(1 - stakes.reserve_share)
        self._reserve_log_wealth = np.log(stakes.reserve_share)
        self._played = 0
        self._unlearnt: list[_PlayedRows] = []

        # Totals over the settled values, after scaling. Nothing else sizes a stake.
        self._count = np.zeros(())
        self._sum = np.zeros(())
        self._sum_of_squares = np.zeros(())
        self._sum_of_cubed_losses = np.zeros(())
        self._sum_of_log_returns = np.zeros(())
        self._resize_stakes()

    def play(self, values: Floats, settled: Flags | None = None) -> Floats:
        """Bets on each row of `values` in turn, and returns the log wealth after each.

        A value that is not `settled` stands in for one that may be learnt later. It is bet on, but
        sizes no stake. So putting the true value in its place changes no other bet, and if the
        stand-in was no higher, then neither was the wealth. Splitting the rows among several
        calls changes nothing.
        """
        if settled is None:
            one_per_row = (len(values),) + (1,) * (values.ndim - 1)
            settled = np.ones(one_per_row, dtype=np.bool_)
        log_wealth = np.empty(values.shape)
        start = 0
        while start < len(values):
            stop = min(len(values), start + self._next_resize - self._played)
            log_wealth[start:stop] = self._play_block(values[start:stop], settled[start:stop])
            self.log_wealth = log_wealth[stop - 1].copy()
            if self._played == self._next_resize:
                self._learn()
                self._resize_stakes()
            start = stop
        return log_wealth

    def fewest_rows_to_win(self) -> Floats:
        """A lower bound on the further rows after which each test's wealth can be at its target."""
        gap = self.target - self.log_wealth - _ROUNDING_ALLOWANCE
        return gap / self._greatest_growth

    def _play_block(self, values: Floats, settled: Flags) -> Floats:
        """Bets on rows for which the stakes stay the same."""
        scaled = values * self._scale
        main_returns = np.log1p(self._main_stake * scaled)
        reserve_returns = np.log1p(self._reserve_stake * scaled)
        main = _running_total(self._main_log_wealth, main_returns)
        reserve = _running_total(self._reserve_log_wealth, reserve_returns)
        self._main_log_wealth = main[-1]
        self._reserve_log_wealth = reserve[-1]
        self._unlearnt.append(_PlayedRows(scaled, main_returns, settled))
        self._played += len(values)
        return np.logaddexp(main, reserve)

    def _learn(self) -> None:
        """Adds the settled values since the last change of stakes to the totals."""
        if len(self._unlearnt) == 1:
            scaled, log_returns, settled = self._unlearnt[0]
        else:
            scaled = np.concatenate([rows.scaled for rows in self._unlearnt])
            log_returns = np.concatenate([rows.log_returns for rows in self._unlearnt])
            settled = np.concatenate([rows.settled for rows in self._unlearnt])
        self._unlearnt = []
        if not settled.all():
            scaled = scaled * settled
            log_returns = log_returns * settled
        squares = scaled * scaled
        negative_cubes = squares * np.minimum(scaled, 0)
        self._count = self._count + settled.sum(axis=0)
        self._sum = self._sum + scaled.sum(axis=0)
        self._sum_of_squares = self._sum_of_squares + squares.sum(axis=0)
        self._sum_of_cubed_losses = self._sum_of_cubed_losses - negative_cubes.sum(axis=0)
        self._sum_of_log_returns = self._sum_of_log_returns + log_returns.sum(axis=0)

    def _resize_stakes(self) -> None:
        settings = self._settings
        played = self._played
        planned = self._planned

        # A pace is the log wealth that an account must gain on each row to win in time.
        reserve_pace = self.target / (settings.reserve_horizon * max(played, planned))
        if played < planned:
            rows_left = max(planned - played, settings.overtime * planned)
            gap = np.maximum(self.target - self._sum_of_log_returns, settings.least_gap)
            main_pace = gap / rows_left
        else:
            rows_left = played
            main_pace = reserve_pace

        count = self._count + settings.prior_rows
        mean_square = (self._sum_of_squares + settings.prior_rows * self._prior_square) / count
        # The stake that grows fastest (Waudby-Smith and Ramdas's aGRAPA) stops a clear case early.
        cautious_mean = self._sum / count - settings.mean_discount * np.sqrt(mean_square / count)
        growth_stake = np.minimum(cautious_mean / mean_square, settings.boldest_for_growth)

        def stake_for(pace: Floats) -> Floats:
            # The stake likeliest to keep that pace: the fixed-horizon bet of Waudby-Smith and
            # Ramdas, aimed afresh as in Voracek and Orabona, "STaR-Bets".
            aimed = np.sqrt(2 * pace / mean_square)
            # That takes log(1 + x) for x - x^2 / 2, which makes too little of a large loss.
            skew = settings.loss_caution * aimed * self._sum_of_cubed_losses / (count * mean_square)
            aimed = np.minimum(aimed / (1 + skew), settings.boldest)
            return np.asarray(np.maximum(aimed, growth_stake))

        self._main_stake = stake_for(main_pace)
        self._reserve_stake = stake_for(reserve_pace)
        # Stakes change most at the start and at the end of the plan. In between they are held
        # for a block of rows, so that a million rows take a few hundred steps.
        rows_to_nearer_end = int(min(played, rows_left))
        self._next_resize = played + max(1, rows_to_nearer_end // settings.blocks_to_end)


def rows_to_win(
    values: Floats, low: float, high: float, gap: float, stakes: StakeSettings = STAKES
) -> int | None:
    """Estimates how many more rows like `values` add `gap` to the log wealth, if any number do."""
    if not len(values) or values.mean() <= 0:
        return None
    scaled = values * _scale(low, high)
    best_stake = min(float(scaled.mean() / (scaled * scaled).mean()), stakes.boldest_for_growth)
    # That stake rests on an approximation, which is too bold where losses are large.
    growth = max(
        float(np.log1p(best_stake * share * scaled).mean()) for share in (1, 0.7, 0.3, 0.1)
    )
    if growth <= _NO_GROWTH:
        return None
    return math.ceil(gap / growth)


def _running_total(start: Floats, log_returns: Floats) -> Floats:
    """The log wealth after each row, summed in an order that no split of the rows changes."""
    totals = log_returns.copy()
    totals[0] += start
    if len(totals) > 1:
        totals.cumsum(axis=0, out=totals)
    return totals


def _scale(low: ArrayLike, high: ArrayLike) -> Floats:
    """The factor that makes the worst value -1. Values that can hardly lose get a finite one."""
    worst_loss = np.maximum(np.negative(low), 0.01 * np.subtract(high, low))
    return 1 / np.where(worst_loss > 0, worst_loss, 1.0)
