"""Bets for and against every claim, and says when the bets amount to a pass or a fail.

A pass needs the wealth of the bet for each claim to have reached 1 / alpha, each at a time of its
own. A wrong pass has some false claim, and that claim's wealth ever gets there with chance alpha
at most, so alpha is not divided: this is an intersection-union test. Any one of k claims can cause
a wrong fail, so each is refuted only at k / alpha. A refutation outranks a proof.

The bets are on capped values. So that a cap cannot hide a real rise, a pass also waits until every
claimed metric holds in its uncapped means.

Frozen: see the package's docstring.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.goal import Verdict
from fairtrial.core.records.finding import ClaimStatus
from fairtrial.proof.claims import Claim
from fairtrial.proof.methods.betting_1.bettor import Bettor, StakeSettings
from fairtrial.proof.methods.betting_1.gains import UnitGains, UnitValues, unit_values
from fairtrial.proof.table import PairedTable


class ClaimBets(NamedTuple):
    """How the two bets on one claim stand. Wealth is given as its logarithm."""

    status: ClaimStatus
    peak_for: float
    peak_against: float
    shortfall: float  # what the bet for the claim lacks at present


class Referee:
    """The `SequentialTest` of betting/1.

    One `Bettor` plays all the bets side by side. Its first columns are the bets for the claims,
    and the rest are the bets against them, in the same order.
    """

    def __init__(
        self, claims: Sequence[Claim], *, alpha: float, planned: int, stakes: StakeSettings
    ) -> None:
        self.claims = claims
        self.stakes = stakes
        self.verdict: Verdict = "inconclusive"
        self.units = 0
        self.fewest_units_to_decide = 1

        count = len(claims)
        self._bets_for = slice(0, count)
        self._bets_against = slice(count, 2 * count)
        self._columns = {claim.name: (place, count + place) for place, claim in enumerate(claims)}
        low, high = np.array([claim.gain_range for claim in claims]).T
        slack = np.array([claim.slack for claim in claims])
        self._bettor = Bettor(
            low=np.concatenate([low + slack, -high - slack]),
            high=np.concatenate([high + slack, -low - slack]),
            alpha=np.repeat([alpha, alpha / count], count),
            planned=planned,
            stakes=stakes,
        )
        self._peaks = np.zeros(2 * count)
        self._uncapped_checks = {
            claim.name: _UncappedCheck(may_tie=claim.kind == "guardrail")
            for claim in claims
            if not claim.is_score
        }

    def add(self, table: PairedTable) -> None:
        if self.verdict == "inconclusive":
            self.bet_on(unit_values(self.claims, table), stop_at_decision=True)
            self.fewest_units_to_decide = self._fewest_units_to_decide()

    def bet_on(self, values: UnitValues, *, stop_at_decision: bool) -> None:
        """Bets on the units in order, and takes the verdict at the first decision or at the end."""
        if not values.table.units:
            return
        log_wealth = self._bettor.play(*self._outcomes(values))
        peaks = np.maximum(np.maximum.accumulate(log_wealth), self._peaks)
        won = peaks >= self._bettor.target
        failed: Flags = np.logical_or.reduce(won[:, self._bets_against], axis=1)
        passed: Flags = np.logical_and.reduce(won[:, self._bets_for], axis=1)
        for name, check in self._uncapped_checks.items():
            passed &= check.add(values.by_claim[name].uncapped)

        last = values.table.units - 1
        decided = failed | passed
        if stop_at_decision and decided.any():
            last = int(decided.argmax())
        if failed[last]:
            self.verdict = "fail"
        elif passed[last]:
            self.verdict = "pass"
        self._peaks = peaks[last]
        self.units += last + 1

    def bets_on(self, claim: Claim) -> ClaimBets:
        column_for, column_against = self._columns[claim.name]
        won = self._peaks >= self._bettor.target
        status: ClaimStatus = "open"
        if won[column_against]:
            status = "refuted"
        elif won[column_for]:
            status = "proven"
        return ClaimBets(
            status=status,
            peak_for=float(self._peaks[column_for]),
            peak_against=float(self._peaks[column_against]),
            shortfall=float((self._bettor.target - self._bettor.log_wealth)[column_for]),
        )

    def holds_uncapped(self, claim: Claim) -> bool:
        """Whether the claim holds in the uncapped means of all the units so far."""
        return claim.is_score or self._uncapped_checks[claim.name].holds

    def _outcomes(self, values: UnitValues) -> tuple[Floats, Flags]:
        """What each bet wins on each unit, and whether that outcome may size later stakes."""
        shape = (values.table.units, len(self._peaks))
        # The layout in memory sets the order in which NumPy adds, and so the last bit of a stake.
        outcomes = np.empty(shape, order="F")
        settled = np.empty(shape, dtype=np.bool_)
        settled[:] = values.settled[:, np.newaxis]
        for claim in self.claims:
            gains = values.by_claim[claim.name].capped
            column_for, column_against = self._columns[claim.name]
            outcomes[:, column_for] = gains.worst + claim.slack
            outcomes[:, column_against] = -(gains.best + claim.slack)
            skipped = claim.skipped_units - self.units
            if skipped > 0:
                outcomes[:skipped, [column_for, column_against]] = 0
                settled[:skipped, [column_for, column_against]] = False
        return outcomes, settled

    def _fewest_units_to_decide(self) -> int:
        """How soon a decision would come if every bet won as much as it can on every unit."""
        units_to_win = self._bettor.fewest_rows_to_win()
        units_to_win[self._peaks >= self._bettor.target] = 0
        units_to_pass = max(units_to_win[self._bets_for].tolist())
        units_to_fail = min(units_to_win[self._bets_against].tolist())
        return max(math.ceil(min(units_to_pass, units_to_fail)), 1)


class _UncappedCheck:
    """Follows whether a metric's uncapped mean is lower for the candidate.

    It must be lower both with unknown values at their worst, and over the known pairs, whose means
    are the ones that are shown. A guardrail may also tie, once some pair is known.
    """

    def __init__(self, *, may_tie: bool) -> None:
        self._may_tie = may_tie
        self._totals = np.zeros(3)
        self.holds = False

    def add(self, gains: UnitGains) -> Flags:
        """Takes further units, and says whether the check holds after each."""
        known = gains.known
        increments = np.array([gains.worst, known.baseline - known.candidate, known.weight])
        increments[:, 0] += self._totals
        running_totals = increments.cumsum(axis=1)
        self._totals = running_totals[:, -1]

        worst_saving, known_saving, known_weight = running_totals
        least_saving = np.minimum(worst_saving, known_saving)
        holds: Flags = least_saving > 0
        if self._may_tie:
            holds |= (least_saving == 0) & (known_weight > 0)
        self.holds = bool(holds[-1])
        return holds
