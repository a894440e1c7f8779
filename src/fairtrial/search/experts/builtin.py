"""The experts that need nothing but the space and the standings."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from fairtrial.core.errors import InputError
from fairtrial.core.space import Dimension, Dump, Rejected, Space, diff, patch
from fairtrial.search.experts.seam import LISTED, Brief, Expert, Idea, Standing, SuggestedConfig

_TRIES = 6  # draws for each suggestion that is wanted
_MAX_ENUMERATED = 100_000  # a space up to this size is listed in full before it counts as exhausted
_MAX_DRAWS = 5_000  # after which a larger space counts as exhausted
_STEP_SD = {"small": 0.1, "large": 0.3}  # of a mutation, as a share of the field's range
_SECOND_CHANGE = 0.25  # the chance that a mutation changes one more field
_RANGE_WEIGHT = 4  # a field's range is drawn from as often as this many of its special values
_MAX_DOUBLINGS = 8  # of a step that fails to change a number


@dataclass(frozen=True, kw_only=True)
class SpaceFilling:
    """Configs from all over the space, whatever the standings: a Latin hypercube each time."""

    name: str = "space-filling"

    def suggest(self, brief: Brief) -> list[Idea]:
        return brief.fresh(Idea(dump, role="explore") for dump in self._dumps(brief))

    def _dumps(self, brief: Brief) -> Iterator[Dump]:
        space = brief.space
        rng = brief.rng
        enumerable = space.size <= _MAX_ENUMERATED
        hypercubes = _TRIES if enumerable else math.ceil(_MAX_DRAWS / brief.count)
        strata = np.tile(np.arange(brief.count), (len(space.dimensions), 1))
        for _ in range(hypercubes):
            points = (rng.permuted(strata, axis=1) + rng.random(strata.shape)) / brief.count
            yield from map(space.at, points.T.tolist())
        if enumerable:
            # Draws keep missing, so little that is valid is left: look at everything.
            for index in rng.permutation(int(space.size)):
                yield space.nth(int(index))


@dataclass(frozen=True)
class Mutation:
    """Changes a field or two of the baseline, or of the leaders (the baseline, until any lead)."""

    of: Literal["baseline", "leaders"] = "leaders"
    _: KW_ONLY
    name: str = ""

    def __post_init__(self) -> None:
        if self.of not in ("baseline", "leaders"):
            raise InputError(f"Mutation's of is {self.of!r}. Use 'baseline' or 'leaders'.")
        object.__setattr__(self, "name", self.name or f"{self.of}-mutation")

    def suggest(self, brief: Brief) -> list[Idea]:
        if not brief.space.dimensions:
            return []
        return brief.fresh(self._ideas(brief))

    def _ideas(self, brief: Brief) -> Iterator[Idea]:
        space = brief.space
        rng = brief.rng
        if self.of == "leaders" and brief.leaders:
            parents = _ids_and_dumps(space, brief.leaders)
        else:
            parents = [(space.baseline_id, space.dump(space.baseline))]
        attempts = _TRIES * brief.count
        for attempt in range(attempts):
            parent, dump = parents[_early_index(rng, len(parents))]
            scale = "small" if rng.random() < 0.5 else "large"
            changes = 1
            if rng.random() < _SECOND_CHANGE:
                changes += 1
            # Once single changes keep missing, they are used up or validators tie fields together.
            if attempt >= attempts // 2:
                changes += 1
            unchanged = list(space.dimensions)
            for _ in range(changes):
                unchanged = [dimension for dimension in unchanged if dimension.active(dump)]
                if not unchanged:
                    break
                dimension = unchanged.pop(_uniform_index(rng, len(unchanged)))
                value = _mutated(dimension, dimension.value(dump), scale, rng)
                dump = patch(dump, {dimension.path: value})
            yield Idea(dump, role="mutate", parent=parent, scale=scale)


@dataclass(frozen=True, kw_only=True)
class Crossover:
    """Mixes the fields of two configs in the standings, free text included."""

    name: str = "crossover"

    def suggest(self, brief: Brief) -> list[Idea]:
        if not brief.leaders:
            return []
        return brief.fresh(self._ideas(brief))

    def _ideas(self, brief: Brief) -> Iterator[Idea]:
        rng = brief.rng
        parents = _ids_and_dumps(brief.space, brief.standings)
        for _ in range(_TRIES * brief.count):
            # The first parent is a leader. The second may be the baseline, which is at index 0.
            others = list(parents)
            parent, dump = others.pop(1 + _early_index(rng, len(others) - 1))
            _, other_dump = others[_uniform_index(rng, len(others))]
            differences = diff(dump, other_dump)
            taken = {path: new for path, _, new in differences if rng.random() < 0.5}
            if 0 < len(taken) < len(differences):
                yield Idea(patch(dump, taken), role="recombine", parent=parent)


class Shortlist:
    """The user's own configs, best first: instances, or dicts of changes to the baseline."""

    def __init__(
        self, configs: Iterable[SuggestedConfig | Idea], *, name: str = "shortlist"
    ) -> None:
        if isinstance(configs, BaseModel | Mapping | str) or not isinstance(configs, Iterable):
            raise InputError(
                f"The shortlist is a {type(configs).__name__}, but it must be a list of configs. "
                "Put a single one in brackets."
            )
        self.name = name
        self.ideas = tuple(
            config if isinstance(config, Idea) else Idea(config, role=LISTED) for config in configs
        )

    def check(self, space: Space) -> list[str]:
        """The entries' ids, in order; InputError for an entry that could never be tried."""
        ids = []
        for place, idea in enumerate(self.ideas, 1):
            try:
                ids.append(space.id(space.settle(idea.config)))
            except Rejected as error:
                raise InputError(
                    f"Entry {place} of the shortlist is not in the space: {error.why}. Correct it "
                    "or remove it."
                ) from None
        return ids

    def suggest(self, brief: Brief) -> list[Idea]:
        return brief.fresh(self.ideas)


