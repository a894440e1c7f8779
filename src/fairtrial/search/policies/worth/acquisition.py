"""The acquisition function: which configs get their next batch of tasks.

A config's next batch takes it up one rung. The value of that batch is

    expected improvement * share of the variance that the batch removes * novelty / cost^0.4

The variance is that of the config's difference from the leader. If v of it is the config's own,
n more tasks with noise variance s^2 remove v^2 / (v + s^2 / n), by the usual normal update. Novelty
is low when a config that behaves the same has run those tasks already. The cost is the share of the
batch's bill that stored steps will not cover.

Values are compared mainly within a rung. Across rungs the spend is shared out, as in successive
halving (Jamieson and Talwalkar, "Non-stochastic best arm identification and hyperparameter
optimization", 2016), so that a wrong posterior can starve neither newcomers nor leaders. Each rung
puts forward its best batch, and the next one chosen is that with the highest priority:

    value^0.15 * the rung's share / (the rung's spend so far + half the batch's price)

A round holds several batches, chosen greedily. After each choice the values of similar configs are
lowered, in place of fitting the posterior again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fairtrial.core.arrays import Floats, Ints
from fairtrial.search.policies.worth.observations import BILL, QUALITY
from fairtrial.search.policies.worth.reuse import ReuseModel
from fairtrial.search.policies.worth.snapshot import Snapshot

RUN_OVERHEAD = 0.03  # of the baseline's bill, added to every run's price: no run is quite free

_RUNG_SHARE_EXPONENT = 0.6  # the share of the k-th rung is 1 / k to this power
_VALUE_EXPONENT = 0.15  # how far a rung's best value bends those shares
_COST_EXPONENT = 0.4  # how much a batch gains by being paid for already
_UNTRIED_WEIGHT = 0.05  # of an untried config's value: most prove redundant or worthless
_MIN_NOVELTY = 0.1  # left to a config that behaved just like one with more tasks
_DUPLICATE_WEIGHT = 0.1  # a further factor if their means are exactly equal too
_NEIGHBOUR_PENALTY = 0.7  # times the kernel: the value that a chosen batch takes from the others
_CONTENDER_SHARE = 0.1  # of the best expected improvement among tried configs; less counts as none
_LEADER_MIN_TASKS = 50  # that the leader runs even if nothing challenges it
_MODEL_ERROR_CHANCE = 0.05  # that the posterior is wrong about a config
_MODEL_FREE_VARIANCE = 0.4  # of one task's change, when the posterior is not trusted


class Batch(NamedTuple):
    """The tasks from `start` up to `stop`, for one config."""

    config: int  # its index in the snapshot
    start: int
    stop: int
    paid_share: float  # of its bill, as predicted


def batches_by_priority(
    snapshot: Snapshot,
    reuse: ReuseModel,
    spend_by_rung: Floats,
    *,
    by_dollars: bool,
    min_improvement: float,
) -> Iterator[Batch]:
    """Every batch that has any value, the most urgent first, and at most one for each config.

    `spend_by_rung` is what the candidates have used so far, in runs of the baseline.
    """
    rungs = snapshot.observations.rungs
    tried = snapshot.tried
    start = np.zeros(len(snapshot.configs), dtype=np.intp)
    start[:tried] = [history.tasks_asked for history in snapshot.histories]
    rung = np.minimum(np.searchsorted(rungs, start, side="right"), len(rungs) - 1)
    stop = np.array(rungs)[rung]
    tasks = np.maximum(stop - start, 1)
    paid_share = reuse.paid_share(snapshot.points, stop)

    value = _information_value(snapshot, start, tasks, min_improvement)
    price = tasks.astype(np.float64)
    if by_dollars:
        price *= snapshot.posterior.bill_share * paid_share + RUN_OVERHEAD
        value /= (paid_share + RUN_OVERHEAD) ** _COST_EXPONENT
    value[:tried] *= _novelty(snapshot, start[:tried])
    value[tried:] *= _UNTRIED_WEIGHT
    for index, history in enumerate(snapshot.histories):
        if not history.is_idle or history.tasks_done == rungs[-1]:
            value[index] = 0
    value[0] = 0  # the policy gives the baseline its tasks by a rule of its own

    spend = spend_by_rung.copy()
    rung_shares = np.arange(1.0, len(spend) + 1) ** -_RUNG_SHARE_EXPONENT
    while value.max() > 0:
        best_in_rung = np.full(len(spend), 1e-300)
        np.maximum.at(best_in_rung, rung, value)
        # Rounded, so that the last digits, in which processors differ, decide nothing.
        leads_its_rung = (value / best_in_rung[rung]).round(6) == 1
        priority = value**_VALUE_EXPONENT * rung_shares[rung] / (spend[rung] + price / 2)
        priority[~leads_its_rung] = 0
        chosen = int(np.argmax((priority / priority.max()).round(6)))
        yield Batch(
            config=chosen,
            start=int(start[chosen]),
            stop=int(stop[chosen]),
            paid_share=float(paid_share[chosen]),
        )
        spend[rung[chosen]] += price[chosen]
        # What this batch will show of similar configs need not be bought twice in one round.
        value *= 1 - _NEIGHBOUR_PENALTY * snapshot.correlation_with(chosen)
        if chosen < tried:
            value[:tried] *= (1 - snapshot.posterior.behaviour[chosen]).clip(0)
        value[chosen] = 0


def _information_value(
    snapshot: Snapshot, start: Ints, tasks: Ints, min_improvement: float
) -> Floats:
    """Each config's expected improvement, times the share of variance that its batch removes."""
    valuation = snapshot.valuation
    tried = snapshot.tried
    leader = valuation.leader
    noise = snapshot.posterior.noise_variance
    improvement = valuation.expected_improvement
    cutoff = max(min_improvement, _CONTENDER_SHARE * improvement[:tried].max())
    improvement = np.where(improvement >= cutoff, improvement, 0)

    # Part of the variance of a difference is the leader's, which a rival's batch cannot remove.
    variance = np.maximum(valuation.variance_from_leader, 1e-12)
    leader_variance = noise / start[leader]
    rival_variance = np.maximum(variance - leader_variance, variance / 4)
    value: Floats = improvement * rival_variance**2 / (rival_variance + noise / tasks) / variance

    # The leader's batch bears on every challenge, and is valued by the one that it helps most.
    removed = leader_variance * tasks[leader] / (start[leader] + tasks[leader])
    value[leader] = (improvement * np.minimum(removed / variance, 1)).max()

    # Similar configs may have settled a config's quality, but only its own runs settle its scores.
    # For the leader, its whole worth depends on them.
    share_removed = (tasks / (start + tasks))[:tried]
    at_stake = improvement[:tried].copy()
    at_stake[leader] = valuation.worth[leader]
    value[:tried] += at_stake * valuation.score_doubt[:tried] * share_removed

    if snapshot.observations.problem.goal.minimize:
        value[:tried] += _second_chance(snapshot, start[:tried], min_improvement) * share_removed

    # Even an unchallenged leader must show that it is worth the held-out tasks, and what a run of
    # it can cost.
    if start[leader] < _LEADER_MIN_TASKS:
        value[leader] = max(value[leader], valuation.worth[leader] / 10, 1e-6)
    return value


