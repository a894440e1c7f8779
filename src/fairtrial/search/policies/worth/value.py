"""What a candidate is worth: its gain, times the chance that the proof will confirm it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from fairtrial.core.goal import Goal
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.kernel import Floats
from fairtrial.search.policies.worth.posterior import Belief
from fairtrial.search.policies.worth.race import LIFT

_MOST_GAIN = 0.05  # of quality, believed of a cheaper config: more is a winner's luck
_CHEAPER = 0.5
_CAUTION, _PICK = 1.0, 0.5  # standard deviations taken off the leader, and off the pick
_POINTS = np.linspace(-1.5, 4.0, 12)  # of a standard normal: only the upper side can beat a leader
_WEIGHTS = np.diff(ndtr(np.concatenate([[-np.inf], _POINTS[1:] - 0.25, [np.inf]])))
_SIDES, _SIDE_WEIGHTS = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6


@dataclass(frozen=True)
class Worths:
    """One value for each config. `hope` is the expected gain over the leader, were all known."""

    expected: Floats
    gain: Floats  # if its quality holds
    chance: Floats
    leader: int
    hope: Floats
    doubt: Floats  # the variance of its difference in quality from the leader


def worths(
    belief: Belief, goal: Goal, units: int, level: float, guarded: Floats, power: ProofPower
) -> Worths:
    """`level` is the baseline's mean metric; `guarded`, each lane's chance on the guardrails."""
    tried = len(guarded)
    error = np.sqrt(np.maximum(belief.disagreement, 0.002) / units)
    bar = power.required_slack(error, alpha=goal.alpha, units=units, worst_loss=1.0) - goal.margin
    slack, spread = belief.metric * 0, belief.metric * np.sqrt(belief.metric_doubt_against(0))
    fits: Any = 1.0
    if goal.metric is not None:
        most = 1.0 if goal.ceiling is None else (1 + LIFT) * goal.ceiling[1] / max(level, 1e-12)
        slack, noise = most - belief.metric, np.sqrt(belief.saving_variance / units)
        fits = ndtr(
            (
                slack
                - power.required_slack(
                    noise, alpha=goal.alpha, units=units, worst_loss=2 * belief.metric
                )
            )
            / np.hypot(noise, spread)
        )
    # What may be saved once the metric is known, which for an untried config is more than its mean.
    gain = fits * (_positive_part(slack, spread) if goal.minimize else 1.0) + 0 * slack
    gain[:tried] *= guarded
    gain[0] = 0

    def worth(change: Any, doubt: Any, each: Any = slice(None)) -> Any:
        if goal.minimize is None:
            return gain[each] * _positive_part(change, doubt + 1e-4)
        return gain[each] * ndtr((change - bar[each]) / np.hypot(error[each], doubt))

    raw, change = np.sqrt(belief.doubt_against(0)), belief.change
    unsure = raw
    if goal.minimize is not None:
        change, unsure = _below(change, raw, _MOST_GAIN)
    chance = fits * ndtr((change - bar) / np.hypot(error, unsure))

    def believed(caution: float) -> Any:
        if goal.minimize is None:
            return gain * np.maximum(change - caution * unsure, 0)
        return worth(change - caution * unsure, unsure / 2)

    expected, safe = believed(_PICK), believed(_CAUTION)
    ranking = safe if safe[:tried].any() else gain * (1 + change - unsure)
    leader = int(np.argmax(ranking[1:tried].round(9))) + 1 if tried > 1 else 0

    # The leader's own change is uncertain too, and moves every config's with it.
    doubt = belief.doubt_against(leader)
    along = (raw**2 + raw[leader] ** 2 - doubt) / np.maximum(2 * raw * raw[leader], 1e-12)
    sides, across = _SIDES[:, None, None], np.sqrt(np.maximum(1 - along**2, 0))
    theirs = worth(change + unsure * (along * sides + across * _POINTS[:, None]), 0.0)
    ours = worth(change[leader] + unsure[leader] * sides, 0.0, leader)
    hope = _SIDE_WEIGHTS @ (_WEIGHTS @ np.maximum(theirs - ours, 0))
    if goal.minimize is not None:  # it may also be as good, and cheaper than it seems
        apart = belief.metric * np.sqrt(belief.metric_doubt_against(leader))
        behind = -np.abs(belief.metric - belief.metric[leader])
        hope += _CHEAPER * chance * _positive_part(behind, apart)
    hope[leader] = 0
    return Worths(expected, gain, chance, leader, hope, doubt)


def _below(mean: Floats, spread: Floats, top: float) -> tuple[Floats, Floats]:
    """The mean and the spread of a normal that is cut off above `top`."""
    z = ((top - mean) / (spread + 1e-9)).clip(-5, 10)
    ratio = np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) / ndtr(z)
    return mean - spread * ratio, spread * np.sqrt(1 - z * ratio - ratio**2)


def _positive_part(mean: Any, spread: Any) -> Any:
    z = mean / (spread + 1e-9)
    return mean * ndtr(z) + spread * np.exp(-0.5 * np.minimum(z * z, 99)) / math.sqrt(2 * math.pi)
