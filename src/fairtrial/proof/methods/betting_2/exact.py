"""An exact unconditional test of a mean gain, on tasks that are each won, tied or lost.

The outcomes, which are pairs of wins and losses, are ranked by an approximate lower confidence
limit. The p-value is the chance of an outcome that ranks as high as the observed one, when the mean
gain is `-slack` and the rate of disagreement is the least favourable one (Barnard's test, in the
form of Buehler's confidence limits; see Lloyd and Moldovan, "Exact one-sided confidence limits for
the difference between two correlated proportions").

A long run of tasks with no loss, from the first on, has a rank of its own, and an outcome has the
higher of its two ranks. So a candidate that never loses can pass before the last task. That costs
little, since most outcomes that begin so would have ranked high anyway.

The ranking bears on power, and never on validity. It does not depend on `slack`, and a better task
never lowers a rank. So the p-value falls as `slack` or any gain rises, which makes the least slack
that is proven a confidence bound, and makes it safe to count a missing run at its worst.
"""

import math
from functools import lru_cache

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints

_FIXED_POINT_STEPS = 6  # each goes half way, since a whole step can swing back and forth
# A run with no loss is ranked at a share of the level, which is smaller where it costs more power.
_MOST_RUN_SHARE = 0.35
_RUN_SHARE_TIMES_UNITS = 36
_TINY = 1e-300  # so that a rate of 0 has a logarithm
# The rates of disagreement that are tried, as shares of those possible. They are evenly spaced in
# standard errors, so closely that the largest chance is missed by a thousandth of itself or so.
_RATES = np.sin(np.linspace(0, np.pi / 2, 192))[:, np.newaxis] ** 2


class ExactTest:
    """The test on a fixed number of units, ranked by a limit that is `z` standard errors down.

    It is strongest at the level that `z` stands for, and much weaker at half that level.
    """

    def __init__(self, units: int, z: float) -> None:
        self.units = units
        self._log_factorials = np.array([math.lgamma(count + 1) for count in range(units + 2)])
        self._ranks = _ranks(units, z)
        # The exact limit of a rate that was 0 in so many trials. A run of none ranks lowest.
        run_share = min(_RUN_SHARE_TIMES_UNITS / units, _MOST_RUN_SHARE)
        run_level = run_share * math.erfc(z / math.sqrt(2)) / 2
        self.run_ranks = np.append(-np.inf, run_level ** (1 / np.arange(1, units + 1)) - 1)

    def rank(self, wins: Ints | int, losses: Ints | int) -> Floats:
        """The rank of each outcome. Higher is better for the candidate."""
        return np.asarray(self._ranks[np.add(wins, losses), losses])

    def p_value(self, rank: float, slack: float) -> float:
        """The greatest chance of `rank` or higher, if the mean gain is `-slack` or lower."""
        if abs(slack) >= 1 or rank == -np.inf:
            return float(slack < 1 or rank <= self.rank(0, self.units))
        disagreement = abs(slack) + (1 - abs(slack)) * _RATES
        loss_share = (1 + slack / np.maximum(disagreement, _TINY)) / 2
        counts = np.arange(self.units + 1)
        most_losses = (self._ranks >= rank).sum(axis=1) - 1  # for each count of disagreements

        # The chance of so few losses, by count. One more disagreement either raises the number that
        # is allowed, and adds the outcomes at the new edge, or takes away some at the old edge.
        is_raised = np.diff(most_losses) > 0
        at_edge = self._binomial(most_losses[1:], counts[:-1], loss_share)
        steps = at_edge * (is_raised - loss_share)
        few_enough = (most_losses[0] >= 0) + np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))

        def chance_on(units: int) -> Floats:
            by_count = self._binomial(counts[: units + 1], units, disagreement)
            return np.asarray((by_count * few_enough[:, : units + 1]).sum(axis=1))

        chances = chance_on(self.units)
        run = int(self.run_ranks.searchsorted(rank))
        if run <= self.units:
            # Add the outcomes that only their run ranks so high. To take the run for all ties can
            # only overstate their chance.
            no_loss = np.maximum(1 - disagreement * loss_share, 0)[:, 0] ** run
            chances += no_loss * (1 - chance_on(self.units - run))
        return float(np.clip(chances.max(), 0, 1))

    def rejects(self, ranks: Floats, slack: float, levels: Floats) -> Flags:
        """Whether the p-value of each rank is within its level. Few p-values need working out."""
        rejected = np.zeros(len(ranks), dtype=np.bool_)
        undecided = levels > 0
        while undecided.any():
            open_ranks = np.sort(ranks[undecided])
            rank = float(open_ranks[len(open_ranks) // 2])
            is_within = self.p_value(rank, slack) <= levels
            rejected |= undecided & is_within & (ranks >= rank)
            undecided &= np.where(is_within, ranks < rank, ranks > rank)
        return rejected

    def _binomial(self, successes: Ints, trials: Ints | int, rate: Floats) -> Floats:
        """The binomial probabilities, with a row for each rate."""
        is_possible = (successes >= 0) & (successes <= trials)
        successes = np.where(is_possible, successes, 0)
        failures = trials - successes
        factorials = self._log_factorials
        log_ways = factorials[trials] - factorials[successes] - factorials[failures]
        log_chance = successes * np.log(np.maximum(rate, _TINY))
        log_chance += failures * np.log(np.maximum(1 - rate, _TINY))
        # Chances too small to matter are cut off, since they are slow to work with.
        return np.asarray(is_possible * np.exp(np.maximum(log_ways + log_chance, -100)))


@lru_cache(maxsize=32)
def exact_test(units: int, z: float) -> ExactTest:
    return ExactTest(units, z)


def _ranks(units: int, z: float) -> Floats:
    """The rank of each outcome, by its number of disagreements and then of losses."""
    disagreements = np.arange(units + 1.0)[:, np.newaxis]
    losses = disagreements.T
    possible_losses = np.minimum(losses, disagreements)
    ranks = _score_limits(disagreements - possible_losses, possible_losses, units, z)
    ranks[losses > disagreements] = -np.inf
    # The approximation is not monotone at the extremes. Raise each outcome to the rank of any
    # worse one: first those with a win less, and then those with a loss more.
    np.maximum.accumulate(ranks, axis=0, out=ranks)
    for count in range(units - 1, -1, -1):
        np.maximum(ranks[count, :-1], ranks[count + 1, 1:], out=ranks[count, :-1])
    return np.asarray(ranks)


def _score_limits(wins: Floats, losses: Floats, units: int, z: float) -> Floats:
    """Approximates the lower limit of the mean gain by the score test, in a few fixed-point steps.

    See Tango, "Equivalence test and confidence interval for the difference in proportions for the
    paired-sample design".
    """
    mean = (wins - losses) / units
    limit = np.maximum(mean - z * np.sqrt(wins + losses + z * z) / units, -1)
    for _ in range(_FIXED_POINT_STEPS):
        # The likeliest rate of losses, if the mean were at the limit, is the root of a quadratic.
        linear = wins + losses - (2 * units - wins + losses) * limit
        discriminant = linear**2 + 8 * units * losses * limit * (1 - limit)
        loss_rate = (linear + np.sqrt(np.maximum(discriminant, 0))) / (4 * units)
        variance = np.maximum(2 * loss_rate + limit * (1 - limit), 0)
        limit = np.maximum((limit + mean - z * np.sqrt(variance / units)) / 2, -1)
    return np.asarray(limit)
