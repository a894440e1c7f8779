"""Briefs the experts, and turns whatever they answer into advice that can be journaled.

An expert is the user's code or a model, so its answer may be invalid, repeated, endless or an
exception. None of those ends a study: `hear` keeps what is valid and new, and records the rest.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

from pydantic import BaseModel

from fairtrial.core.allocation import check_label, checked_parents
from fairtrial.core.checks import whole
from fairtrial.core.draws import Stream, generator
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.core.goal import Goal
from fairtrial.core.records.offers import Advice, Offer, Offered
from fairtrial.core.records.search import Estimate
from fairtrial.core.space import Rejected, Space, diff
from fairtrial.search.experts.seam import Brief, Expert, Idea, Standing, example_tokens
from fairtrial.search.trials import ExpertRequest

_MAX_READ = 1000  # suggestions read from one expert, since a generator may never end
_MAX_MESSAGES = 4  # distinct reasons for rejection that one piece of advice keeps
_MAX_MESSAGE_LENGTH = 300  # characters kept of each reason, and of an error
_LABELS = ("role", "parent", "scale", "cell")


def check_experts(experts: Sequence[Expert], space: Space) -> None:
    """Raise InputError for experts that a study could not use. An expert may have a `check`."""
    for expert in experts:
        if isinstance(expert, type) or not callable(getattr(expert, "suggest", None)):
            raise InputError(
                f"{expert!r:.80} is not an expert. Pass an instance that has a name and a "
                "suggest(brief) method, such as Mutation() or Shortlist([config])."
            )
        name = getattr(expert, "name", None)
        check_label(f"The name of the expert {type(expert).__name__}", name)
        whole(f"example_tokens of the expert {name!r}", example_tokens(expert), low=1)
        check = getattr(expert, "check", None)
        if callable(check):
            check(space)
    check_unique_names(expert.name for expert in experts)


def check_unique_names(names: Iterable[str]) -> None:
    """Raise InputError if two experts have one name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{count} experts are named {name!r}, so they would share one lane and one set of "
                "draws. Give each its own name=."
            )


def consult(
    experts: Sequence[Expert], request: ExpertRequest, *, space: Space, goal: Goal, stream: Stream
) -> Offer:
    """Hear every expert, with no budget and no journal."""
    brief_for = briefing(request, space, goal, stream)
    advice = tuple(hear(expert, brief_for(expert)) for expert in experts)
    return Offer(baseline=space.dump(space.baseline), advice=advice)


def briefing(
    request: ExpertRequest, space: Space, goal: Goal, stream: Stream
) -> Callable[[Expert], Brief]:
    """A function that gives each expert its brief for this request.

    Each expert's generator is keyed by its name, so adding an expert changes no other's draws.
    """
    standings = tuple(_standing(estimate, space) for estimate in request.standings)

    @cache
    def history() -> tuple[Standing, ...]:
        return tuple(_standing(estimate, space) for estimate in request.history())

    def brief_for(expert: Expert) -> Brief:
        return Brief(
            space=space,
            goal=goal,
            count=request.count,
            standings=standings,
            tried=request.known,
            rng=generator(stream, "expert", expert.name, request.index),
            index=request.index,
            history=history,
        )

    return brief_for


def hear(expert: Expert, brief: Brief) -> Advice:
    """The expert's first `brief.count` valid and new suggestions.

    If the expert raises an error, the suggestions that it made before are kept.
    """
    space = brief.space
    baseline = space.dump(space.baseline)
    offered: dict[str, Offered] = {}
    rejections: list[str] = []
    repeated = 0
    error = None
    try:
        for suggestion in islice(_as_iterable(expert.suggest(brief)), _MAX_READ):
            idea = suggestion if isinstance(suggestion, Idea) else Idea(suggestion)
            try:
                dump = space.settle(idea.config)
            except Rejected as rejected:
                rejections.append(rejected.why[:_MAX_MESSAGE_LENGTH])
                continue
            id = space.id(dump)
            if id in offered or brief.is_tried(id):
                repeated += 1
                continue
            changes = {path: new for path, _, new in diff(baseline, dump)}
            offered[id] = Offered(id=id, changes=changes, **labels_of(idea))
            if len(offered) >= brief.count:
                break
    except Exception as raised:
        # A config that the expert failed to load is its own mistake, not the study's.
        if isinstance(raised, FairtrialError) and not isinstance(raised, Rejected):
            raise
        error = f"{type(raised).__name__}: {raised}"[:_MAX_MESSAGE_LENGTH]
    return Advice(
        expert=expert.name,
        offered=tuple(offered.values()),
        invalid=len(rejections),
        repeated=repeated,
        messages=tuple(dict.fromkeys(rejections))[:_MAX_MESSAGES],
        error=error,
    )


def labels_of(suggestion: Idea | Offered) -> dict[str, Any]:
    """The role, parents, scale and cell that a suggestion has, as text."""
    labels: dict[str, Any] = {}
    for name in _LABELS:
        if (value := getattr(suggestion, name)) not in (None, ""):
            labels[name] = str(value)
    if suggestion.parents:
        labels["parents"] = checked_parents(suggestion.parents, labels.get("parent"))
    return labels


def _standing(estimate: Estimate, space: Space) -> Standing:
    return Standing(
        id=estimate.id,
        config=space.load(estimate.config),
        tasks=estimate.tasks,
        quality=estimate.quality,
        metrics=estimate.metrics,
        worth=estimate.worth,
        change=estimate.change,
    )


def _as_iterable(answer: object) -> Iterable[Any]:
    # A single config can be iterated too, but over its fields.
    if isinstance(answer, BaseModel | Mapping | str) or not isinstance(answer, Iterable):
        raise TypeError(f"suggest returned a {type(answer).__name__}; return a list of configs")
    return answer
