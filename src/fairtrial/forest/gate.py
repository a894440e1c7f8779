"""The chance of each sign, given the predictors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairtrial.forest.trees import Floats, Rows, Trees, grow

_SHRINKAGES = np.array([np.inf, 1e5, 3e4, 1e4, 3000, 1000, 300, 100, 30, 10, 3, 0])


@dataclass(frozen=True)
class Gate:
    trees: Trees
    table: Floats  # leaves by signs

    @classmethod
    def fit(
        cls, x: Rows, signs: Floats, weights: Floats, count: int, rng: np.random.Generator
    ) -> Self:
        """`signs` has a column of 0 and 1 for each sign.

        Each split is shrunk towards its parent (Agarwal and others, "Hierarchical shrinkage"), by
        the amount that does best out of bag. Splits on noise then count for nothing.
        """
        overall = weights @ signs / weights.sum()
        grown = []
        sums, votes = np.zeros((len(x), len(_SHRINKAGES), len(overall))), np.zeros(len(x))
        for tree, bag in grow(x, signs, weights, count, max(1, round(len(x) ** (1 / 3) / 3)), rng):
            out = np.flatnonzero(bag == 0)
            sums[out] += _shrunk(tree, overall, _SHRINKAGES)[tree.apply(x[out])]
            votes[out] += 1
            grown.append(tree)
        out = np.flatnonzero(votes)
        losses = ((sums[out] / votes[out, None, None] - signs[out, None]) ** 2).sum(axis=2)
        shrinkage = _SHRINKAGES[[_simplest_as_good(losses, weights[out])]]
        table = [_shrunk(tree, overall, shrinkage)[tree.children_left < 0, 0] for tree in grown]
        return cls(Trees.of(grown), np.maximum(np.concatenate(table), 0))

    def chances(self, x: Rows) -> Floats:
        """Rows by signs. Each row's sum is taken tree by tree, so no other row can change it."""
        total = np.zeros((len(x), self.table.shape[1]))
        for leaves in self.trees.leaves(x).T:
            total += self.table.take(leaves, axis=0)
        return total / len(self.trees.roots)


def _shrunk(tree: Any, overall: Floats, shrinkages: Floats) -> Floats:
    """Nodes by shrinkages by signs."""
    means = tree.value[:, :, 0].copy()
    means[0] = overall  # so that a sign too rare for this tree's sample keeps its share
    shrunk = np.empty((tree.node_count, len(shrinkages), len(overall)))
    shrunk[0] = overall
    level = np.array([0])
    while len(level := level[tree.children_left[level] >= 0]):
        trust = 1 / (1 + shrinkages / tree.n_node_samples[level, None])
        below = [side[level] for side in (tree.children_left, tree.children_right)]
        for nodes in below:
            shrunk[nodes] = (
                shrunk[level] + trust[:, :, None] * (means[nodes] - means[level])[:, None]
            )
        level = np.concatenate(below)
    return shrunk


def _simplest_as_good(losses: Floats, weights: Floats) -> int:
    """The first column whose mean is within a standard error of the best one's."""
    if not len(losses):
        return 0
    shares = weights / weights.sum()
    gaps = losses - losses[:, [np.argmin(shares @ losses)]]
    mean = shares @ gaps
    return int(np.argmax(mean <= np.sqrt(shares**2 @ (gaps - mean) ** 2)))
