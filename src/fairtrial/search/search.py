"""Search as ask and tell: the caller runs the trials, hears the experts, and reports back."""

from fairtrial.core.records.offers import Offer
from fairtrial.core.records.search import Outlook, Problem, Round
from fairtrial.search.policies.seam import Policy, ProofPower
from fairtrial.search.state import SearchState
from fairtrial.search.trials import ExpertRequest, Trial, TrialResult


class Search:
    """A policy, kept in step with the queue of trials.

    Call `ask` until it returns None, answering each request for experts and applying each round.
    Then tell one result, and repeat until nothing is pending. The decisions then depend on the
    results alone, however many of the pending trials run at once.
    """

    def __init__(self, problem: Problem, policy: type[Policy], power: ProofPower) -> None:
        self.state = SearchState(problem)
        self.policy = policy(self.state, power)

    def ask(self, outlook: Outlook) -> Round | ExpertRequest | None:
        """The next round, or what to ask the experts first. None means to wait for results."""
        return self.policy.ask(outlook)

    def answer(self, offer: Offer) -> Round:
        """The round that was waiting for the experts' answer to the last request."""
        return self.policy.answer(offer)

    def apply(self, decided: Round) -> list[Trial]:
        """Take a round, just decided or read from the journal, and return the trials it queues."""
        trials = self.state.add_round(decided)
        self.policy.apply(decided)
        return trials

    def tell(self, result: TrialResult) -> None:
        """Take the result of the oldest pending trial."""
        self.policy.tell(self.state.answer_oldest(), result)
