"""The candidate that a simulation supposes: equally likely pairs of runs, for every claim.

Whatever a sample has measured is taken from it, row by row, so that claims which rise and fall
together do so in the simulation too. The rest is supposed. A sample's mean scores are not taken:
search chose its pick for them, so they flatter it. The arms' scores are swapped in half of the
rows instead, which gives an equally good candidate that disagrees as the real one did.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints
from fairtrial.core.goal import Goal
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.prospects.sample import Sample

ROWS = 8192
ENOUGH_TASKS = 10  # for their runs to replace the suppositions
SUPPOSED_NOISE = 0.5
SUPPOSED_GAIN = 0.1  # of quality, when that is the goal: an equal candidate cannot pass then
SUPPOSED_SAVING = 0.3  # of the baseline's metric, or of its ceiling
_SUPPOSED_DISAGREEMENT = 0.1
_SUPPOSED_SAME_GROUP = 0.25
_SPREAD = 0.5  # the sigma of a metric's logarithm over tasks
_RATIO_SPREAD = 0.25  # and that of the ratio of the arms' values on a task
_LARGEST_IN_SEARCH = 0.99  # the quantile of about the largest of a hundred search runs
_CLEAR_CHANGE = 2  # standard errors
_SAME_SCORE = 1e-9


@dataclass(frozen=True)
class Column:
    """One score or metric in `ROWS` equally likely pairs of runs.

    Attributes:
        values: A row for each pair, with the baseline's value and the candidate's.
        same_task: The correlation of the gains in two repetitions of a task.
        same_group: That of the gains on two tasks of a group.
        is_measured: Whether the values come from runs of both arms.
    """

    values: Floats
    same_task: float = 1 - SUPPOSED_NOISE
    same_group: float = _SUPPOSED_SAME_GROUP
    is_measured: bool = False

    @classmethod
    def measured(cls, values: Floats, sample: Sample, gains: Floats) -> Self:
        """With the correlations that the sample's `gains` show, where it shows them."""
        same_task, same_group = sample.same_task(gains), sample.same_group(gains)
        if same_task is None:
            same_task = max(1 - SUPPOSED_NOISE, same_group or 0)
        if same_group is None:
            same_group = _SUPPOSED_SAME_GROUP
        return cls(values, same_task, min(same_group, same_task), is_measured=True)

    @property
    def largest(self) -> Floats:
        """About the largest value of each arm that a search sees."""
        return np.quantile(self.values, 1 if self.is_measured else _LARGEST_IN_SEARCH, axis=0)

    @property
    def largest_overrun(self) -> float:
        """About the most by which the candidate exceeds the baseline in a search."""
        return max(float(np.quantile(self.values[:, 1] - self.values[:, 0], _LARGEST_IN_SEARCH)), 0)


class MeanThreshold(NamedTuple):
    """The mean change in a column, plus `z` standard errors, must not be above `allowed`."""

    column: Column
    allowed: float
    z: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SupposedCandidate:
    """A column for each score and metric that a goal claims, and what else a pass needs."""

    scores: Mapping[str, Column]
    metrics: Mapping[str, Column]
    thresholds: Sequence[MeanThreshold] = ()

    @property
    def disagreement(self) -> float:
        """The share of pairs whose quality differs."""
        return float(_disagree(self.scores[QUALITY].values).mean())

    def saving(self, metric: str) -> float:
        """The share of the baseline's mean that the candidate saves."""
        baseline, candidate = self.metrics[metric].values.mean(axis=0)
        return float(1 - candidate / baseline) if baseline else 0.0

    def with_noise(self, noise: float) -> Self:
        """The same candidate, if that share of the variance of its scores were noise."""
        scores = {
            name: replace(column, same_task=1 - noise, same_group=min(column.same_group, 1 - noise))
            for name, column in self.scores.items()
        }
        return replace(self, scores=scores)


def supposed_gain(goal: Goal) -> float:
    """The quality that the candidate is supposed to add."""
    return SUPPOSED_GAIN if goal.minimize is None and not goal.margin else 0.0


def suppose(
    goal: Goal,
    sample: Sample,
    rng: np.random.Generator,
    *,
    baseline_metrics: Mapping[str, Sequence[float]] = {},
    flawless: bool = False,
) -> SupposedCandidate:
    """The candidate that the goal asks for, which is otherwise like the sample's.

    `baseline_metrics` has values of the baseline alone. A `flawless` candidate disagrees with the
    baseline only as the sample shows.
    """
    scores = {}
    for name in (QUALITY, *goal.margins):
        gain = supposed_gain(goal) if name == QUALITY else 0.0
        scores[name] = _score_column(name, sample, gain, rng, flawless=flawless)
    metrics = {}
    for name in goal.metrics:
        column = _measured_metric(goal, name, sample)
        if column is None:
            column = _supposed_metric(goal, name, baseline_metrics.get(name, ()), rng)
        elif name != goal.metric:
            column = _unchanged_unless_clear(column, sample)
        metrics[name] = column
    return SupposedCandidate(scores=scores, metrics=metrics)


