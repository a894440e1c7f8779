"""Estimates each task's mean gain and its noise, from the pairs so far.

These estimates choose the next task and size the bets. A poor one costs pairs, but cannot make a
verdict wrong, since a bet is valid whatever was known before it.

A task has only a few pairs, so its own runs say little. Its variance is therefore shrunk towards
the suite's, and more of the suite's goes to tasks whose level is unusual: for an agent that mostly
succeeds, a task that failed twice is likelier to be flaky than one that succeeded twice.
"""

from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats

_PRIOR_RUNS = 4  # the weight of the suite's variance in a task's
_PRIOR_SQUARES = 0.25  # so that a suite with no noise so far is not taken to have none
_LEAST_DISTANCE = 0.1  # of a task's level from the suite's
_CHANCE_SQUARES = 3  # a task's mean gain counts once its squared t-score is above this
_PRIOR_PAIRS = 1  # so that two equal gains are not yet taken for a lasting difference


class NoiseEstimate(NamedTuple):
    centers: Floats  # each task's expected gain
    variances: Floats  # of a pair's gain around that
    mean: float  # of the gain over the tasks
    error: float  # the standard error of `mean`


class TaskNoise:
    """Running sums for each task. A gain is from -1 to 1, and a level is the arms' mean score."""

    def __init__(self, tasks: int) -> None:
        self._pairs = np.zeros(tasks)
        self._gains = np.zeros(tasks)
        self._gain_squares = np.zeros(tasks)
        self._levels = np.zeros(tasks)
        self._level_squares = np.zeros(tasks)

    def add(self, task: int, gain: float, level: float) -> None:
        self._pairs[task] += 1
        self._gains[task] += gain
        self._gain_squares[task] += gain * gain
        self._levels[task] += level
        self._level_squares[task] += level * level

    def estimate(self) -> NoiseEstimate:
        """Every task must have a pair."""
        pairs, gains = self._pairs, self._gains
        # James-Stein shrinkage: most tasks are unchanged, and a center from chance adds noise.
        scatter = self._gain_squares - gains**2 / pairs + _PRIOR_PAIRS * self._gain_squares / pairs
        chance_share = _CHANCE_SQUARES * scatter / np.maximum(gains**2, 1e-12)
        centers = gains / pairs * np.maximum(1 - chance_share, 0)
        residuals = np.maximum(self._gain_squares - 2 * centers * gains + pairs * centers**2, 0)

        # The sum of squares over the runs of both arms, which shows flakiness sooner than gains do.
        levels = self._levels / pairs
        squares = 2 * np.maximum(self._level_squares - pairs * levels**2, 0) + residuals / 2
        freedom = 2 * pairs - 1
        pooled = ((squares / freedom).sum() + _PRIOR_SQUARES) / (len(pairs) + 1)
        distances = np.abs(levels - levels.mean()) + _LEAST_DISTANCE
        priors = pooled * distances / distances.mean()
        variances = 2 * (squares + _PRIOR_RUNS * priors) / (freedom + _PRIOR_RUNS)

        # Arms that share their steps vary together, and their gains are quieter than their runs.
        prior = 2 * _PRIOR_SQUARES
        variances *= (residuals.sum() + prior) / ((pairs * variances).sum() + prior)
        error = float(np.sqrt((variances / pairs).sum())) / len(pairs)
        return NoiseEstimate(centers, variances, float((gains / pairs).mean()), error)
