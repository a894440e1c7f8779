"""Tests by betting that a mean gain is above `-slack`, with stakes aimed at the end of the plan.

As in betting/1, wealth starts at 1 and a false claim makes every bet fair at best, so the wealth
ever reaches 1 / alpha with chance alpha at most. It is kept in three accounts:

    main      stakes so as to be at 1 / alpha by the planned last unit, as often as possible
    quick     stakes as if the plan were short, so that a clear case stops early in a long one
    patient   stakes as if the end were far off, so that an open proof can go on

The main account imitates the best test of a fixed size. For normal gains, let p be the chance that
a z-test will reject, given the gains so far and a false claim. Then p / alpha is the wealth of one
who stakes pdf(ppf(p)) / (alpha * sd * sqrt(units left)) on each gain: much when behind, and little
when nearly there. That curve is replaced by a power of p * (1 - p), whose constants were tuned by
simulation. They bear on power, and never on validity.

The invariant is that wealth is MONOTONE: it never falls when `slack` or an unsettled gain is
raised. So the least slack that is proven is a confidence bound, and a run that is retried can only
lead to the wealth that it would have led to at once. Two things keep it so:

- Apart from the account's own wealth, a stake depends on earlier settled gains only, and never on
  `slack`, except that it is cut to what the account can lose.
- With p as the main account's share of its target, the amount staked is such that amount / p never
  rises with p and amount / (1 - p) never falls. Then of two accounts the richer one is no poorer
  after any gain, unless both have reached the target, where the main account stops.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.proof.methods.betting_2.rounds import Rounds, RunningTotal


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The constants by which stakes are sized. Gains are in units of the worst loss.

    Attributes:
        boldness: The factor on the main account's curve.
        curvature: The power of p * (1 - p) in that curve. Above 1 it would not be monotone.
        overshoot: The curve aims at this multiple of the target, so that it gets there early.
        spare_rows: How many rows always seem to be left, so that the last is not all in.
        prior_variance: The variance that is assumed before any gain.
        prior_rows: How many gains that assumption counts for.
        mean_discount: Standard errors that are taken off the mean before it raises a stake.
        most_at_risk: The share of the main account that the worst gain can take.
        most_of_reserve_at_risk: The same for the other accounts.
        quick_share: The quick account's share of the first wealth.
        quick_horizon: The rows in which it aims to win.
        patient_share: The patient account's share.
        patient_horizon: The rows in which it aims to win, as a multiple of the plan or of the rows
            played.
    """

    boldness: float = 0.7
    curvature: float = 0.85
    overshoot: float = 2.0
    spare_rows: float = 1.0
    prior_variance: float = 0.1
    prior_rows: float = 15
    mean_discount: float = 1.2
    most_at_risk: float = 0.995
    most_of_reserve_at_risk: float = 0.9
    quick_share: float = 0.045
    quick_horizon: int = 200
    patient_share: float = 0.02
    patient_horizon: float = 2.5


STRATEGY = Strategy()

_LEAST_LOSS = 0.01  # that a stake allows for, where the slack leaves hardly any
_LEAST_WEALTH = 1e-300  # so that an empty account has a logarithm
_MOST_FOR_GROWTH = 0.75  # of a stake that follows the mean so far
_ROUNDING_ALLOWANCE = 1e-6  # of log wealth


class RoundStakes(NamedTuple):
    """The parts of each round's stakes that depend on no account's wealth."""

    curve_scale: Floats
    least: Floats
    quick: Floats
    patient: Floats


