"""Executes one run: the agent, then the scorer, each tried again through outages."""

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
from fairtrial.core.errors import FairtrialError, InputError, LimitReached, Overtime, StudyError
from fairtrial.core.limits import Limits
from fairtrial.core.loop import wait_for
from fairtrial.core.outcome import COST, LATENCY, TRACED, Outcome, Run, RunStatus
from fairtrial.core.tasks import Task
from fairtrial.core.text import error_text, stored_text
from fairtrial.execution.outages import Outages, causes, type_names
from fairtrial.metering.context import Attempt, Frame, Role, Scope, inside
from fairtrial.metering.meter import Meter, Totals
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import StepCache

_GRACE = 1.0  # seconds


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
    spend: Decimal = Decimal(0)
    reused: Totals = field(default_factory=dict)  # what stored steps added to its metrics
    run: Run | None = None
    fault: BaseException | None = None


class Try(NamedTuple):
    value: Any
    error: BaseException | None
    outage: bool
    frame: Frame
    began: float

    @property
    def meter(self) -> Meter:
        return self.frame.attempt.meter


class _Stopping(StudyError):
    pass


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
    timeout: float = math.inf  # seconds, for one try of the agent or the scorer
    timer: Callable[[Role | None], object] = bool  # told as each try begins, and as it ends

    def time_limit(self, job: Job, role: str) -> float:
        """When a try is ended, where it can be. Its limits first get the chance to deny a call."""
        limits = job.limits if role == "agent" and job.limits else None
        own = limits.max_seconds if limits and limits.mode == "enforce" else None
        return min(
            self.timeout if role != "expert" else math.inf,
            math.inf if own is None else own + _GRACE,
        )

    def __call__(self, job: Job) -> JobResult:
        done = JobResult(job)
        try:
            done.run = self._run(job, done)
        except _Stopping:
            pass
        except InputError as fault:
            done.fault = InputError(f"{fault} This was on the task {job.task.content!r:.120}.")
        except BaseException as fault:
            done.fault = fault
        return done

    def _run(self, job: Job, done: JobResult) -> Run:
        # Copies, so that an agent which edits its task cannot change what others are given.
        def task() -> Any:
            return copy.deepcopy(job.task.content)

        acted = self.attempt(done, "agent", lambda: self.agent(copy.deepcopy(job.config), task()))
        draft = _Draft(done, acted)
        if acted.outage:
            return draft.run("missing", acted.error)
        if acted.error is not None:
            stopped = any(isinstance(each, LimitReached) for each in causes(acted.error))
            return draft.run("stopped" if stopped else "crashed", acted.error, quality=0.0)

        outcome = output = acted.value
        if isinstance(outcome, Outcome):
            output = outcome.output
            draft.report(outcome)
            self.spend_tracker.cover(
                job.key, done.spend, force=True
            )  # in case the scorer takes it down
        if (score := self.score) is None:
            outcome = _scored(outcome, "The agent", "Give the study a score= function, or return")
            output = outcome.output
        else:
            draft.judged = judged = self.attempt(done, "scorer", lambda: score(task(), output))
            if judged.error is not None:
                status: RunStatus = "missing" if judged.outage else "unscored"
                return draft.run(status, judged.error, output=stored_text(output))
            outcome = _scored(judged.value, "The scorer", "Return")
            _check_agreement(outcome, draft.metrics)
            draft.report(outcome)
        for name in (each for each in self.claimed if draft.metrics.get(each, 0) < 0):
            raise InputError(
                f"{name} is {draft.metrics[name]}, but a metric in the goal cannot be negative. "
                "Shift it so that its least value is 0."
            )
        feedback = stored_text(outcome.feedback)
        return draft.run(
            "completed", quality=outcome.quality, output=stored_text(output), feedback=feedback
        )

    def attempt(self, done: JobResult, role: Role, call: Callable[[], Any]) -> Try:
        """The last try at `call`. Every try is spend."""
        tries, furthest, began = 0, 0, time.time()
        while True:
            self.outages.wait_turn()
            if tries and self.outages.stopping.is_set():
                raise _Stopping("The study was asked to stop.")
            attempt = self._new_attempt(done, role)
            value, error = None, None
            self.timer(role)
            try:
                with inside(attempt) as frame:
                    value = call()
                    if inspect.isawaitable(value):
                        value = wait_for(_in_time(value, self.time_limit(done.job, role)))
            except FairtrialError as raised:
                attempt.fault = attempt.fault or raised
            except (Exception, SystemExit, asyncio.CancelledError) as raised:
                error = raised
            finally:
                done.spend += attempt.meter.spend
                self.timer(None)
            if attempt.fault is not None:
                raise attempt.fault
            outage = attempt.outage or self.outages.cause(error)
            # A long run that gets further each time is not in one long outage.
            stored = sum(each.state in ("ran", "reused") for each in frame.steps)
            tries, furthest = 1 if stored > furthest else tries + 1, max(stored, furthest)
            if outage is None or tries > self.outages.retries:
                for name, total in attempt.meter.reused.items():
                    done.reused[name] = done.reused.get(name, 0) + total
                return Try(value, attempt.outage or error, outage is not None, frame, began)
            self.outages.back_off(outage, tries)

    def _new_attempt(self, done: JobResult, role: Role) -> Attempt:
        job = done.job

        def reserve(usd: Decimal, force: bool) -> bool:
            return self.spend_tracker.cover(job.key, done.spend + usd, force=force)

        meter = Meter(job.limits if role == "agent" else None)
        return Attempt(
            *(meter, self.stream, job.task.id, job.repetition, role, job.scope, self.step_cache),
            in_dollars=self.spend_tracker.cap.is_finite()
            or (role == "agent" and COST in self.claimed),
            reserve=reserve,
            is_outage=self.outages.cause,
        )


