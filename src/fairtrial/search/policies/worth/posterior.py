"""What each config is likely to do, tried or not: a Gaussian process over the race so far.

A config's outcome on a task is its own mean, plus the task's difficulty, plus luck that like
configs share. Lanes take the same tasks in the same order, so each is compared with those that have
gone further on exactly its own tasks (Anderson's factoring for monotone missing data).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular

from fairtrial.search.policies.worth.kernel import Floats
from fairtrial.search.policies.worth.race import (
    BILL,
    CHANGE_SQUARED,
    LOG_SCATTER,
    METRIC,
    QUALITY,
    SAVING_SQUARED,
    Race,
)

Ints = NDArray[np.intp]

# The prior of a change in quality: its mean and spread, and its slope in the log of the metric.
_LOSS, _SPREAD, _SLOPE, _THRIFTY = 0.1, 0.15, 0.05, 0.05
_WORST = 0.6  # a lane that is far behind says no more of its neighbours than one this far
_TWINS, _LOG_TWINS, _OWN = 0.6, 0.4, 0.005  # shares of a prior that the fields do not explain
_CLOSE = 0.2  # in the log of the metric, for two lanes to count as behaving alike
_DIFFICULTY = 0.6  # the variance that all configs share on a task, against that of their luck
_LUCK, _LOG_LUCK = 1.6, 3.0  # measured variances are widened, since leaders are alike
_LOG_SPREAD, _FREE = 1.0, 0.01  # of the log of a share of the baseline's metric, and its least
_DISAGREEMENT, _PRIOR_TASKS = 0.15, 20


@dataclass(frozen=True)
class Belief:
    """Arrays over the lanes that were modelled, the baseline first, then over untried configs."""

    change: Floats  # in mean quality, from the baseline's
    metric: Floats  # the goal's, as a share of the baseline's
    bill: Floats  # as a share of the baseline's
    disagreement: Floats  # the variance of one task's change
    saving_variance: Floats
    luck: float  # the variance of a run, once the task's difficulty is known
    twins: Floats  # lanes by lanes: how alike they have behaved
    doubt_against: Callable[[int], Floats]  # the variance of each config's change from one lane
    metric_doubt_against: Callable[[int], Floats]  # the same, of the log of its metric


def believe(race: Race, rows: Ints, alike: Floats, kin: Floats) -> Belief:
    """`alike` is configs by lanes `rows`. `kin` adds what their experts' records have in common."""
    count, levels, rungs = len(rows), race.level[rows], np.array(race.rungs, dtype=np.float64)
    paired = np.minimum(levels, levels[0])
    pairs, own, base = rungs[paired], race.means[rows, paired], race.means[0, paired]
    twins = _behaving_alike(race, rows)
    # Luck is shared just as means are, so that many like lanes on a few tasks prove little.
    shared = (1 - _OWN - _TWINS) * alike
    shared[:count] += _TWINS * twins + _OWN * np.eye(count)
    common = _Common(levels, rungs, shared[:count] + _DIFFICULTY)

    def pooled(squares: Floats, among: Any, prior: float) -> tuple[float, Floats]:
        """The usual variance among some lanes, and each config's, shrunk towards it."""
        weights = pairs * among * (1 - twins[0])
        usual = float(_shrunk(weights @ squares, weights.sum(), prior))
        return usual, np.append(
            _shrunk(pairs * squares, pairs, usual), [usual] * (len(alike) - count)
        )

    scale = np.maximum(race.means[0, levels[0], [METRIC, BILL]], 1e-12)
    logs = np.log(race.means[rows][:, :, [METRIC, BILL]] / scale + _FREE)
    share = own[:, METRIC] / np.maximum(base[:, METRIC], 1e-12)
    scatter = own[:, SAVING_SQUARED] / np.maximum(base[:, METRIC], 1e-12) ** 2 - (1 - share) ** 2
    _, saving_variance = pooled(scatter.clip(0, 9), share < 1, 0.3)
    uneven, _ = pooled(own[:, LOG_SCATTER], share < 1, 0.3)
    prior = _LOG_SPREAD**2 * ((1 - _OWN - _LOG_TWINS) * alike + 1)
    prior[:count] += _LOG_SPREAD**2 * (_LOG_TWINS * twins + _OWN * np.eye(count))
    seen = [common.corrected(logs[:, :, column]) for column in (0, 1)]
    costs, (metric, bill) = _conditioned(prior, common.noise * min(_LOG_LUCK * uneven, 1.5), seen)
    metric, bill = metric - metric[0], bill - bill[0]

    behind = own[:, QUALITY] - base[:, QUALITY]
    usual, disagreement = pooled(
        np.maximum(own[:, CHANGE_SQUARED] - behind**2, 0), behind > -0.15, _DISAGREEMENT
    )
    luck = max(usual, 0.002) / 2
    lifted = race.means[rows, :, QUALITY] + np.maximum(-_WORST - behind, 0)[:, None]
    # The level of all qualities is unknown; only differences matter. Cheap may mean worse.
    cheap = _THRIFTY * metric.clip(-3, 0.5)
    prior = _SPREAD**2 * (shared + kin) + 0.25 + cheap[:, None] * cheap[:count]
    start = (
        race.means[0, levels[0], QUALITY]
        - _LOSS * (np.arange(len(alike)) > 0)
        + _SLOPE * metric.clip(-3, 0.5)
    )
    quality, (mean,) = _conditioned(
        prior, common.noise * luck * _LUCK, [common.corrected(lifted) - start[:count]], cheap**2
    )
    mean += start
    return Belief(
        change=mean - mean[0],
        metric=np.maximum(np.exp(metric) * (1 + _FREE) - _FREE, 0),
        metric_doubt_against=costs.doubt_against,
        bill=np.exp(bill),
        disagreement=disagreement,
        saving_variance=saving_variance,
        luck=luck,
        twins=twins,
        doubt_against=quality.doubt_against,
    )


