"""Runs one check from its options to its result.

Every check has a journal of its own. Its budget is therefore its own too, and the study's search,
proof and rollout never see it. The journal is named after the check's *question*, which is the
address of both arms, the tasks and the claims, and after how many checks have asked that before.

A check that was interrupted goes on under its journal, and so does one that ran out of a budget
which has since been raised. Any other gets a new journal, and with it new run keys, new step keys
and new keyed draws. No verdict is ever reused, since the world may have changed in ways that no
address covers.
"""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.budget import Budget
from fairtrial.core.draws import keyed_order, study_stream
from fairtrial.core.errors import InputError, StudyError
from fairtrial.core.goal import Reason
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import LATENCY
from fairtrial.core.record import Record
from fairtrial.core.records.check import ArmName, CheckRecord, CheckTerms
from fairtrial.core.slice_fields import check_named_fields
from fairtrial.engine.checking.claimed_scores import ReportedScores
from fairtrial.engine.checking.phase import CheckPhase, RunnableArm
from fairtrial.engine.checking.result import check_record
from fairtrial.engine.checking.suite import slices_of, suite_of
from fairtrial.engine.dispatch import Dispatcher
from fairtrial.engine.doubts import inputs_of
from fairtrial.engine.held_out import keep_fingerprints
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.progress import Watcher
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.revisions.arms import RevisionWorkers
from fairtrial.engine.revisions.guards import ArmInputs
from fairtrial.engine.revisions.revision import Revision
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import subject_of
from fairtrial.engine.workers import Workers
from fairtrial.metering.context import Scope, Sharing
from fairtrial.proof.suite.assessment import OUT_OF_BUDGET, RUNS_MISSING, assess_suite
from fairtrial.proof.suite.follow_up import FollowUp
from fairtrial.proof.suite.method import METHOD, SuiteTest
from fairtrial.reads.inputs import Inputs
from fairtrial.store import CHECK, Journal, Store, events
from fairtrial.store.history import CheckLog, History, each_run

_EARLIER_CHECKS_READ = 10


class _OwnConfig(Record):
    """Stands in a job for the config that an arm's process has loaded itself."""


@dataclasses.dataclass(frozen=True)
class _Arms:
    """The two arms, however they are executed."""

    workers: Workers
    configs: dict[ArmName, dict[str, Any]]
    runnable: dict[ArmName, RunnableArm]


