"""The configs that no other beats on both quality and the metric."""

import math
from collections.abc import Sequence

from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST
from fairtrial.search.racer import Estimate


def front(estimates: Sequence[Estimate], goal: Goal) -> list[Estimate]:
    """The Pareto front, cheapest first, among configs with enough tasks to be compared."""
    metric = goal.minimize or COST
    enough = min(20, max(each.tasks for each in estimates))
    known = [each for each in estimates if each.quality is not None and each.tasks >= enough]
    kept: list[Estimate] = []
    for each in sorted(known, key=lambda e: (e.metrics.get(metric, math.inf), -(e.quality or 0))):
        if not kept or (each.quality or 0) > (kept[-1].quality or 0):
            kept.append(each)
    return kept
