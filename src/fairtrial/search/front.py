"""The configs that no other beats on quality and on every metric at once."""

import math
from collections.abc import Sequence

from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.search import Estimate

_NOTICEABLE_MS = 50  # below this, latency is mostly the machine's noise


def front(estimates: Sequence[Estimate], goal: Goal) -> list[Estimate]:
    """The Pareto front, cheapest first, among configs with enough tasks to be compared.

    The first estimate is the baseline's, whose metrics are the ones that count.
    """
    metrics = estimates[0].metrics
    names = [n for n in metrics if n != LATENCY or n == goal.metric or metrics[n] >= _NOTICEABLE_MS]
    names.sort(key=lambda name: name != (goal.metric or COST))
    enough = min(19, max(each.tasks for each in estimates))

    def losses(each: Estimate) -> tuple[float, ...]:
        return (*(each.metrics.get(name, math.inf) for name in names), -each.change)

    kept: list[Estimate] = []
    for each in sorted(
        (e for e in estimates if e.quality is not None and e.tasks >= enough), key=losses
    ):
        if not any(all(map(float.__le__, losses(other), losses(each))) for other in kept):
            kept.append(each)

    def shown(each: Estimate) -> tuple[float, ...]:
        return (*losses(each)[:-1], -(each.quality or 0.0))

    def beats(a: Estimate, b: Estimate) -> bool:
        """On the same tasks, the means speak for themselves."""
        return a.tasks == b.tasks and all(map(float.__le__, shown(a), shown(b)))

    return [each for i, each in enumerate(kept) if not any(beats(o, each) for o in kept[:i])]