def _behaving_alike(race: Race, rows: Ints) -> Floats:
    """The share of the first tasks on which two lanes score and cost much the same."""
    first = np.nan_to_num(
        np.array([race.lanes[row].tasks[: race.rungs[0]] for row in rows.tolist()])
    )
    alike = np.zeros((len(rows), len(rows)))
    for task in first.transpose(1, 0, 2):
        # Lanes often have the very same outcome, and each is compared once.
        marks, places = np.unique(
            3 * task[:, QUALITY] + 1j * np.log(task[:, METRIC] + 1e-12), return_inverse=True
        )
        gaps = np.minimum(np.abs(marks[:, None] - marks) / _CLOSE, 7)
        alike += np.exp(-0.5 * gaps**2)[places][:, places]
    return np.asarray(alike / first.shape[1])


def _shrunk(total: Any, count: Any, prior: Any) -> Any:
    return (total + _PRIOR_TASKS * prior) / (count + _PRIOR_TASKS)


class _Common:
    """Corrects each lane's mean by the luck that deeper lanes had on its tasks."""

    def __init__(self, levels: Ints, rungs: Floats, together: Floats) -> None:
        self._order = order = np.argsort(-levels, kind="stable")
        self._levels = levels[order]
        self._factor = cholesky(together[np.ix_(order, order)], lower=True, check_finite=False)
        self._mixing = self._factor[np.argsort(order)]
        self.noise: Floats = (self._mixing / rungs[self._levels]) @ self._mixing.T

    def corrected(self, means: Floats) -> Floats:
        """`means` is lanes by rungs. The result has the covariance `noise`, for a unit variance."""
        surprises = solve_triangular(
            self._factor, means[self._order], lower=True, check_finite=False
        )
        return np.asarray(self._mixing @ surprises[np.arange(len(means)), self._levels])


class _Posterior(NamedTuple):
    prior: Floats
    explained: Floats
    variance: Floats

    def doubt_against(self, lane: int) -> Floats:
        together = self.prior[:, lane] - self.explained[:, lane] @ self.explained
        return np.asarray(np.maximum(self.variance + self.variance[lane] - 2 * together, 0))


def _conditioned(
    prior: Floats, noise: Floats, seen: list[Floats], more: Any = 0.0
) -> tuple[_Posterior, list[Floats]]:
    """Rasmussen and Williams, algorithm 2.1. Prior variances are the first's plus `more`."""
    factor = cholesky(prior[: len(noise)] + noise, lower=True, check_finite=False)
    solved = solve_triangular(
        factor, np.column_stack([*seen, prior.T]), lower=True, check_finite=False
    )
    explained = solved[:, len(seen) :]
    variance = prior[0, 0] + more - np.einsum("ij,ij->j", explained, explained)
    return _Posterior(prior, explained, variance), list(solved[:, : len(seen)].T @ explained)
