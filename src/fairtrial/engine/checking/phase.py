"""A check as a phase: it turns the pairs that the test wants into jobs, and tells it their runs.

A check that goes on starts again from its first pair, and is told the journal's runs at no cost.
A run that is missing stays so, since another try at it alone would be a second chance.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from fairtrial.core.budget import Amount, Budget
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import Run
from fairtrial.core.records.check import ArmName, check_run_key
from fairtrial.core.tasks import Task
from fairtrial.engine.checking.claimed_scores import ReportedScores
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.phase import SpendingCaps
from fairtrial.engine.progress import Progress
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.watchdog import Watchdog
from fairtrial.execution.runner import Job
from fairtrial.metering.context import Scope
from fairtrial.proof.suite.follow_up import FollowUp
from fairtrial.proof.suite.method import SuiteTest
from fairtrial.proof.suite.pairs import SuiteRun
from fairtrial.store.history import CheckLog, recorded_runs


class RunnableArm(NamedTuple):
    config: BaseModel
    limits: Limits | None
    scope: Scope


class CheckPhase:
    """Drives the test of the claims, or its follow-up. The two share one `ledger`."""

    speculative_cap = Amount()
    background = None

    def __init__(
        self,
        test: SuiteTest | FollowUp,
        *,
        log: CheckLog,
        recorder: Recorder,
        tasks: Sequence[Task],
        arms: Mapping[ArmName, RunnableArm],
        budget: Budget,
        ledger: Ledger,
    ) -> None:
        self.id = log.begun.course
        self.ledger = ledger
        self.watchdog = Watchdog(log.begun.terms.real_failures, working=arms)
        self.journaled = recorded_runs(recorder.store, log.results.items())
        self.asked: list[str] = []
        self.caps = SpendingCaps(budget.amount, budget.amount, budget.seconds or math.inf)
        self._test = test
        self._scores = ReportedScores(log.begun.terms.goal, self.journaled.values())
        self._real_failures = log.begun.terms.real_failures
        self._history = recorder.history
        self._tasks = tasks
        self._arms = arms
        self._pair: dict[str, SuiteRun] = {}  # the runs of the oldest pair, by arm

    @property
    def decided(self) -> bool:
        return self._test.done

    def ask(self) -> list[Job]:
        if self._pair or self._test.done:
            return []
        jobs = []
        for position, repetition in self._test.ask():
            task = self._tasks[position]
            # The arms take turns to go first, since the second may find a provider's cache warm.
            names = sorted(self._arms, reverse=(position + repetition) % 2 == 1)
            for name in names:
                arm = self._arms[name]
                key = check_run_key(self.id, name, task.id, repetition)
                jobs.append(Job(key, name, arm.config, task, repetition, arm.limits, arm.scope))
        self.asked += [job.key for job in jobs]
        return jobs

    def tell(self, job: Job, run: Run) -> None:
        self.ledger.charge(job.config_id, run)
        self._scores.see(run)
        self._scores.check()
        self._pair[job.config_id] = SuiteRun.of(run, self._real_failures)
        if len(self._pair) == len(self._arms):
            self._test.tell(self._pair.pop("baseline"), self._pair.pop("candidate"))

    def likely_jobs(self, untold: Mapping[str, Run]) -> Iterator[Job]:
        """Which pairs come next depends on the results of those before."""
        return iter(())

    def progress(self) -> Progress:
        used, caps = self.ledger.total, self.caps
        shares = (
            float(used.usd / caps.logical.usd),
            used.runs / caps.logical.runs,
            self._history.seconds / caps.seconds,
        )
        return Progress(
            stage="check",
            spent=self._history.spent,
            fraction=min(max(shares), 1),
            units=int(used.runs) // 2,
        )
