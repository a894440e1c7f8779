"""Learns which evaluations are nearly free, because other configs have paid for their steps."""

from typing import Any

import numpy as np

from fairtrial.search.policies.worth.kernel import Floats

_FIELDS = 8  # that are told apart; any more share their places
_MEMORY = 0.9


class Reuse:
    """A leg's pattern says which of its field values some config has already run that far."""

    def __init__(self) -> None:
        self._reach: dict[tuple[int, float], int] = {}
        self._shares = np.ones((2**_FIELDS, 2)) * 1e-9  # paid, of billed
        self._overall = np.ones(2) * 1e-9

    def patterns(self, points: Floats, stops: Any) -> Any:
        missing = np.zeros(len(points), dtype=np.intp)
        for field, values in enumerate(points.T):
            reach = np.array([self._reach.get((field, value), 0) for value in values.tolist()])
            missing |= (reach < stops) << field % _FIELDS
        return missing

    def share(self, patterns: Any) -> Floats:
        """The part of their bill that legs with these patterns are likely to pay."""
        paid, billed = (self._shares[patterns] + self._overall / self._overall[1] * 0.3).T
        return np.asarray(paid / billed)

    def asked(self, point: list[float], stop: int) -> int:
        """Note a leg, and return its pattern."""
        pattern = 0
        for place in enumerate(point):
            if self._reach.get(place, 0) < stop:
                self._reach[place] = stop
                pattern |= 1 << place[0] % _FIELDS
        return pattern

    def learn(self, pattern: int, paid: float, billed: float) -> None:
        if billed > 0:
            seen = np.array([paid / billed, 1])
            self._shares[pattern] = _MEMORY * self._shares[pattern] + seen
            self._overall = _MEMORY * self._overall + seen
