"""A forest that gives the distribution of a target's values of one sign, given the predictors.

In Meinshausen's "Quantile regression forests" a leaf keeps all its rows. Here it keeps a fixed
number of weighted quantiles, its atoms, so that a prediction is one look-up and one sort. A row's
distribution is the atoms of all the leaves that it reaches, each equally likely. Every atom is a
value that was seen in training.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.arrays import Floats, Ints
from fairtrial.forest.trees import FeatureMatrix, Trees, grow

_ATOMS = 800  # equally likely values that stand for one row's distribution
_LARGE_LEAF = 200  # rows on average, above which a row gets more atoms
_LARGE_LEAF_FACTOR = 8  # how many times more
_LEAF_SIZES = (50, 20, 8, 3, 1)  # tried in this order
_MIN_TUNING_ROWS = 200  # with fewer, the leaf size is not tuned
_UNTUNED_LEAF_SIZE = 3
_TUNING_TREES = 12
_MAX_VALIDATION_ROWS = 1000


@dataclass(frozen=True)
class SizeForest:
    """The trees, and the atoms of each leaf. The fields' names are keys in a saved forest."""

    trees: Trees
    table: NDArray[Any]  # leaves by atoms, as indices into `values`
    values: Floats  # every value seen, in order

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
        min_leaf = min_leaf or _best_leaf_size(x, y, weights, rng)
        values, ranks = np.unique(y, return_inverse=True)
        scaled = y / np.abs(y).max()
        scaled = (scaled - scaled.mean()) / (scaled.std() or 1)
        grown = [tree for tree, _ in grow(x, scaled, weights, tree_count, min_leaf, rng)]
        # Few large leaves are few to store, and their tails need the finer grid.
        atoms = _ATOMS
        if len(x) * tree_count > _LARGE_LEAF * sum(tree.n_leaves for tree in grown):
            atoms *= _LARGE_LEAF_FACTOR
        atoms_per_leaf = math.ceil(atoms / tree_count)

        by_value = np.argsort(ranks, kind="stable")
        table = []
        for tree, offset in zip(grown, rng.permutation(tree_count), strict=True):
            # Each tree's levels are shifted, so that between them they cover 0 to 1 evenly.
            levels = (np.arange(atoms_per_leaf) + (offset + 0.5) / tree_count) / atoms_per_leaf
            table.append(ranks[_quantile_rows(tree.apply(x), by_value, weights, levels)])
        return cls(
            trees=Trees.of(grown), table=np.concatenate(table).astype(np.int32), values=values
        )

    def at(self, x: FeatureMatrix, levels: Floats) -> Floats:
        """Each row's quantile at each of its `levels`, which are rows by any number."""
        atoms = self.table.take(self.trees.leaves(x), axis=0).reshape(len(x), -1)
        atoms.sort(axis=1)
        indices = np.minimum((levels * atoms.shape[1]).astype(np.intp), atoms.shape[1] - 1)
        return np.asarray(self.values[np.take_along_axis(atoms, indices, axis=1)])


def _quantile_rows(leaves: Ints, by_value: Ints, weights: Floats, levels: Floats) -> Ints:
    """The row at each weighted quantile of each leaf, as leaves by levels.

    `leaves` has each row's leaf, and `by_value` lists the rows in the order of their values.
    """
    rows = by_value[np.argsort(leaves[by_value], kind="stable")]
    starts = np.flatnonzero(np.diff(leaves[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    leaf_weights = np.add.reduceat(weights[rows], starts)
    shares = weights[rows] / np.repeat(leaf_weights, sizes)
    # Each leaf's shares sum to 1, so level q of leaf k is where the running sum passes k + q.
    indices = np.searchsorted(shares.cumsum(), np.arange(len(starts))[:, None] + levels)
    lasts = starts + sizes - 1
    return np.asarray(rows[indices.clip(starts[:, None], lasts[:, None])])


def _best_leaf_size(x: FeatureMatrix, y: Floats, weights: Floats, rng: np.random.Generator) -> int:
    """The leaf size, lowered for as long as that lowers the pinball loss of a small forest."""
    # Under uneven weights it takes more rows to know as much (Kish's design effect).
    design_effect = round(len(x) * float(weights @ weights) / float(weights.sum()) ** 2)
    if len(x) < _MIN_TUNING_ROWS:
        return _UNTUNED_LEAF_SIZE * design_effect
    held_out, train = np.split(rng.permutation(len(x)), [min(len(x) // 4, _MAX_VALIDATION_ROWS)])
    levels = np.linspace(0.05, 0.95, 10)
    best_loss = math.inf
    best_size = 1
    for effective_size in _LEAF_SIZES:
        size = design_effect * effective_size
        forest = SizeForest.fit(
            x[train], y[train], weights[train], tree_count=_TUNING_TREES, min_leaf=size, rng=rng
        )
        error = y[held_out, None] - forest.at(x[held_out], np.tile(levels, (len(held_out), 1)))
        pinball = np.maximum(levels * error, (levels - 1) * error).sum(axis=1)
        loss = float(weights[held_out] @ pinball)
        if loss >= best_loss:
            break
        best_loss = loss
        best_size = size
    return best_size
