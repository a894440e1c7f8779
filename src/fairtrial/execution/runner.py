"""Executes one run: the agent, then the scorer, each attempted again through outages.

An attempt ends in one of four ways, and the runner must not confuse them:

    a value      The run goes on to be scored.
    a crash      The config's own failure. The run has quality 0, or is unscored if the scorer
                 crashed. It is not attempted again, which would hide what production would see.
    an outage    Not the config's failure. The runner backs off and attempts again. If the retries
                 run out the run is missing, which never counts as a success.
    a fault      A `FairtrialError`, such as wrong input or an empty budget. There is no run, and
                 the engine decides what follows.

A timeout is a crash, or whatever the agent makes of it; see `outages`. A run's quality is that of
its last attempt, and its metrics are those of all the agent's attempts; see `tries`. An outage of
the scorer is no part of them, and the agent is not called again for one. Every attempt, however it
ends, adds to `JobResult.spend`, and a result is returned even after a fault so that none is lost.

Each attempt has its own meter and run context; see `metering/context.py`. One that hangs on a
thread is left behind; see `abandoning`.
"""

import asyncio
import copy
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, cast

from fairtrial.core.draws import Stream
from fairtrial.core.errors import FairtrialError, InputError, NoScore, Overtime, StudyError
from fairtrial.core.loop import is_blocked, wait_for
from fairtrial.core.outcome import COST, Outcome, Run, RunStatus
from fairtrial.core.signals import is_death_by_stop_signal
from fairtrial.core.text import unsecret
from fairtrial.execution import unmetered
from fairtrial.execution.abandoning import (
    CallingThread,
    Deadline,
    OutOfTime,
    count_late_spend,
    frozen_copy,
)
from fairtrial.execution.comparing import judge_run, read_output, with_whole_output
from fairtrial.execution.outages import Outages, reached_limit
from fairtrial.execution.run_builder import AgentPart, Answer, PairToJudge, RunBuilder
from fairtrial.execution.run_builder import Job as Job
from fairtrial.execution.streams import for_scorer, read_to_end
from fairtrial.execution.tries import failed_steps, lost_tries
from fairtrial.metering.context import Attempt, AttemptRole, Frame, Interceptor, inside
from fairtrial.metering.meter import Meter, Totals
from fairtrial.metering.spend import SpendTracker
from fairtrial.reads.inputs import WHOLE_STUDY
from fairtrial.reads.recording import Reading, recording
from fairtrial.steps.cache import StepCache
from fairtrial.steps.codec import Unstorable

# An agent is ended this long after `max_seconds`, so that its meter can first deny it a call.
_GRACE_SECONDS = 1.0
# A signal to a whole job can end an agent's program a moment before the study hears of it.
_SIGNAL_DELAY_SECONDS = 0.5
# An agent may round its total, so that it is a little below the sum of its charges.
_LEAST_SHARE_OF_CHARGES = 0.9
_ROUNDING_USD = 0.00005
# Every async run would now pass its timeout too, through no fault of its config.
_BLOCKED_LOOP = (
    "Async code hangs in a blocking call, which holds up the event loop of all the runs. Await "
    'that call, or move it to asyncio.to_thread, or use executor="processes".'
)


@dataclass
class JobResult:
    """What came of a job. With no run, it was cut short: by `fault`, or by a request to stop."""

    job: Job
    spend: Decimal = Decimal(0)  # really paid, over all attempts
    reused: Totals = field(default_factory=dict)  # what stored steps added to its metrics
    run: Run | None = None
    fault: BaseException | None = None
    answer: Answer | None = None  # the agent's work, if it was kept for want of a score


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


class _StopRequested(StudyError):
    """The study was asked to stop while a run waited out an outage, or that ended its program."""


