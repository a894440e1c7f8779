"""What a candidate is worth: its gain, times the chance that the proof will confirm it.

Let d be a config's true change in quality from the baseline, and Phi the normal distribution
function. A proof on n units estimates d with the standard error e = sqrt(task variance / n), and
succeeds half the time when d is at the threshold t = required slack - margin. The method of proof
supplies that slack. If d has the posterior N(m, s^2), then

    P(the quality claim is proven) = Phi((m - t) / sqrt(e^2 + s^2))

The chance of proving the claim on the metric has the same form. With G the chance of keeping the
guardrails and of proving the claims on further scores, a config's worth is

    to minimize a metric:   G P(metric claim) E[max(saving, 0)] P(quality claim)
    to maximize quality:    G P(metric claim) max(d, 0)

The best of many noisy estimates is too high (the winner's curse). So configs are ranked at a lower
confidence bound on d. When a metric is minimized, the posterior of d is also truncated from above,
since a cheaper config is seldom much better than the baseline.

The leader is the tried candidate that ranks highest. Another config's expected improvement is

    E[max(worth(d) - worth(the leader's d), 0)]

(Jones, Schonlau and Welch, "Efficient global optimization of expensive black-box functions", 1998).
Worth is not linear in d, and the two changes are correlated, so this is integrated numerically.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Goal
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.observations import CEILING_OFFSET
from fairtrial.search.policies.worth.posterior import MIN_CHANGE_VARIANCE, Posterior
from fairtrial.search.policies.worth.scores import ScoreChances

_MAX_CHANGE = 0.05  # where the posterior of d is truncated, when a metric is minimized
_LEADER_CAUTION = 1.0  # standard deviations taken off d to choose the leader
_PICK_CAUTION = 0.5  # standard deviations taken off d for the reported worth, and so for the pick
_METRIC_IMPROVEMENT_WEIGHT = 0.5  # of the improvement from being cheaper than estimated
_NO_CHANCE = 1e-30  # keeps a ratio of two chances finite

# Quadrature over the leader's change: the three-point Gauss-Hermite rule for a standard normal.
_LEADER_NODES = np.array([-(3**0.5), 0, 3**0.5])
_LEADER_WEIGHTS = np.array([1, 4, 1]) / 6
# Quadrature over the other config's change: nodes half a standard deviation apart, each weighted by
# the normal mass nearest to it. They lean to the upper side, since only that can beat the leader.
_RIVAL_NODES = np.linspace(-1.5, 4.0, 12)
_RIVAL_WEIGHTS = np.diff(ndtr(np.concatenate([[-np.inf], _RIVAL_NODES[1:] - 0.25, [np.inf]])))


@dataclass(frozen=True)
class Valuation:
    """The value of each config, in the order of the posterior."""

    worth: Floats
    gain: Floats  # the factors of its worth that do not depend on its quality
    chance: Floats  # that the claims on quality, further scores and the metric are proven
    leader: int  # the baseline's index, 0, while no candidate has been tried
    expected_improvement: Floats
    variance_from_leader: Floats  # of its difference in quality from the leader
    score_doubt: Floats  # the chance that more runs show it to lose a claimed score


def value_configs(
    posterior: Posterior,
    goal: Goal,
    power: ProofPower,
    *,
    proof_units: int,
    baseline_metric: float,
    guardrail_chance: Floats,
    scores: ScoreChances,
) -> Valuation:
    """Value every config. `guardrail_chance` is of the tried ones; for the rest it is 1."""
    tried = len(guardrail_chance)
    metric_chance, gain = _metric_claim(posterior, goal, power, proof_units, baseline_metric)
    gain[:tried] *= guardrail_chance
    gain[0] = 0
    gain *= scores.expected
    curve = _WorthCurve(posterior, goal, power, proof_units, gain)
    chance = metric_chance * scores.expected * curve.quality_chance(curve.change, curve.change_sd)

    ranking = curve.cautious_worth(_LEADER_CAUTION)
    if not ranking[:tried].any():
        # Nothing is safely worth anything yet, so the nearest miss leads.
        ranking = gain * (1 + curve.change - curve.change_sd)
    leader = 0
    if tried > 1:
        # Rounded, so that the last digits, in which processors differ, decide nothing.
        leader = 1 + int(np.argmax(ranking[1:tried].round(9)))

    variance_from_leader = posterior.quality.variance_from(leader)
    # More runs will show a rival's scores to be sound, or not. Valued at the mean of the two, a
    # rival with few runs could never beat a leader with many, and would be given no more.
    sound_chance = (scores.expected + _NO_CHANCE) / (scores.if_sound + _NO_CHANCE)
    improvement = curve.expected_improvement(leader, variance_from_leader, sound_chance)
    if goal.minimize is not None:
        # A config may also be as good as the leader, and cheaper than it seems.
        share = posterior.metric_share
        gap = -np.abs(share - share[leader])
        gap_sd = share * np.sqrt(posterior.log_cost.variance_from(leader))
        improvement += _METRIC_IMPROVEMENT_WEIGHT * chance * _expected_positive_part(gap, gap_sd)
    improvement[leader] = 0

    return Valuation(
        worth=curve.cautious_worth(_PICK_CAUTION),
        gain=gain,
        chance=chance,
        leader=leader,
        expected_improvement=improvement,
        variance_from_leader=variance_from_leader,
        score_doubt=1 - sound_chance,
    )


def _metric_claim(
    posterior: Posterior, goal: Goal, power: ProofPower, units: int, baseline_metric: float
) -> tuple[Floats, Floats]:
    """The chance that the claim on the metric is proven, and that chance times any saving."""
    share = posterior.metric_share
    if goal.metric is None:
        return np.ones(len(share)), np.ones(len(share))
    allowed_share = 1.0
    if goal.ceiling is not None:
        _, ceiling = goal.ceiling
        allowed_share = (1 + CEILING_OFFSET) * ceiling / max(baseline_metric, 1e-12)
    saving = allowed_share - share
    saving_sd = share * np.sqrt(posterior.log_cost.variance_from(0))  # by the delta method
    proof_error = np.sqrt(posterior.task_saving_variance / units)
    required = power.required_slack(
        proof_error, alpha=goal.alpha, units=units, worst_loss=2 * share
    )
    chance = ndtr((saving - required) / np.hypot(proof_error, saving_sd))
    if goal.minimize is None:
        return chance, chance.copy()
    # Only a saving would be taken up, so an uncertain config promises more than its mean.
    return chance, chance * _expected_positive_part(saving, saving_sd)


class _WorthCurve:
    """Each config's worth as a function of its change d, and the posterior of d."""

    def __init__(
        self, posterior: Posterior, goal: Goal, power: ProofPower, units: int, gain: Floats
    ) -> None:
        self._gain = gain
        self._minimizing = goal.minimize is not None
        task_variance = np.maximum(posterior.task_change_variance, MIN_CHANGE_VARIANCE)
        self._proof_error = np.sqrt(task_variance / units)
        slack = power.required_slack(
            self._proof_error, alpha=goal.alpha, units=units, worst_loss=1.0
        )
        self._threshold = slack - goal.margin

        self._untruncated_sd = np.sqrt(posterior.quality.variance_from(0))
        self.change = posterior.change
        self.change_sd = self._untruncated_sd
        if self._minimizing:
            self.change, self.change_sd = _truncate_above(self.change, self.change_sd, _MAX_CHANGE)

    def quality_chance(
        self, change: Floats, sd: Floats | float, configs: int | slice = slice(None)
    ) -> Any:
        """The chance that the quality claim is proven, if d is normal with this mean and `sd`."""
        return ndtr((change - self._threshold[configs]) / np.hypot(self._proof_error[configs], sd))

    def cautious_worth(self, caution: float) -> Floats:
        """Each config's worth with d lowered by `caution` standard deviations."""
        lower_bound = self.change - caution * self.change_sd
        if self._minimizing:
            return np.asarray(self._gain * self.quality_chance(lower_bound, self.change_sd / 2))
        return np.asarray(self._gain * np.maximum(lower_bound, 0))

    def expected_improvement(
        self, leader: int, variance_from_leader: Floats, sound_chance: Floats
    ) -> Floats:
        """By how much each config is expected to beat the leader, were both changes known.

        With `sound_chance` a config's further scores prove sound. Otherwise it is worth nothing.
        """
        sd = self._untruncated_sd
        twice_covariance = sd**2 + sd[leader] ** 2 - variance_from_leader
        correlation = twice_covariance / np.maximum(2 * sd * sd[leader], 1e-12)
        independent = np.sqrt(np.maximum(1 - correlation**2, 0))

        # The axes are the leader's nodes, the rival's nodes, and the configs.
        leader_z = _LEADER_NODES[:, None, None]
        rival_z = correlation * leader_z + independent * _RIVAL_NODES[:, None]
        rival_worth = self._worth_at(self.change + self.change_sd * rival_z)
        leader_change = self.change[leader] + self.change_sd[leader] * leader_z
        leader_worth = self._worth_at(leader_change, leader)
        improvement = np.maximum(rival_worth - sound_chance * leader_worth, 0)
        return np.asarray(_LEADER_WEIGHTS @ (_RIVAL_WEIGHTS @ improvement))

    def _worth_at(self, change: Floats, configs: int | slice = slice(None)) -> Any:
        """The worth of `configs` if d were known to be `change`."""
        if self._minimizing:
            return self._gain[configs] * self.quality_chance(change, 0.0, configs)
        return self._gain[configs] * _expected_positive_part(change, 1e-4)


def _truncate_above(mean: Floats, sd: Floats, limit: float) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of a normal, given that it is below `limit`."""
    z = ((limit - mean) / (sd + 1e-9)).clip(-5, 10)
    inverse_mills = np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) / ndtr(z)
    return mean - sd * inverse_mills, sd * np.sqrt(1 - z * inverse_mills - inverse_mills**2)


def _expected_positive_part(mean: Floats, sd: Floats | float) -> Floats:
    """E[max(X, 0)] for a normal X: mean Phi(z) + sd phi(z), where z = mean / sd."""
    z = mean / (sd + 1e-9)
    density_term = sd * np.exp(-0.5 * np.minimum(z * z, 99)) / math.sqrt(2 * math.pi)
    return np.asarray(mean * ndtr(z) + density_term)
