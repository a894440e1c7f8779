"""An expert that ranks unseen configs by draws from a quantile forest of those tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairtrial.core.draws import study_stream
from fairtrial.core.space import Dump, Space
from fairtrial.forest import QuantileForest
from fairtrial.search.experts.builtin import Mutation, SpaceFilling
from fairtrial.search.experts.seam import Brief, Idea, Standing

_MIN_HISTORY = 12  # configs tried before a forest is fitted
_POOL_SIZE = 30  # configs that each of mutation and space filling supplies for ranking
_WORTH = ""  # the name of the target's column, which no field can have


@dataclass(frozen=True, kw_only=True)
class ForestExpert:
    """Thompson sampling on worth, which is mostly 0. It suggests once in `every` rounds."""

    name: str = "forest"
    trees: int = 10
    every: int = 4

    def suggest(self, brief: Brief) -> list[Idea]:
        if (brief.index - 1) % self.every:
            return []
        history = brief.history()
        if len(history) < _MIN_HISTORY:
            return SpaceFilling().suggest(brief)
        space = brief.space
        wider = replace(brief, count=_POOL_SIZE)
        ideas = [*Mutation().suggest(wider), *SpaceFilling().suggest(wider)]
        dumps = (space.settle(idea.config) for idea in ideas)
        untried = {space.id(dump): dump for dump in dumps}
        if not untried or not space.dimensions:
            return []

        # Tried and untried configs are encoded together, so that they have the same columns.
        tried_dumps = [space.dump(standing.config) for standing in history]
        untried_dumps = list(untried.values())
        table = _predictors(space, tried_dumps + untried_dumps)
        tried_table = {name: column[: len(history)] for name, column in table.items()}
        untried_table = {name: column[len(history) :] for name, column in table.items()}

        seed = int(brief.rng.integers(2**53))
        forest = QuantileForest(trees=self.trees, seed=seed, min_leaf=2).fit(
            tried_table | {_WORTH: _worths(history)},
            predictors=list(table),
            targets=[_WORTH],
            weights=np.sqrt([standing.tasks for standing in history]),
        )
        drawn = forest.predict_keyed(untried_table, stream=study_stream(seed), ids=list(untried))
        best_first = np.argsort(-drawn[_WORTH], kind="stable")[: brief.count]
        return [Idea(untried_dumps[index], role="predicted") for index in best_first]


def _worths(history: Sequence[Standing]) -> list[float]:
    """Each worth, with the negligible ones as exactly 0, which the forest models apart."""
    negligible = max(standing.worth for standing in history) / 100
    return [standing.worth if standing.worth > negligible else 0.0 for standing in history]


def _predictors(space: Space, dumps: list[Dump]) -> dict[str, list[Any]]:
    """For each field, a column of its numbers and an indicator column for each other value."""
    table: dict[str, list[Any]] = {}
    for dimension in space.dimensions:
        values = [dimension.value(dump) for dump in dumps]
        numbers = [value for value in values if _is_number(value)]
        if numbers:
            # Beside numbers, None usually means no limit, so it goes above them all.
            above_all = max(numbers) + 1
            table[dimension.path] = [value if _is_number(value) else above_all for value in values]
        for choice in dict.fromkeys(repr(value) for value in values if not _is_number(value)):
            table[f"{dimension.path}={choice}"] = [repr(value) == choice for value in values]
    return table


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
