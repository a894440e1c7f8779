"""scikit-learn's trees as plain arrays, which need neither it nor a pickle to be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Rows = NDArray[np.float32]

_CHECK_EVERY = 4  # levels between setting aside the walks that have reached a leaf


def grow(
    x: Rows, y: Floats, weights: Floats, count: int, min_leaf: int, rng: np.random.Generator
) -> Iterator[tuple[Any, Floats]]:
    """Each tree, with the weights of the bootstrap sample that it was grown on."""
    from sklearn.tree import DecisionTreeRegressor  # it takes a second to load

    for _ in range(count):
        bag = weights * np.bincount(rng.integers(len(x), size=len(x)), minlength=len(x))
        tree = DecisionTreeRegressor(min_samples_leaf=min_leaf, random_state=rng.integers(2**31))
        yield tree.fit(x, y, sample_weight=bag, check_input=False).tree_, bag


@dataclass(frozen=True)
class Trees:
    """All nodes of all trees. A node's children are neighbours, and a leaf is its own child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    child: NDArray[np.int32]  # the left one
    leaf: NDArray[np.int32]  # its number among all leaves, in scikit-learn's order; else -1

    @classmethod
    def of(cls, trees: list[Any]) -> Self:
        parts, nodes, leaves = [], 0, 0
        for tree in trees:
            inner = tree.children_left >= 0
            pairs = np.stack([tree.children_left[inner], tree.children_right[inner]], axis=1)
            order = np.concatenate([[0], pairs.ravel()])
            place = np.argsort(order)
            # The greatest float32 that goes left, so that comparing in float32 changes nothing.
            threshold = tree.threshold.astype(np.float32)
            threshold = np.where(
                threshold > tree.threshold, np.nextafter(threshold, -np.inf), threshold
            )
            columns = (
                np.where(inner, tree.feature, 0),
                np.where(inner, threshold, np.inf),
                nodes + np.where(inner, place[tree.children_left], place),
                np.where(inner, -1, leaves + np.cumsum(~inner) - 1),
            )
            parts.append([[nodes], *(column[order] for column in columns)])
            nodes, leaves = nodes + len(order), leaves + int((~inner).sum())
        kinds = (np.int32, np.int32, np.float32, np.int32, np.int32)
        arrays: list[Any] = [
            np.concatenate(each).astype(kind) for *each, kind in zip(*parts, kinds, strict=True)
        ]
        return cls(*arrays)

    def leaves(self, x: Rows) -> NDArray[np.int32]:
        """The leaf that each row reaches in each tree, as rows by trees."""
        count, flat = len(x), x.ravel()
        nodes = np.repeat(self.roots, count)  # tree by tree, so that each stays in the cache
        starts = np.tile(np.arange(count) * x.shape[1], len(self.roots))
        found, places = np.empty_like(nodes), np.arange(len(nodes))
        while len(nodes):
            for _ in range(_CHECK_EVERY):
                at = nodes.astype(np.intp)
                right = _take(flat, _take(self.feature, at) + starts) > _take(self.threshold, at)
                nodes = _take(self.child, at) + right
            found[places] = leaves = _take(self.leaf, nodes)
            going = np.flatnonzero(leaves < 0)
            nodes, starts, places = (_take(each, going) for each in (nodes, starts, places))
        return found.reshape(len(self.roots), count).T

    def check(self, features: int, leaves: int) -> None:
        """Refuse arrays on which a walk could go astray or never end."""
        own, inner = np.arange(len(self.child)), self.leaf < 0
        sound = (
            (self.child[inner] > own[inner]) & (self.child[inner] + 1 < len(own)),
            (self.child[~inner] == own[~inner]) & (self.threshold[~inner] == np.inf),
            (self.feature >= 0) & (self.feature < features) & (self.leaf < leaves),
            (self.roots >= 0) & (self.roots < len(own)),
        )
        if not all(each.all() for each in sound):
            raise ValueError("its trees do not hold together")


def _take(values: Any, places: Any) -> Any:
    return values.take(places, mode="wrap")  # the fastest mode; `check` keeps places in range
