"""Says when a proof that is under way may stop.

Stopping saves money and grants nothing: the verdict is always that of `assess`, on the sealed
evidence. The two use the same table, claims, method and gate. Only the checks that further runs
can change are made here, since paying for more runs would not mend any other. Slices
can keep a proof going after its claims are won: `slice_stopping` has those rules. So can retries;
see `retries`.
"""

from collections.abc import Mapping

from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Candidate, Proposal, Slot, Unit
from fairtrial.core.records.terms import Terms
from fairtrial.proof import slice_stopping
from fairtrial.proof.claims import claims_of
from fairtrial.proof.coverage import check_coverage
from fairtrial.proof.first_units import with_caps
from fairtrial.proof.gates import GateChecks, decide
from fairtrial.proof.methods import method_named
from fairtrial.proof.pairing import pairs_on_task, pairs_to_test
from fairtrial.proof.retries import ObservedUnit, RetryCounts, check_first_tries, needs_more_units
from fairtrial.proof.slice_assessment import lacks_labels
from fairtrial.proof.slice_values import ObservedSlices
from fairtrial.proof.slices import slice_tests
from fairtrial.proof.table_builder import TableBuilder, UnitPairs, count_complete_pairs, table_of
from fairtrial.proof.thresholds import check_every_pair, check_sample_size
from fairtrial.proof.unlabelled import baseline_outputs, check_outputs_vary

# Slices are tested on all units so far. Looking only after the proof has grown by a share keeps
# the work for each unit constant, and pays for that share of units too many at most.
_UNITS_BETWEEN_LOOKS = 8
_GROWTH_BETWEEN_LOOKS = 1 / 16


class LiveProof:
    """Takes one candidate's units in the protocol's order, never in order of completion.

    Attributes:
        units: How many units have been added.
        decided: Whether the proof may stop. Once true, it stays true.
    """

    def __init__(
        self, proposal: Proposal, candidate: Candidate, *, production_retries: bool = False
    ) -> None:
        terms = proposal.terms(candidate)
        self._proposal = proposal
        self._claims = claims_of(terms)
        self._test = method_named(proposal.protocol.method).start(terms, self._claims)
        self._untested = TableBuilder(self._claims)
        self._slices = _LiveSlices(proposal, candidate) if proposal.sliced_fields else None
        self._retries = None if production_retries else _LiveRetries(proposal, terms)
        self._complete_units = 0
        self._complete_pairs = 0
        self._baseline_outputs: set[str] = set()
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

        if self._proposal.protocol.unlabelled is not None:
            self._baseline_outputs |= baseline_outputs(
                run for task in pairs for run, _ in task if run
            )
        verdict = decide(self._test.verdict, self._checks(unit, runs)).verdict
        if self._retries is not None:
            self._retries.add(unit, runs, pairs)
            if verdict == "pass":
                verdict = self._retries.verdict_once_won()
        if self._slices is None or verdict == "fail":
            may_stop = verdict != "inconclusive"
        else:
            self._slices.add(unit, runs, pairs)
            may_stop = self._slices.may_stop(claims_are_won=verdict == "pass")
        if may_stop:
            self.decided = True

    def _checks(self, unit: Unit, runs: Mapping[Slot, Observation]) -> GateChecks:
        protocol = self._proposal.protocol
        pairs = (pair for task in unit.tasks for pair in pairs_on_task(protocol, runs, task))
        sample_size = check_sample_size(
            self._proposal.thresholds, units=self._complete_units, pairs=self._complete_pairs
        )
        return GateChecks(
            force_fail={"every pair": check_every_pair(self._proposal, pairs)},
            withhold_pass={
                "sample size": sample_size,
                "schedule": self._check_plan_finished(),
                "outputs vary": check_outputs_vary(self._proposal, self._baseline_outputs),
            },
        )

    def _check_plan_finished(self) -> list[Reason]:
        """Under `strict`, `assess` counts every planned run that was not made as missing."""
        if self._proposal.thresholds.strict and self.units < self._proposal.protocol.planned:
            message = "Under strict, a pass needs every planned run."
            return [Reason.of("incomplete_or_mismatched_observations", message)]
        return []


