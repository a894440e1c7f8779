"""The chance that a proof confirms each config's claims on further scores.

A score's change from the baseline is estimated from the config's own runs, with no help from
similar configs: fields that leave quality alone may well move another score. A value that a run
lacks is taken at its worst for the candidate, as the proof will take it.

The baseline often lags behind a leader, and the leader's unpaired tasks must still count. So the
baseline's score b is regressed on the config's score c over the k tasks that both have run,
b = beta c + r, and the change over all the config's n tasks is

    (1 - beta) mean(c) - mean(r),   with the variance   (1 - beta)^2 var(c) / n + var(r) / k

(the regression estimator of double sampling). With k = n this is the usual paired difference. It
is combined with a normal prior, and gives a chance by the formula that `value` has for quality.
The claims are taken to be independent. With no margins every chance is exactly 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Goal
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.observations import ConfigHistory
from fairtrial.search.policies.worth.posterior import MIN_CHANGE_VARIANCE

_PRIOR_CHANGE_SD = 0.15  # of a config's true change, around 0
_PRIOR_TASK_VARIANCE = 0.1  # of the change on one task
_PRIOR_TASKS = 5  # a prior variance weighs as much as this many tasks
_CONTENDER_LOSS = 0.15  # configs further behind do not count towards the usual variance


class ScoreChances(NamedTuple):
    """For each config, the chance that all its claims on further scores are proven."""

    expected: Floats
    if_sound: Floats  # were it known to lose none of any score; never below `expected`


class _Change(NamedTuple):
    """What one config's runs show of its change in one score."""

    tasks: int
    mean: float
    mean_variance: float
    task_variance: float


def score_chances(
    histories: Sequence[ConfigHistory],
    goal: Goal,
    power: ProofPower,
    *,
    proof_units: int,
    untried: int,
) -> ScoreChances:
    """The chances of the configs in `histories`, the baseline first, and then of untried ones."""
    expected = np.ones(len(histories) + untried)
    if_sound = np.ones(len(expected))
    for column, margin in enumerate(goal.margins.values()):
        baseline = histories[0].scores_by_task[:, column]
        changes = [_change(baseline, history.scores_by_task[:, column]) for history in histories]
        changes += [_Change(0, 0.0, 0.0, 0.0)] * untried
        change, change_sd, task_variance = _posterior(changes)

        proof_error = np.sqrt(task_variance / proof_units)
        slack = power.required_slack(
            proof_error, alpha=goal.alpha, units=proof_units, worst_loss=1.0
        )
        threshold = slack - margin
        chance = ndtr((change - threshold) / np.hypot(proof_error, change_sd))
        chance_if_sound = ndtr((np.maximum(change, 0) - threshold) / proof_error)
        expected *= chance
        if_sound *= np.maximum(chance, chance_if_sound)
    return ScoreChances(expected, if_sound)


def _change(baseline: Floats, candidate: Floats) -> _Change:
    """Compares two configs' scores by task. NaN is a task on which every run is missing."""
    shared = min(len(baseline), len(candidate))
    is_paired = ~np.isnan(baseline[:shared] + candidate[:shared])
    if not is_paired.any():
        return _Change(0, 0.0, 0.0, 0.0)
    paired_baseline = baseline[:shared][is_paired]
    paired_candidate = candidate[:shared][is_paired]
    known = candidate[~np.isnan(candidate)]

    deviations = paired_candidate - paired_candidate.mean()
    slope = np.clip(deviations @ paired_baseline / (deviations @ deviations + 1e-9), 0, 1)
    residuals = paired_baseline - slope * paired_candidate
    unshared = (1 - slope) * known
    return _Change(
        tasks=len(known),
        mean=float(unshared.mean() - residuals.mean()),
        mean_variance=float(unshared.var() / len(known) + residuals.var() / len(residuals)),
        task_variance=float(unshared.var() + residuals.var()),
    )


def _posterior(changes: Sequence[_Change]) -> tuple[Floats, Floats, Floats]:
    """Each config's likely change, its standard deviation, and the variance on one task."""
    tasks, mean, mean_variance, task_variance = np.array(changes).T

    # A variance from a few tasks is unreliable, so it is shrunk towards the usual one.
    weights = np.where(mean > -_CONTENDER_LOSS, tasks, 0)
    weights[0] = 0  # the baseline never differs from itself
    prior_total = _PRIOR_TASKS * _PRIOR_TASK_VARIANCE
    usual = (weights @ task_variance + prior_total) / (weights.sum() + _PRIOR_TASKS)
    own_share = tasks / (tasks + _PRIOR_TASKS)
    borrowed = (1 - own_share) * usual
    task_variance = np.maximum(own_share * task_variance + borrowed, MIN_CHANGE_VARIANCE)
    mean_variance = own_share * mean_variance + borrowed / np.maximum(tasks, 1)

    precision = np.where(tasks > 0, 1 / mean_variance, 0)
    variance = 1 / (precision + _PRIOR_CHANGE_SD**-2)
    return variance * precision * mean, np.sqrt(variance), task_variance
