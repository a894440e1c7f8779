"""One target: a gate that picks its sign, and a forest for the size of each sign but zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairtrial.forest.gate import Gate
from fairtrial.forest.sizes import Sizes
from fairtrial.forest.trees import Floats, Ints, Rows

ZERO = 1e-6


def snapped(y: Floats) -> Floats:
    return np.where(np.abs(y) <= ZERO, 0.0, y)


@dataclass(frozen=True)
class Target:
    signs: tuple[int, ...]  # those present, in order
    gate: Gate | None
    sizes: dict[int, Sizes]

    @classmethod
    def fit(
        cls,
        x: Rows,
        y: Floats,
        weights: Floats,
        count: int,
        min_leaf: int | None,
        rng: np.random.Generator,
    ) -> Self:
        signs = tuple(int(each) for each in np.unique(np.sign(y)))
        has = np.sign(y)[:, None] == signs
        gate = Gate.fit(x, has.astype(float), weights, count, rng) if len(signs) > 1 else None
        sizes = {
            sign: Sizes.fit(x[rows], y[rows], weights[rows], count, min_leaf, rng)
            for sign, rows in zip(signs, has.T, strict=True)
            if sign
        }
        return cls(signs, gate, sizes)

    def draw(self, x: Rows, sign_levels: Floats, levels: Floats) -> Floats:
        chosen = choose(self._chances(x), sign_levels[:, None])
        return self._values(x, chosen, levels[:, None])[:, 0]

    def quantiles(self, x: Rows, levels: Floats) -> Floats:
        """Of the whole distribution, as rows by levels."""
        chances, levels = self._chances(x), np.tile(levels, (len(x), 1))
        chosen = choose(chances, levels)
        below, own = (
            np.take_along_axis(each, chosen, 1) for each in (chances.cumsum(1) - chances, chances)
        )
        return self._values(x, chosen, ((levels - below) / own).clip(0, 1))

    def _chances(self, x: Rows) -> Floats:
        return self.gate.chances(x) if self.gate else np.ones((len(x), 1))

    def _values(self, x: Rows, chosen: Ints, levels: Floats) -> Floats:
        values = np.zeros(levels.shape)
        for sign, sizes in self.sizes.items():
            picked = chosen == self.signs.index(sign)
            if len(rows := np.flatnonzero(picked.any(axis=1))):
                values[rows] += np.where(picked[rows], sizes.at(x[rows], levels[rows]), 0)
        return values


def choose(chances: Floats, levels: Floats) -> Ints:
    """The first class whose cumulative chance is above each level, or the last possible one."""
    passed = (chances.cumsum(axis=1)[:, None, :] <= levels[:, :, None]).sum(axis=2)
    last = chances.shape[1] - 1 - np.argmax(chances[:, ::-1] > 0, axis=1)
    chosen: Ints = np.minimum(passed, last[:, None])
    return chosen