def _second_chance(snapshot: Snapshot, start: Ints, min_improvement: float) -> Floats:
    """Each tried config's expected improvement by its own runs alone, times the chance of error.

    A few odd tasks can mislead the posterior about a whole family of similar configs.
    """
    observations = snapshot.observations
    valuation = snapshot.valuation
    leader = valuation.leader
    margin = observations.problem.goal.margin
    levels = np.minimum(observations.levels[snapshot.rows], observations.levels[0])
    qualities = observations.means[:, :, QUALITY]
    change = qualities[snapshot.rows, levels] - qualities[0, levels]
    error = np.sqrt(_MODEL_FREE_VARIANCE / np.maximum(start, 1))

    # A rival improves on the leader if its quality holds. For the leader, what is at stake is its
    # whole worth, if its quality does not.
    leader_worth = valuation.worth[leader]
    holds = ndtr((change + margin / 4) / error)
    fails = ndtr(-(change + margin) / error)
    improvement = (valuation.gain[: snapshot.tried] - leader_worth) * holds
    improvement[leader] = leader_worth * fails[leader]
    weighted = _MODEL_ERROR_CHANCE * improvement
    return np.where(weighted >= min_improvement, weighted, 0)


def _novelty(snapshot: Snapshot, start: Ints) -> Floats:
    """For each tried config, how unlike it is to all that have been given more tasks."""
    # In these matrices, [i, j] compares config j with config i.
    is_ahead = start > start[:, None]
    most_similar = np.where(is_ahead, snapshot.posterior.behaviour, 0).max(axis=1)
    novelty: Floats = 1 + _MIN_NOVELTY - most_similar

    levels = snapshot.observations.levels[snapshot.rows]
    means = snapshot.observations.means[snapshot.rows][:, :, :BILL]  # of quality and the metric
    latest = means[np.arange(snapshot.tried), levels]
    at_same_rung = means[:, levels].transpose(1, 0, 2)
    has_equal_means = (at_same_rung == latest[:, None]).all(axis=2)
    novelty[(is_ahead & has_equal_means).any(axis=1)] *= _DUPLICATE_WEIGHT
    return novelty