def default_experts() -> tuple[Expert, ...]:
    """The experts that a study has unless it names its own."""
    return SpaceFilling(), Mutation("baseline"), Mutation("leaders"), Crossover()


def _ids_and_dumps(space: Space, standings: Sequence[Standing]) -> list[tuple[str, Dump]]:
    return [(standing.id, space.dump(standing.config)) for standing in standings]


def _uniform_index(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)  # several times faster than rng.integers


def _early_index(rng: np.random.Generator, count: int) -> int:
    """An index that leans to the front: of five, the first comes 45% of the time."""
    return int(rng.random() ** 2 * count)


def _mutated(dimension: Dimension, value: Any, scale: str, rng: np.random.Generator) -> Any:
    """Another value of the dimension, near `value` where its values have an order."""
    is_number = type(value) in (int, float)
    other_choices = [choice for choice in dimension.choices if choice != value]
    if dimension.range is None:
        if is_number and scale == "small":
            other_choices = _neighbours(value, other_choices) or other_choices
        return other_choices[_uniform_index(rng, len(other_choices))]

    # A field with a range may have special values too, such as None.
    choice_chance = len(other_choices) / (len(other_choices) + _RANGE_WEIGHT)
    if other_choices and rng.random() < choice_chance:
        return other_choices[_uniform_index(rng, len(other_choices))]
    if not is_number:
        return dimension.range.at(rng.random())
    share = dimension.range.share(value)
    step = rng.normal() * _STEP_SD[scale]
    for _ in range(_MAX_DOUBLINGS):
        moved = dimension.range.at(share + step)
        if moved != value:
            break
        step *= -2  # it met a bound, or fell short of the next value
    return moved


def _neighbours(value: float, choices: Sequence[Any]) -> list[Any]:
    """The nearest number below `value` and the nearest above, where the choices have them."""
    numbers = sorted(choice for choice in choices if type(choice) in (int, float))
    below = [number for number in numbers if number < value]
    above = [number for number in numbers if number > value]
    return below[-1:] + above[:1]