class Checker:
    """`setup` has the check's goal and budget. Without a `revision`, there must be a `config`."""

    def __init__(
        self,
        setup: Setup,
        store: Store,
        *,
        revision: Revision | None,
        config: dict[str, Any] | None,
        deterministic: bool,
        watch: Watcher | None,
    ) -> None:
        self._setup = setup
        self._store = store
        self._revision = revision
        self._config = config
        self._deterministic = deterministic
        self._watch = watch
        self._budget = setup.require_budget()
        self._tasks, self._remarks = suite_of(setup)
        check_named_fields([task.content for task in self._tasks], setup.goal.slices)
        _check_buys_a_sweep(self._budget, len(self._tasks))
        self._digests = revision.checkout.digests() if revision else {}
        self._question = self._address_question()
        self._prefix = f"{setup.name}{CHECK}{self._question[:16]}/"

    def run(self) -> CheckRecord:
        with self._store.hold(self._prefix):
            journals = self._store.check_journals(self._prefix)
            recorder = self._resumable(journals[-1]) if journals else None
            earlier = journals[:-1] if recorder else journals
            if recorder is None:
                recorder = Recorder(self._store, f"{self._prefix}{len(journals) + 1:06}")
            check_id = address("check", [self._setup.name, self._question, len(earlier)])
            arms = self._open_arms(recorder, check_id)
            with closing(arms.workers), arms.workers.interruptible():
                log = recorder.history.check or self._begin(recorder, check_id, arms)
                recorder.start_clock()
                self._remarks += self._earlier_verdicts(earlier)
                return self._decide(recorder, log, arms)

    def _address_question(self) -> str:
        setup = self._setup
        # Against a revision the code is known by its files, as the arms' processes read them.
        code: object = subject_of(setup, restarts=0).question
        if self._revision is not None:
            revision = self._revision
            place = [revision.home.file.relative_to(revision.checkout.root).as_posix()]
            study = [setup.baseline, setup.versions, setup.real_failures, revision.home.variable]
            code = [revision.checkout.tree, self._digests, place, study]
        options = [METHOD, self._deterministic, setup.seed, setup.goal.addressed_content()]
        tasks = [task.id for task in self._tasks]
        return address("check question", [code, self._config, options, tasks])

    def _resumable(self, journal: str) -> Recorder | None:
        if self._setup.resume == "forbid":
            return None
        recorder = Recorder(self._store, journal)
        log = recorder.history.check
        assert log is not None
        if (concluded := log.concluded) is not None:
            codes = {reason.code for reason in concluded.assessment.reasons}
            if concluded.doubts or OUT_OF_BUDGET not in codes:
                return None
            if not _is_raised(self._budget, concluded.budget, recorder.history):
                return None
        if ReportedScores(log.begun.terms.goal, each_run(self._store, log.results.items())).lacking:
            return None  # a judge may have been down, and these runs would stop the check again
        return recorder if self._reads_hold(log, recorder.history) else None

    def _reads_hold(self, log: CheckLog, history: History) -> bool:
        """Whether the files and variables that its runs read are as they were."""
        if self._revision is None:
            return not inputs_of(self._setup, history, system="").differences(log.reads)
        reads = {
            read
            for run in each_run(self._store, log.results.items())
            for read in run.reads.items()
            if run.config == "candidate" and ArmInputs.is_comparable(*read)
        }
        project = str(self._revision.checkout.root)
        inputs = Inputs(project, (), (), (), self._setup.unwatched, written=history.written)
        return not inputs.differences(reads)

    def _open_arms(self, recorder: Recorder, check_id: str) -> _Arms:
        setup = dataclasses.replace(self._setup, seed=_seed_of(check_id))
        spent = recorder.history.total.usd
        configs: dict[ArmName, dict[str, Any]]
        limits: dict[ArmName, Limits | None]
        objects: dict[ArmName, Any]
        if self._revision is not None:
            revision_workers = RevisionWorkers(
                setup, self._store, spent, self._revision, self._config
            )
            workers: Workers = revision_workers
            configs = {arm: loaded.config for arm, loaded in revision_workers.loaded.items()}
            limits = {arm: loaded.limits for arm, loaded in revision_workers.loaded.items()}
            objects = dict.fromkeys(configs, _OwnConfig())
        else:
            assert self._config is not None
            candidate = setup.space.load(self._config)
            workers = Workers(setup, self._store, spent)
            workers.runner.step_cache.inputs = inputs_of(setup, recorder.history, system="")
            configs = {"baseline": setup.baseline, "candidate": self._config}
            limits = {"baseline": setup.baseline_limits, "candidate": setup.limits_of(candidate)}
            objects = {"baseline": setup.space.baseline, "candidate": candidate}
        sharing = self._sharing(list(limits.values()))
        runnable = {
            arm: RunnableArm(
                objects[arm],
                limits[arm],
                Scope(check_id, arm, sharing, holds_pure_steps=self._revision is not None),
            )
            for arm in configs
        }
        return _Arms(workers, configs, runnable)

    def _sharing(self, limits: Sequence[Limits | None]) -> Sharing:
        """What the arms may share within one task and repetition."""
        if LATENCY in self._setup.goal.metrics or not self._setup.proof_shares_steps:
            return "nothing"
        # A step in which a limit denies a call runs again, which would be a second chance.
        is_limited = any(limit is not None and limit.mode == "enforce" for limit in limits)
        if is_limited or (self._revision is not None and not self._revision.may_share_steps):
            return "model_calls"
        return "steps"

    def _begin(self, recorder: Recorder, check_id: str, arms: _Arms) -> CheckLog:
        setup, seed = self._setup, _seed_of(check_id)
        by_id = {task.id: task for task in self._tasks}
        order = keyed_order(study_stream(seed), "check", by_id)
        terms = CheckTerms(
            method=METHOD,
            goal=setup.goal,
            tasks=tuple(order),
            seed=seed,
            pairs_ahead=math.ceil(setup.lookahead / 2),
            deterministic=self._deterministic,
            real_failures=setup.real_failures,
            production_retries=setup.production_retries,
            synthetic=setup.synthetic,
            slices=slices_of([by_id[task] for task in order], setup.goal.slices),
        )
        recorder.record(
            events.CheckBegun(
                course=check_id,
                terms=terms,
                commit=self._revision.checkout.commit if self._revision else None,
                baseline=arms.configs["baseline"],
                candidate=arms.configs["candidate"],
            )
        )
        seen = {look.subject for look in self._store.looks()}
        subjects = (subject for task in self._tasks for subject in (task.id, task.unit))
        recorder.look(subjects, "searched", check_id)
        keep_fingerprints(setup, recorder, by_id.keys() - seen)
        recorder.commit()
        assert recorder.history.check is not None
        return recorder.history.check

    def _decide(self, recorder: Recorder, log: CheckLog, arms: _Arms) -> CheckRecord:
        by_id = {task.id: task for task in self._tasks}
        tasks = [by_id[task] for task in log.begun.terms.tasks]
        ledger = Ledger()

        def drive(test: SuiteTest | FollowUp) -> None:
            phase = CheckPhase(
                test,
                log=log,
                recorder=recorder,
                tasks=tasks,
                arms=arms.runnable,
                budget=self._budget,
                ledger=ledger,
            )
            Dispatcher(phase, recorder, arms.workers, self._watch).drive()

        test = SuiteTest(log.begun.terms)
        drive(test)
        follow_up = FollowUp(test)
        drive(follow_up)
        doubts: tuple[Reason, ...] = ()
        if self._revision is not None:
            runs = each_run(self._store, log.results.items())
            doubts = tuple(self._revision.doubts(runs, self._digests))
        assessment = assess_suite(test, follow_up, doubts)
        recorder.record(
            events.CheckConcluded(
                course=log.begun.course, assessment=assessment, budget=self._budget, doubts=doubts
            )
        )
        recorder.commit()
        if test.gave_up:
            causes = [str(reason) for reason in assessment.reasons if reason.code == RUNS_MISSING]
            raise StudyError(f"The check stopped, since most pairs lack a result. {causes[0]}")

        names: dict[ArmName, str] = {"baseline": "the baseline", "candidate": "the candidate"}
        if self._revision is not None:
            names = {"baseline": self._revision.checkout.ref, "candidate": "the working tree"}
            self._remarks += self._revision.remarks(self._setup)
        return check_record(
            self._setup.name,
            log.begun,
            assessment,
            test=test,
            follow_up=follow_up,
            tasks=tasks,
            names=names,
            remarks=self._remarks,
            spent=recorder.history.spent,
            keep_text=self._setup.keep_text,
        )

    def _earlier_verdicts(self, journals: Sequence[str]) -> list[Reason]:
        """Whoever repeats a check until it passes has more than alpha's chance of a wrong pass."""
        logs = [
            History.read(Journal(self._store, name)).check
            for name in journals[-_EARLIER_CHECKS_READ:]
        ]
        verdicts = [log.concluded.assessment.verdict for log in logs if log and log.concluded]
        if not verdicts:
            return []
        message = (
            f"This same change was checked before. The latest verdicts: {', '.join(verdicts)}."
        )
        return [Reason.of("checked_before", message)]


def _seed_of(check_id: str) -> int:
    return int(check_id[:12], 16)


def _is_raised(budget: Budget, earlier: Budget, history: History) -> bool:
    """Whether some cap is higher than it was, and none is below what has been spent."""
    caps = zip(dataclasses.astuple(budget), dataclasses.astuple(earlier), strict=True)
    is_higher = any((cap or math.inf) > (earlier_cap or math.inf) for cap, earlier_cap in caps)
    has_time = history.seconds <= (budget.seconds or math.inf)
    return is_higher and has_time and history.total.within(budget.amount)


def _check_buys_a_sweep(budget: Budget, tasks: int) -> None:
    if budget.runs is not None and budget.runs < 2 * tasks:
        raise InputError(
            f"The budget is {budget.runs:,} runs, but a check runs each of its {tasks:,} tasks in "
            f"both arms before it decides anything. Raise it to {2 * tasks:,} runs at the least."
        )