class _Draft:
    """A run's record, while its outcome is still being worked out."""

    def __init__(self, done: JobResult, acted: Try) -> None:
        self._done, self._acted = done, acted
        self._charged = acted.meter.used.get(COST, Decimal(0))
        self._bases = set(acted.meter.bases)
        used, unknown = acted.meter.used, acted.meter.unknown
        self.metrics = {name: float(value) for name, value in used.items() if name not in unknown}
        self.judged: Try | None = None

    def report(self, outcome: Outcome) -> None:
        reported = outcome.reported()
        # A total for the run: only the part that was not charged already is new spend.
        more = exact(reported.get(COST, 0.0)) - self._charged
        if more > 0:
            self._charged += more
            self._done.spend += more
        if COST in reported and (more or COST not in self.metrics):
            self._bases = {"user_reported"}
        self.metrics.update(reported)

    def run(self, status: RunStatus, error: BaseException | None = None, **fields: Any) -> Run:
        job, acted, judged = self._done.job, self._acted, self.judged
        self.metrics.setdefault(LATENCY, round(1000 * acted.frame.attempt.seconds, 3))
        if job.limits:
            acted.meter.note({name: self.metrics[name] for name in TRACED if name in self.metrics})
        if isinstance(acted.error, Overtime):  # what it had used so far would make it look cheap
            self.metrics = {n: v for n, v in self.metrics.items() if n.endswith("_calls")}
        if error is not None:
            fields |= {"error": error_text(error), "error_types": type_names(error)}
        return Run(
            key=job.key,
            config=job.config_id,
            task=job.task.id,
            repetition=job.repetition,
            began=acted.began,
            ended=time.time(),
            status=status,
            metrics={} if status == "missing" else self.metrics,
            charged_usd=float(self._charged + (judged.meter.used.get(COST, 0) if judged else 0)),
            cost_basis=tuple(sorted(self._bases)),
            limits=job.limits.to_json() if job.limits else None,
            trace=tuple(acted.meter.trace),
            steps=tuple(acted.frame.steps),
            scorer_steps=tuple(judged.frame.steps) if judged else (),
            **fields,
        )


async def _in_time(work: Awaitable[Any], seconds: float) -> Any:
    try:
        async with asyncio.timeout(None if math.isinf(seconds) else seconds) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise Overtime(seconds) from None
        raise


def _scored(value: object, who: str, remedy: str) -> Outcome:
    if isinstance(value, Outcome):
        if value.quality is not None:
            return value
    elif hasattr(value, "__float__"):
        return Outcome(quality=value)  # type: ignore[arg-type]
    raise InputError(
        f"{who} returned {value!r:.120}, which holds no quality. "
        f"{remedy} a number from 0 to 1 or ft.Outcome(quality=...)."
    )


def _check_agreement(judged: Outcome, measured: dict[str, float]) -> None:
    for name, value in judged.reported().items():
        if abs(measured.get(name, value) - value) > 1e-9 * abs(value):
            raise InputError(
                f"The scorer reports {name}={value:g} for a run in which the agent reported "
                f"{measured[name]:g}. An Outcome's metrics are the agent's: leave {name} out, and "
                "report a judge's own bill with ft.charge inside the scorer."
            )
