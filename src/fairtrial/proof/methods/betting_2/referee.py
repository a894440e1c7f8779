"""Tests for and against every claim, and says when that amounts to a pass or a fail.

The rules are those of betting/1. A pass needs every claim proven at alpha, each at a time of its
own, and any one of k claims is refuted only at alpha / k. A refutation outranks a proof.

The tests for the claims are `ClaimTests`, on gains whose overruns are capped. The bets against them
are betting/1's own, on capped runs: a cap on overruns would only hide what refutes a claim. A pass
also waits until every claimed metric holds without its caps.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.goal import Verdict
from fairtrial.core.records.finding import ClaimStatus
from fairtrial.proof.claims import Claim
from fairtrial.proof.methods.betting_1.bettor import Bettor
from fairtrial.proof.methods.betting_1.gains import ClaimValues, UnitValues, unit_values
from fairtrial.proof.methods.betting_1.referee import ClaimBets
from fairtrial.proof.methods.betting_2.caps import worst_loss
from fairtrial.proof.methods.betting_2.claim_tests import FIRST_UNITS, ClaimTests, Rows
from fairtrial.proof.methods.betting_2.uncapped import UncappedCheck
from fairtrial.proof.table import PairedTable


class UnitFlags(NamedTuple):
    """The flags of `Rows`. The bets against the claims have a `settled` of their own."""

    settled: Flags
    settled_against: Flags
    pass_or_fail: Flags


class ExactReferee:
    """The `SequentialTest` of betting/2. Every array has a column for each claim."""

    def __init__(self, claims: Sequence[Claim], *, alpha: float, planned: int) -> None:
        self.claims = claims
        self.verdict: Verdict = "inconclusive"
        self.units = 0
        self.fewest_units_to_decide = 1

        self._columns = {claim.name: column for column, claim in enumerate(claims)}
        low, high = np.array([claim.gain_range for claim in claims]).T
        self._slack = np.array([claim.slack for claim in claims])
        self._worst_loss = np.array([worst_loss(claim) or 1.0 for claim in claims])
        self._best_gain = high / self._worst_loss
        self._skipped = np.array([claim.skipped_units for claim in claims])
        self._tests = ClaimTests(self._slack / self._worst_loss, alpha=alpha, planned=planned)
        self._against = Bettor(
            low=-high - self._slack,
            high=-low - self._slack,
            alpha=alpha / len(claims),
            planned=planned,
        )
        self._peaks_for = np.zeros(len(claims))
        self._peaks_against = np.zeros(len(claims))
        self._uncapped_checks = {
            claim.name: UncappedCheck(alpha) for claim in claims if not claim.is_score
        }
        self._holds_uncapped = dict.fromkeys(self._uncapped_checks, False)

    def add(self, table: PairedTable) -> None:
        if self.verdict == "inconclusive" and table.units:
            self.test(unit_values(self.claims, table), stop_at_decision=True)
            self.fewest_units_to_decide = self._fewest_units_to_decide()

    def test(self, values: UnitValues, *, stop_at_decision: bool) -> None:
        """Tests the units in order, and takes the verdict at the first decision or at the end."""
        if not values.table.units:
            return
        evidence_for, evidence_against = self._play(values)
        peaks_for = np.maximum(np.maximum.accumulate(evidence_for), self._peaks_for)
        peaks_against = np.maximum(np.maximum.accumulate(evidence_against), self._peaks_against)
        failed: Flags = np.logical_or.reduce(peaks_against >= self._against.target, axis=1)
        passed: Flags = np.logical_and.reduce(peaks_for >= self._tests.target, axis=1)
        for name, check in self._uncapped_checks.items():
            gains = values.by_claim[name].uncapped
            holds = check.add(gains.worst, gains.known.baseline - gains.known.candidate)
            self._holds_uncapped[name] = bool(holds[-1])
            passed &= holds

        last = values.table.units - 1
        decided = failed | passed
        if stop_at_decision and decided.any():
            last = int(decided.argmax())
        if failed[last]:
            self.verdict = "fail"
        elif passed[last]:
            self.verdict = "pass"
        self._peaks_for = peaks_for[last]
        self._peaks_against = peaks_against[last]
        self.units += last + 1

    def bets_on(self, claim: Claim) -> ClaimBets:
        column = self._columns[claim.name]
        status: ClaimStatus = "open"
        if self._peaks_against[column] >= self._against.target:
            status = "refuted"
        elif self._is_won(column):
            status = "proven"
        return ClaimBets(
            status=status,
            peak_for=max(float(self._peaks_for[column]), self._tests.exact_evidence(column)),
            peak_against=float(self._peaks_against[column]),
            shortfall=float(self._tests.shortfall[column]),
        )

    def holds_uncapped(self, claim: Claim) -> bool:
        """Whether the claim holds without its caps, on all the units so far."""
        return claim.is_score or self._holds_uncapped[claim.name]

    def least_gain(self, claim: Claim) -> float:
        """The greatest mean gain that the claim's test proves, had that been the claim."""
        column = self._columns[claim.name]
        scale = float(self._worst_loss[column])
        slack = claim.slack / scale
        if self._is_won(column):
            least = self._tests.least_slack(column, above=-self._best_gain[column], up_to=slack)
        else:
            least = self._tests.least_slack(column, above=slack, up_to=1.0)
        return max(-least * scale, claim.gain_range[0])

    def units_to_exact_win(self, claim: Claim) -> int | None:
        """The units left in the plan, if more like those so far would prove the claim by then."""
        return self._tests.rows_to_exact_win(self._columns[claim.name])

    def _is_won(self, column: int) -> bool:
        return bool(self._peaks_for[column] >= self._tests.target)

    def _play(self, values: UnitValues) -> tuple[Floats, Floats]:
        """The log evidence for each claim at each unit, and that against it."""
        by_claim = [values.by_claim[claim.name] for claim in self.claims]
        worst = np.column_stack([claim.capped.worst for claim in by_claim])
        best = np.column_stack([claim.capped.best for claim in by_claim])
        settled, settled_against, pass_or_fail = self._flags(values)
        tested = self.units + np.arange(len(worst))[:, np.newaxis] >= self._skipped

        gains = np.maximum(worst / self._worst_loss, -1)
        evidence_for = self._tests.play(Rows(gains, settled, tested, pass_or_fail))
        evidence_against = self._against.play(
            -(best + self._slack) * tested, settled_against & tested
        )
        return evidence_for, evidence_against

    def _flags(self, values: UnitValues) -> UnitFlags:
        pass_or_fail = np.zeros((values.table.units, len(self.claims)), dtype=np.bool_)
        if self.units < FIRST_UNITS:
            for column, claim in enumerate(self.claims):
                if claim.is_score:
                    of_claim = values.by_claim[claim.name]
                    pass_or_fail[:, column] = _is_pass_or_fail(values.table, of_claim)
        settled = values.settled[:, np.newaxis]
        return UnitFlags(settled, settled, pass_or_fail)

    def _fewest_units_to_decide(self) -> int:
        """How soon a decision would come if every test gained as much as it can on every unit."""
        units_to_prove = self._tests.fewest_rows_to_win(self._best_gain)
        units_to_prove[self._peaks_for >= self._tests.target] = 0
        units_to_fail = self._against.fewest_rows_to_win().min()
        return max(math.ceil(min(units_to_prove.max(), units_to_fail)), 1)


def _is_pass_or_fail(table: PairedTable, values: ClaimValues) -> Flags:
    """Whether each unit is a single run of each arm, with scores of 0 or 1."""
    is_pass_or_fail = np.ones(table.units, dtype=np.bool_)
    arms = ((table.baseline, values.baseline_runs), (table.candidate, values.candidate_runs))
    for arm, scores in arms:
        every_run = np.ones(len(scores), dtype=np.bool_)
        is_pass_or_fail &= np.bincount(table.units_of(arm, every_run)) == 1
        is_pass_or_fail[table.units_of(arm, (scores > 0) & (scores < 1))] = False
    return is_pass_or_fail