class LiveProofWithoutCaps:
    """A `LiveProof` that begins once the first units have set its caps, and takes them too."""

    def __init__(
        self, proposal: Proposal, candidate: Candidate, *, production_retries: bool = False
    ) -> None:
        self._proposal = proposal
        self._candidate = candidate
        self._production_retries = production_retries
        self._first_runs: dict[Slot, Observation] = {}
        self._proof: LiveProof | None = None
        self.units = 0
        self.decided = False

    def add(self, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        """Takes all the runs of the next unit."""
        self.units += 1
        if self._proof is not None:
            self._proof.add(unit, runs)
            self.decided |= self._proof.decided
            return
        self._first_runs.update(runs)
        if self.units == self._proposal.protocol.bounding_units:
            self._begin()

    def _begin(self) -> None:
        proposal = self._proposal
        candidate = with_caps(proposal, self._candidate, self._first_runs)
        self._proof = LiveProof(proposal, candidate, production_retries=self._production_retries)
        for unit in proposal.protocol.held_out[: self.units]:
            self._proof.add(unit, self._first_runs)
        # With caps on which no runs could pass, or limits that do not see all of a run, further
        # tasks would be spent for nothing.
        terms = proposal.terms(candidate)
        obstacles = method_named(proposal.protocol.method).obstacles(terms, claims_of(terms))
        obstacles += check_coverage(self._first_runs.values())
        self.decided = self._proof.decided or bool(obstacles)


class _LiveRetries:
    """Keeps a proof going after its claims are won, while its retries are in doubt."""

    def __init__(self, proposal: Proposal, terms: Terms) -> None:
        self._protocol = proposal.protocol
        self._terms = terms
        self._counts = RetryCounts()
        self._units: list[ObservedUnit] = []
        self._went_on = False

    def add(self, unit: Unit, runs: Mapping[Slot, Observation], pairs: ObservedUnit) -> None:
        self._counts.add(self._protocol, unit, runs)
        self._units.append(pairs)

    def verdict_once_won(self) -> Verdict:
        """The verdict on the claims, or "inconclusive" if the proof is to go on."""
        method = method_named(self._protocol.method)
        if needs_more_units(self._counts, self._terms.goal) or check_first_tries(
            self._counts, method, self._terms, self._units
        ):
            self._went_on = True
            return "inconclusive"
        if not self._went_on:
            return "pass"
        # The units since the win can have undone it.
        claims = claims_of(self._terms)
        return method.judge(self._terms, claims, table_of(claims, self._units)).verdict


class _LiveSlices:
    """Says when a proof that has not failed may stop, as far as its slices are concerned."""

    def __init__(self, proposal: Proposal, candidate: Candidate) -> None:
        terms = proposal.terms(candidate)
        self._candidate = candidate
        self._protocol = proposal.protocol
        self._terms = terms
        self._claims = claims_of(terms)
        self._builder = TableBuilder(self._claims)
        self._observed = ObservedSlices(proposal)
        self._next_look = _UNITS_BETWEEN_LOOKS
        self._won_at: int | None = None  # the number of units on which the claims were won

    def add(self, unit: Unit, runs: Mapping[Slot, Observation], pairs: UnitPairs) -> None:
        self._builder.add(pairs)
        self._observed.add(unit, runs)

    def may_stop(self, *, claims_are_won: bool) -> bool:
        units, goal, protocol = self._builder.units, self._terms.goal, self._protocol
        if claims_are_won and self._won_at is None:
            self._won_at = units
        if not claims_are_won and not goal.slices:
            return False
        if units < self._next_look and units != self._won_at:
            return False
        self._next_look = units + max(_UNITS_BETWEEN_LOOKS, int(units * _GROWTH_BETWEEN_LOOKS))

        table = self._builder.build()
        tests = list(slice_tests(table, self._observed.values, goal, expected=protocol.slices))
        if slice_stopping.is_blocked(tests):
            return True
        if not claims_are_won:
            return False
        if any(lacks_labels(test, self._observed) for test in tests):
            return False
        if slice_stopping.needs_more_units(tests, protocol, self._candidate, units):
            return False
        if units == self._won_at:
            return True
        # The units since the win can have undone it. To stop then would leave the proof
        # inconclusive for good, since it would stop at the same unit whenever it went on.
        finding = method_named(protocol.method).judge(self._terms, self._claims, table)
        return finding.verdict != "inconclusive"
