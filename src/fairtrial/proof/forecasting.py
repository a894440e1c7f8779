"""Forecasts each held-out task's change in latency and cost, from the search runs."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from fairtrial.core.records.proposal import Forecast
from fairtrial.forest import QuantileForest

_TREES, _LEAF, _MOST_FIELDS = 10, 15, 8


def forecast(
    metric: str, changes: Mapping[str, float], contents: Mapping[str, Any], wanted: list[str]
) -> Iterator[Forecast]:
    """For each `wanted` task, from the `changes` on others and the `contents` of all."""
    if not changes or not wanted:
        return
    y = np.array([*changes.values()])
    scale = float(np.abs(y).mean()) or 1.0  # the forest takes a millionth for zero
    x = _features([contents[task] for task in (*changes, *wanted)])
    names = [str(column) for column in range(x.shape[1])]
    model = QuantileForest(trees=_TREES, min_leaf=_LEAF).fit(
        dict(zip(names, x[: len(y)].T, strict=True)) | {"y": y / scale},
        predictors=names,
        targets=["y"],
    )
    table = dict(zip(names, x[len(y) :].T, strict=True))
    figures = scale * model.predict_quantiles(table, [0.5, 0.05, 0.95])
    yield from (Forecast(t, metric, *row) for t, row in zip(wanted, figures.tolist(), strict=True))


def _features(contents: list[Any]) -> Any:
    """Each task's length, and of its first fields the value or the length."""
    first = contents[0]
    names = [*first][:_MOST_FIELDS] if isinstance(first, Mapping) else []

    def size(value: object) -> float:
        small = isinstance(value, Real) and -1e30 < value < 1e30  # type: ignore[operator]
        return float(value) if small else len(str(value))  # type: ignore[arg-type]

    def row(each: Any) -> list[float]:
        fields = each if isinstance(each, Mapping) else {}
        return [size(each), *(size(fields.get(name)) for name in names)]

    return np.array([row(each) for each in contents])
