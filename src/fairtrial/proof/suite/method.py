"""The method suite/1: which pairs a check runs, and when it stops.

    sweep     Every task is run once in each arm.
    repeats   Only for an agent that is declared deterministic: some pairs are run again. If each
              gives the same result, the sweep is taken as exact. If not, the draws follow.
    draws     Tasks are drawn at random, flaky ones more often, until the claims are decided.

A pass needs every claim proven at alpha, and a fail needs one of k refuted at alpha / k. Once the
claims are proven, the draws go on for a while in any named slice that looks harmed.

The next pairs depend only on the terms and on the results that were told, in order. So the worker
count and interruptions change nothing, and `verify` can play a check again. A pair's bets are fixed
when it is drawn, which is `pairs_ahead` pairs before its result is known.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import uniform
from fairtrial.core.errors import StoreError
from fairtrial.core.goal import Goal, Verdict
from fairtrial.core.outcome import LATENCY
from fairtrial.core.records.check import CheckTerms
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim, claims_of
from fairtrial.proof.suite.claim_test import ClaimTest, ClaimWagers
from fairtrial.proof.suite.pairs import SuitePair, SuiteRun, WantedPair, gain_range

METHOD = "suite/1"

_DRAWS_PER_ALLOCATION = 8
_FEWEST_REPEATS, _MOST_REPEATS, _REPEATED_SHARE = 5, 20, 0.2
_MOST_DRAWS_FOR_SLICES = 200
# Runs may be free, and a claim that sits on its margin is never decided.
_MOST_PAIRS, _MOST_SWEEPS = 5000, 10
_FEWEST_MISSING_TO_GIVE_UP = 10

SuiteStage = Literal["sweep", "repeats", "draws", "done"]


class SuiteSlice(NamedTuple):
    field: str
    value: str
    test: ClaimTest


class _Allocation(NamedTuple):
    cumulative_chances: Floats
    wagers: list[ClaimWagers | None]  # for each test


class SuiteTest:
    """Call `ask` for pairs, and `tell` their results in the same order, until it is `done`."""

    def __init__(self, terms: CheckTerms) -> None:
        if terms.method != METHOD:
            raise StoreError(
                f"A check was decided by the method {terms.method!r}, which this fairtrial does "
                "not have. Upgrade fairtrial."
            )
        self.terms = terms
        self.pairs: list[SuitePair] = []
        self.stage: SuiteStage = "sweep"
        self.gave_up = False  # because most pairs lack a result
        self.unrepeatable: SuitePair | None = None  # the repeat that differed from its first pair
        self.is_exact = False

        claims, alpha = suite_claims(terms.goal), terms.goal.alpha
        everything = range(len(terms.tasks))
        self.claim_tests = [
            ClaimTest(claim, everything, alpha=alpha, alpha_against=alpha / len(claims))
            for claim in claims
        ]
        self.slice_tests = _slice_tests(terms, [claim for claim in claims if claim.is_score])
        self._tests = [*self.claim_tests, *(sliced.test for sliced in self.slice_tests)]

        self._unasked = [WantedPair(task, 0) for task in everything]
        self._pending: deque[tuple[WantedPair, _Allocation | None]] = deque()
        self._repetitions = [1] * len(terms.tasks)
        self._allocation: _Allocation | None = None
        self._draws = 0
        self._draws_for_slices = 0
        self._missing_pairs = 0

    @property
    def done(self) -> bool:
        """Whether no further pair is wanted, not even one that has been asked for."""
        return self.stage == "done"

    @property
    def verdict(self) -> Verdict:
        """On the claims alone."""
        if self.stage in ("sweep", "repeats"):
            return "inconclusive"
        statuses = {test.status for test in self.claim_tests}
        if "refuted" in statuses:
            return "fail"
        return "pass" if statuses == {"proven"} else "inconclusive"

    @property
    def is_at_most_pairs(self) -> bool:
        return len(self.pairs) >= max(_MOST_PAIRS, _MOST_SWEEPS * len(self.terms.tasks))

    def ask(self) -> list[WantedPair]:
        """The pairs that can be chosen before the next result is told."""
        wanted, self._unasked = self._unasked, []
        self._pending.extend((pair, None) for pair in wanted)
        while self.stage == "draws" and len(self._pending) < self.terms.pairs_ahead:
            wanted.append(self._draw())
        return wanted

    def tell(self, baseline: SuiteRun, candidate: SuiteRun) -> None:
        """Take the runs of the oldest pending pair."""
        wanted, allocation = self._pending.popleft()
        pair = SuitePair(wanted.task, wanted.repetition, baseline, candidate)
        self.pairs.append(pair)
        self._missing_pairs += baseline.score is None or candidate.score is None
        if allocation is not None:
            if self.slice_tests and self.verdict == "pass":
                self._draws_for_slices += 1
            for test, wagers in zip(self._tests, allocation.wagers, strict=True):
                test.add_draw(pair, wagers)
            self._go_on_or_stop()
        elif self.stage == "repeats":
            self._take_repeat(pair)
        elif not self._pending:
            self._end_sweep()

        most_are_missing = 2 * self._missing_pairs > len(self.pairs)
        enough_to_tell = min(_FEWEST_MISSING_TO_GIVE_UP, len(self.terms.tasks))
        is_hopeless = most_are_missing and self._missing_pairs >= enough_to_tell
        if is_hopeless and self.verdict == "inconclusive":
            self.gave_up = True
            self.stage = "done"

    def _end_sweep(self) -> None:
        for test in self._tests:
            test.add_sweep(self.pairs)
        if not self.terms.deterministic:
            self._go_on_or_stop()
            return
        # A flaky task is likeliest to be one on which the arms differ, and those decide the check.
        count = math.ceil(_REPEATED_SHARE * len(self.pairs))
        count = min(max(count, _FEWEST_REPEATS), _MOST_REPEATS)
        chosen = sorted(self.pairs, key=self._arms_agree)[:count]
        self._unasked = [self._next_pair_on(pair.task) for pair in chosen]
        self.stage = "repeats"

    def _arms_agree(self, pair: SuitePair) -> bool:
        scores = (test.claim for test in self.claim_tests if test.claim.is_score)
        return all(gain_range(claim, pair) == (0, 0) for claim in scores)

    def _take_repeat(self, repeat: SuitePair) -> None:
        repeatable = [test for test in self._tests if test.claim.column != LATENCY]
        claims = [test.claim for test in repeatable if test in self.claim_tests]
        first = self.pairs[repeat.task]
        is_same = _same_result(first.baseline, repeat.baseline, claims) and _same_result(
            first.candidate, repeat.candidate, claims
        )
        if not is_same and self.unrepeatable is None:
            self.unrepeatable = repeat
        if self._pending:
            return
        if self.unrepeatable is None:
            self.is_exact = True
            for test in repeatable:
                test.take_sweep_as_exact()
        self._go_on_or_stop()

    def _go_on_or_stop(self) -> None:
        self.stage = "draws"
        if self.is_at_most_pairs or not self._unsettled_tests():
            self.stage = "done"

    def _unsettled_tests(self) -> list[ClaimTest]:
        """Those that further pairs are to serve."""
        verdict = self.verdict
        if verdict == "fail":
            return []
        if verdict == "inconclusive":
            return [test for test in self.claim_tests if test.can_bet and test.status == "open"]
        slices = [sliced.test for sliced in self.slice_tests]
        is_blocked = any(test.status == "refuted" for test in slices)
        if is_blocked or self._draws_for_slices >= _MOST_DRAWS_FOR_SLICES:
            return []
        return [
            test
            for test in slices
            if test.can_bet and test.status == "open" and test.leans_to_refuted
        ]

    def _draw(self) -> WantedPair:
        if self._allocation is None or self._draws % _DRAWS_PER_ALLOCATION == 0:
            self._allocation = self._allocate()
        cumulative = self._allocation.cumulative_chances
        point = uniform(self.terms.stream, "check", self._draws) * cumulative[-1]
        wanted = self._next_pair_on(int(cumulative.searchsorted(point, side="right")))
        self._pending.append((wanted, self._allocation))
        self._draws += 1
        return wanted

    def _allocate(self) -> _Allocation:
        chances = np.zeros(len(self.terms.tasks))
        for test in self._unsettled_tests():
            chances[test.tasks] += test.wanted_chances()
        return _Allocation(chances.cumsum(), [test.wagers(chances) for test in self._tests])

    def _next_pair_on(self, task: int) -> WantedPair:
        self._repetitions[task] += 1
        return WantedPair(task, self._repetitions[task] - 1)


def suite_claims(goal: Goal) -> list[Claim]:
    """The goal's claims. A check caps the gain of a pair, so their bounds on runs are not used."""
    no_bounds = dict.fromkeys(goal.guardrails, (0.0, 0.0))
    return claims_of(
        Terms(goal=goal, baseline_bound=0.0, candidate_bound=0.0, guard_bounds=no_bounds, planned=1)
    )


def _slice_tests(terms: CheckTerms, claims: Sequence[Claim]) -> list[SuiteSlice]:
    """Harm is tested with allowance for the number of slices and scores."""
    alpha = terms.goal.alpha
    count = len(claims) * sum(map(len, terms.slices.values()))
    return [
        SuiteSlice(field, value, ClaimTest(claim, tasks, alpha=alpha, alpha_against=alpha / count))
        for field, slices in sorted(terms.slices.items())
        for value, tasks in sorted(slices.items())
        for claim in claims
    ]


def _same_result(first: SuiteRun, second: SuiteRun, claims: Sequence[Claim]) -> bool:
    if "missing" in (first.status, second.status):
        return False
    if (first.status, first.output_text_digest) != (second.status, second.output_text_digest):
        return False
    return all(first.value(claim) == second.value(claim) for claim in claims)
