"""What a candidate is worth: its gain, times the chance that the proof will confirm it.

Let d be a config's true change in a score, and Phi the normal distribution function. A proof on n
units estimates d with the standard error e = sqrt(task variance / n), and succeeds half the time
when d + margin equals a slack that the method of proof supplies. If d is N(m, s^2), then

    P(the claim is proven) = Phi((m + margin - slack) / sqrt(e^2 + s^2))

A claim on a metric has the same form, and the claims are taken to be independent. The gain is the
saving when a metric is minimized, and otherwise the rise in quality.

A proof that does not pass can still earn a safe share of traffic. The chance that this share is at
least a half is the same formula with twice the margin on quality. It counts for a little, and so
decides between candidates where no pass is likely.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Goal
from fairtrial.search.policies.race.estimates import Estimates
from fairtrial.search.policies.seam import ProofPower

_SHARE_WEIGHT = 0.05  # of a safe share of a half, where a pass has the rest
_CAUTION = 0.5  # standard deviations taken off each score, against the winner's curse


class Valuation(NamedTuple):
    """The value of each config."""

    worth: Floats
    chance: Floats  # of a pass
    share_chance: Floats  # of a pass, or of a safe share of at least a half


class Valuer:
    """Values configs for one proof. `metric_means` are the baseline's, in `metrics`' order."""

    def __init__(
        self, goal: Goal, power: ProofPower, units: int, metrics: list[str], metric_means: Floats
    ) -> None:
        self._goal = goal
        self._power = power
        self._units = units
        self._margins = np.array([goal.margin, *goal.margins.values()])
        # Each claim on a metric: its column, and the share of the baseline's to stay below.
        self._limits = [(metrics.index(name), 1 + rise) for name, rise in goal.guardrails.items()]
        if goal.minimize:
            self._limits.append((0, 1.0))
        elif goal.ceiling:
            _, ceiling = goal.ceiling
            self._limits.append((0, ceiling / float(metric_means[0])))

    def expected(self, estimates: Estimates) -> Valuation:
        return self._value(estimates, estimates.change, estimates.change_sd, estimates.share)

    def cautious(self, estimates: Estimates) -> Valuation:
        """The value by which configs are ranked."""
        change = estimates.change - _CAUTION * estimates.change_sd
        return self._value(estimates, change, estimates.change_sd, estimates.share)

    def if_runs_showed(self, estimates: Estimates, deviations: float) -> Floats:
        """Each config's worth if its own runs proved it this many standard deviations better."""
        change = estimates.change + deviations * estimates.own_sd
        remaining_sd = np.sqrt(np.maximum(estimates.change_sd**2 - estimates.own_sd**2, 0))
        share = np.maximum(estimates.share - deviations * estimates.share_sd, 0)
        return self._value(estimates, change, remaining_sd, share).worth

    def _value(
        self, estimates: Estimates, change: Floats, change_sd: Floats, share: Floats
    ) -> Valuation:
        error = np.sqrt(estimates.task_variance / self._units)
        room = change + self._margins - self._slack(error, worst_loss=1.0)
        spread = np.hypot(error, change_sd)
        score_chances = ndtr(room / spread)

        other_claims = score_chances[:, 1:].prod(axis=1)
        for column, limit in self._limits:
            error = np.sqrt(estimates.share_task_variance[:, column] / self._units)
            needed = self._slack(error, worst_loss=share[:, column])
            saving_spread = np.hypot(error, estimates.share_sd[:, column])
            other_claims *= ndtr((limit - share[:, column] - needed) / saving_spread)

        chance = other_claims * score_chances[:, 0]
        share_chance = other_claims * ndtr((room[:, 0] + self._goal.margin) / spread[:, 0])
        gain = 1 - share[:, 0] if self._goal.minimize else change[:, 0]
        confirmed = (1 - _SHARE_WEIGHT) * chance + _SHARE_WEIGHT * share_chance
        # Rounded, so that the last digits, in which processors differ, decide nothing.
        return Valuation((np.maximum(gain, 0) * confirmed).round(9), chance, share_chance)

    def _slack(self, error: Floats, *, worst_loss: Floats | float) -> Floats:
        return self._power.required_slack(
            error, alpha=self._goal.alpha, units=self._units, worst_loss=worst_loss
        )
