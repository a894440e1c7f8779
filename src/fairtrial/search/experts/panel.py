"""Hearing the experts, and admitting some of what they offer to the race."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

from pydantic import BaseModel

from fairtrial.core.allocation import Allocation, Suggestion, allocate, check_label
from fairtrial.core.draws import Stream, generator, uniform
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.core.goal import Goal
from fairtrial.core.record import Record
from fairtrial.core.records.offers import Advice, Entrant, Offer, Offered
from fairtrial.core.records.search import Estimate
from fairtrial.core.space import Rejected, Space, diff, patch
from fairtrial.search.experts.seam import Brief, Expert, Idea, Standing
from fairtrial.search.trials import ExpertRequest

_READ = 1000  # suggestions from one expert at most, since a generator may never end
_MESSAGES, _MESSAGE_LENGTH = 4, 300
_LABELS = ("role", "parent", "scale", "cell")


class Admission(Record):
    allocation: Allocation
    entrants: tuple[Entrant, ...]


def check_experts(experts: Sequence[Expert], space: Space) -> None:
    """Raise InputError for experts that a study could not use. An expert may have a `check`."""
    for expert in experts:
        if isinstance(expert, type) or not callable(getattr(expert, "suggest", None)):
            raise InputError(
                f"{expert!r:.80} is not an expert. Pass an instance that has a name and a "
                "suggest(brief) method, such as Mutation() or Shortlist([config])."
            )
        check_label(
            f"The name of the expert {type(expert).__name__}", getattr(expert, "name", None)
        )
        if callable(check := getattr(expert, "check", None)):
            check(space)
    _check_names(expert.name for expert in experts)


def consult(
    experts: Sequence[Expert], request: "ExpertRequest", *, space: Space, goal: Goal, stream: Stream
) -> Offer:
    """Hear every expert."""
    brief = briefing(request, space, goal, stream)
    advice = tuple(hear(expert, brief(expert)) for expert in experts)
    return Offer(baseline=space.dump(space.baseline), advice=advice)


def briefing(
    request: "ExpertRequest", space: Space, goal: Goal, stream: Stream
) -> Callable[[Expert], Brief]:
    """Each expert has draws of its own, so that adding one changes no other's."""

    def standing(each: "Estimate") -> Standing:
        config = space.load(each.config)
        return Standing(
            each.id, config, each.tasks, each.quality, each.metrics, each.worth, each.change
        )

    standings = tuple(map(standing, request.standings))
    history = cache(lambda: tuple(map(standing, request.history())))

    def brief(expert: Expert) -> Brief:
        rng = generator(stream, "expert", expert.name, request.index)
        return Brief(
            space,
            goal,
            request.count,
            standings,
            request.known,
            rng,
            request.index,
            history=history,
        )

    return brief


def hear(expert: Expert, brief: Brief) -> Advice:
    """The first `brief.count` valid and new suggestions. If it raises, those before are kept."""
    space, baseline = brief.space, brief.space.dump(brief.space.baseline)
    offered: dict[str, Offered] = {}
    invalid: list[str] = []
    repeated, error = 0, None
    try:
        for each in islice(_listed(expert.suggest(brief)), _READ):
            idea = each if isinstance(each, Idea) else Idea(each)
            try:
                dump = space.settle(idea.config)
            except Rejected as rejected:
                invalid.append(rejected.why[:_MESSAGE_LENGTH])
                continue
            id = space.id(dump)
            if id in offered or brief.is_tried(id):
                repeated += 1
                continue
            changes = {path: new for path, _, new in diff(baseline, dump)}
            offered[id] = Offered(id=id, changes=changes, **_labels(idea))
            if len(offered) >= brief.count:
                break
    except Exception as raised:
        # A config that the expert failed to load is its own mistake, not the study's.
        if isinstance(raised, FairtrialError) and not isinstance(raised, Rejected):
            raise
        error = f"{type(raised).__name__}: {raised}"[:_MESSAGE_LENGTH]
    return Advice(
        expert=expert.name,
        offered=tuple(offered.values()),
        invalid=len(invalid),
        repeated=repeated,
        messages=tuple(dict.fromkeys(invalid))[:_MESSAGES],
        error=error,
    )


def admit(
    offer: Offer, *, slots: int, tried: Container[str], stream: Stream, index: int, turn: int
) -> Admission | None:
    """Give out up to `slots` places in the race; None if the offer has nothing new.

    `turn` is the number of configs admitted so far.
    """
    _check_names(advice.expert for advice in offer.advice)
    suggesters: dict[str, dict[str, tuple[int, Offered]]] = {}
    for advice in offer.advice:
        for rank, each in enumerate(advice.offered, 1):
            if each.id not in tried:
                suggesters.setdefault(each.id, {})[advice.expert] = rank, each
    if not suggesters:
        return None
    owners = {id: _owner(id, list(names), stream, index) for id, names in suggesters.items()}

    # The ring has every expert, with a lane or not, so that it turns the same way each time.
    ring = sorted(advice.expert for advice in offer.advice)
    start = turn % len(ring)
    served = [name for name in ring[start:] + ring[:start] if name in owners.values()][:slots]
    request = []
    for id, owner in owners.items():
        if owner in served:
            rank, each = suggesters[id][owner]
            request.append(Suggestion(id=id, expert=owner, rank=rank, **_labels(each)))
    allocation = allocate(
        request, slots=min(slots, len(request)), method="low_discrepancy", decision_index=index
    )
    entrants = [
        Entrant(
            id=id,
            config=patch(offer.baseline, suggesters[id][owners[id]][1].changes),
            expert=owners[id],
            credit={name: rank for name, (rank, _) in sorted(suggesters[id].items())},
        )
        for id in allocation.selected
    ]
    return Admission(allocation=allocation, entrants=tuple(entrants))


def _owner(id: str, names: list[str], stream: Stream, index: int) -> str:
    """By a draw, because ranks mean nothing across experts."""
    if len(names) == 1:
        return names[0]
    return min(names, key=lambda name: uniform(stream, "lane", index, id, name))


def _labels(labelled: Idea | Offered) -> dict[str, Any]:
    values = {name: getattr(labelled, name) for name in _LABELS}
    return {name: str(value) for name, value in values.items() if value not in (None, "")}


def _listed(answer: object) -> Iterable[Any]:
    if isinstance(answer, BaseModel | Mapping | str) or not isinstance(answer, Iterable):
        raise TypeError(f"suggest returned a {type(answer).__name__}; return a list of configs")
    return answer


def _check_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{count} experts are named {name!r}, so they would share one lane and one set of "
                "draws. Give each its own name=."
            )
