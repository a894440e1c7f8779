"""A quantile regression forest whose draws come from its caller's uniforms.

Each target is a mixture over its signs: a gate gives the chance of each, and one forest for each
nonzero sign gives the values. Targets are chained, so each conditions on those before it.

Two things must hold. A fit does not depend on the order of the rows, which are sorted first. And a
row's draw depends only on that row and its uniforms, never on the rows that are predicted with it.
"""

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairtrial.core.arrays import Floats
from fairtrial.core.checks import whole
from fairtrial.core.draws import Stream, keyed_uniform
from fairtrial.core.errors import InputError
from fairtrial.forest import saving, tables
from fairtrial.forest.target import TargetModel, snap_to_zero
from fairtrial.forest.trees import FeatureMatrix

_WALKS_PER_CHUNK = 50_000  # rows times trees, which keeps memory flat and in the cache
_MAX_CHUNK_ROWS = 1000
_SIGNS = {-1: "negative", 0: "zero", 1: "positive"}


class QuantileForest:
    """The whole conditional distribution of one or more targets, with any spike at zero.

    A table is a mapping of columns, or a data frame. A predictor holds numbers or texts.
    `min_leaf` is the fewest rows in a leaf; by default it is chosen on rows that are held out.
    """

    __fairtrial_saved__ = True

    def __init__(self, *, trees: int = 100, seed: int = 0, min_leaf: int | None = None) -> None:
        self.trees = whole("trees", trees, low=1)
        self.seed = whole("seed", seed)
        self.min_leaf = None if min_leaf is None else whole("min_leaf", min_leaf, low=1)
        self.generator = np.random.default_rng(self.seed)
        self.predictors: tuple[str, ...] = ()
        self._categories: dict[str, list[str]] = {}
        self._targets: dict[str, TargetModel] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantileForest) and self.to_bytes() == other.to_bytes()

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self._targets)

    @property
    def regimes(self) -> dict[str, tuple[str, ...]]:
        """The signs that each target can take, out of "negative", "zero" and "positive"."""
        return {
            name: tuple(_SIGNS[sign] for sign in target.signs)
            for name, target in self._targets.items()
        }

    def fit(
        self,
        table: Any,
        *,
        predictors: Sequence[str],
        targets: Sequence[str],
        weights: str | ArrayLike | None = None,
    ) -> Self:
        """Fit each target on the predictors and the targets before it. Row order does not matter.

        `weights` is a column's name, or one weight for each row.
        """
        predictors = _names(predictors)
        targets = _names(targets)
        names = [*predictors, *targets]
        if not predictors or not targets or len(set(names)) < len(names):
            raise InputError(
                f"The predictors are {predictors} and the targets {targets}. Name at least one of "
                "each, and no column twice."
            )
        columns = tables.columns_of(table, names)
        weight = _weights(table, weights, len(columns[names[0]]))
        kept = weight > 0
        categories = {}
        for name in predictors:
            texts = tables.categories_of(name, columns[name])
            if texts is not None:
                categories[name] = texts
        columns = tables.checked(columns, categories)
        x = tables.matrix({name: columns[name] for name in predictors}, categories, kept)
        ys = [snap_to_zero(columns[name][kept]) for name in targets]

        # Sorted by content, so that the order in which the rows came changes no tree.
        order = np.lexsort([weight[kept], *ys, *x.T])
        x = x[order]
        weight = weight[kept][order] / weight.max()
        rng = np.random.default_rng([self.seed, 1])
        fitted = {}
        for name, y in zip(targets, ys, strict=True):
            fitted[name] = TargetModel.fit(
                x, y[order], weight, tree_count=self.trees, min_leaf=self.min_leaf, rng=rng
            )
            x = _with_column(x, y[order])
        self.predictors = tuple(predictors)
        self._categories = categories
        self._targets = fitted
        self.generator = np.random.default_rng(self.seed)
        return self

    def predict_from_uniforms(
        self, table: Any, *, quantiles: Mapping[str, ArrayLike], signs: Mapping[str, ArrayLike]
    ) -> dict[str, Floats]:
        """One draw of each target for each row, from a uniform for its sign and one for its size.

        A row's draw depends on that row and its uniforms alone. No generator is read or moved.
        """
        columns, count = self._read(table)
        levels = tables.uniforms("quantiles", quantiles, self.targets, count)
        sign_levels = tables.uniforms("signs", signs, self.targets, count)
        drawn = {name: np.empty(count) for name in self._targets}
        for rows, x in self._chunks(columns, count):
            for name, target in self._targets.items():
                drawn[name][rows] = target.draw(x, sign_levels[name][rows], levels[name][rows])
                x = _with_column(x, drawn[name][rows])
        return drawn

    def predict(self, table: Any) -> dict[str, Floats]:
        """Draw with `generator`: for each target in turn, the signs' uniforms, then the sizes'."""
        _, count = self._read(table)
        signs, quantiles = {}, {}
        for name in self._targets:
            signs[name], quantiles[name] = self.generator.random((2, count))
        return self.predict_from_uniforms(table, quantiles=quantiles, signs=signs)

    def predict_keyed(
        self, table: Any, *, stream: Stream, ids: str | ArrayLike
    ) -> dict[str, Floats]:
        """Draw with the keys (id, target, "sign") and (id, target, "quantile").

        `ids` is a column's name, or one id for each row. A row then has the same draw in any table.
        """
        _, count = self._read(table)
        given: Any = tables.columns_of(table, [ids])[ids] if isinstance(ids, str) else ids
        if np.shape(given) != (count,):
            raise InputError(f"ids has the shape {np.shape(given)}. Give {count} of them.")
        signs = {}
        quantiles = {}
        for name in self._targets:
            signs[name] = keyed_uniform(stream=stream, columns=[given, name, "sign"])
            quantiles[name] = keyed_uniform(stream=stream, columns=[given, name, "quantile"])
        return self.predict_from_uniforms(table, quantiles=quantiles, signs=signs)

    def predict_quantiles(
        self, table: Any, levels: ArrayLike, *, target: str | None = None
    ) -> Floats:
        """A target's conditional quantiles, as rows by levels; by default the first target's.

        For a later target, the table must hold the targets before it too.
        """
        if target is not None and target not in self._targets:
            raise InputError(f"target is {target!r}. Name one of {[*self._targets]}.")
        index = 0 if target is None else self.targets.index(target)
        columns, count = self._read(table, self.targets[:index])
        flat_levels = tables.numbers("levels", levels).ravel()
        if len(flat_levels) and not 0 <= flat_levels.min() <= flat_levels.max() <= 1:
            raise InputError(f"levels is {levels!r:.80}, but each must be from 0 to 1.")
        quantiles = np.empty((count, len(flat_levels)))
        for rows, x in self._chunks(columns, count):
            quantiles[rows] = self._targets[self.targets[index]].quantiles(x, flat_levels)
        return quantiles

    def to_bytes(self) -> bytes:
        """The model, with its generator's state, as a NumPy archive that holds no pickle."""
        header = {
            "options": {"trees": self.trees, "seed": self.seed, "min_leaf": self.min_leaf},
            "generator": self.generator.bit_generator.state,
            "predictors": self.predictors,
            "categories": self._categories,
            "targets": self.targets,
        }
        return saving.pack(header, list(self._targets.values()))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The model that `to_bytes` gave. Raises InputError if the data is damaged."""
        try:
            header, targets = saving.unpack(data)
            model = cls(**header["options"])
            model.generator.bit_generator.state = header["generator"]
            model.predictors = tuple(header["predictors"])
            model._categories = header["categories"]
            model._targets = dict(zip(header["targets"], targets, strict=True))
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            why = "it is no NumPy archive" if data[:2] != b"PK" else error
            raise InputError(f"This is not a whole saved forest: {why}. Save it again.") from None
        return model

    def save(self, file: str | os.PathLike[str]) -> None:
        Path(file).write_bytes(self.to_bytes())

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        return cls.from_bytes(Path(file).read_bytes())

    def _read(self, table: Any, more: Sequence[str] = ()) -> tuple[dict[str, NDArray[Any]], int]:
        """The checked columns of the predictors and of `more`, and the number of rows."""
        if not self._targets:
            raise InputError("The forest is not fitted. Call fit first.")
        columns = tables.checked(
            tables.columns_of(table, [*self.predictors, *more]), self._categories
        )
        return columns, len(columns[self.predictors[0]])

    def _chunks(
        self, columns: dict[str, NDArray[Any]], count: int
    ) -> Iterator[tuple[slice, FeatureMatrix]]:
        size = min(max(_WALKS_PER_CHUNK // self.trees, 1), _MAX_CHUNK_ROWS)
        for start in range(0, count, size):
            rows = slice(start, start + size)
            yield rows, tables.matrix(columns, self._categories, rows)


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _weights(table: Any, given: str | ArrayLike | None, count: int) -> Floats:
    column = tables.columns_of(table, [given])[given] if isinstance(given, str) else given
    weights = np.ones(count) if column is None else tables.numbers("weights", column)
    if weights.shape != (count,) or (weights < 0).any() or not weights.any():
        raise InputError(
            f"The table has {count} rows and the weights are {weights!r:.80}. Fitting needs one "
            "weight a row, none negative, and at least one row that weighs more than 0."
        )
    return weights


def _with_column(x: FeatureMatrix, y: Floats) -> FeatureMatrix:
    return np.column_stack([x, y.astype(np.float32)])