class HorizonBettor:
    """Any number of tests side by side, on gains of at least -1. `slack` broadcasts against a row.

    Attributes:
        target: The log wealth at which a test is won.
        log_wealth: Each test's log wealth after the last round.
    """

    def __init__(
        self, slack: Floats, *, alpha: float, planned: int, strategy: Strategy = STRATEGY
    ) -> None:
        self.target = -math.log(alpha)
        self.log_wealth: Floats = np.zeros(())
        self._strategy = strategy
        self._planned = planned
        self._slack = slack
        self._all_in = 1 / np.maximum(1 - slack, _LEAST_LOSS)  # the stake that risks everything

        main_share = 1 - strategy.quick_share - strategy.patient_share
        self._main: Floats = np.asarray(alpha * main_share)  # as a share of the target
        self._main_overtime = RunningTotal()
        self._quick = RunningTotal()
        self._patient = RunningTotal()

    def play(self, rounds: Rounds) -> Floats:
        """Bets on each round in turn, and returns the log wealth after each."""
        strategy = self._strategy
        stakes = self._stakes(rounds)
        outcomes = rounds.total + self._slack * rounds.tested
        all_in = self._all_in / (rounds.end - rounds.start)[:, np.newaxis]

        most = strategy.most_of_reserve_at_risk * all_in
        quick = self._quick.after_each(np.log1p(np.minimum(stakes.quick, most) * outcomes))
        patient_returns = np.log1p(np.minimum(stakes.patient, most) * outcomes)
        patient = self._patient.after_each(patient_returns)

        in_plan = int((rounds.end <= self._planned).sum())
        main = self._play_main(outcomes, stakes, strategy.most_at_risk * all_in, in_plan)
        main = np.log(np.maximum(main, _LEAST_WEALTH)) + self.target
        # Past the plan, what is left in the main account follows the patient one.
        main[in_plan:] += self._main_overtime.after_each(patient_returns[in_plan:])

        reserves = np.logaddexp(
            quick + math.log(strategy.quick_share), patient + math.log(strategy.patient_share)
        )
        log_wealth: Floats = np.logaddexp(main, reserves)
        if len(log_wealth):
            self.log_wealth = log_wealth[-1].copy()
        return log_wealth

    def withdraw(self, tests: Flags) -> Floats:
        """Empties the main account of `tests`, and returns what it held as a share of the target.

        That share is a chance of error, which another test of the later rows may then use.
        """
        withdrawn = np.where(tests, self._main, 0.0)
        self._main = np.where(tests, 0.0, self._main)
        return withdrawn

    def fewest_rows_to_win(self, best_gain: Floats) -> Floats:
        """A lower bound on the rows after the last round by which each test can be won."""
        best_return = self._all_in * np.maximum(best_gain + self._slack, 1e-12)
        gap = self.target - self.log_wealth - _ROUNDING_ALLOWANCE
        return np.asarray(gap / np.log1p(best_return))

    def _play_main(
        self, outcomes: Floats, stakes: RoundStakes, most: Floats, in_plan: int
    ) -> Floats:
        """Bets on the first `in_plan` rounds, and returns the wealth after each of them all."""
        overshoot, curvature = self._strategy.overshoot, self._strategy.curvature
        wealth = self._main
        if not wealth.any():
            in_plan = 0
        path = np.empty(outcomes.shape)
        for row in range(in_plan):
            aimed = stakes.curve_scale[row] * (wealth * (overshoot - wealth)) ** curvature
            amount = np.minimum(np.maximum(aimed, stakes.least[row] * wealth), most[row] * wealth)
            # Rounding can take more than all of a wealth that has nearly vanished.
            wealth = np.minimum(np.maximum(wealth + (wealth < 1) * amount * outcomes[row], 0), 1)
            path[row] = wealth
        path[in_plan:] = wealth
        self._main = wealth
        return path

    def _stakes(self, rounds: Rounds) -> RoundStakes:
        strategy = self._strategy
        count = rounds.known + strategy.prior_rows
        mean = rounds.known_sum / count
        mean_square = (rounds.known_squares + strategy.prior_rows * strategy.prior_variance) / count
        spread = np.sqrt(mean_square)

        played = rounds.start[:, np.newaxis]
        rows_left = np.maximum(self._planned - played, 1) + strategy.spare_rows
        # The stake that grows fastest with no slack (Waudby-Smith and Ramdas's aGRAPA).
        least = (mean - strategy.mean_discount * spread / np.sqrt(count)) / mean_square
        least = np.minimum(least, _MOST_FOR_GROWTH)
        # Their stake for a fixed horizon of one row.
        aimed = math.sqrt(2 * self.target) / spread
        patient_horizon = strategy.patient_horizon * np.maximum(played, self._planned)
        return RoundStakes(
            curve_scale=strategy.boldness / (spread * np.sqrt(rows_left)),
            least=least,
            quick=np.maximum(aimed / math.sqrt(strategy.quick_horizon), least),
            patient=np.maximum(aimed / np.sqrt(patient_horizon), least),
        )
