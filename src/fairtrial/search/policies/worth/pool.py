"""The configs that experts have suggested: those that have entered, and those that wait."""

from dataclasses import dataclass

from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.records.search import Problem
from fairtrial.search.admission import baseline_entrant, offered_entrants
from fairtrial.search.policies.worth.kernel import Kernel

_MAX_WAITING = 200  # so that a decision's time stays flat


@dataclass(frozen=True)
class EncodedConfig:
    """A config with the inputs that the Gaussian process has for it."""

    entrant: Entrant
    point: list[float]
    expert_code: int  # equal for configs from one expert
    rank_code: int  # equal for configs to which one expert gave one rank

    def __deepcopy__(self, memo: object) -> "EncodedConfig":
        return self  # it never changes, and a prediction copies the whole pool


class CandidatePool:
    """`entered` is in the order of the rows of `Observations`, and `waiting` is oldest first."""

    def __init__(self, problem: Problem) -> None:
        self.kernel = Kernel(problem)
        self.entered: list[EncodedConfig] = []
        self.waiting: dict[str, EncodedConfig] = {}
        self._codes: dict[object, int] = {}
        self.enter(baseline_entrant(problem))

    def add_offer(self, offer: Offer) -> None:
        """Let an offer's configs wait. The oldest make way, and may be offered again."""
        for entrant in offered_entrants(offer):
            self.waiting.setdefault(entrant.id, self._encode(entrant))
        for id in list(self.waiting)[:-_MAX_WAITING]:
            del self.waiting[id]

    def enter(self, entrant: Entrant) -> None:
        self.waiting.pop(entrant.id, None)
        self.entered.append(self._encode(entrant))

    def _encode(self, entrant: Entrant) -> EncodedConfig:
        rank = entrant.credit.get(entrant.expert)
        return EncodedConfig(
            entrant=entrant,
            point=self.kernel.encode(entrant.config),
            expert_code=self._code(entrant.expert),
            rank_code=self._code((entrant.expert, rank)),
        )

    def _code(self, source: object) -> int:
        return self._codes.setdefault(source, len(self._codes))
