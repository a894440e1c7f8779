"""scikit-learn's trees as plain arrays, which need neither it nor a pickle to be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.arrays import Floats

FeatureMatrix = NDArray[np.float32]  # rows by features

_CHECK_EVERY = 4  # levels between setting aside the walks that have reached a leaf


def grow(
    x: FeatureMatrix,
    y: Floats,
    weights: Floats,
    tree_count: int,
    min_leaf: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Any, Floats]]:
    """Each tree, with the weights of the bootstrap sample that it was grown on."""
    from sklearn.tree import DecisionTreeRegressor  # it takes a second to load

    for _ in range(tree_count):
        bag = weights * np.bincount(rng.integers(len(x), size=len(x)), minlength=len(x))
        tree = DecisionTreeRegressor(min_samples_leaf=min_leaf, random_state=rng.integers(2**31))
        yield tree.fit(x, y, sample_weight=bag, check_input=False).tree_, bag


@dataclass(frozen=True)
class Trees:
    """All nodes of all trees, laid out so that many rows can be walked down at once.

    A node's right child follows its left one, so a step is `child[node] + (x > threshold[node])`.
    A leaf is its own child and has an infinite threshold, so a further step changes nothing.
    The names of the fields are keys in a saved forest.
    """

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    child: NDArray[np.int32]  # the left one
    leaf: NDArray[np.int32]  # its number among all leaves, in scikit-learn's order; else -1

    @classmethod
    def of(cls, trees: list[Any]) -> Self:
        """These fitted scikit-learn trees, one after another."""
        roots, features, thresholds, children, leaf_numbers = [], [], [], [], []
        node_count = 0
        leaf_count = 0
        for tree in trees:
            inner = tree.children_left >= 0
            siblings = np.stack([tree.children_left[inner], tree.children_right[inner]], axis=1)
            order = np.concatenate([[0], siblings.ravel()])
            new_index = np.argsort(order)
            child = np.where(inner, new_index[tree.children_left], new_index)
            leaf_number = np.where(inner, -1, leaf_count + np.cumsum(~inner) - 1)
            roots.append(node_count)
            features.append(np.where(inner, tree.feature, 0)[order])
            thresholds.append(np.where(inner, _round_down(tree.threshold), np.inf)[order])
            children.append(node_count + child[order])
            leaf_numbers.append(leaf_number[order])
            node_count += len(order)
            leaf_count += int((~inner).sum())
        return cls(
            roots=np.array(roots, dtype=np.int32),
            feature=np.concatenate(features).astype(np.int32),
            threshold=np.concatenate(thresholds).astype(np.float32),
            child=np.concatenate(children).astype(np.int32),
            leaf=np.concatenate(leaf_numbers).astype(np.int32),
        )

    def leaves(self, x: FeatureMatrix) -> NDArray[np.int32]:
        """The leaf that each row reaches in each tree, as rows by trees."""
        flat_x = x.ravel()
        # There is a walk for each tree and row. They go tree by tree, so each stays in the cache.
        nodes = np.repeat(self.roots, len(x))
        row_starts = np.tile(np.arange(len(x)) * x.shape[1], len(self.roots))
        walks = np.arange(len(nodes))
        reached = np.empty_like(nodes)
        while len(nodes):
            for _ in range(_CHECK_EVERY):
                indices = nodes.astype(np.intp)
                values = _take(flat_x, _take(self.feature, indices) + row_starts)
                goes_right = values > _take(self.threshold, indices)
                nodes = _take(self.child, indices) + goes_right
            leaves = _take(self.leaf, nodes)
            reached[walks] = leaves
            unfinished = np.flatnonzero(leaves < 0)
            nodes = _take(nodes, unfinished)
            row_starts = _take(row_starts, unfinished)
            walks = _take(walks, unfinished)
        return reached.reshape(len(self.roots), len(x)).T

    def check(self, features: int, leaves: int) -> None:
        """Refuse arrays on which a walk could go astray or never end."""
        nodes = np.arange(len(self.child))
        inner = self.leaf < 0
        conditions = (
            (self.child[inner] > nodes[inner]) & (self.child[inner] + 1 < len(nodes)),
            (self.child[~inner] == nodes[~inner]) & (self.threshold[~inner] == np.inf),
            (self.feature >= 0) & (self.feature < features) & (self.leaf < leaves),
            (self.roots >= 0) & (self.roots < len(nodes)),
        )
        if not all(condition.all() for condition in conditions):
            raise ValueError("its trees do not hold together")


def _round_down(thresholds: Floats) -> NDArray[np.float32]:
    """The greatest float32 that goes left, so that comparing in float32 changes nothing."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def _take(values: Any, indices: Any) -> Any:
    return values.take(indices, mode="wrap")  # the fastest mode; `check` keeps indices in range
