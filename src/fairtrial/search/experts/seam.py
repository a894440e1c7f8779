"""The seam for sources of suggestions: what an expert is told, and what it answers."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel

from fairtrial.core.goal import Goal
from fairtrial.core.space import Rejected, Space

SuggestedConfig = BaseModel | Mapping[str, Any]

LISTED = "listed"  # the role of a config that the user named, and that must be tried
DEMONSTRATED = "demonstrated"  # the role of one that quotes search tasks as worked examples
DEFAULT_EXAMPLE_TOKENS = 8000


@dataclass(frozen=True)
class Standing:
    """How one config has done on the `tasks` search tasks it has met. More `worth` is better."""

    id: str
    config: BaseModel
    tasks: int
    quality: float | None
    metrics: Mapping[str, float]
    worth: float
    change: float = 0.0  # its likely change in quality from the baseline, corrected for noise


@dataclass(frozen=True)
class Idea:
    """A config with labels for the record.

    `role` says what it is for, `parent` is the id of the config it came from, `scale` says how
    far it moved, and `cell` names the part of the space. `parents` has up to eight ids, for a
    config that came from several.
    """

    config: SuggestedConfig
    role: str | None = field(default=None, kw_only=True)
    parent: str | None = field(default=None, kw_only=True)
    scale: str | None = field(default=None, kw_only=True)
    cell: str | None = field(default=None, kw_only=True)
    parents: Sequence[str] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Failure:
    """A search run that lost quality, as text. `feedback` is the scorer's, or the error."""

    task: str
    quality: float
    output: str | None
    feedback: str | None


@dataclass(frozen=True)
class Call:
    """A step or a metered model call that a run made.

    A step's `request` has its arguments by name. A model call's is the body that was sent, and its
    `result` is what the model said. Both are JSON values, and None where the store lacks them.
    `depth` is 0 for a call of the agent's own, and 1 more for each step around it.
    """

    name: str
    request: Any = None
    result: Any = None
    depth: int = 0
    failed: bool = False


@dataclass(frozen=True)
class Example:
    """One run of the config with the id `config` on a search task, without credentials.

    `task` and `output` are JSON values: a record becomes a dict of its fields. An output that is
    neither a dict nor a list is text. `feedback` is the scorer's, or the error.
    """

    task_id: str
    task: Any
    config: str
    quality: float
    output: Any = None
    feedback: str | None = None
    calls: Sequence[Call] = ()


@dataclass(frozen=True)
class Brief:
    """All that an expert may know. Nothing in it comes from a held-out task.

    `standings` has the baseline first, then the leaders, best first. `tried` holds the ids of
    the configs that search has tried. `index` counts consultations from 1.

    An expert that reads runs (see `Expert`) also gets `parent`, the config to improve; `examples`,
    which are that config's failures and then a few of its successes, within a budget of tokens; and
    `successes()`, the best-scoring run on each search task so far, of any config and at any length.
    """

    space: Space
    goal: Goal
    count: int
    standings: Sequence[Standing]
    tried: Container[str]
    rng: np.random.Generator
    index: int = 1
    failures: Sequence[Failure] = ()  # the failures among `examples`, as text
    rejected: Sequence[str] = ()  # what was wrong with this expert's last answer
    history: Callable[[], Sequence[Standing]] = tuple  # like `standings`, but of up to 200 configs
    parent: Standing | None = None
    examples: Sequence[Example] = ()
    successes: Callable[[], Sequence[Example]] = tuple

    @property
    def leaders(self) -> Sequence[Standing]:
        return self.standings[1:]

    def is_tried(self, id: str) -> bool:
        """Whether suggesting this config would add nothing."""
        return id == self.space.baseline_id or id in self.tried

    def fresh(self, ideas: Iterable[Idea]) -> list[Idea]:
        """The first `count` ideas that are valid, untried and distinct. It reads no further."""
        fresh: dict[str, Idea] = {}
        for idea in ideas:
            try:
                id = self.space.id(self.space.settle(idea.config))
            except Rejected:
                continue
            if not self.is_tried(id):
                fresh.setdefault(id, idea)
                if len(fresh) >= self.count:
                    break
        return list(fresh.values())


class Expert(Protocol):
    """A source of suggestions. One that pays for calls must have the attribute `costly = True`.

    One that has `reads_runs = True` is shown runs, which is the default for a costly expert. Its
    attribute `example_tokens` sets about how many tokens `brief.examples` may take.
    """

    @property
    def name(self) -> str:
        """Unique in a study. It keys the expert's draws and its credit."""

    def suggest(self, brief: Brief) -> Iterable[SuggestedConfig | Idea]:
        """Configs to try, best first: instances, dicts of changes to the baseline, or ideas.

        Only the first `brief.count` that are valid and new are taken. Keep no state, change
        nothing in the brief and draw only from `brief.rng`: a resumed study must hear the same.
        """


def is_costly(expert: Expert) -> bool:
    return bool(getattr(expert, "costly", False))


def reads_runs(expert: Expert) -> bool:
    return bool(getattr(expert, "reads_runs", is_costly(expert)))


def example_tokens(expert: Expert) -> int:
    return getattr(expert, "example_tokens", DEFAULT_EXAMPLE_TOKENS)
