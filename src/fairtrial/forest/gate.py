"""A forest that gives the chance of each sign of a target, given the predictors.

Deep trees make chances too extreme, and a draw needs them calibrated. So each split's effect is
shrunk by 1 / (1 + shrinkage / the node's rows) (Agarwal and others, "Hierarchical shrinkage"). The
shrinkage is chosen by the out-of-bag Brier score, so that splits on noise count for nothing.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.forest.trees import FeatureMatrix, Trees, grow

# From the simplest model, which ignores the predictors, to the trees as they were grown.
_SHRINKAGES = np.array([np.inf, 1e5, 3e4, 1e4, 3000, 1000, 300, 100, 30, 10, 3, 0])


@dataclass(frozen=True)
class SignGate:
    """The trees, and the chances in each leaf. The fields' names are keys in a saved forest."""

    trees: Trees
    table: Floats  # leaves by signs

    @classmethod
    def fit(
        cls,
        x: FeatureMatrix,
        signs: Floats,
        weights: Floats,
        tree_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Fit on `signs`, which has a column of 0 and 1 for each sign."""
        overall = weights @ signs / weights.sum()
        min_leaf = max(1, round(len(x) ** (1 / 3) / 3))
        grown = []
        sums = np.zeros((len(x), len(_SHRINKAGES), len(overall)))
        votes = np.zeros(len(x))
        for tree, bag in grow(x, signs, weights, tree_count, min_leaf, rng):
            out_of_bag = np.flatnonzero(bag == 0)
            sums[out_of_bag] += _shrunk(tree, overall, _SHRINKAGES)[tree.apply(x[out_of_bag])]
            votes[out_of_bag] += 1
            grown.append(tree)

        voted = np.flatnonzero(votes)
        predicted = sums[voted] / votes[voted, None, None]
        losses = ((predicted - signs[voted, None]) ** 2).sum(axis=2)
        shrinkage = _SHRINKAGES[[_simplest_as_good(losses, weights[voted])]]
        table = [_shrunk(tree, overall, shrinkage)[tree.children_left < 0, 0] for tree in grown]
        return cls(trees=Trees.of(grown), table=np.maximum(np.concatenate(table), 0))

    def chances(self, x: FeatureMatrix) -> Floats:
        """The chances, as rows by signs. Summing tree by tree keeps each row independent."""
        total = np.zeros((len(x), self.table.shape[1]))
        for leaves in self.trees.leaves(x).T:
            total += self.table.take(leaves, axis=0)
        return total / len(self.trees.roots)


def _shrunk(tree: Any, overall: Floats, shrinkages: Floats) -> Floats:
    """The chances at each node under each shrinkage, as nodes by shrinkages by signs."""
    means = tree.value[:, :, 0].copy()
    means[0] = overall  # so that a sign too rare for this tree's sample keeps its share
    shrunk = np.empty((tree.node_count, len(shrinkages), len(overall)))
    shrunk[0] = overall
    nodes = np.array([0])
    while len(nodes):
        parents = nodes[tree.children_left[nodes] >= 0]
        kept_share = 1 / (1 + shrinkages / tree.n_node_samples[parents, None])
        left = tree.children_left[parents]
        right = tree.children_right[parents]
        for children in (left, right):
            effect = means[children] - means[parents]
            shrunk[children] = shrunk[parents] + kept_share[:, :, None] * effect[:, None]
        nodes = np.concatenate([left, right])
    return shrunk


def _simplest_as_good(losses: Floats, weights: Floats) -> int:
    """The first column whose mean is within a standard error of the best one's."""
    if not len(losses):
        return 0
    shares = weights / weights.sum()
    gaps = losses - losses[:, [np.argmin(shares @ losses)]]
    mean = shares @ gaps
    standard_error = np.sqrt(shares**2 @ (gaps - mean) ** 2)
    return int(np.argmax(mean <= standard_error))
