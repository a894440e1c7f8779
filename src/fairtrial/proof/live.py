"""Says when a proof that is under way may stop."""

from collections.abc import Mapping

from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Candidate, Proposal, Slot, Unit
from fairtrial.proof import gates
from fairtrial.proof.pairing import pairs_of, twins, whole_pairs
from fairtrial.proof.sequential import Proof


class LiveProof:
    """Takes one candidate's units in the protocol's order. The verdict itself is `assess`'s."""

    def __init__(self, proposal: Proposal, candidate: Candidate) -> None:
        self._proposal = proposal
        self._proof = Proof(proposal.terms(candidate))
        self._whole = self._pairs = 0
        self.units = 0
        self.decided = False

    def add(self, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        """Take all the runs of the next unit."""
        protocol, limits = self._proposal.protocol, self._proposal.thresholds
        self._proof.add(pairs := pairs_of(self._proposal, runs, unit))
        whole = whole_pairs(pairs)
        self.units += 1
        self._whole += bool(whole)
        self._pairs += whole
        both = (pair for task in unit.tasks for pair in twins(protocol, runs, task))
        if self._proof.verdict == "fail" or any(gates.regressed(self._proposal, both)):
            self.decided = True
        elif self._proof.verdict == "pass" and self.units >= protocol.planned * limits.strict:
            self.decided = not any(gates.too_few(limits, self._whole, self._pairs))
