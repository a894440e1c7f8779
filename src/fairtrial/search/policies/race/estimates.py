"""Each config's scores and metrics, estimated from its differences to its reference.

A score. Let x be a config's mean difference from its reference on the n tasks that it has run, and
a and s the means of the absolute and of the squared differences. The true difference cannot be
larger than the true a, so a config that changes few outputs is trusted to be near its reference:

    prior N(m, a^2)     x ~ N(true difference, s / n)     w = a^2 / (a^2 + s / n)
    posterior N(m + w (x - m), w s / n)

This is the usual normal update (Gelman et al., "Bayesian Data Analysis", section 2.5). With few
tasks w is small, which corrects for the luck that the best of many configs has had. The prior
mean m is 0 where the two are similar. Otherwise it leads back to what is expected of an unrelated
config. The config's change from the baseline is the reference's change plus that difference.

A metric is estimated as a share of the baseline's: the reference's share, times the ratio of the
two configs' means on the same tasks.

A mean square from a few tasks is unreliable, so each is pooled with some imagined tasks. On those
the config behaves as its reference does, as far as the two are similar, and otherwise typically.
"""

from dataclasses import dataclass

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.search.policies.race.references import ABSOLUTE, SQUARED, References
from fairtrial.search.policies.race.results import BASELINE, Results

TYPICAL_DISAGREEMENT = 0.25  # the share of tasks on which two unrelated configs' scores differ
TYPICAL_METRIC_VARIANCE = 0.3  # of one task's saving, as a share of the baseline's mean
_IMAGINED_TASKS = 8
_EXPECTED_LOSS = 0.35  # as a share of the disagreement with the baseline: most changes do harm
_METRIC_FLOOR = 0.01  # of the baseline's mean, added to both sides of a ratio: a run may be free
_LEAST_SCALE = 1e-12  # stands for the mean of a baseline that is free


@dataclass(frozen=True)
class Estimates:
    """What is inferred of some configs. Each array is configs by scores, or configs by metrics."""

    change: Floats  # in each score's mean, from the baseline's
    change_sd: Floats
    own_sd: Floats  # the part of that which the config's own runs could remove
    task_variance: Floats  # of the change on one task, which sets the proof's error
    share: Floats  # each metric's mean, as a share of the baseline's
    share_sd: Floats
    share_task_variance: Floats


def baseline_metrics(results: Results) -> Floats:
    """The baseline's mean of each metric, in whose terms the shares are given."""
    means = results.means[BASELINE, results.levels[BASELINE], results.score_columns :]
    return np.asarray(np.maximum(means, _LEAST_SCALE))


def estimate(results: Results, references: References) -> Estimates:
    """Estimates for every config in the race. Those of one with no results yet mean nothing."""
    scores = results.score_columns
    levels = np.maximum(results.levels, 0)
    tasks = np.maximum(results.tasks_done, 1)[:, None]
    own_means = results.means[np.arange(len(levels)), levels]
    reference_means = results.means[references.rows, levels]
    baseline_means = results.means[BASELINE, levels]
    similarity = references.similarity[:, None]

    def pooled(totals: Floats, typical: Floats | float) -> Floats:
        return np.asarray((totals + _IMAGINED_TASKS * typical) / (tasks + _IMAGINED_TASKS))

    disagreement = TYPICAL_DISAGREEMENT * (1 - similarity)
    prior_variance = pooled(references.from_reference[:, ABSOLUTE, :scores], disagreement) ** 2
    noise_variance = pooled(references.from_reference[:, SQUARED, :scores], disagreement) / tasks
    weight = prior_variance / (prior_variance + noise_variance)
    own_variance = weight * noise_variance
    observed = (own_means - reference_means)[:, :scores]

    differing = pooled(references.from_baseline[:, ABSOLUTE, :scores], TYPICAL_DISAGREEMENT)
    if_unrelated = -_EXPECTED_LOSS * differing

    scale = baseline_metrics(results)
    floor = _METRIC_FLOOR * scale
    own_metrics = np.maximum(own_means[:, scores:], 0)
    ratio = (own_metrics + floor) / (np.maximum(reference_means[:, scores:], 0) + floor)

    mean_gaps = own_means - baseline_means
    deviations = np.maximum(references.from_baseline[:, SQUARED] - tasks * mean_gaps**2, 0)
    task_variance = pooled(deviations[:, :scores], disagreement)
    task_variance[BASELINE] = 0
    inherited = similarity * _IMAGINED_TASKS / (tasks + _IMAGINED_TASKS)

    # From the top rung down, so that a reference is estimated before those that depend on it.
    change = np.zeros_like(observed)
    variance = np.zeros_like(observed)
    share = np.ones_like(ratio)
    if results.problem.goal.ceiling and scale[0] == _LEAST_SCALE:
        # A free baseline is none of `scale`, and has only its floor. Taking it for the whole would
        # make every config look a hundred times as dear against the ceiling.
        share[BASELINE, 0] = _METRIC_FLOOR / (1 + _METRIC_FLOOR)
    for level in range(results.levels[BASELINE], -1, -1):
        rows = 1 + np.flatnonzero(results.levels[1:] == level)
        reference = references.rows[rows]
        prior_mean = (1 - similarity[rows]) * (if_unrelated[rows] - change[reference])
        difference = prior_mean + weight[rows] * (observed[rows] - prior_mean)
        change[rows] = change[reference] + difference
        variance[rows] = own_variance[rows] + similarity[rows] * variance[reference]
        task_variance[rows] += inherited[rows] * task_variance[reference]
        share[rows] = share[reference] * ratio[rows]
    share = np.maximum(share * (1 + _METRIC_FLOOR) - _METRIC_FLOOR, 0)

    return Estimates(
        change=change,
        change_sd=np.sqrt(variance),
        own_sd=np.sqrt(own_variance),
        task_variance=np.maximum(task_variance, 1e-6),
        share=share,
        share_sd=share * np.sqrt(TYPICAL_METRIC_VARIANCE * (1 - similarity) / tasks),
        share_task_variance=pooled(deviations[:, scores:] / scale**2, TYPICAL_METRIC_VARIANCE),
    )
