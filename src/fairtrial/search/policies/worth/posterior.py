"""What each config is likely to do, tried or not: Gaussian process regression on the results.

The result of config i on task t is modelled as

    y(i, t) = f(i) + difficulty(t) + noise(i, t)

and f, the config's true mean, is what search wants to know. There are three regressions: of the
log of the goal's metric, of the log of the bill, and of quality.

The prior. Two configs' means are correlated by

    C = a K + b S + c I,   a + b + c = 1

where K is the kernel on their fields, S is how similarly they behaved on the first tasks (0 for an
untried config), and I is the identity. Quality's prior also has a term for configs from one expert,
and a trend by which a cheaper config is likely to be worse. Each prior has a large constant term,
since the overall level is unknown and only differences between configs are used.

The noise. It is correlated by C too, and all configs share a task's difficulty. So twenty similar
configs that are lucky on the same four tasks count as little more than one.

Unequal numbers of tasks. Each config has run a prefix of one order of tasks, which is a monotone
pattern of missing data. Its mean is corrected by how the configs that went further did on exactly
its tasks (Anderson, "Maximum likelihood estimates for a multivariate normal distribution when some
observations are missing", 1957). This needs every config to take the tasks in the same order.

The posterior. With prior covariance P, corrected means y and their noise covariance N,

    mean = P (P + N)^-1 y        covariance = P - P (P + N)^-1 P

(Rasmussen and Williams, "Gaussian Processes for Machine Learning", algorithm 2.1). The
hyperparameters are fixed. Only the noise variances are estimated from the results.

In every array the tried configs come first, the baseline at index 0, and the untried ones after.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from fairtrial.core.arrays import Flags, Floats, Ints
from fairtrial.search.policies.worth.observations import (
    BILL,
    LOG_RATIO_VARIANCE,
    METRIC,
    QUALITY,
    SQUARED_CHANGE,
    SQUARED_SAVING,
    Observations,
)

# The correlation between configs.
_QUALITY_BEHAVIOUR_WEIGHT = 0.6  # b, for quality and for the noise
_COST_BEHAVIOUR_WEIGHT = 0.4  # b, for the metric and the bill
_INDEPENDENT_WEIGHT = 0.005  # c
_BEHAVIOUR_LENGTH_SCALE = 0.2  # in the log of the metric, within which two runs are similar
_BEHAVIOUR_QUALITY_SCALE = 3  # a quality difference of 1 counts as this much in that log
_BEHAVIOUR_MAX_DISTANCE = 7  # in length scales; exp is slow where it underflows

# The prior of quality.
_PRIOR_LOSS = 0.1  # how far below the baseline a candidate is expected to be
_QUALITY_PRIOR_SD = 0.15
_QUALITY_LEVEL_VARIANCE = 0.25  # the constant term
_TREND_MEAN = 0.05  # the slope of quality in the log of the metric
_TREND_SD = 0.05  # the uncertainty of that slope
_TREND_RANGE = (-3, 0.5)  # of the log of the metric, outside which the trend is flat
_MAX_LOSS = 0.6  # a config further behind says no more of its neighbours than one this far

# The prior of the metric and the bill, each as the log of a share of the baseline's.
_COST_PRIOR_SD = 1.0
_COST_FLOOR = 0.01  # added to a share, so that a free config has a finite log

# The noise.
_DIFFICULTY_VARIANCE = 0.6  # as a multiple of the noise variance
_QUALITY_NOISE_INFLATION = 1.6  # measured variances run low, since the leaders are similar
_COST_NOISE_INFLATION = 3.0  # likewise
_MAX_COST_NOISE = 1.5  # a variance
_PRIOR_CHANGE_VARIANCE = 0.15  # of one task's difference in quality from the baseline
_PRIOR_COST_VARIANCE = 0.3  # of one task's saving as a share, and of its log ratio
_MAX_SAVING_VARIANCE = 9
_PRIOR_TASKS = 20  # a prior variance weighs as much as this many tasks
_CONTENDER_LOSS = 0.15  # configs further behind do not count towards the usual variance
MIN_CHANGE_VARIANCE = 0.002  # a run of ties does not show that two configs always tie


@dataclass(frozen=True)
class Regression:
    """One Gaussian process, conditioned on the tried configs. L is the Cholesky factor of P + N."""

    means: list[Floats]  # for each series that was observed
    variance: Floats
    prior: Floats  # P, as all configs by tried ones
    whitened: Floats  # L^-1 P, as tried configs by all

    def variance_from(self, tried: int) -> Floats:
        """The variance of each config's difference from one tried config."""
        covariance = self.prior[:, tried] - self.whitened[:, tried] @ self.whitened
        return np.asarray(np.maximum(self.variance + self.variance[tried] - 2 * covariance, 0))


