"""The values of one sign, given the predictors (Meinshausen, "Quantile regression forests")."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairtrial.forest.trees import Floats, Rows, Trees, grow

_ATOMS = 800  # equally likely values that stand for one row's distribution
_LEAF_SIZES = (50, 20, 8, 3, 1)
_PILOT_TREES, _PILOT_ROWS = 12, 1000


@dataclass(frozen=True)
class Sizes:
    """Each leaf keeps a fixed number of its weighted quantiles, however many rows it has."""

    trees: Trees
    table: NDArray[Any]  # leaves by quantiles, as places in `values`
    values: Floats  # every value seen, in order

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
        min_leaf = min_leaf or _best_leaf_size(x, y, weights, rng)
        values, ranks = np.unique(y, return_inverse=True)
        scaled = y / np.abs(y).max()
        scaled = (scaled - scaled.mean()) / (scaled.std() or 1)
        grown = [tree for tree, _ in grow(x, scaled, weights, count, min_leaf, rng)]
        # Few large leaves are few to store, and their tails need the finer grid.
        large = len(x) * count > 200 * sum(tree.n_leaves for tree in grown)
        each = math.ceil(_ATOMS * (8 if large else 1) / count)
        by_value, table = np.argsort(ranks, kind="stable"), []
        for tree, turn in zip(grown, rng.permutation(count), strict=True):
            leaves = tree.apply(x)
            rows = by_value[np.argsort(leaves[by_value], kind="stable")]
            starts = np.flatnonzero(np.diff(leaves[rows], prepend=-1))
            sizes = np.diff(starts, append=len(rows))
            shares = weights[rows] / np.repeat(np.add.reduceat(weights[rows], starts), sizes)
            # Between them, the trees cover the levels evenly.
            levels = (np.arange(each) + (turn + 0.5) / count) / each
            places = np.searchsorted(shares.cumsum(), np.arange(len(starts))[:, None] + levels)
            table.append(ranks[rows[places.clip(starts[:, None], (starts + sizes - 1)[:, None])]])
        return cls(Trees.of(grown), np.concatenate(table).astype(np.int32), values)

    def at(self, x: Rows, levels: Floats) -> Floats:
        """Each row's quantile at each of its `levels`, which are rows by any number."""
        atoms = self.table.take(self.trees.leaves(x), axis=0).reshape(len(x), -1)
        atoms.sort(axis=1)
        places = np.minimum((levels * atoms.shape[1]).astype(np.intp), atoms.shape[1] - 1)
        return np.asarray(self.values[np.take_along_axis(atoms, places, axis=1)])


def _best_leaf_size(x: Rows, y: Floats, weights: Floats, rng: np.random.Generator) -> int:
    """Leaves shrink for as long as that lowers the pinball loss of a small forest."""
    # Under uneven weights it takes more rows to know as much (Kish's design effect).
    uneven = round(len(x) * float(weights @ weights) / float(weights.sum()) ** 2)
    if len(x) < 200:
        return 3 * uneven
    held, rest = np.split(rng.permutation(len(x)), [min(len(x) // 4, _PILOT_ROWS)])
    levels = np.linspace(0.05, 0.95, 10)
    best = math.inf, 1
    for size in (uneven * each for each in _LEAF_SIZES):
        pilot = Sizes.fit(x[rest], y[rest], weights[rest], _PILOT_TREES, size, rng)
        error = y[held, None] - pilot.at(x[held], np.tile(levels, (len(held), 1)))
        loss = float(weights[held] @ np.maximum(levels * error, (levels - 1) * error).sum(axis=1))
        if loss >= best[0]:
            break
        best = loss, size
    return best[1]
