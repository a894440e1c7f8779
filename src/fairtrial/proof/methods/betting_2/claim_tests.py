"""The tests for the claims: bets, and for pass or fail scores an exact test at the end of the plan.

Bets are valid whatever the distribution, and pay for that in power. Where every gain is -1, 0 or 1,
an exact test is stronger. But to choose it because all the gains turned out whole would be wrong:
scores that are almost always 0 or 1 can hide their losses in the rare fractions. So the first ten
units choose, and are bet on like any others. If their scores are all pass or fail, the main account
is emptied, and what it held is the level of an exact test of the remaining planned units. A later
fraction is rounded for that test, without raising its mean. The two smaller accounts go on betting,
so a clear case still stops early, and an open one can go past the plan.

The invariant is that the chances of error add up to alpha. Given the first ten units, a false claim
is proven by the exact test with chance at most the main account's share of its target, and by the
bets with at most the share of the others. Those shares are fair bets, which began at alpha in all.
Both parts are monotone in the slack, so `least_slack` is a confidence bound.
"""

import math
from bisect import bisect_left
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.proof.methods.betting_2.bettor import STRATEGY, HorizonBettor, Strategy
from fairtrial.proof.methods.betting_2.exact_tests import ExactTests
from fairtrial.proof.methods.betting_2.rounds import RoundMaker, Rounds

FIRST_UNITS = 10  # that choose the test
# On a longer plan the exact test adds little power, and bets stop sooner.
_EXACT_PLANS = range(2 * FIRST_UNITS, 401)
_TYPICAL_STAKE = 6.5  # over the root of the planned units, as is the slack
_TYPICAL_SLACK = 0.6
_EXTRA_Z = 0.2  # a ranking that is too bold costs far more power than one that is too cautious
_Z_STEP = 0.2  # few rankings, each of which is worked out once
_STEPS = 10_000  # in a slack of 1
_PROBES = 24  # slacks that are tried side by side in the search for the least
_LEAST_P_VALUE = 1e-12  # below which it is rounding error


class Rows(NamedTuple):
    """Units, with a column for each test. Flags may have a single column for all.

    Attributes:
        gains: In units of the worst loss, so at least -1, with unknown values at their worst.
        settled: Whether the unit may size later stakes and choose the test: see `UnitValues`.
        tested: Whether the unit is bet on. Otherwise it is only learnt from.
        pass_or_fail: Whether the unit is one run of each arm, with scores of 0 or 1.
    """

    gains: Floats
    settled: Flags
    tested: Flags
    pass_or_fail: Flags

    def between(self, start: int, stop: int | None) -> "Rows":
        return Rows(*(values[start:stop] for values in self))  # type: ignore[arg-type]


