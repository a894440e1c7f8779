"""Turns the experts' offer into entrants, by rules that see no outcome. Any policy can use them.

`listed_entrants` gives the user's own configs, and `admit` shares a number of slots among the
experts. A policy that chooses for itself takes its choice from `offered_entrants`.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from fairtrial.core.allocation import Allocation, Suggestion, allocate
from fairtrial.core.draws import Stream, uniform
from fairtrial.core.record import Record
from fairtrial.core.records.offers import Entrant, Offer, Offered
from fairtrial.core.records.search import Problem
from fairtrial.core.space import patch
from fairtrial.search.experts.panel import check_unique_names, labels_of
from fairtrial.search.experts.seam import LISTED


class Admission(Record):
    """The configs that won a slot, and the allocation that gave the slots out."""

    allocation: Allocation
    entrants: tuple[Entrant, ...]


class _Ranked(NamedTuple):
    """A config in one expert's answer. Rank 1 is that expert's favourite."""

    rank: int
    offered: Offered


def baseline_entrant(problem: Problem) -> Entrant:
    """The baseline, which no expert suggested."""
    return Entrant(id=problem.baseline_id, config=problem.baseline, expert="", credit={})


def offered_entrants(offer: Offer, *, role: str | None = None) -> Iterator[Entrant]:
    """An entrant for each suggestion, or for each with this role, expert by expert.

    A config that several experts suggested comes once for each, and credits them all.
    """
    suggesters = _suggesters(offer)
    for advice in offer.advice:
        for offered in advice.offered:
            if role is not None and offered.role != role:
                continue
            yield Entrant(
                id=offered.id,
                config=patch(offer.baseline, offered.changes),
                expert=advice.expert,
                credit={name: ranked.rank for name, ranked in suggesters[offered.id].items()},
            )


def listed_entrants(offer: Offer) -> Iterator[Entrant]:
    """The user's own configs, which a policy must try whatever it expects of them."""
    return offered_entrants(offer, role=LISTED)


def admit(
    offer: Offer, *, slots: int, tried: Container[str], stream: Stream, index: int, turn: int
) -> Admission | None:
    """Share up to `slots` slots among the experts. None means that the offer has nothing new.

    `index` counts consultations from 1. `turn` is the number of configs admitted so far: when
    slots are fewer than experts, it says which expert is served first.
    """
    experts = sorted(advice.expert for advice in offer.advice)
    check_unique_names(experts)
    suggesters = {id: ranks for id, ranks in _suggesters(offer).items() if id not in tried}
    if not suggesters:
        return None
    owners = {id: _owner(id, list(ranks), stream, index) for id, ranks in suggesters.items()}

    # The rotation includes experts that offered nothing, so that it advances the same each time.
    first = turn % len(experts)
    rotation = experts[first:] + experts[:first]
    served = [name for name in rotation if name in owners.values()][:slots]
    request = []
    for id, owner in owners.items():
        if owner in served:
            rank, offered = suggesters[id][owner]
            request.append(Suggestion(id=id, expert=owner, rank=rank, **labels_of(offered)))
    allocation = allocate(
        request, slots=min(slots, len(request)), method="low_discrepancy", decision_index=index
    )

    entrants = []
    for id in allocation.selected:
        owner, ranks = owners[id], suggesters[id]
        config = patch(offer.baseline, ranks[owner].offered.changes)
        credit = {name: ranks[name].rank for name in sorted(ranks)}
        entrants.append(Entrant(id=id, config=config, expert=owner, credit=credit))
    return Admission(allocation=allocation, entrants=tuple(entrants))


def _suggesters(offer: Offer) -> dict[str, dict[str, _Ranked]]:
    """For each config's id, how each expert that suggested it ranked it."""
    suggesters: dict[str, dict[str, _Ranked]] = {}
    for advice in offer.advice:
        for rank, offered in enumerate(advice.offered, 1):
            suggesters.setdefault(offered.id, {})[advice.expert] = _Ranked(rank, offered)
    return suggesters


def _owner(id: str, experts: Sequence[str], stream: Stream, index: int) -> str:
    """The expert whose slot a config takes. It is drawn, since ranks do not compare across them."""
    if len(experts) == 1:
        return experts[0]
    return min(experts, key=lambda name: uniform(stream, "lane", index, id, name))