def as_observed(goal: Goal, sample: Sample) -> SupposedCandidate | None:
    """The candidate just as a proof saw it, or None if a claim was not measured enough."""
    metrics = {}
    for name in goal.metrics:
        column = _measured_metric(goal, name, sample)
        if column is None:
            return None
        metrics[name] = column
    if sample.tasks < ENOUGH_TASKS:
        return None
    scores = {
        name: column_of(sample, _unknown_at_worst(sample.scores(name)))
        for name in (QUALITY, *goal.margins)
    }
    return SupposedCandidate(scores=scores, metrics=metrics)


def column_of(sample: Sample, values: Floats) -> Column:
    """The column of `values`, which has a row for each pair of the sample."""
    return Column.measured(values[_rows(sample)], sample, values[:, 1] - values[:, 0])


def _rows(sample: Sample) -> Ints:
    """For each row of a column, the pair that it copies. A pair's copies are adjacent."""
    regular = np.flatnonzero(sample.is_regular)
    return regular[np.arange(ROWS) * len(regular) // ROWS]


def _score_column(
    name: str, sample: Sample, gain: float, rng: np.random.Generator, *, flawless: bool
) -> Column:
    if sample.tasks < ENOUGH_TASKS:
        column = Column(np.ones((ROWS, 2)))
        further = 2 * gain if gain else _SUPPOSED_DISAGREEMENT
    else:
        column = column_of(sample, sample.scores(name))
        # A short run of agreement does not show that the two never disagree.
        further = 0.5 / (sample.is_regular.sum() + 1)
    values = _with_disagreements(column.values, 0 if flawless and not gain else further, rng)
    # Where the sample's disagreements are too small to add up to the gain, whole ones are added.
    shortfall = gain - float(np.abs(np.nan_to_num(values[:, 1] - values[:, 0])).mean())
    if shortfall > 0:
        ties = np.flatnonzero(~_disagree(values))
        values[rng.permutation(ties)[: round(shortfall * ROWS)]] = (0, 1)
    return replace(column, values=_unknown_at_worst(_with_mean_gain(values, gain)))


def _with_disagreements(values: Floats, share: float, rng: np.random.Generator) -> Floats:
    """With `share` of the ties made to disagree, as other rows do or else by a whole point."""
    disagrees = _disagree(values)
    examples = values[disagrees] if disagrees.any() else np.array([[0.0, 1.0]])
    ties = np.flatnonzero(~disagrees)
    changed = rng.permutation(ties)[: round(share * len(ties))]
    values = values.copy()
    values[changed] = rng.choice(examples, len(changed))
    return values


def _with_mean_gain(values: Floats, gain: float) -> Floats:
    """With the arms swapped in evenly spaced rows, so that the candidate gains `gain`."""
    rows = np.flatnonzero(_disagree(values))
    if not len(rows):
        return values
    ascending = np.sort(values[rows], axis=1)
    most_gain = (ascending[:, 1] - ascending[:, 0]).sum() / ROWS
    win_rate = min((1 + gain / most_gain) / 2, 1)
    wins = np.diff(np.floor(np.arange(len(rows) + 1) * win_rate)) > 0
    values = values.copy()
    values[rows] = np.where(wins[:, np.newaxis], ascending, ascending[:, ::-1])
    return values


def _disagree(values: Floats) -> Flags:
    return np.abs(values[:, 1] - values[:, 0]) > _SAME_SCORE


def _unknown_at_worst(scores: Floats) -> Floats:
    return np.where(np.isnan(scores), (1.0, 0.0), scores)


def _measured_metric(goal: Goal, name: str, sample: Sample) -> Column | None:
    values = sample.metrics(name)
    is_known = ~np.isnan(values).any(axis=1)
    if sample.tasks < ENOUGH_TASKS or (is_known & sample.is_regular).sum() < ENOUGH_TASKS:
        return None
    values[~is_known] = values[is_known].mean(axis=0)
    if goal.ceiling and name == goal.metric:
        return Column.measured(values[_rows(sample)], sample, values[:, 1])
    return column_of(sample, values)


def _unchanged_unless_clear(column: Column, sample: Sample) -> Column:
    """A guardrail often allows less than a sample's error, so a chance difference would decide."""
    changes = column.values[:, 1] - column.values[:, 0]
    baseline_mean, candidate_mean = column.values.mean(axis=0)
    standard_error = changes.std() / math.sqrt(sample.is_regular.sum())
    if not candidate_mean or abs(changes.mean()) > _CLEAR_CHANGE * standard_error:
        return column
    return replace(column, values=column.values * (1, baseline_mean / candidate_mean))


def _supposed_metric(
    goal: Goal, name: str, baseline_values: Sequence[float], rng: np.random.Generator
) -> Column:
    """Log-normal values. The goal's metric has the supposed saving, and a guardrail none."""
    if len(baseline_values) >= ENOUGH_TASKS:
        baseline = rng.permutation(np.resize(baseline_values, ROWS)).astype(np.float64)
    else:
        baseline = rng.lognormal(0, _SPREAD, ROWS)
        if goal.ceiling and name == goal.metric:
            baseline *= goal.ceiling[1] / baseline.mean()
    candidate = baseline * rng.lognormal(0, _RATIO_SPREAD, ROWS)
    mean = baseline.mean()
    if name == goal.metric:
        mean = (1 - SUPPOSED_SAVING) * (goal.ceiling[1] if goal.ceiling else mean)
    if candidate.any():
        candidate *= mean / candidate.mean()
    return Column(np.column_stack([baseline, candidate]))