@dataclass(frozen=True)
class Posterior:
    """What is inferred of each config."""

    change: Floats  # in mean quality, from the baseline's
    metric_share: Floats  # the goal's metric, as a share of the baseline's
    bill_share: Floats
    task_change_variance: Floats  # of the change on one task, which sets the proof's error
    task_saving_variance: Floats  # of the saving on one task, as a share of the baseline's metric
    noise_variance: float  # of one run's quality, once its task's difficulty is known
    behaviour: Floats  # S, as tried configs by tried ones
    quality: Regression
    log_cost: Regression


def fit_posterior(
    observations: Observations, rows: Ints, kernel: Floats, same_source: Floats
) -> Posterior:
    """The posterior, given the configs in `rows` of `observations`.

    `kernel` is K and `same_source` is the experts' term. Both are all configs by tried ones.
    """
    tried = len(rows)
    rungs = np.array(observations.rungs, dtype=np.float64)
    behaviour = _behavioural_similarity(observations, rows)
    paired = _PairedMeans(observations, rows, behaviour, untried=len(kernel) - tried)

    correlation = (1 - _INDEPENDENT_WEIGHT - _QUALITY_BEHAVIOUR_WEIGHT) * kernel
    correlation[:tried] += _tried_terms(behaviour, _QUALITY_BEHAVIOUR_WEIGHT)
    task_covariance = correlation[:tried] + _DIFFICULTY_VARIANCE
    correction = _TaskCorrection(observations.levels[rows], rungs, task_covariance)

    # The metric and the bill have one prior and one noise, so they share a factorization.
    scale = np.maximum(observations.baseline_means[[METRIC, BILL]], 1e-12)
    log_shares = np.log(observations.means[rows][:, :, [METRIC, BILL]] / scale + _COST_FLOOR)
    cost_kernel = (1 - _INDEPENDENT_WEIGHT - _COST_BEHAVIOUR_WEIGHT) * kernel
    cost_prior = _COST_PRIOR_SD**2 * (cost_kernel + 1)
    cost_prior[:tried] += _COST_PRIOR_SD**2 * _tried_terms(behaviour, _COST_BEHAVIOUR_WEIGHT)
    cost_noise = min(_COST_NOISE_INFLATION * paired.usual_log_ratio_variance, _MAX_COST_NOISE)
    log_cost = _regress(
        prior=cost_prior,
        noise=correction.covariance * cost_noise,
        observed=[correction.apply(series) for series in np.moveaxis(log_shares, 2, 0)],
    )
    log_metric, log_bill = (mean - mean[0] for mean in log_cost.means)

    # Quality comes second, because its prior leans on the estimated metric.
    trend = log_metric.clip(*_TREND_RANGE)
    trend_sd = _TREND_SD * trend
    prior_mean = np.full(len(kernel), observations.baseline_means[QUALITY])
    prior_mean[1:] -= _PRIOR_LOSS
    prior_mean += _TREND_MEAN * trend
    quality_prior = (
        _QUALITY_PRIOR_SD**2 * (correlation + same_source)
        + _QUALITY_LEVEL_VARIANCE
        + trend_sd[:, None] * trend_sd[:tried]
    )
    excess_loss = np.maximum(-_MAX_LOSS - paired.change, 0)
    qualities = observations.means[rows, :, QUALITY] + excess_loss[:, None]
    # A paired difference holds the noise of two runs.
    noise_variance = max(paired.usual_change_variance, MIN_CHANGE_VARIANCE) / 2
    quality = _regress(
        prior=quality_prior,
        noise=correction.covariance * noise_variance * _QUALITY_NOISE_INFLATION,
        observed=[correction.apply(qualities) - prior_mean[:tried]],
        extra_variance=trend_sd**2,
    )
    mean_quality = quality.means[0] + prior_mean

    return Posterior(
        change=mean_quality - mean_quality[0],
        metric_share=np.maximum(np.exp(log_metric) * (1 + _COST_FLOOR) - _COST_FLOOR, 0),
        bill_share=np.exp(log_bill),
        task_change_variance=paired.change_variance,
        task_saving_variance=paired.saving_variance,
        noise_variance=noise_variance,
        behaviour=behaviour,
        quality=quality,
        log_cost=log_cost,
    )


