"""The configs that experts have offered: those in the race, and those waiting for a place."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.records.search import Problem
from fairtrial.core.space import patch
from fairtrial.search.policies.worth.kernel import Kernel

_WAITING = 200


@dataclass(frozen=True)
class Suggested:
    entrant: Entrant
    point: list[float]
    source: tuple[int, int]  # numbers for its expert, and for that expert's rank


class Suggestions:
    def __init__(self, problem: Problem) -> None:
        self.likeness = Kernel(problem)
        self.entered: list[Suggested] = []  # by lane
        self.waiting: dict[str, Suggested] = {}
        self._sources: dict[object, int] = {}
        self.enter(Entrant(id=problem.baseline_id, config=problem.baseline, expert="", credit={}))

    def take(self, offer: Offer) -> None:
        """Let an offer's configs wait. The oldest make way, and may be offered again."""
        for entrant, _ in _entrants(offer):
            self.waiting.setdefault(entrant.id, self._suggested(entrant))
        for id in [*self.waiting][:-_WAITING]:
            del self.waiting[id]

    def enter(self, entrant: Entrant) -> None:
        self.waiting.pop(entrant.id, None)
        self.entered.append(self._suggested(entrant))

    def listed(self, offer: Offer) -> Iterator[Entrant]:
        """The user's own configs, which are tried whatever is believed of them."""
        if any(each.role == "listed" for advice in offer.advice for each in advice.offered):
            yield from (entrant for entrant, role in _entrants(offer) if role == "listed")

    def _suggested(self, entrant: Entrant) -> Suggested:
        expert, rank = (
            self._sources.setdefault(source, len(self._sources))
            for source in (entrant.expert, (entrant.expert, entrant.credit.get(entrant.expert)))
        )
        return Suggested(entrant, self.likeness.point(entrant.config), (expert, rank))


def _entrants(offer: Offer) -> Iterator[tuple[Entrant, str | None]]:
    credits: dict[str, dict[str, int]] = {}
    for advice in offer.advice:
        for rank, each in enumerate(advice.offered, 1):
            credits.setdefault(each.id, {})[advice.expert] = rank
    for advice in offer.advice:
        for each in advice.offered:
            config, credit = patch(offer.baseline, each.changes), credits[each.id]
            yield Entrant(id=each.id, config=config, expert=advice.expert, credit=credit), each.role
