"""Forecasts each held-out task's change in latency and cost, from the search runs.

The forecasts are registered at the freeze, and `calibration` later compares them with the proof.
"""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.records.proposal import Forecast
from fairtrial.forest import QuantileForest

_TREES = 10
_LEAF_SIZE = 15
_MOST_FIELDS = 8
_LARGEST_FEATURE = 1e30


def forecast(
    metric: str, changes: Mapping[str, float], contents: Mapping[str, Any], wanted: list[str]
) -> Iterator[Forecast]:
    """Yields a forecast for each `wanted` task, from the `changes` that other tasks showed.

    `contents` has the content of every task of either kind.
    """
    if not changes or not wanted:
        return
    observed = np.array(list(changes.values()))
    # The forest takes a millionth for zero, and a change in cost can be smaller than that.
    scale = float(np.abs(observed).mean()) or 1.0
    features = _features([contents[task] for task in (*changes, *wanted)])
    training = _named_columns(features[: len(observed)])
    forest = QuantileForest(trees=_TREES, min_leaf=_LEAF_SIZE).fit(
        training | {"y": observed / scale}, predictors=list(training), targets=["y"]
    )
    queries = _named_columns(features[len(observed) :])
    quantiles = scale * forest.predict_quantiles(queries, [0.5, 0.05, 0.95])
    for task, (median, low, high) in zip(wanted, quantiles.tolist(), strict=True):
        yield Forecast(task=task, metric=metric, change=median, low=low, high=high)


def _features(contents: Sequence[Any]) -> Floats:
    """A row for each task: its own size, and the sizes of the first task's first fields."""
    field_names = []
    if isinstance(contents[0], Mapping):
        field_names = list(contents[0])[:_MOST_FIELDS]
    rows = []
    for content in contents:
        fields = content if isinstance(content, Mapping) else {}
        rows.append([_size(content), *(_size(fields.get(name)) for name in field_names)])
    return np.array(rows)


def _size(value: Any) -> float:
    """A number's own value, or the length of anything else as text."""
    is_number = isinstance(value, Real)
    if is_number and -_LARGEST_FEATURE < value < _LARGEST_FEATURE:
        return float(value)
    return len(str(value))


def _named_columns(features: Floats) -> dict[str, Floats]:
    return {str(number): column for number, column in enumerate(features.T)}