def _tried_terms(behaviour: Floats, weight: float) -> Floats:
    """b S + c I: the part of C that only tried configs have."""
    return weight * behaviour + _INDEPENDENT_WEIGHT * np.eye(len(behaviour))


def _behavioural_similarity(observations: Observations, rows: Ints) -> Floats:
    """S: about the share of the first rung's tasks on which two configs score and cost the same.

    It finds configs whose fields differ to no effect, such as two caps that no run reaches.
    """
    tasks = observations.rungs[0]
    first_results = [observations.histories[row].by_task[:tasks] for row in rows.tolist()]
    by_task = np.nan_to_num(np.array(first_results)).transpose(1, 0, 2)
    similarity = np.zeros((len(rows), len(rows)))
    for task, results in enumerate(by_task):
        # A result is a point in the plane. As a complex number it can go through `unique`, so that
        # the many equal results are compared only once.
        log_metric = np.log(results[:, METRIC] + 1e-12)
        points = _BEHAVIOUR_QUALITY_SCALE * results[:, QUALITY] + 1j * log_metric
        distinct, inverse = np.unique(points, return_inverse=True)
        distances = np.abs(distinct[:, None] - distinct) / _BEHAVIOUR_LENGTH_SCALE
        distances = np.minimum(distances, _BEHAVIOUR_MAX_DISTANCE)
        on_task = np.exp(-0.5 * distances**2)[inverse][:, inverse]
        if observations.problem.goal.margins:
            on_task *= _similarity_of_scores(observations, rows, task)
        similarity += on_task
    return similarity / tasks


def _similarity_of_scores(observations: Observations, rows: Ints, task: int) -> Floats:
    """How nearly two configs have the same claimed scores on one task, on quality's scale."""
    histories = [observations.histories[row] for row in rows.tolist()]
    scores = np.nan_to_num([history.scores_by_task[task] for history in histories])
    points = scores * _BEHAVIOUR_QUALITY_SCALE / _BEHAVIOUR_LENGTH_SCALE
    squared_distances = ((points[:, None] - points) ** 2).sum(axis=2)
    return np.asarray(np.exp(-0.5 * np.minimum(squared_distances, _BEHAVIOUR_MAX_DISTANCE**2)))


