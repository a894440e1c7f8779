"""Executes one run: the agent, then the scorer, each attempted again through outages.

An attempt ends in one of four ways, and the runner must not confuse them:

    a value      The run goes on to be scored.
    a crash      The config's own failure. The run has quality 0, or is unscored if the scorer
                 crashed. It is not attempted again, which would hide what production would see.
    an outage    Not the config's failure. The runner backs off and attempts again. If the retries
                 run out the run is missing, which never counts as a success.
    a fault      A `FairtrialError`, such as wrong input or an empty budget. There is no run, and
                 the engine decides what follows.

A run's metrics are those of its last attempt, which replays the steps that earlier attempts
finished. So an outage changes no decision. Spend is different: every attempt, however it ends,
adds to `JobResult.spend`, and a result is returned even after a fault so that none of it is lost.

Each attempt has its own meter and run context; see `metering/context.py`.
"""

import asyncio
import copy
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel

from fairtrial.core.budget import exact
from fairtrial.core.draws import Stream
from fairtrial.core.errors import FairtrialError, InputError, NoScore, Overtime, StudyError
from fairtrial.core.limits import Limits
from fairtrial.core.loop import wait_for
from fairtrial.core.outcome import COST, LATENCY, TRACED, Outcome, Run, RunStatus, known_scores
from fairtrial.core.tasks import Task
from fairtrial.core.text import error_text, stored_text
from fairtrial.execution.outages import Outages, reached_limit, type_names
from fairtrial.metering.context import Attempt, AttemptRole, Frame, Scope, inside
from fairtrial.metering.meter import Meter, Totals
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import StepCache

# An agent is ended this long after `max_seconds`, so that its meter can first deny it a call.
_GRACE_SECONDS = 1.0


class Job(NamedTuple):
    """A run that is wanted. `key` is the address of all that determines it."""

    key: str
    config_id: str
    config: BaseModel
    task: Task
    repetition: int
    limits: Limits | None = None
    scope: Scope | None = None


@dataclass
class JobResult:
    """What came of a job. With no run, it was cut short: by `fault`, or by a request to stop."""

    job: Job
    spend: Decimal = Decimal(0)  # really paid, over all attempts
    reused: Totals = field(default_factory=dict)  # what stored steps added to its metrics
    run: Run | None = None
    fault: BaseException | None = None


class AttemptResult(NamedTuple):
    """How an attempt ended: with `value`, or with `error`, which is a crash or an outage."""

    value: Any
    error: BaseException | None
    outage: BaseException | None  # `error` itself, or one of its causes
    frame: Frame

    @property
    def meter(self) -> Meter:
        return self.frame.attempt.meter


class AttemptListener:
    """Is told as each attempt begins and ends, so that a worker process can be timed."""

    def attempt_began(self, role: AttemptRole) -> None:
        """Called before any of the user's code runs."""

    def attempt_ended(self) -> None:
        """Called however the attempt ended."""


class _StopRequested(StudyError):
    """The study was asked to stop while a run waited out an outage."""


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

    def __call__(self, job: Job) -> JobResult:
        """Execute the job. Never raises, since the caller must learn what was spent."""
        result = JobResult(job)
        try:
            result.run = self._run(result)
        except _StopRequested:
            pass
        except InputError as fault:
            result.fault = InputError(f"{fault} This was on the task {job.task.content!r:.120}.")
        except BaseException as fault:
            result.fault = fault
        return result

    def attempt(
        self, result: JobResult, role: AttemptRole, call: Callable[[], Any]
    ) -> AttemptResult:
        """Attempt `call` until it meets no outage or the retries run out, and return the last.

        The spend of every attempt is added to `result`. A fault is raised.
        """
        outages_in_a_row = 0
        most_steps_stored = 0
        while True:
            self.outages.wait_if_held_back()
            if outages_in_a_row and self.outages.stopping.is_set():
                raise _StopRequested("The study was asked to stop.")
            ended = self._attempt_once(result, role, call)
            if ended.outage is None:
                break
            # A long run that gets further each time is not in one long outage.
            steps_stored = sum(step.state in ("ran", "reused") for step in ended.frame.steps)
            if steps_stored > most_steps_stored:
                most_steps_stored = steps_stored
                outages_in_a_row = 0
            outages_in_a_row += 1
            if outages_in_a_row > self.outages.retries:
                break
            self.outages.back_off(ended.outage, outages_in_a_row)
        for metric, total in ended.meter.reused.items():
            result.reused[metric] = result.reused.get(metric, 0) + total
        return ended

    def time_limit(self, job: Job, role: AttemptRole) -> float:
        """The seconds after which an attempt is ended, if it is async or in a worker process."""
        if role == "expert":
            return math.inf
        limits = job.limits if role == "agent" else None
        if limits is None or limits.mode != "enforce" or limits.max_seconds is None:
            return self.timeout
        return min(self.timeout, limits.max_seconds + _GRACE_SECONDS)

    def _run(self, result: JobResult) -> Run:
        job = result.job

        # Each attempt gets copies, so that one which edits them cannot change what others get.
        def call_agent() -> Any:
            return self.agent(copy.deepcopy(job.config), copy.deepcopy(job.task.content))

        began = time.time()
        agent = self.attempt(result, "agent", call_agent)
        builder = _RunBuilder(result, agent, began)
        if agent.outage is not None:
            return builder.build("missing", error=agent.error)
        if agent.error is not None:
            status: RunStatus = "stopped" if reached_limit(agent.error) else "crashed"
            return builder.build(status, error=agent.error, quality=0.0)

        output = agent.value
        if isinstance(agent.value, Outcome):
            output = agent.value.output
            builder.add_reported(agent.value)
            # At once, in case the scorer takes the worker process down.
            self.spend_tracker.raise_reservation(job.key, result.spend, force=True)

        score = self.score
        if score is None:
            remedy = "Give the study a score= function, or return"
            outcome = _with_quality(agent.value, who="The agent", remedy=remedy)
            output = outcome.output
        else:
            scorer = self.attempt(
                result, "scorer", lambda: score(copy.deepcopy(job.task.content), output)
            )
            builder.scorer = scorer
            if scorer.error is not None:
                status = "unscored" if scorer.outage is None else "missing"
                return builder.build(status, error=scorer.error, output=output)
            outcome = _with_quality(scorer.value, who="The scorer", remedy="Return")
            _check_agreement(outcome, builder.metrics)
            builder.add_reported(outcome)
        _check_not_negative(builder.metrics, self.claimed)
        if outcome.quality is not None and math.isnan(outcome.quality):
            who = "agent" if score is None else "scorer"
            error = NoScore(f"The {who} gave NaN as the quality")
            return builder.build("unscored", error=error, output=output, feedback=outcome.feedback)
        return builder.build(
            "completed", quality=outcome.quality, output=output, feedback=outcome.feedback
        )

    def _attempt_once(
        self, result: JobResult, role: AttemptRole, call: Callable[[], Any]
    ) -> AttemptResult:
        attempt = self._new_attempt(result, role)
        value = None
        error: BaseException | None = None
        self.listener.attempt_began(role)
        try:
            with inside(attempt) as frame:
                value = call()
                if inspect.isawaitable(value):
                    value = wait_for(_within(self.time_limit(result.job, role), value))
        except FairtrialError as fault:
            if attempt.fault is None:
                attempt.fault = fault
        except (Exception, SystemExit, asyncio.CancelledError) as raised:
            error = raised
        finally:
            result.spend += attempt.meter.spend
            self.listener.attempt_ended()
        if attempt.fault is not None:
            raise attempt.fault
        if attempt.outage is not None:  # whatever the agent made of it
            return AttemptResult(value, error=attempt.outage, outage=attempt.outage, frame=frame)
        return AttemptResult(value, error=error, outage=self.outages.cause(error), frame=frame)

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
            find_outage=self.outages.cause,
        )


