"""Stops a study whose baseline often gives no result, before that spends its held-out tasks.

The baseline is what production runs, so it is known to work. If it often crashes, or often cannot
be scored, the fault is in the harness: an expired key, a database that is down, a client that is
not safe between threads. The watchdog sees only unbroken streaks of failures, and misses a harness
that fails every other run. Such runs are missing in a proof, which then uses up every held-out task
and cannot pass. A candidate's failures are not counted here, since they may be its own.

Each task or group counts once, by the share of its runs that failed, so that one bad task is not
mistaken for many. There are two tests:

- While a phase runs, a CUSUM (Page, 1954) looks for a change from a tolerable failure rate to a
  high one. It forgets a healthy past, so it is as quick late in a proof as at its start.
- When a search ends, the share over all its tasks is tested, which catches lower rates.

Both read the runs in the order asked, stored or fresh, so neither the worker count nor an
interruption moves a stop. A stop grants nothing, and so needs no share of alpha.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scipy.special import betainc

from fairtrial.core.errors import NoScore, StudyError
from fairtrial.core.outcome import Run
from fairtrial.engine.recorder import Recorder
from fairtrial.execution.outages import type_name
from fairtrial.execution.runner import Job
from fairtrial.store import events
from fairtrial.store.history import recorded_runs

# The CUSUM adds up the log-likelihood ratio of the high rate to the tolerable one.
_TOLERABLE_RATE = 0.25
_HIGH_RATE = 0.6
_STEP_IF_FAILED = math.log(_HIGH_RATE / _TOLERABLE_RATE)
_STEP_IF_WORKED = math.log((1 - _HIGH_RATE) / (1 - _TOLERABLE_RATE))
_ALARM = 6.0  # seven failed tasks in a row reach it

# A finished search is refused from this share on, unless a low rate could well have given it.
_LARGE_SHARE = 0.3
_LOW_RATE = 0.1
_SIGNIFICANCE = 0.02

# A fault is traced back through earlier failures, until this many tasks in a row had none.
_QUIET_UNITS = 4

_VERBS = {"crashed": "crashed", "unscored": "could not be scored"}


class _FailureKind(NamedTuple):
    """Why a run has no result. `cause` is an exception's class, or a score that is unknown."""

    status: Literal["crashed", "unscored"]
    cause: str


class _FailedRun(NamedTuple):
    position: int  # among all the runs of the phase
    baseline_units: int  # how many the baseline had begun by then
    failure: _FailureKind
    error: str
    of_baseline: bool


@dataclass(slots=True)
class _UnitRuns:
    """The baseline's runs on one task or group."""

    id: str
    runs: int = 0
    failed: int = 0

    @property
    def failed_share(self) -> float:
        return self.failed / self.runs


class BrokenHarness(StudyError):
    """The baseline fails too often. Whoever drives the phase takes the spoilt runs back."""