class _PairedMeans:
    """Each tried config against the baseline on the tasks that both have run, and the variances.

    A variance from a few tasks is unreliable. So each config's is shrunk towards the usual one
    among the configs that could win, and that in turn towards a prior. An untried config gets the
    usual one.
    """

    def __init__(
        self, observations: Observations, rows: Ints, behaviour: Floats, *, untried: int
    ) -> None:
        levels = np.minimum(observations.levels[rows], observations.levels[0])
        configs = observations.means[rows, levels]
        baseline = observations.means[0, levels]
        self._tasks = np.array(observations.rungs, dtype=np.float64)[levels]
        self._untried = untried
        # A config that behaves like the baseline says nothing of how much the others differ.
        self._unlike_baseline = 1 - behaviour[0]

        self.change = configs[:, QUALITY] - baseline[:, QUALITY]
        change_variance = np.maximum(configs[:, SQUARED_CHANGE] - self.change**2, 0)
        contenders = self.change > -_CONTENDER_LOSS
        self.usual_change_variance = self._usual(
            change_variance, among=contenders, prior=_PRIOR_CHANGE_VARIANCE
        )
        self.change_variance = self._shrink(change_variance, self.usual_change_variance)

        baseline_metric = np.maximum(baseline[:, METRIC], 1e-12)
        share = configs[:, METRIC] / baseline_metric
        saving_variance = configs[:, SQUARED_SAVING] / baseline_metric**2 - (1 - share) ** 2
        saving_variance = saving_variance.clip(0, _MAX_SAVING_VARIANCE)
        cheaper = share < 1
        usual = self._usual(saving_variance, among=cheaper, prior=_PRIOR_COST_VARIANCE)
        self.saving_variance = self._shrink(saving_variance, usual)
        self.usual_log_ratio_variance = self._usual(
            configs[:, LOG_RATIO_VARIANCE], among=cheaper, prior=_PRIOR_COST_VARIANCE
        )

    def _usual(self, variances: Floats, *, among: Flags, prior: float) -> float:
        weights = np.where(among, self._tasks * self._unlike_baseline, 0)
        return float(_with_prior(weights @ variances, weights.sum(), prior))

    def _shrink(self, variances: Floats, usual: float) -> Floats:
        shrunk = _with_prior(self._tasks * variances, self._tasks, usual)
        return np.append(shrunk, np.full(self._untried, usual))


def _with_prior(total: Any, tasks: Any, prior: float) -> Any:
    """The mean of `tasks` values that sum to `total`, and `_PRIOR_TASKS` more equal to `prior`."""
    return (total + _PRIOR_TASKS * prior) / (tasks + _PRIOR_TASKS)


class _TaskCorrection:
    """Corrects each config's mean for how easy its tasks were, by Anderson's factorization.

    Sort the configs from the most tasks to the fewest, and let L L' be the covariance of their
    results on one task. L^-1 turns those results into independent innovations, and a config's
    innovation depends only on itself and the configs before it, which have run all its tasks. So
    each innovation is averaged over that config's n tasks, and L turns the averages back into
    means. Their covariance is L diag(1 / n) L'.
    """

    def __init__(self, levels: Ints, rungs: Floats, task_covariance: Floats) -> None:
        self._order = np.argsort(-levels, kind="stable")
        self._sorted_levels = levels[self._order]
        sorted_covariance = task_covariance[np.ix_(self._order, self._order)]
        self._factor = cholesky(sorted_covariance, lower=True, check_finite=False)
        self._unsorted_factor = self._factor[np.argsort(self._order)]
        tasks = rungs[self._sorted_levels]
        # This is for a noise variance of 1, and scales with it.
        self.covariance: Floats = (self._unsorted_factor / tasks) @ self._unsorted_factor.T

    def apply(self, means: Floats) -> Floats:
        """One corrected mean for each config, from `means`, which is configs by rungs."""
        innovations = solve_triangular(
            self._factor, means[self._order], lower=True, check_finite=False
        )
        at_highest_rung = innovations[np.arange(len(means)), self._sorted_levels]
        return np.asarray(self._unsorted_factor @ at_highest_rung)


def _regress(
    *, prior: Floats, noise: Floats, observed: list[Floats], extra_variance: Floats | float = 0.0
) -> Regression:
    """Condition a zero-mean prior on each series in `observed`.

    `prior` is all configs by tried ones, so it lacks the variance of the untried. Every config's
    prior variance is the baseline's plus `extra_variance`.
    """
    factor = cholesky(prior[: len(noise)] + noise, lower=True, check_finite=False)
    right_sides = np.column_stack([*observed, prior.T])
    solved = solve_triangular(factor, right_sides, lower=True, check_finite=False)
    whitened_observed = solved[:, : len(observed)]
    whitened = solved[:, len(observed) :]
    explained_variance = np.einsum("ij,ij->j", whitened, whitened)
    return Regression(
        means=list(whitened_observed.T @ whitened),
        variance=prior[0, 0] + extra_variance - explained_variance,
        prior=prior,
        whitened=whitened,
    )