class _RunBuilder:
    """Combines what the meter counted with what the agent and the scorer report, into a `Run`."""

    def __init__(self, result: JobResult, agent: AttemptResult, began: float) -> None:
        self._result = result
        self._agent = agent
        self._began = began
        meter = agent.meter
        self._agent_cost = meter.used.get(COST, Decimal(0))
        self._cost_bases = set(meter.bases)
        # If one call's usage is unknown, the sum of the others is not the run's.
        self.metrics = {
            metric: float(total)
            for metric, total in meter.used.items()
            if metric not in meter.unknown
        }
        self.scorer: AttemptResult | None = None
        self._scores: dict[str, float] = {}

    def add_reported(self, outcome: Outcome) -> None:
        """Take an outcome's scores; and its metrics, which are totals, in place of the meter's."""
        reported = outcome.reported()
        uncharged = exact(reported.get(COST, 0.0)) - self._agent_cost
        if uncharged > 0:
            self._agent_cost += uncharged
            self._result.spend += uncharged
        if COST in reported and (uncharged != 0 or COST not in self.metrics):
            self._cost_bases = {"user_reported"}
        self.metrics.update(reported)
        self._scores.update(outcome.scores)  # the scorer comes last, and so has the last word

    def build(
        self,
        status: RunStatus,
        *,
        error: BaseException | None = None,
        quality: float | None = None,
        output: object = None,
        feedback: object = None,
    ) -> Run:
        job = self._result.job
        agent = self._agent
        metrics = self.metrics
        metrics.setdefault(LATENCY, round(1000 * agent.frame.attempt.seconds, 3))
        if job.limits:
            agent.meter.trace_reported({name: metrics[name] for name in TRACED if name in metrics})
        if status == "missing":
            metrics = {}
        elif isinstance(agent.error, Overtime):  # what it had used so far would make it look cheap
            metrics = {name: value for name, value in metrics.items() if name.endswith("_calls")}

        charged = self._agent_cost
        scorer_steps = []
        if self.scorer is not None:
            charged += self.scorer.meter.used.get(COST, 0)
            scorer_steps = self.scorer.frame.steps
        return Run(
            key=job.key,
            config=job.config_id,
            task=job.task.id,
            repetition=job.repetition,
            began=self._began,
            ended=time.time(),
            status=status,
            quality=quality,
            scores=known_scores(self._scores) if status == "completed" else {},
            output=stored_text(output),
            feedback=stored_text(feedback),
            error=None if error is None else error_text(error),
            error_types=() if error is None else type_names(error),
            metrics=metrics,
            charged_usd=float(charged),
            cost_basis=tuple(sorted(self._cost_bases)),
            limits=job.limits.to_json() if job.limits else None,
            trace=tuple(agent.meter.trace),
            steps=tuple(agent.frame.steps),
            scorer_steps=tuple(scorer_steps),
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


def _check_not_negative(metrics: dict[str, float], claimed: Sequence[str]) -> None:
    for name in claimed:
        if metrics.get(name, 0) < 0:
            raise InputError(
                f"{name} is {metrics[name]}, but a metric in the goal cannot be negative. "
                "Shift it so that its least value is 0."
            )
