"""Fits configs' levels to their settings, and gives a contrast of configs with its error.

The model is an analysis of variance, written as a Gaussian process (Rasmussen and Williams,
Gaussian Processes for Machine Learning, equations 2.23, 2.24 and 2.30):

    level = a constant + each setting's own effect + an effect of each pair of settings + misfit

The own effects have a wide prior, so the runs alone decide them, and one that they cannot decide
keeps that width. How large the pairs' effects and the misfit are is not known, so the fit is
averaged over a grid of both, each weighted by how well it explains the levels.

Configs meet the same tasks, and those that share a setting err alike on them. More configs do not
shrink that error, though the model would think so. It is added from the spread between tasks, as in
a cluster-robust standard error.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.report.effects.levels import ConfigLevels

# Standard deviations, as shares of the prior's for an own effect.
_GRID = (0.003, 0.02, 0.06, 0.2)
_CONSTANT_VARIANCE = 100.0

Features = Sequence[Floats]  # for each setting, a row of its features for each config


class ContrastEstimates(NamedTuple):
    values: Floats
    covariance: Floats
    prior_variances: Floats

    @property
    def errors(self) -> Floats:
        return np.asarray(np.sqrt(np.diag(self.covariance).clip(0)))


class _GridFit(NamedTuple):
    pair_variance: float
    precision: Floats  # the inverse of the levels' covariance
    log_likelihood: float


class SettingsRegression:
    """`scale` is the size of a large effect: the standard deviation of the prior."""

    def __init__(self, features: Features, fitted: ConfigLevels, *, scale: float) -> None:
        self._centres = [rows.mean(axis=0) for rows in features]
        self._features = features
        self._fitted = fitted
        self._levels = fitted.levels - fitted.levels.mean()
        self._variance = scale**2
        own, pairs = self._kernels(features, features)
        # With a column for each value of the only setting, nothing is left to misfit.
        is_exact = len(features) == 1 and features[0].shape[1] == len(fitted.levels)
        self._fits = []
        for pair_share, misfit_share in product(_GRID, (0.0,) if is_exact else _GRID):
            covariance = self._variance * (_CONSTANT_VARIANCE + own + pair_share**2 * pairs)
            covariance += np.diag(fitted.variances + self._variance * misfit_share**2)
            precision = np.asarray(np.linalg.inv(covariance), dtype=np.float64)
            _, log_determinant = np.linalg.slogdet(covariance)
            log_likelihood = -(self._levels @ precision @ self._levels + log_determinant) / 2
            self._fits.append(_GridFit(pair_share**2, precision, float(log_likelihood)))

    def contrasts(
        self, configs: Features, weights: Floats, *, with_pairs: bool
    ) -> ContrastEstimates:
        """Estimates weighted sums of the levels of `configs`. Each row of `weights` adds up to 0.

        Without pairs, a setting's effect is its average over the other settings as they were tried.
        """
        own_cross, pair_cross = self._kernels(configs, self._features)
        own_prior, pair_prior = self._kernels(configs, configs)
        log_likelihoods = np.array([fit.log_likelihood for fit in self._fits])
        chances = np.exp(log_likelihoods - log_likelihoods.max())
        chances /= chances.sum()

        influence = np.zeros((len(weights), len(self._levels)))  # of each level on each estimate
        second_moments = np.zeros((len(weights), len(weights)))
        for fit, chance in zip(self._fits, chances, strict=True):
            pair_variance = fit.pair_variance if with_pairs else 0.0
            cross = self._variance * weights @ (own_cross + pair_variance * pair_cross)
            prior = self._variance * weights @ (own_prior + pair_variance * pair_prior) @ weights.T
            gains = cross @ fit.precision
            means = gains @ self._levels
            influence += chance * gains
            second_moments += chance * (prior - gains @ cross.T + np.outer(means, means))
        values = influence @ self._levels
        covariance = second_moments - np.outer(values, values)

        between_tasks = ((influence @ self._fitted.errors) ** 2).sum(axis=1)
        if_independent = influence**2 @ self._fitted.variances
        covariance += np.diag((between_tasks - if_independent).clip(0))
        prior_variances = self._variance * np.diag(weights @ own_prior @ weights.T)
        return ContrastEstimates(values, covariance, prior_variances)

    def _kernels(self, first: Features, second: Features) -> tuple[Floats, Floats]:
        """The covariance of the own effects, and of the pairs', at a variance of 1."""
        total = squares = np.zeros((len(first[0]), len(second[0])))
        for rows, other_rows, centre in zip(first, second, self._centres, strict=True):
            kernel = (rows - centre) @ (other_rows - centre).T
            total = total + kernel
            squares = squares + kernel**2
        return total, (total**2 - squares) / 2
