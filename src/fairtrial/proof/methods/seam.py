"""What the rest of fairtrial needs of a method of proof, and what a method promises."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.goal import Goal, Reason, Verdict
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim
from fairtrial.proof.table import PairedTable


class SimulatedUnits(NamedTuple):
    """Each arm's uncapped means, with a row for each unit and a column for each simulated proof."""

    baseline: Floats  # for a ceiling, the ceiling
    candidate: Floats
    single_runs: bool  # whether a test for scores of one run in each arm may be used


class SequentialTest(Protocol):
    """A test that takes units as they come, and whose verdict may be read at any time."""

    @property
    def verdict(self) -> Verdict:
        """The first pass or fail that was reached, which is final, or else inconclusive."""

    @property
    def units(self) -> int:
        """How many units count: all that were added, or those up to the decision."""

    @property
    def fewest_units_to_decide(self) -> int:
        """A number of further units, at least 1, below which no results could decide the test."""

    def add(self, table: PairedTable) -> None:
        """Takes the next units. How they are split among calls changes no decision."""


class Method(Protocol):
    """A test of claims, with its rule for bounds and its power. It is frozen once released.

    If any claim is false, a method passes with chance `alpha` at most. If all are true, it fails
    with chance `alpha` at most. Both hold whatever the unknown values are, and however the caller
    chose when to stop.
    """

    name: str

    def judge(self, terms: Terms, claims: Sequence[Claim], table: PairedTable) -> Finding:
        """Tests the claims on the whole table.

        On the units up to a decision of `start`'s test, the verdict is that test's. Units after
        the decision can still undo a pass.
        """

    def start(self, terms: Terms, claims: Sequence[Claim]) -> SequentialTest:
        """Begins the same test for a proof whose units are yet to be run."""

    def bound(self, *, largest: float, limit: float | None) -> float:
        """The most that one run of a metric counts for, given an arm's largest run so far."""

    def capped(self, terms: Terms, claims: Sequence[Claim]) -> list[Claim]:
        """The claims with the caps that the test uses, where it raises those of `bound`.

        `judge` and `start` do this themselves, and doing it twice changes nothing.
        """

    def obstacles(self, terms: Terms, claims: Sequence[Claim]) -> list[Reason]:
        """Why no runs at all could pass on these terms. It is empty if some could."""

    def bounding_units(self, units: int) -> int:
        """How many of the first `units` are set aside for `bound`, if no earlier run was seen."""

    def fewest_units(self, goal: Goal) -> int:
        """The fewest units on which the candidate that the goal asks for could pass."""

    def smallest_margin(self, units: int, alpha: float) -> float | None:
        """The least round margin at which a candidate that matches the baseline passes."""

    def proves(self, terms: Terms, claim: Claim, units: SimulatedUnits) -> Flags:
        """Which of many simulated proofs prove the claim. A claim of any kind may have slack."""

    def widest_bound(self, margin: float) -> float:
        """The greatest loss bound that earns a pass or a safe share."""

    def required_slack(
        self, error: Floats, *, alpha: float, units: int, worst_loss: Floats | float
    ) -> Floats:
        """By how much a claim must hold, at this standard error, to be proven half the time."""
