"""Forecasts each held-out task's change in latency and cost, from the search runs.

The forecasts are registered at the freeze, and `calibration` later compares them with the proof.

The model is one regression tree on the sizes of a task's fields, and a forecast is the quantiles of
the task's leaf. Search leaves few rows to learn from, so the tree is grown here: to load a library
of trees would take longer than all the rest of a freeze.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.records.proposal import Forecast

_LEAF_SIZE = 8
_INTERVAL_ROWS = 19  # the fewest whose range holds a new value nine times in ten
_SPLIT_PENALTY = 3  # times the log of the rows, as in the Bayesian information criterion
_MOST_FIELDS = 8
_LARGEST_FEATURE = 1e30


class _Node(NamedTuple):
    """The positions of the observed rows and of the queries that reach a node of the tree."""

    rows: Ints
    queries: Ints


class _Split(NamedTuple):
    feature: int
    threshold: float


class Forecaster:
    """Forecasts for the `wanted` tasks. `contents` has them, and every task that is learnt from."""

    def __init__(self, contents: Mapping[str, Any], wanted: Sequence[str]) -> None:
        self._contents = contents
        self._wanted = wanted
        first = contents[wanted[0]] if wanted else None
        self._fields = list(first)[:_MOST_FIELDS] if isinstance(first, Mapping) else []
        self._queries = self._features(wanted)

    def forecasts(self, metric: str, changes: Mapping[str, float]) -> list[Forecast]:
        """A forecast for each wanted task, from the `changes` that other tasks showed."""
        if not changes or not self._wanted:
            return []
        observed = np.array(list(changes.values()))
        quantiles = np.empty((len(self._wanted), 3))
        for node in _nodes(self._features(list(changes)), observed, self._queries):
            values = observed[node.rows]
            quantiles[node.queries, 0] = np.median(values)
            # A small node keeps its parent's interval.
            if len(values) >= min(_INTERVAL_ROWS, len(observed)):
                quantiles[node.queries, 1:] = np.quantile(values, [0.05, 0.95], method="weibull")
        quantiles[:, 0] = quantiles[:, 0].clip(quantiles[:, 1], quantiles[:, 2])
        return [
            Forecast(task, metric, median, low, high)
            for task, (median, low, high) in zip(self._wanted, quantiles.tolist(), strict=True)
        ]

    def _features(self, tasks: Sequence[str]) -> Floats:
        """A row for each task: its own size, and the sizes of its fields."""
        rows = []
        for task in tasks:
            content = self._contents[task]
            fields = content if isinstance(content, Mapping) else {}
            rows.append([_size(content), *(_size(fields.get(name)) for name in self._fields)])
        return np.array(rows, dtype=np.float64)


def _nodes(features: Floats, observed: Floats, queries: Floats) -> Iterator[_Node]:
    """Grows the tree, and yields each node before its children."""
    unsplit = [_Node(np.arange(len(observed)), np.arange(len(queries)))]
    while unsplit:
        node = unsplit.pop()
        yield node
        split = _best_split(features[node.rows], observed[node.rows])
        if split is None:
            continue
        row_is_low = features[node.rows, split.feature] <= split.threshold
        query_is_low = queries[node.queries, split.feature] <= split.threshold
        unsplit.append(_Node(node.rows[row_is_low], node.queries[query_is_low]))
        unsplit.append(_Node(node.rows[~row_is_low], node.queries[~query_is_low]))


def _best_split(features: Floats, observed: Floats) -> _Split | None:
    """The split that explains the most variance, unless noise alone could explain as much."""
    count = len(observed)
    if count < 2 * _LEAF_SIZE or observed.min() == observed.max():
        return None
    # Ranks keep one outlier from deciding a split.
    ordered = np.sort(observed)
    ranks = np.searchsorted(ordered, observed, "left") + np.searchsorted(ordered, observed, "right")
    centred = ranks - ranks.mean()

    order = features.argsort(axis=0, kind="stable")
    sorted_features = np.take_along_axis(features, order, axis=0)
    low_rows = np.arange(1, count)[:, np.newaxis]
    low_sums = centred[order].cumsum(axis=0)[:-1]
    explained = low_sums**2 * count / (low_rows * (count - low_rows)) / (centred @ centred)
    is_allowed = sorted_features[:-1] < sorted_features[1:]
    is_allowed &= np.minimum(low_rows, count - low_rows) >= _LEAF_SIZE
    explained[~is_allowed] = 0

    row, feature = np.unravel_index(explained.argmax(), explained.shape)
    if explained[row, feature] <= -math.expm1(-_SPLIT_PENALTY * math.log(count) / count):
        return None
    return _Split(int(feature), float(sorted_features[row, feature]))


def _size(value: Any) -> float:
    """A number's own value, or the length of anything else as text."""
    if isinstance(value, str):
        return len(value)
    is_number = isinstance(value, Real)
    if is_number and -_LARGEST_FEATURE < value < _LARGEST_FEATURE:
        return float(value)
    return len(str(value))
