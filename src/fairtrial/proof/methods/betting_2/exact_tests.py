"""Exact tests side by side, which count wins and losses as units come.

The test is of whole gains. It is chosen only where the first units had no others, but a fraction
can still come later. That is rounded up or down by a threshold that its place fixes. The thresholds
cover 0 to 1 evenly, in a scattered order, so a gain of 0.3 is a win in at most three places of ten
and a tie in the rest. Rounding therefore never raises the expected total, as rounding to the
nearest would, and a higher gain is never rounded to less.
"""

import math

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints
from fairtrial.proof.methods.betting_2.exact import ExactTest, exact_test

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class ExactTests:
    """A test on the next `units` for each column, ranked by its `z`. At a level of 0 there is none.

    Attributes:
        levels: Each test's chance of error.
    """

    def __init__(self, units: int, *, slack: Floats, levels: Floats, z: Floats) -> None:
        self.levels = levels
        self._units = units if levels.any() else 0
        self._slack = slack
        self._z = z
        scattered = np.arange(self._units) * _GOLDEN_RATIO % 1
        self._thresholds = (scattered.argsort().argsort()[:, np.newaxis] + 1) / self._units

        self._seen = 0
        self._is_open = levels > 0
        self._wins: Ints = np.zeros(len(levels), dtype=np.intp)
        self._losses: Ints = np.zeros(len(levels), dtype=np.intp)
        self._run: Ints = np.zeros(len(levels), dtype=np.intp)  # of units before the first loss
        # On a shorter run, the chance of no loss is above the level even with no wins.
        growth = -np.log1p(-np.clip(slack, 1e-12, 1 - 1e-12))
        self._shortest_run = np.floor(-np.log(np.maximum(levels, 1e-300)) / growth)

    def add(self, gains: Floats) -> Flags:
        """Takes further units, and marks the one on which each test rejects."""
        rejected = np.zeros(gains.shape, dtype=np.bool_)
        seen_before = self._seen
        gains = gains[: self._units - seen_before]
        if not len(gains):
            return rejected
        self._seen += len(gains)
        thresholds = self._thresholds[seen_before : self._seen]
        losses_so_far = self._losses + (gains < thresholds - 1).cumsum(axis=0)
        self._wins += (gains >= thresholds).sum(axis=0)
        self._losses = losses_so_far[-1]
        self._run += (losses_so_far == 0).sum(axis=0)

        settings = np.column_stack([self._slack, self._z])
        for slack, z in np.unique(settings[self._is_open], axis=0).tolist():
            alike = (self._slack == slack) & (self._z == z)
            for run in range(seen_before + 1, int(self._run[alike].max()) + 1):
                could_reject = alike & self._is_open & (self._run >= run)
                could_reject &= run >= self._shortest_run
                if could_reject.any():
                    test = exact_test(self._units, z)
                    p_value = test.p_value(test.run_ranks[run], slack)
                    rejected[run - seen_before - 1] |= could_reject & (p_value <= self.levels)
                    self._is_open &= ~rejected[run - seen_before - 1]
            alike &= self._is_open
            if self._seen == self._units and alike.any():
                test = exact_test(self._units, z)
                ranks = test.rank(self._wins[alike], self._losses[alike])
                rejected[len(gains) - 1, alike] = test.rejects(ranks, slack, self.levels[alike])
        return rejected

    def p_value(self, column: int, slack: float) -> float:
        """The p-value at any `slack`. Until the last unit only the run with no loss counts."""
        test = self._test(column)
        rank = float(test.run_ranks[self._run[column]])
        if self._seen == self._units:
            rank = max(rank, float(test.rank(self._wins[column], self._losses[column])))
        return test.p_value(rank, slack)

    def fewest_rows_to_reject(self) -> Floats:
        """A lower bound on the further units by which each test can reject."""
        rows_left = self._units - self._seen
        by_run = np.where(self._losses == 0, self._shortest_run - self._seen, np.inf)
        return np.where(self._is_open & (rows_left > 0), np.minimum(by_run, rows_left), np.inf)

    def rows_to_reject(self, column: int) -> int | None:
        """The units that are left, if the test would reject with more like those seen."""
        if not self.levels[column] or not 0 < self._seen < self._units:
            return None
        test = self._test(column)
        wins = int(self._wins[column]) * self._units // self._seen
        losses = round(self._losses[column] * self._units / self._seen)
        if test.p_value(float(test.rank(wins, losses)), self._slack[column]) > self.levels[column]:
            return None
        return self._units - self._seen

    def _test(self, column: int) -> ExactTest:
        return exact_test(self._units, float(self._z[column]))
