"""The configs that no other beats on quality, every claimed score and every metric at once."""

import math
from collections.abc import Sequence

from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.search import Estimate

_NOTICEABLE_MS = 50  # below this, latency is mostly the machine's noise
_MIN_TASKS = 19  # for a config to be compared, unless none has run so many


def front(estimates: Sequence[Estimate], goal: Goal) -> list[Estimate]:
    """The Pareto front, cheapest first, among configs with enough tasks to be compared.

    The first estimate is the baseline's, whose metrics are the ones that count.
    """
    metrics = _compared_metrics(estimates[0], goal)
    min_tasks = min(_MIN_TASKS, max(estimate.tasks for estimate in estimates))
    comparable = [
        estimate
        for estimate in estimates
        if estimate.quality is not None and estimate.tasks >= min_tasks
    ]

    def costs(estimate: Estimate) -> list[float]:
        metric_means = [estimate.metrics.get(name, math.inf) for name in metrics]
        return [*metric_means, *(-estimate.scores.get(name, 0.0) for name in goal.margins)]

    def inferred_losses(estimate: Estimate) -> list[float]:
        return [*costs(estimate), -estimate.change]

    def measured_losses(estimate: Estimate) -> list[float]:
        return [*costs(estimate), -(estimate.quality or 0.0)]

    # In this order, a config can be dominated only by one before it.
    undominated: list[Estimate] = []
    for estimate in sorted(comparable, key=inferred_losses):
        losses = inferred_losses(estimate)
        if not any(_dominates(inferred_losses(other), losses) for other in undominated):
            undominated.append(estimate)

    # Between configs that ran the same tasks, the measured means must not contradict the front.
    shown = []
    for index, estimate in enumerate(undominated):
        peers = [other for other in undominated[:index] if other.tasks == estimate.tasks]
        if not any(_dominates(measured_losses(peer), measured_losses(estimate)) for peer in peers):
            shown.append(estimate)
    return shown


def _compared_metrics(baseline: Estimate, goal: Goal) -> list[str]:
    """The baseline's metrics, with the goal's first, and without a latency that is only noise."""
    names = [
        name
        for name, mean in baseline.metrics.items()
        if name != LATENCY or name == goal.metric or mean >= _NOTICEABLE_MS
    ]
    return sorted(names, key=lambda name: name != (goal.metric or COST))


def _dominates(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(ours <= theirs for ours, theirs in zip(first, second, strict=True))
