"""Says when a proof that is under way may stop.

Stopping saves money and grants nothing: the verdict is always that of `assess`, on the sealed
evidence. The two use the same table, claims, method and gate. Only the checks that further runs
can change are made here, since paying for more runs would not mend any other.
"""

from collections.abc import Mapping

from fairtrial.core.goal import Reason
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Candidate, Proposal, Slot, Unit
from fairtrial.proof.claims import claims_of
from fairtrial.proof.gates import GateChecks, decide
from fairtrial.proof.methods import method_named
from fairtrial.proof.pairing import pairs_on_task, pairs_to_test
from fairtrial.proof.table_builder import TableBuilder, count_complete_pairs
from fairtrial.proof.thresholds import check_every_pair, check_sample_size


class LiveProof:
    """Takes one candidate's units in the protocol's order, never in order of completion.

    Attributes:
        units: How many units have been added.
        decided: Whether the proof may stop. Once true, it stays true.
    """

    def __init__(self, proposal: Proposal, candidate: Candidate) -> None:
        terms = proposal.terms(candidate)
        self._proposal = proposal
        self._claims = claims_of(terms)
        self._test = method_named(proposal.protocol.method).start(terms, self._claims)
        self._untested = TableBuilder(self._claims)
        self._complete_units = 0
        self._complete_pairs = 0
        self.units = 0
        self.decided = False

    def add(self, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        """Takes all the runs of the next unit."""
        pairs = pairs_to_test(self._proposal.protocol, runs, unit)
        self.units += 1
        complete_pairs = count_complete_pairs(pairs)
        if complete_pairs:
            self._complete_units += 1
            self._complete_pairs += complete_pairs

        if self._test.verdict == "inconclusive":
            self._untested.add(pairs)
            # A table of several units costs hardly more than a table of one. So units wait until
            # they could decide the test, which changes no decision.
            if self._untested.units >= self._test.fewest_units_to_decide:
                self._test.add(self._untested.build())
                self._untested = TableBuilder(self._claims)

        if decide(self._test.verdict, self._checks(unit, runs)).verdict != "inconclusive":
            self.decided = True

    def _checks(self, unit: Unit, runs: Mapping[Slot, Observation]) -> GateChecks:
        protocol = self._proposal.protocol
        pairs = (pair for task in unit.tasks for pair in pairs_on_task(protocol, runs, task))
        sample_size = check_sample_size(
            self._proposal.thresholds, units=self._complete_units, pairs=self._complete_pairs
        )
        return GateChecks(
            force_fail={"every pair": check_every_pair(self._proposal, pairs)},
            withhold_pass={"sample size": sample_size, "schedule": self._check_plan_finished()},
        )

    def _check_plan_finished(self) -> list[Reason]:
        """Under `strict`, `assess` counts every planned run that was not made as missing."""
        if self._proposal.thresholds.strict and self.units < self._proposal.protocol.planned:
            message = "Under strict, a pass needs every planned run."
            return [Reason.of("incomplete_or_mismatched_observations", message)]
        return []
