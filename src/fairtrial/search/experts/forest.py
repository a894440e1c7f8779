"""An expert that ranks unseen configs by draws from a quantile forest of those tried."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from fairtrial.core.draws import study_stream
from fairtrial.core.space import Dump, Space
from fairtrial.forest import QuantileForest
from fairtrial.search.experts.builtin import Mutation, SpaceFilling
from fairtrial.search.experts.seam import Brief, Idea

_LEAST_TRIED, _CONSIDERED = 12, 30


@dataclass(frozen=True, kw_only=True)
class ForestExpert:
    """Thompson sampling on worth, which is 0 for most configs. It speaks `every` few rounds."""

    name: str = "forest"
    trees: int = 10
    every: int = 4

    def suggest(self, brief: Brief) -> list[Idea]:
        if (brief.index - 1) % self.every:
            return []
        if len(history := brief.history()) < _LEAST_TRIED:
            return list(SpaceFilling().suggest(brief))
        space, wide = brief.space, replace(brief, count=_CONSIDERED)
        ideas = chain(Mutation().suggest(wide), SpaceFilling().suggest(wide))
        unseen = {space.id(dump): dump for dump in (space.settle(each.config) for each in ideas)}
        if not unseen or not space.dimensions:
            return []
        table = _table(space, [*(space.dump(each.config) for each in history), *unseen.values()])
        seen = {name: column[: len(history)] for name, column in table.items()}
        best = max(each.worth for each in history)
        worth = [each.worth * (each.worth > best / 100) for each in history]
        seed = int(brief.rng.integers(2**53))
        model = QuantileForest(trees=self.trees, seed=seed, min_leaf=2).fit(
            seen | {"": worth},
            predictors=[*table],
            targets=[""],
            weights=np.sqrt([each.tasks for each in history]),
        )
        rest = {name: column[len(history) :] for name, column in table.items()}
        drawn = model.predict_keyed(rest, stream=study_stream(seed), ids=[*unseen])[""]
        dumps = [*unseen.values()]
        order = np.argsort(-drawn, kind="stable")[: brief.count]
        return [Idea(dumps[place], role="predicted") for place in order]


def _table(space: Space, dumps: list[Dump]) -> dict[str, Any]:
    table = {}
    for dimension in space.dimensions:
        values = [dimension.value(dump) for dump in dumps]
        numbers = [value for value in values if type(value) in (int, float)]
        if numbers:
            table[dimension.path] = [
                v if type(v) in (int, float) else max(numbers) + 1 for v in values
            ]
        for choice in {repr(value): value for value in values if type(value) not in (int, float)}:
            table[f"{dimension.path}={choice}"] = [repr(value) == choice for value in values]
    return table
