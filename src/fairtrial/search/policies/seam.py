"""What a search needs of a policy, and what a policy may know of the proof."""

from typing import ClassVar, Protocol

from fairtrial.core.arrays import Floats
from fairtrial.core.records.offers import Offer
from fairtrial.core.records.search import Estimate, Outlook, Round
from fairtrial.search.state import SearchState
from fairtrial.search.trials import ExpertRequest, Trial, TrialResult


class ProofPower(Protocol):
    """The power of the method that will test the pick. Every method of proof is one."""

    def required_slack(
        self, error: Floats, *, alpha: float, units: int, worst_loss: Floats | float
    ) -> Floats:
        """By how much a claim must hold, at this standard error, to be proven half the time."""


class Policy(Protocol):
    """Decides which configs run on which tasks. It does no I/O, reads no clock and calls nobody.

    Its decisions must follow from what it was told, in the order told: `verify` derives them again.
    Deep copies of it are played forward to predict them, and must not affect it.
    """

    versions: ClassVar[dict[str, str]]
    """Its name under "policy", and the version of each library that could change a decision."""

    def __init__(self, state: SearchState, power: ProofPower) -> None:
        """`state` is kept current by the caller, and is not the policy's to change."""

    def ask(self, outlook: Outlook) -> Round | ExpertRequest | None:
        """The next round, or what to ask the experts first. None means to wait for results."""

    def answer(self, offer: Offer) -> Round:
        """The round that was waiting for the experts' answer to the last request."""

    def apply(self, decided: Round) -> None:
        """Take note of a round, which is either its own or one read from the journal."""

    def tell(self, trial: Trial, result: TrialResult) -> None:
        """Take note of a trial's result."""

    def standings(self, outlook: Outlook) -> list[Estimate]:
        """The baseline, then the candidates that are best known, best first."""

    def best(self, outlook: Outlook) -> Estimate | None:
        """The candidate to put to the proof, or None if none is worth it."""
