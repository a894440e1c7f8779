"""Calls the user's code once, and again for as long as it meets outages.

An attempt ends in one of four ways, which must not be confused:

    a value      The run goes on to be scored.
    a crash      The config's own failure. The run has quality 0, or is unscored if the scorer
                 crashed. It is not attempted again, which would hide what production would see.
    an outage    Not the config's failure. The runner backs off and attempts again. If the retries
                 run out the run is missing, which never counts as a success.
    a fault      A `FairtrialError`, such as wrong input or an empty budget. There is no run, and
                 the engine decides what follows.

A timeout is a crash, or whatever the agent makes of it; see `outages`. Every attempt, however it
ends, adds to `JobResult.spend`.

Each attempt has its own meter and run context; see `metering/context.py`. One that hangs on a
thread is left behind; see `abandoning`.
"""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from fairtrial.core.draws import Stream
from fairtrial.core.errors import FairtrialError, Overtime, StudyError
from fairtrial.core.loop import is_blocked, wait_for
from fairtrial.core.outcome import COST
from fairtrial.core.signals import is_death_by_stop_signal
from fairtrial.execution.abandoning import (
    CallingThread,
    Deadline,
    OutOfTime,
    count_late_spend,
    frozen_copy,
)
from fairtrial.execution.jobs import Answer, Job, JobResult
from fairtrial.execution.outages import Outages
from fairtrial.execution.tries import failed_steps
from fairtrial.metering.context import Attempt, AttemptRole, Frame, Interceptor, inside
from fairtrial.metering.meter import Meter
from fairtrial.metering.spend import SpendTracker
from fairtrial.reads.recording import Reading, recording
from fairtrial.steps.cache import StepCache

# An agent is ended this long after `max_seconds`, so that its meter can first deny it a call.
_GRACE_SECONDS = 1.0
# A signal to a whole job can end an agent's program a moment before the study hears of it.
_SIGNAL_DELAY_SECONDS = 0.5
# Every async run would now pass its timeout too, through no fault of its config.
_BLOCKED_LOOP = (
    "Async code hangs in a blocking call, which holds up the event loop of all the runs. Await "
    'that call, or move it to asyncio.to_thread, or use executor="processes".'
)


class AttemptResult(NamedTuple):
    """How an attempt ended: with `value`, or with `error`, which is a crash or an outage."""

    value: Any
    error: BaseException | None
    outage: BaseException | None  # `error` itself, or one of its causes
    frame: Frame
    earlier: Sequence[Frame] = ()  # of the attempts before it, each of which met an outage

    @property
    def meter(self) -> Meter:
        return self.frame.attempt.meter


class AttemptListener:
    """Is told as each attempt begins and ends, so that a worker process can be timed."""

    def attempt_began(self, role: AttemptRole) -> None:
        """Called before any of the user's code runs."""

    def attempt_ended(self) -> None:
        """Called however the attempt ended."""

    def scoring_begins(self, make_answer: Callable[[], Answer | None]) -> None:
        """Called before the scorer's first attempt."""


class StopRequested(StudyError):
    """The study was asked to stop while a run waited out an outage, or that ended its program."""


