"""The experts that need nothing but the space and the standings."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from fairtrial.core.errors import InputError
from fairtrial.core.space import Dimension, Dump, Rejected, Space, diff, patch
from fairtrial.search.experts.seam import Brief, Config, Expert, Idea, Standing

_TRIES = 6  # for each suggestion wanted
_WALKED = 100_000  # a space up to this size is walked in full before it is called exhausted
_PROBES = 5_000  # in a larger one, this many draws
_STEPS = {"small": 0.1, "large": 0.3}  # standard deviations, as shares of a range


@dataclass(frozen=True, kw_only=True)
class SpaceFilling:
    """Configs from all over the space, whatever the standings: a Latin hypercube each time."""

    name: str = "space-filling"

    def suggest(self, brief: Brief) -> list[Idea]:
        return brief.fresh(Idea(dump, role="explore") for dump in self._dumps(brief))

    def _dumps(self, brief: Brief) -> Iterator[Dump]:
        space, rng, count = brief.space, brief.rng, brief.count
        walkable = space.size <= _WALKED
        strata = np.tile(np.arange(count), (len(space.dimensions), 1))
        for _ in range(_TRIES if walkable else math.ceil(_PROBES / count)):
            points = (rng.permuted(strata, axis=1) + rng.random(strata.shape)) / count
            yield from map(space.at, points.T.tolist())
        if walkable:
            # Draws keep missing, so little that is valid is left: look at everything.
            yield from (space.nth(int(index)) for index in rng.permutation(int(space.size)))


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
        return brief.fresh(self._ideas(brief)) if brief.space.dimensions else []

    def _ideas(self, brief: Brief) -> Iterator[Idea]:
        space, rng = brief.space, brief.rng
        leaders = brief.leaders if self.of == "leaders" else ()
        parents = _dumps(space, leaders) or [(space.baseline_id, space.dump(space.baseline))]
        for attempt in range(_TRIES * brief.count):
            parent, dump = parents[_favour_first(rng, len(parents))]
            scale = "small" if rng.random() < 0.5 else "large"
            # Once single changes keep missing, they are used up or validators tie fields together.
            changes = 1 + (rng.random() < 0.25) + (attempt >= _TRIES * brief.count // 2)
            left = list(space.dimensions)
            for _ in range(changes):
                if left := [each for each in left if each.active(dump)]:
                    dimension = left.pop(_below(rng, len(left)))
                    value = _moved(dimension, dimension.value(dump), scale, rng)
                    dump = patch(dump, {dimension.path: value})
            yield Idea(dump, role="mutate", parent=parent, scale=scale)


@dataclass(frozen=True, kw_only=True)
class Crossover:
    """Mixes the fields of two configs in the standings, free text included."""

    name: str = "crossover"

    def suggest(self, brief: Brief) -> list[Idea]:
        return brief.fresh(self._ideas(brief)) if brief.leaders else []

    def _ideas(self, brief: Brief) -> Iterator[Idea]:
        rng, parents = brief.rng, _dumps(brief.space, brief.standings)
        for _ in range(_TRIES * brief.count):
            others = list(parents)
            parent, dump = others.pop(1 + _favour_first(rng, len(others) - 1))
            differences = diff(dump, others[_below(rng, len(others))][1])
            taken = {path: new for path, _, new in differences if rng.random() < 0.5}
            if 0 < len(taken) < len(differences):
                yield Idea(patch(dump, taken), role="recombine", parent=parent)


class Shortlist:
    """The user's own configs, best first: instances, or dicts of changes to the baseline."""

    def __init__(self, configs: Iterable[Config | Idea], *, name: str = "shortlist") -> None:
        if isinstance(configs, BaseModel | Mapping | str) or not isinstance(configs, Iterable):
            raise InputError(
                f"The shortlist is a {type(configs).__name__}, but it must be a list of configs. "
                "Put a single one in brackets."
            )
        self.name = name
        self.ideas = tuple(c if isinstance(c, Idea) else Idea(c, role="listed") for c in configs)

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
    """Those that a study has unless it names its own."""
    return SpaceFilling(), Mutation("baseline"), Mutation("leaders"), Crossover()


def _dumps(space: Space, standings: Sequence[Standing]) -> list[tuple[str, Dump]]:
    return [(each.id, space.dump(each.config)) for each in standings]


def _below(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)  # several times faster than rng.integers


def _favour_first(rng: np.random.Generator, count: int) -> int:
    """An index that leans to the front: of five, the first comes 45% of the time."""
    return int(rng.random() ** 2 * count)


def _moved(dimension: Dimension, value: Any, scale: str, rng: np.random.Generator) -> Any:
    """Another value of the dimension, near `value` where its values have an order."""
    numbers, numeric = dimension.range, type(value) in (int, float)
    others = [each for each in dimension.choices if each != value]
    if numbers is None:
        if numeric and scale == "small":
            ordered = [each for each in others if type(each) in (int, float)]
            below = sorted(each for each in ordered if each < value)
            above = sorted(each for each in ordered if each > value)
            others = below[-1:] + above[:1] or others
        return others[_below(rng, len(others))]
    if others and rng.random() < len(others) / (len(others) + 4):
        return others[_below(rng, len(others))]
    if not numeric:
        return numbers.at(rng.random())
    share, step = numbers.share(value), rng.normal() * _STEPS[scale]
    for _ in range(8):
        if (moved := numbers.at(share + step)) != value:
            break
        step *= -2  # it met a bound, or fell short of the next value
    return moved
