"""Learns which batches are nearly free, because other configs have paid for their steps.

Search does not know which fields a step reads. But a step is likely to be stored if a config with
the same values of some fields has run the same tasks. So each batch gets a pattern: a bit mask of
the fields whose value no config has yet run that far. For each pattern, the model keeps a moving
average of the share of the bill that was really paid.
"""

import numpy as np

from fairtrial.core.arrays import Floats, Ints

_PATTERN_BITS = 8  # any further fields share these bits
_DECAY = 0.9  # of the weight of earlier batches, with each new one
_OVERALL_WEIGHT = 0.3  # in batches: how far a pattern's average is shrunk to that of all patterns
_INITIAL_WEIGHT = 1e-9  # of a share of 1, so that at first everything is expected to be paid for


class ReuseModel:
    """Predicts the share of a batch's bill that will be paid."""

    def __init__(self) -> None:
        self._tasks_asked: dict[tuple[int, float], int] = {}  # the most, by field and value
        self._share_sums = np.full(2**_PATTERN_BITS, _INITIAL_WEIGHT)
        self._weights = np.full(2**_PATTERN_BITS, _INITIAL_WEIGHT)
        self._overall_share_sum = _INITIAL_WEIGHT
        self._overall_weight = _INITIAL_WEIGHT

    def paid_share(self, points: Floats, stops: Ints) -> Floats:
        """For each config's point, the share to expect of a batch that ends at its stop."""
        patterns = np.zeros(len(points), dtype=np.intp)
        for field, values in enumerate(points.T):
            asked = [self._tasks_asked.get((field, value), 0) for value in values.tolist()]
            patterns[np.array(asked) < stops] |= _bit(field)
        overall_share = self._overall_share_sum / self._overall_weight
        share_sums = self._share_sums[patterns] + overall_share * _OVERALL_WEIGHT
        return share_sums / (self._weights[patterns] + _OVERALL_WEIGHT)

    def add_batch(self, point: list[float], stop: int) -> int:
        """Note that a batch has been asked for, and return its pattern."""
        pattern = 0
        for field, value in enumerate(point):
            if self._tasks_asked.get((field, value), 0) < stop:
                self._tasks_asked[field, value] = stop
                pattern |= _bit(field)
        return pattern

    def learn(self, pattern: int, *, paid: float, billed: float) -> None:
        """Take what a batch with this pattern was billed, and how much of that was paid."""
        if billed > 0:
            share = paid / billed
            self._share_sums[pattern] = _DECAY * self._share_sums[pattern] + share
            self._weights[pattern] = _DECAY * self._weights[pattern] + 1
            self._overall_share_sum = _DECAY * self._overall_share_sum + share
            self._overall_weight = _DECAY * self._overall_weight + 1


def _bit(field: int) -> int:
    return 1 << (field % _PATTERN_BITS)
