"""The percentile bootstrap of a mean. It has no guarantee, so it never decides a pass alone."""

import numpy as np

from fairtrial.core.arrays import Floats

_AT_ONCE = 2_000_000  # draws


def bootstrap(
    values: Floats, level: float, resamples: int, rng: np.random.Generator
) -> tuple[float, float]:
    count, step = len(values), max(_AT_ONCE // len(values), 1)
    means = [
        values[rng.integers(count, size=(min(step, resamples - done), count))].mean(axis=1)
        for done in range(0, resamples, step)
    ]
    low, high = np.quantile(np.concatenate(means), [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)