class ClaimTests:
    """Any number of tests side by side, each that its column's mean gain is above `-slack`.

    Attributes:
        target: The log evidence at which a claim is proven.
    """

    def __init__(
        self, slack: Floats, *, alpha: float, planned: int, strategy: Strategy = STRATEGY
    ) -> None:
        self._slack = slack
        self._alpha = alpha
        self._planned = planned
        self._strategy = strategy
        self._bettor = self._new_bettor(slack, column=None)
        self.target = self._bettor.target
        self._round_maker = RoundMaker(planned, least_slack=slack.min(where=slack > 0, initial=1))
        self._first_rounds: list[Rounds] = []
        self._later_rounds: list[Rounds] = []

        self._has_settled_unit = np.zeros(len(slack), dtype=np.bool_)
        self._is_exact = np.full(len(slack), planned in _EXACT_PLANS)
        self._first_gains: list[Floats] = []
        self._exact: ExactTests | None = None  # until the first units have chosen

    @property
    def shortfall(self) -> Floats:
        """The log wealth that each bet lacks at present."""
        return np.broadcast_to(self.target - self._bettor.log_wealth, self._slack.shape)

    def play(self, rows: Rows) -> Floats:
        """Takes further units, and returns the log evidence at each.

        That is the log wealth, or the target itself at the unit on which the exact test rejects.
        Within a round there is none. Splitting the units among several calls changes nothing.
        """
        first = max(FIRST_UNITS - self._round_maker.played, 0)
        parts = []
        if first:
            parts.append(self._play_first(rows.between(0, first)))
        if len(rows.gains) > first:
            parts.append(self._play_later(rows.between(first, None)))
        return np.concatenate(parts)

    def fewest_rows_to_win(self, best_gain: Floats) -> Floats:
        """A lower bound on the further units by which each claim can be proven."""
        rows = self._bettor.fewest_rows_to_win(best_gain) - self._round_maker.waiting
        if self._exact is None:
            return np.minimum(rows, FIRST_UNITS - self._round_maker.played + 1)
        return np.minimum(rows, self._exact.fewest_rows_to_reject())

    def exact_evidence(self, column: int) -> float:
        """The exact test's level over its p-value, as log evidence. It is 0 if there is none."""
        if self._exact is None or not self._exact.levels[column]:
            return 0.0
        p_value = self._exact.p_value(column, float(self._slack[column]))
        return self.target + math.log(self._exact.levels[column] / max(p_value, _LEAST_P_VALUE))

    def rows_to_exact_win(self, column: int) -> int | None:
        """The units left in the plan, if the exact test would reject with more like those seen."""
        return self._exact.rows_to_reject(column) if self._exact else None

    def least_slack(self, column: int, *, above: float, up_to: float) -> float:
        """The least slack above `above` that the units prove, to four decimals, or else `up_to`."""
        if not self._first_rounds:
            return up_to
        unproven, proven = math.floor(above * _STEPS), math.ceil(up_to * _STEPS)
        while proven - unproven > 1:
            spaced = np.linspace(unproven, proven, _PROBES + 2).round().astype(np.intp)
            edges = np.unique(spaced)
            first_proven = 1 + self._first_proven(column, edges[1:-1] / _STEPS)
            unproven, proven = int(edges[first_proven - 1]), int(edges[first_proven])
        return min(proven / _STEPS, up_to)

    def _new_bettor(self, slack: Floats, column: int | None) -> HorizonBettor:
        """The bettor for all the columns, or for one `column` at several slacks."""
        return HorizonBettor(
            slack, alpha=self._alpha, planned=self._planned, strategy=self._strategy
        )

    def _first_proven(self, column: int, slacks: Floats) -> int:
        """Plays one column again at each of the ascending `slacks`. Counts those not proven."""
        bettor = self._new_bettor(slacks, column)
        peaks = bettor.play(_column_of(self._first_rounds, column)).max(axis=0)
        levels = np.zeros(len(slacks))
        if self._later_rounds:
            levels = bettor.withdraw(self._is_exact[column])
            later = bettor.play(_column_of(self._later_rounds, column))
            peaks = np.maximum(peaks, later.max(axis=0))

        def is_proven(place: int) -> bool:
            if peaks[place] >= self.target:
                return True
            if self._exact is None or not levels[place]:
                return False
            return bool(self._exact.p_value(column, float(slacks[place])) <= levels[place])

        return bisect_left(range(len(slacks)), True, key=is_proven)

    def _play_first(self, rows: Rows) -> Floats:
        self._has_settled_unit |= rows.settled.any(axis=0)
        self._is_exact &= (rows.pass_or_fail | ~rows.settled).all(axis=0)
        self._first_gains.append(rows.gains * rows.settled)
        log_wealth = self._bet(rows, self._first_rounds)
        if self._round_maker.played == FIRST_UNITS:
            self._is_exact &= self._has_settled_unit
            self._exact = ExactTests(
                self._planned - FIRST_UNITS,
                slack=self._slack,
                levels=self._bettor.withdraw(self._is_exact),
                z=_ranking_z(np.concatenate(self._first_gains), self._alpha, self._planned),
            )
        return log_wealth

    def _play_later(self, rows: Rows) -> Floats:
        assert self._exact is not None
        log_evidence = self._bet(rows, self._later_rounds)
        rejected = self._exact.add(rows.gains)
        return np.maximum(log_evidence, self.target, out=log_evidence, where=rejected)

    def _bet(self, rows: Rows, history: list[Rounds]) -> Floats:
        played = self._round_maker.played
        rounds = self._round_maker.add(rows.gains, rows.settled, rows.tested)
        history.append(rounds)
        log_wealth = np.full(rows.gains.shape, -np.inf)
        log_wealth[rounds.end - played - 1] = self._bettor.play(rounds)
        return log_wealth


def _ranking_z(first_gains: Floats, alpha: float, planned: int) -> Floats:
    """The standard errors by which the exact test ranks outcomes, to suit its likely level.

    The level itself depends on the slack and on unsettled gains, and the ranking must not. So this
    goes by what a typical stake would have made of the first gains, at a slack that is typical of
    those that can just be proven.
    """
    stake = min(_TYPICAL_STAKE / math.sqrt(planned), 0.9)
    slack = _TYPICAL_SLACK / math.sqrt(planned)
    growth = np.prod(1 + stake * (np.minimum(first_gains, 1) + slack), axis=0)
    z = -NormalDist().inv_cdf(alpha)
    # That is how fast a normal quantile moves with the logarithm of its level.
    z_at_level = z - np.log(growth) / (z + 0.45) + _EXTRA_Z
    return np.asarray(np.clip(np.round(z_at_level / _Z_STEP) * _Z_STEP, 1, z + 1))


def _column_of(history: list[Rounds], column: int) -> Rounds:
    """All the rounds of one test, in a single column."""
    start, end, *by_test = (np.concatenate(arrays) for arrays in zip(*history, strict=True))
    return Rounds(start, end, *(values[:, column : column + 1] for values in by_test))