@dataclass(frozen=True, kw_only=True)
class AttemptRunner:
    """Makes the attempts of an agent, a scorer or an expert. May be called from several threads."""

    stream: Stream
    outages: Outages
    claimed: Sequence[str]  # the metrics that the goal is about
    step_cache: StepCache
    spend_tracker: SpendTracker = field(default_factory=lambda: SpendTracker(Decimal(0)))
    timeout: float = math.inf  # seconds, for one attempt of the agent or the scorer
    listener: AttemptListener = field(default_factory=AttemptListener)
    interceptor: Interceptor | None = None

    @property
    def deadline(self) -> Deadline:
        return self.outages.deadline

    def attempt(
        self,
        result: JobResult,
        role: AttemptRole,
        call: Callable[[], Any],
        *,
        on_outage: Callable[[], None] = lambda: None,
    ) -> AttemptResult:
        """Attempt `call` until it meets no outage or the retries run out, and return the last.

        The spend of every attempt is added to `result`. A fault is raised.
        """
        outages_in_a_row = 0
        most_steps_stored = 0
        earlier: list[Frame] = []
        failures_to_retry = result.job.failures_to_retry
        while True:
            if outages_in_a_row and self.outages.stopping.is_set():
                raise StopRequested("The study was asked to stop.")
            ended = self._attempt_once(result, role, call, failures_to_retry)
            if self._was_ended_with_the_study(ended.error):
                raise StopRequested("The study was asked to stop.")
            if ended.outage is None:
                break
            on_outage()
            if ended.frame.attempt.outage is None:
                # The user's code raised it, perhaps for a step's error: do not replay that.
                failures_to_retry |= failed_steps(ended.frame.steps)
            # A long run that gets further each time is not in one long outage.
            steps_stored = sum(step.state in ("ran", "reused") for step in ended.frame.steps)
            if steps_stored > most_steps_stored:
                most_steps_stored = steps_stored
                outages_in_a_row = 0
            outages_in_a_row += 1
            if outages_in_a_row > self.outages.retries:
                break
            earlier.append(ended.frame)
            self.outages.back_off(ended.outage, outages_in_a_row, run=result.job.key, role=role)
        for metric, total in ended.meter.reused.items():
            result.reused[metric] = result.reused.get(metric, 0) + total
        return ended._replace(earlier=earlier)

    def time_limit(self, job: Job, role: AttemptRole) -> float:
        """The seconds after which an attempt is ended, unless it is sync Python on a thread."""
        if role == "expert":
            return math.inf
        limits = job.limits if role == "agent" else None
        if limits is None or limits.mode != "enforce" or limits.max_seconds is None:
            return self.timeout
        return min(self.timeout, limits.max_seconds + _GRACE_SECONDS)

    def _was_ended_with_the_study(self, error: BaseException | None) -> bool:
        """Whether the signal that stops the study also ended a program of the run's: no crash."""
        if error is None or not is_death_by_stop_signal(error):
            return False
        return self.outages.stopping.wait(_SIGNAL_DELAY_SECONDS)

    def _attempt_once(
        self,
        result: JobResult,
        role: AttemptRole,
        call: Callable[[], Any],
        failures_to_retry: frozenset[str],
    ) -> AttemptResult:
        attempt = self._new_attempt(result, role)
        attempt.failures_to_retry = failures_to_retry
        attempt.time_limit = self.time_limit(result.job, role)
        value = None
        error: BaseException | None = None
        is_async = False

        def call_to_its_end() -> Any:
            nonlocal is_async
            with recording(self.step_cache.inputs, frame.reads) as reading:
                if isinstance(reading, Reading):
                    attempt.on_abandon.append(reading.abandon)
                returned = call()
                is_async = inspect.isawaitable(returned)
                return wait_for(_within(attempt.time_limit, returned)) if is_async else returned

        thread = self._calling_thread(role)
        self.listener.attempt_began(role)
        try:
            with inside(attempt) as frame:
                if thread is None:
                    value = call_to_its_end()
                else:
                    value = thread.call(call_to_its_end, frame, self.timeout, self.deadline)
        except OutOfTime as fault:
            attempt.fault = fault
        except FairtrialError as fault:
            if attempt.fault is None:
                attempt.fault = fault
        except (Exception, SystemExit, asyncio.CancelledError) as raised:
            error = raised
        except BaseException:
            if attempt.fault is None:  # otherwise it is `BudgetGone`, or a group that holds it
                raise
        finally:
            if attempt.abandoned:
                frame = self._settle_abandoned(result, frame)
            else:
                result.spend += attempt.meter.spend
            self.listener.attempt_ended()
        if attempt.abandoned and isinstance(error, Overtime):
            if is_async and is_blocked(self.timeout):
                raise StudyError(_BLOCKED_LOOP)
            return AttemptResult(None, error, self.outages.cause(error, role), frame)
        if attempt.fault is not None:
            raise attempt.fault
        if attempt.outage is not None:  # whatever the agent made of it
            return AttemptResult(value, error=attempt.outage, outage=attempt.outage, frame=frame)
        outage = self.outages.cause(error, role)
        return AttemptResult(value, error=error, outage=outage, frame=frame)

    def _calling_thread(self, role: AttemptRole) -> CallingThread | None:
        """The thread on which to make an attempt, if the wait for it may have to be ended."""
        if role == "expert" or not (math.isfinite(self.timeout) or self.deadline.is_set):
            return None
        if self.deadline.has_passed:  # in the wait before this attempt
            raise OutOfTime
        return CallingThread.of_this_worker()

    def _settle_abandoned(self, result: JobResult, frame: Frame) -> Frame:
        """Count an abandoned attempt's spend, and return a copy that its thread cannot change."""
        frozen = frozen_copy(frame, self.claimed)
        reserved = self.spend_tracker.held(result.job.key) - result.spend
        counted = max(frozen.attempt.meter.spend, reserved)
        count_late_spend(frame.attempt, counted, self.spend_tracker)
        result.spend += counted
        return frozen

    def _new_attempt(self, result: JobResult, role: AttemptRole) -> Attempt:
        job = result.job
        is_agent = role == "agent"

        def reserve(usd: Decimal, *, force: bool) -> bool:
            return self.spend_tracker.raise_reservation(job.key, result.spend + usd, force=force)

        budget_in_dollars = self.spend_tracker.cap.is_finite()
        return Attempt(
            meter=Meter(job.limits if is_agent else None),
            stream=self.stream,
            task=job.task.id,
            repetition=job.repetition,
            role=role,
            scope=job.scope,
            step_cache=self.step_cache,
            study_counts_dollars=budget_in_dollars or (is_agent and COST in self.claimed),
            budget=reserve,
            find_outage=lambda error: self.outages.cause(error, role),
            interceptor=self.interceptor,
        )


async def _within(seconds: float, work: Awaitable[Any]) -> Any:
    """The result of `work`, or `Overtime` once `seconds` have passed."""
    try:
        async with asyncio.timeout(None if math.isinf(seconds) else seconds) as timeout:
            return await work
    except TimeoutError:
        if timeout.expired():  # and not a timeout of the agent's own
            raise Overtime(seconds) from None
        raise
