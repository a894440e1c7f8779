"""The percentile bootstrap of a mean. It has no guarantee, so it never grants a pass."""

import numpy as np

from fairtrial.core.arrays import Floats

_DRAWS_AT_ONCE = 100_000  # bounds the memory that resampling takes


def bootstrap(
    values: Floats, *, level: float, resamples: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Gives a two-sided interval for the mean of `values`, at confidence `level`."""
    count = len(values)
    batch_size = max(_DRAWS_AT_ONCE // count, 1)
    means = []
    for done in range(0, resamples, batch_size):
        indices = rng.integers(count, size=(min(batch_size, resamples - done), count))
        means.append(values[indices].mean(axis=1))
    low, high = np.quantile(np.concatenate(means), [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)