@dataclass(frozen=True)
class Runner:
    """Turns jobs into runs. May be called from several threads."""

    agent: Callable[..., Any]
    score: Callable[..., Any] | None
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

    def __call__(self, job: Job) -> JobResult:
        """Execute the job. Never raises, since the caller must learn what was spent."""
        result = JobResult(job)
        try:
            self._set_up_process()
            self.outages.rate_limits.wait_before_start(job.config_id)
            result.run = self._run(result)
        except _StopRequested:
            pass
        except InputError as fault:
            result.fault = InputError(f"{fault} This was on the task {job.task.content!r:.120}.")
        except BaseException as fault:
            result.fault = fault
        return result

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
                raise _StopRequested("The study was asked to stop.")
            ended = self._attempt_once(result, role, call, failures_to_retry)
            if self._was_ended_with_the_study(ended.error):
                raise _StopRequested("The study was asked to stop.")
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

    def _set_up_process(self) -> None:
        """Do what a process needs once, which would otherwise count as its first attempt's time."""
        if self.interceptor is not None:
            self.interceptor.install()
        if self.step_cache.inputs is not None:
            self.step_cache.inputs.fixed_reads(WHOLE_STUDY)  # which parses the user's source

    def _was_ended_with_the_study(self, error: BaseException | None) -> bool:
        """Whether the signal that stops the study also ended a program of the run's: no crash."""
        if error is None or not is_death_by_stop_signal(error):
            return False
        return self.outages.stopping.wait(_SIGNAL_DELAY_SECONDS)

    def _run(self, result: JobResult) -> Run:
        job = result.job
        if job.to_judge is not None:
            return self._judge(result, job.to_judge)
        if job.answer is not None:
            implementations = self.step_cache.implementations
            try:
                output = implementations.decode(job.answer.output, implementations.of(self.agent))
            except Unstorable:  # its class is gone, so only the agent can make it again
                pass
            else:
                result.answer = job.answer
                return self._score(result, RunBuilder(job, job.answer.agent), output)

        # Each attempt gets copies, so that one which edits them cannot change what others get.
        def call_agent() -> Any:
            value = self.agent(copy.deepcopy(job.config), copy.deepcopy(job.task.content))
            return read_to_end(value)

        began = time.time()
        agent = self.attempt(result, "agent", call_agent)
        lost = lost_tries(agent.earlier, agent.frame, before=job.lost)
        builder = RunBuilder(job, AgentPart.of(agent.frame, lost, began))
        if agent.outage is not None:
            to_resume = lost_tries([*agent.earlier, agent.frame], None, before=job.lost)
            return builder.build("missing", error=agent.error, to_resume=to_resume)
        if agent.error is not None:
            status: RunStatus = "stopped" if reached_limit(agent.error) else "crashed"
            return builder.build(status, error=agent.error, quality=0.0)

        output = agent.value
        if isinstance(agent.value, Outcome):
            output = agent.value.output
            if COST in self.claimed:
                _check_covers_charges(agent.value, builder.agent)
            result.spend += builder.add_reported(agent.value)
            # At once, in case the scorer takes the worker process down.
            self.spend_tracker.raise_reservation(job.key, result.spend, force=True)
        overtime = Overtime(self.timeout)
        if builder.agent.seconds > self.timeout and self.outages.cause(overtime) is None:
            # A thread is given a moment longer, and reused steps return at once, but production
            # would not have waited for this answer.
            return builder.build("crashed", error=overtime, quality=0.0)
        if not job.task.labelled:
            if isinstance(agent.value, Outcome) and output is None:
                raise InputError(
                    "The agent returned an Outcome with no output, so there is nothing to compare "
                    "on an unlabelled input. Return ft.Outcome(output=...)."
                )
            return self._finish(builder, Outcome(), output)
        if self.score is not None:
            return self._score(result, builder, output)
        remedy = "Give the study a score= function, or return"
        outcome = _with_quality(agent.value, who="The agent", remedy=remedy)
        return self._finish(builder, outcome, outcome.output)

    def _score(self, result: JobResult, builder: RunBuilder, output: Any) -> Run:
        job = result.job
        score = cast(Callable[..., Any], self.score)

        def keep_answer() -> None:
            """Store the agent's work, in case the study stops before the scorer is back."""
            if result.answer is None:
                result.answer = self._answer(job, builder.agent, output)
                if result.answer is not None:
                    self.step_cache.keep(result.answer.to_json())

        def call_scorer() -> Any:
            return score(copy.deepcopy(job.task.content), for_scorer(output))

        self.listener.scoring_begins(lambda: self._answer(job, builder.agent, output))
        try:
            scorer = self.attempt(result, "scorer", call_scorer, on_outage=keep_answer)
        except StudyError:  # such as a judge with no quota left, or no room in the budget
            keep_answer()
            raise
        builder.scorer = scorer.frame
        if scorer.error is not None:
            status: RunStatus = "unscored" if scorer.outage is None else "missing"
            return builder.build(status, error=scorer.error, output=output)
        outcome = _with_quality(scorer.value, who="The scorer", remedy="Return")
        _check_agreement(outcome, builder.agent.metrics)
        result.spend += builder.add_reported(outcome)
        return self._finish(builder, outcome, output)

    def _finish(self, builder: RunBuilder, outcome: Outcome, output: Any) -> Run:
        _check_not_negative(builder.agent.metrics, self.claimed)
        self._review_unmetered(builder)
        if outcome.quality is not None and math.isnan(outcome.quality):
            who = "agent" if self.score is None else "scorer"
            error = NoScore(f"The {who} gave NaN as the quality")
            return builder.build("unscored", error=error, output=output, feedback=outcome.feedback)
        run = builder.build(
            "completed", quality=outcome.quality, output=output, feedback=outcome.feedback
        )
        if not builder.job.task.keeps_output:
            return run
        return with_whole_output(run, output, self.step_cache.implementations)

    def _judge(self, result: JobResult, pair: PairToJudge) -> Run:
        job = result.job

        def call_judge() -> Any:
            implementations = self.step_cache.implementations
            first = read_output(pair.first, implementations, self.agent)
            second = read_output(pair.second, implementations, self.agent)
            return pair.judge(
                copy.deepcopy(job.task.content), for_scorer(first), for_scorer(second)
            )

        began = time.time()
        judged = self.attempt(result, "scorer", call_judge)
        return judge_run(job, judged.frame, judged.value, judged.error, began)

    def _review_unmetered(self, builder: RunBuilder) -> None:
        """Stop or warn if the run may have used a model in a way that it does not show."""
        if self.interceptor is None:
            return
        metered = self.interceptor.metered
        agent = builder.agent
        call = agent.unmetered
        if call is None:
            builder.warnings += unmetered.reply_cache_warnings(agent.metrics, self.interceptor)
        elif call.answered:  # after a timeout there was no usage to report
            limits = builder.job.limits
            needed = [*self.claimed, *(limits.caps if limits else ())]
            unmetered.check_not_needed(call, needed, agent.self_reported, metered=metered)
            builder.warnings.append(unmetered.unmetered_warning("agent", call, metered=metered))
        if builder.scorer is not None and (call := unmetered.unaccounted_call(builder.scorer)):
            builder.warnings.append(unmetered.unmetered_warning("scorer", call, metered=metered))

    def _answer(self, job: Job, agent: AgentPart, output: Any) -> Answer | None:
        """The agent's work in a form to store, unless its output has none or holds a credential."""
        try:
            text = self.step_cache.implementations.results.text(output)
        except Unstorable:
            return None
        if unsecret(text) != text:
            return None
        return Answer(key=Answer.key_for(job.key), output=text, agent=agent)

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


