"""One target: a gate that picks its sign, and a forest for the size of each sign but zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.forest.gate import SignGate
from fairtrial.forest.sizes import SizeForest
from fairtrial.forest.trees import FeatureMatrix

ZERO = 1e-6  # a value no further from 0 than this counts as 0


def snap_to_zero(y: Floats) -> Floats:
    return np.where(np.abs(y) <= ZERO, 0.0, y)


@dataclass(frozen=True)
class TargetModel:
    """The conditional distribution of one target. With only one sign, it needs no gate."""

    signs: tuple[int, ...]  # those present, in order
    gate: SignGate | None
    sizes: dict[int, SizeForest]

    @classmethod
    def fit(
        cls,
        x: FeatureMatrix,
        y: Floats,
        weights: Floats,
        tree_count: int,
        min_leaf: int | None,
        rng: np.random.Generator,
    ) -> Self:
        signs = tuple(int(sign) for sign in np.unique(np.sign(y)))
        has_sign = np.sign(y)[:, None] == signs
        gate = None
        if len(signs) > 1:
            gate = SignGate.fit(x, has_sign.astype(float), weights, tree_count, rng)
        sizes = {
            sign: SizeForest.fit(x[rows], y[rows], weights[rows], tree_count, min_leaf, rng)
            for sign, rows in zip(signs, has_sign.T, strict=True)
            if sign != 0
        }
        return cls(signs=signs, gate=gate, sizes=sizes)

    def draw(self, x: FeatureMatrix, sign_levels: Floats, levels: Floats) -> Floats:
        """One value for each row, from a uniform for its sign and one for its size."""
        chosen = choose(self._chances(x), sign_levels[:, None])
        return self._values(x, chosen, levels[:, None])[:, 0]

    def quantiles(self, x: FeatureMatrix, levels: Floats) -> Floats:
        """The quantiles of the whole distribution, across signs, as rows by levels."""
        chances = self._chances(x)
        levels = np.tile(levels, (len(x), 1))
        chosen = choose(chances, levels)
        chance_below = np.take_along_axis(chances.cumsum(axis=1) - chances, chosen, axis=1)
        chance_of_sign = np.take_along_axis(chances, chosen, axis=1)
        levels_within_sign = ((levels - chance_below) / chance_of_sign).clip(0, 1)
        return self._values(x, chosen, levels_within_sign)

    def _chances(self, x: FeatureMatrix) -> Floats:
        return self.gate.chances(x) if self.gate else np.ones((len(x), 1))

    def _values(self, x: FeatureMatrix, chosen: Ints, levels: Floats) -> Floats:
        values = np.zeros(levels.shape)
        for sign, sizes in self.sizes.items():
            picked = chosen == self.signs.index(sign)
            rows = np.flatnonzero(picked.any(axis=1))
            if len(rows):
                values[rows] += np.where(picked[rows], sizes.at(x[rows], levels[rows]), 0)
        return values


def choose(chances: Floats, levels: Floats) -> Ints:
    """The first class whose cumulative chance is above each level, or the last possible one."""
    passed = (chances.cumsum(axis=1)[:, None, :] <= levels[:, :, None]).sum(axis=2)
    last = chances.shape[1] - 1 - np.argmax(chances[:, ::-1] > 0, axis=1)
    chosen: Ints = np.minimum(passed, last[:, None])
    return chosen
