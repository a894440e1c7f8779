"""Tells the tasks that really got worse or better from those that are merely flaky.

A task got worse if the candidate scores below the baseline on it more often than above. That is a
sign test, made as a bet so that a task may be run until it is settled. The e-BH procedure (Wang and
Ramdas, 2022) then names tasks, so that on average at most alpha of those named as worse are not,
and likewise for better.

The verdict usually needs too few pairs on any one task for this. So afterwards the tasks that have
kept differing in one direction are run again. These pairs never change the verdict.
"""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

from fairtrial.core.records.check import TaskFinding, TaskStatus
from fairtrial.proof.claims import Claim
from fairtrial.proof.suite.method import SuiteTest
from fairtrial.proof.suite.pairs import SuitePair, SuiteRun, WantedPair

_STAKES = ((0.98, 0.7), (0.6, 0.3))  # each with its weight: on a sure change, and on a likely one
_MOST_SUSPECTS = 20
_MOST_PAIRS_ON_A_TASK = 16
_LEAST_AGREEMENT = 0.66  # the share of a suspect's pairs by which one direction must lead
_LEAST_CHANGE = 0.1  # in a suspect's mean score
_MOST_WEALTH = 1e12
_ROUNDING = 1e-9
_ORDER: Sequence[TaskStatus] = ("worse", "better", "unsettled", "flaky", "same")


class _TaskScores:
    """One score on one task, over the pairs in which both arms have it."""

    def __init__(self, task: int, claim: Claim) -> None:
        self.task = task
        self.claim = claim
        self.baseline: list[float] = []
        self.candidate: list[float] = []
        self.repetitions: list[int] = []
        self.lead = 0  # the pairs that the candidate won, less those that it lost
        self._wealth = {direction: [weight for _, weight in _STAKES] for direction in (-1, 1)}

    def add(self, pair: SuitePair) -> None:
        baseline, candidate = pair.baseline.value(self.claim), pair.candidate.value(self.claim)
        if baseline is None or candidate is None:
            return
        self.baseline.append(baseline)
        self.candidate.append(candidate)
        self.repetitions.append(pair.repetition)
        if abs(candidate - baseline) > _ROUNDING:
            sign = 1 if candidate > baseline else -1
            self.lead += sign
            for direction, wealth in self._wealth.items():
                for index, (stake, _) in enumerate(_STAKES):
                    wealth[index] *= 1 + stake * direction * sign
                    wealth[index] = min(wealth[index], _MOST_WEALTH)

    def evidence(self, direction: int) -> float:
        """An e-value against "the task did not change in this direction"."""
        return sum(self._wealth[direction])

    @property
    def change(self) -> float:
        return fmean(self.candidate) - fmean(self.baseline) if self.baseline else 0.0

    @property
    def is_suspect(self) -> bool:
        agrees = abs(self.lead) >= _LEAST_AGREEMENT * len(self.baseline)
        return self.lead != 0 and agrees and abs(self.change) >= _LEAST_CHANGE

    @property
    def unproven_status(self) -> TaskStatus:
        if not self.baseline:
            return "unsettled"
        if any(max(arm) - min(arm) > _ROUNDING for arm in (self.baseline, self.candidate)):
            return "flaky"
        return "unsettled" if self.lead else "same"

    def clearest_repetition(self) -> int:
        """Of the pair that differs most in the direction of the mean."""
        direction = 1 if self.change > 0 else -1
        gains = [
            direction * (new - old) for old, new in zip(self.baseline, self.candidate, strict=True)
        ]
        return self.repetitions[gains.index(max(gains))] if gains else 0


class FollowUp:
    """Asks and is told like the `SuiteTest` that it follows. `pairs` has only its own."""

    def __init__(self, test: SuiteTest) -> None:
        self.pairs: list[SuitePair] = []
        self._test = test
        claims = [tested.claim for tested in test.claim_tests if tested.claim.is_score]
        tasks = range(len(test.terms.tasks))
        self._by_task = [[_TaskScores(task, claim) for claim in claims] for task in tasks]
        self._all = [scores for of_task in self._by_task for scores in of_task]
        self._pairs_on = [0] * len(tasks)
        for pair in test.pairs:
            self._add(pair)
        self._pending: deque[WantedPair] = deque()
        self._suspects: list[_TaskScores] = []
        if test.done and not (test.is_exact or test.gave_up):
            suspects = [scores for scores in self._all if scores.is_suspect]
            suspects.sort(key=lambda scores: (scores.lead > 0, -abs(scores.lead * scores.change)))
            self._suspects = suspects[:_MOST_SUSPECTS]
        self._unasked = self._next_round()

    @property
    def done(self) -> bool:
        return not (self._unasked or self._pending)

    def ask(self) -> list[WantedPair]:
        wanted, self._unasked = self._unasked, []
        self._pending.extend(wanted)
        return wanted

    def tell(self, baseline: SuiteRun, candidate: SuiteRun) -> None:
        wanted = self._pending.popleft()
        self.pairs.append(SuitePair(wanted.task, wanted.repetition, baseline, candidate))
        self._add(self.pairs[-1])
        if not self._pending:
            self._unasked = self._next_round()

    def findings(self) -> list[TaskFinding]:
        """One for each task: those that got worse first, and the largest changes first."""
        proven = self._proven()

        def status(scores: _TaskScores) -> TaskStatus:
            return proven.get(scores) or scores.unproven_status

        def rank(scores: _TaskScores) -> tuple[int, float]:
            return _ORDER.index(status(scores)), -abs(scores.change)

        return [
            TaskFinding(
                id=self._test.terms.tasks[scores.task],
                status=status(scores),
                score=scores.claim.column,
                pairs=len(scores.baseline),
                baseline=fmean(scores.baseline) if scores.baseline else None,
                candidate=fmean(scores.candidate) if scores.candidate else None,
                repetition=scores.clearest_repetition(),
            )
            for scores in sorted((min(of_task, key=rank) for of_task in self._by_task), key=rank)
        ]

    def _add(self, pair: SuitePair) -> None:
        self._pairs_on[pair.task] += 1
        for scores in self._by_task[pair.task]:
            scores.add(pair)

    def _next_round(self) -> list[WantedPair]:
        proven = self._proven()
        self._suspects = [
            scores
            for scores in self._suspects
            if scores.is_suspect and self._pairs_on[scores.task] < _MOST_PAIRS_ON_A_TASK
        ]
        tasks = sorted({scores.task for scores in self._suspects if scores not in proven})
        return [WantedPair(task, self._pairs_on[task]) for task in tasks]

    def _proven(self) -> dict[_TaskScores, TaskStatus]:
        proven: dict[_TaskScores, TaskStatus] = {}
        directions: dict[int, TaskStatus] = {1: "better", -1: "worse"}
        for direction, status in directions.items():
            leading = [scores for scores in self._all if direction * scores.lead > 0]
            if not self._test.is_exact:
                leading = self._discoveries(leading, direction)
            proven.update(dict.fromkeys(leading, status))
        return proven

    def _discoveries(self, leading: list[_TaskScores], direction: int) -> list[_TaskScores]:
        """The most tasks k such that each has evidence of at least n / (alpha k)."""
        ranked = sorted(leading, key=lambda scores: -scores.evidence(direction))
        for_one = len(self._all) / self._test.terms.goal.alpha
        for count in range(len(ranked), 0, -1):
            if ranked[count - 1].evidence(direction) >= for_one / count:
                return ranked[:count]
        return []