class HarnessCheck:
    """Sees each run of a phase in the order asked."""

    def __init__(
        self,
        stage: Literal["search", "proof"],
        *,
        baseline: str,
        real_failures: Iterable[str],
        claimed_scores: Iterable[str],
    ) -> None:
        self._told = 0
        self._stage = stage
        self._baseline = baseline
        self._real_failures = frozenset(real_failures)
        self._claimed_scores = tuple(claimed_scores)
        self._has_completed = False
        self._units: list[_UnitRuns] = []
        self._failed_runs: list[_FailedRun] = []
        self._cusum = 0.0  # over every unit but the last, which may have more runs to come
        self._rising_since = 0  # the first unit after the sum was last 0

    def see(self, job: Job, run: Run) -> None:
        failure = self._failure_of(run)
        # Under strict thresholds the baseline's config also runs as a shadow, which counts alike.
        of_baseline = job.config_id == self._baseline
        if of_baseline and run.status != "missing":  # an outage is tried again at no loss
            # A proof takes a group's tasks together, and a search takes tasks in random order.
            unit = job.task.unit if self._stage == "proof" else job.task.id
            if not self._units or self._units[-1].id != unit:
                self._close_unit()
                self._units.append(_UnitRuns(unit))
            self._units[-1].runs += 1
            self._units[-1].failed += failure is not None
        if failure is not None:
            error = run.error or f"The score {failure.cause!r} is NaN or absent"
            failed = _FailedRun(self._told, len(self._units), failure, error, of_baseline)
            self._failed_runs.append(failed)
        self._has_completed |= run.status == "completed"
        self._told += 1

    def check(self) -> None:
        """Raises `BrokenHarness` if the baseline has begun to fail often."""
        if self._cusum >= _ALARM:
            raise BrokenHarness(self._explanation(self._rising_since))

    def check_whole_search(self) -> None:
        """Raises `BrokenHarness` if it failed on a large share of all its tasks."""
        self.check()
        count = len(self._units)
        failed = sum(unit.failed_share for unit in self._units)
        if failed == 0 or failed / count < _LARGE_SHARE:
            return
        # The binomial tail, in the form that also takes a count that is not whole.
        if betainc(failed, count - failed + 1, _LOW_RATE) <= _SIGNIFICANCE:
            raise BrokenHarness(self._explanation(0))

    def take_back(self, recorder: Recorder, phase: str, asked: Sequence[str]) -> None:
        """After a stop, see to it that the runs which the fault spoilt are made again.

        Those are the runs, of any config, that failed in a way in which the baseline has. A search
        goes back to the first of them. A proof keeps a candidate's failures from before the fault
        began, since another try at those would be a second chance.

        Some of a candidate's failures during the fault may be its own as well, and stop after stop
        would wear them all away. So from a proof's second stop on, all the candidate's runs since
        the fault began are made anew, those that worked too. That costs more, and favours nobody.
        """
        recorder.forget_speculative_runs(phase)
        log = recorder.history.log(phase)
        runs = recorded_runs(recorder.store, log.results.items())
        failures = {failed.failure for failed in self._failed_runs if failed.of_baseline}
        since = self._onset(failures) if self._stage == "proof" else 0
        spoilt = {
            position: runs[key]
            for position, key in enumerate(asked)
            if key in runs
            and self._failure_of(runs[key]) in failures
            and (position >= since or runs[key].config == self._baseline)
        }
        # A scorer's step that gave NaN is stored like any other, and would give it again.
        for run in spoilt.values():
            if run.status == "completed" or type_name(NoScore) in run.error_types:
                recorder.store.forget(step.key for step in run.scorer_steps)
        if self._stage == "proof" and log.rewinds:
            for position, key in enumerate(asked[since:], since):
                if key not in runs:
                    continue
                run = runs[key]
                if run.config != self._baseline and run.status != "missing":
                    spoilt[position] = run
                    recorder.store.forget(step.key for step in run.steps)
        recorder.forget(spoilt.values())
        if self._stage == "search":
            # A pilot in which no run completed is taken back whole, whatever stopped its runs.
            recorder.rewind(phase, asked, min(spoilt) if self._has_completed else 0)
            return
        told = tuple(run.key for position, run in spoilt.items() if position < self._told)
        untold = tuple(run.key for position, run in spoilt.items() if position >= self._told)
        recorder.record(events.Rewound(course=phase, told=since, keys=told, untold=untold))
        recorder.commit()

    def _failure_of(self, run: Run) -> _FailureKind | None:
        """None for a run that has a result, such as a crash that the study calls a failure."""
        if run.status == "crashed" and self._real_failures.isdisjoint(run.error_types):
            return _FailureKind("crashed", run.error_types[0])
        if run.status == "unscored":
            return _FailureKind("unscored", run.error_types[0])
        if run.status == "completed":
            for score in self._claimed_scores:
                if score not in run.scores:
                    return _FailureKind("unscored", score)
        return None

    def _onset(self, failures: set[_FailureKind]) -> int:
        """The position at which the fault that raised the alarm seems to have begun.

        The sum starts to rise at a failure of the baseline, but a candidate may have met the fault
        a little sooner.
        """
        position, unit = self._told, self._rising_since
        for failed in reversed(self._failed_runs):
            if failed.baseline_units < unit - _QUIET_UNITS:
                break
            if failed.failure in failures:
                position, unit = failed.position, min(unit, failed.baseline_units)
        return position

    def _close_unit(self) -> None:
        if not self._units or self._cusum >= _ALARM:  # an alarm stands until it is raised
            return
        share = self._units[-1].failed_share
        self._cusum += share * _STEP_IF_FAILED + (1 - share) * _STEP_IF_WORKED
        if self._cusum <= 0:
            self._cusum = 0.0
            self._rising_since = len(self._units)

    def _explanation(self, first_unit: int) -> str:
        runs = sum(unit.runs for unit in self._units[first_unit:])
        failed_runs = [
            failed
            for failed in self._failed_runs
            if failed.of_baseline and failed.baseline_units > first_unit
        ]
        # By class first: messages that hold a request's id would otherwise each count once.
        failure, _ = Counter(failed.failure for failed in failed_runs).most_common(1)[0]
        errors = Counter(failed.error for failed in failed_runs if failed.failure == failure)
        error, _ = errors.most_common(1)[0]

        statuses = {failed.failure.status for failed in failed_runs}
        what = " or ".join(_VERBS[status] for status in sorted(statuses))
        last = "last " if first_unit else ""
        where = "search" if self._stage == "search" else "held-out"
        sentences = [
            f"The baseline {what} in {len(failed_runs):,} of its {last}{runs:,} {where} runs, most "
            f"often with: {error}.",
            "A proof counts such runs as missing, so the study has stopped to save its held-out "
            "tasks. Mend the cause and run the same command: the failed runs are made again.",
        ]
        if failure.status == "crashed":
            sentences.append(
                f"If production fails like this too, say so with fail_on={failure.cause}; if it is "
                "an outage, name it in retry_on=."
            )
        if self._stage == "proof":
            sentences.append(
                "An edit of the code or of fail_on= begins a new proof, on the tasks that this one "
                "has not drawn."
            )
        return " ".join(sentences)