def _with_quality(value: Any, *, who: str, remedy: str) -> Outcome:
    """What the agent or the scorer returned, as an outcome that has a quality."""
    if isinstance(value, Outcome):
        if value.quality is not None:
            return value
    elif hasattr(value, "__float__"):
        return Outcome(quality=value)
    raise InputError(
        f"{who} returned {value!r:.120}, which holds no quality. "
        f"{remedy} a number from 0 to 1 or ft.Outcome(quality=...)."
    )


def _check_agreement(scorer_outcome: Outcome, agent_metrics: dict[str, float]) -> None:
    for name, value in scorer_outcome.reported().items():
        if name in agent_metrics and abs(agent_metrics[name] - value) > 1e-9 * abs(value):
            raise InputError(
                f"The scorer reports {name}={value:g} for a run in which the agent reported "
                f"{agent_metrics[name]:g}. An Outcome's metrics are the agent's: leave {name} out, "
                "and report a judge's own bill with ft.charge inside the scorer."
            )


def _check_covers_charges(outcome: Outcome, agent: AgentPart) -> None:
    """Refuses a total that is below the agent's own charges, which it would silently replace."""
    charged = agent.metrics.get(COST)
    # A total may well undercut the list price of metered calls, by a discount.
    if charged is None or agent.cost_bases != ("user_reported",):
        return
    total = outcome.reported().get(COST)
    if total is not None and total < _LEAST_SHARE_OF_CHARGES * charged - _ROUNDING_USD:
        raise InputError(
            f"The agent returned an Outcome with cost_usd={total:g}, but it had charged "
            f"{charged:g} in that run. An Outcome's cost is the run's total, and is not added to "
            "the charges: report every cost with ft.charge, and leave cost_usd out."
        )


def _check_not_negative(metrics: dict[str, float], claimed: Sequence[str]) -> None:
    for name in claimed:
        if metrics.get(name, 0) < 0:
            raise InputError(
                f"{name} is {metrics[name]}, but a metric in the goal cannot be negative. "
                "Shift it so that its least value is 0."
            )
