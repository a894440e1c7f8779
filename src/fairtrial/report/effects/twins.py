"""Finds a setting that changed nothing, from twins: configs that differ in it alone.

A setting that never reaches the model leaves each run exactly as it was, since the twin's steps are
reused. That says more than any regression on noisy scores could.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.report.effects.settings import (
    ConfigDump,
    VariedSetting,
    flattened,
    is_number,
    level_of,
)

# Independent pairs this many would show that under 5% of runs differ (the rule of three).
_FEWEST_PAIRS = 60
_FEWEST_TASKS = 20
_LEAST_SHARE_OF_RANGE = 0.5


def equal_pairs(
    setting: VariedSetting, configs: Sequence[ConfigDump], tables: Sequence[Floats]
) -> int:
    """How many pairs of twins' runs agree in every table; or 0 unless that shows the setting idle.

    It does if no pair differs, there are enough, and the twins cover the values that were tried.
    Each table has a row for each config and a column for each task.
    """
    families: dict[object, list[tuple[int, Any]]] = defaultdict(list)
    for row, fields in enumerate(map(flattened, configs)):
        if setting.path in fields:
            others = {
                (path, level_of(value)) for path, value in fields.items() if path != setting.path
            }
            families[frozenset(others)].append((row, fields[setting.path]))

    pairs = 0
    tasks = np.zeros(tables[0].shape[1], dtype=np.bool_)
    covered = []
    for family in families.values():
        for (row, value), (other_row, other_value) in combinations(family, 2):
            shared = ~np.isnan(tables[0][row] + tables[0][other_row])
            for table in tables:
                if not np.allclose(
                    table[row, shared], table[other_row, shared], atol=0, equal_nan=True
                ):
                    return 0
            if shared.any():
                covered += [value, other_value]
        if len(family) > 1:
            # Three equal runs of a task are two comparisons, though they make three pairs.
            runs = (~np.isnan(tables[0][[row for row, _ in family]])).sum(axis=0)
            pairs += int((runs - 1).clip(0).sum())
            tasks |= runs > 1
    is_enough = pairs >= _FEWEST_PAIRS and tasks.sum() >= _FEWEST_TASKS
    return pairs if is_enough and _covers(setting, covered) else 0


def _covers(setting: VariedSetting, values: Sequence[Any]) -> bool:
    if not {*map(level_of, values)}.issuperset(setting.categories):
        return False
    if not setting.knots:
        return True
    numbers = [value for value in values if is_number(value)]
    tried_range = setting.knots[-1] - setting.knots[0]
    return bool(numbers) and max(numbers) - min(numbers) >= _LEAST_SHARE_OF_RANGE * tried_range
