"""Executes one run: the agent, then the scorer, each tried again through outages."""

import asyncio
import copy
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from fairtrial.core.budget import exact
from fairtrial.core.draws import Stream
from fairtrial.core.errors import FairtrialError, InputError, LimitReached
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import COST, LATENCY, Outcome, Run, Status
from fairtrial.core.tasks import Task
from fairtrial.running.context import Attempt, Frame, Scope, inside
from fairtrial.running.loop import wait_for
from fairtrial.running.meter import Meter, Totals
from fairtrial.running.outages import Outages, causes, type_names
from fairtrial.running.steps.shelf import Shelf
from fairtrial.running.text import error_text, stored_text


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
class Done:
    """What came of a job. With no run, it was cut short: by `fault`, or by a request to stop."""

    job: Job
    spend: Decimal = Decimal(0)
    reused: Totals = field(default_factory=dict)  # what stored steps added to its metrics
    run: Run | None = None
    fault: BaseException | None = None


class _Try(NamedTuple):
    value: Any
    error: BaseException | None
    outage: bool
    frame: Frame
    began: float
    seconds: float

    @property
    def meter(self) -> Meter:
        return self.frame.attempt.meter


class _Stopping(Exception):
    pass


@dataclass(frozen=True)
class Runner:
    """Turns jobs into runs. May be called from several threads."""

    agent: Callable[..., Any]
    score: Callable[..., Any] | None
    stream: Stream
    outages: Outages
    minimize: str | None
    shelf: Shelf

    def __call__(self, job: Job) -> Done:
        done = Done(job)
        try:
            done.run = self._run(job, done)
        except _Stopping:
            pass
        except InputError as fault:
            done.fault = InputError(f"{fault} This was on the task {job.task.content!r:.120}.")
        except BaseException as fault:
            done.fault = fault
        return done

    def _run(self, job: Job, done: Done) -> Run:
        # Copies, so that an agent which edits its task cannot change what others are given.
        def task() -> Any:
            return copy.deepcopy(job.task.content)

        acted = self._try(done, "agent", lambda: self.agent(copy.deepcopy(job.config), task()))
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
        if (score := self.score) is None:
            outcome = _scored(outcome, "The agent", "Give the study a score= function, or return")
            output = outcome.output
        else:
            draft.judged = judged = self._try(done, "scorer", lambda: score(task(), output))
            if judged.error is not None:
                status: Status = "missing" if judged.outage else "unscored"
                return draft.run(status, judged.error, output=stored_text(output))
            outcome = _scored(judged.value, "The scorer", "Return")
            _check_agreement(outcome, draft.metrics)
            draft.report(outcome)
        if (least := draft.metrics.get(self.minimize or "", 0)) < 0:
            raise InputError(
                f"{self.minimize} is {least}, but a metric to minimize cannot be negative. Shift "
                "it so that its least value is 0."
            )
        feedback = stored_text(outcome.feedback)
        return draft.run(
            "completed", quality=outcome.quality, output=stored_text(output), feedback=feedback
        )

    def _try(self, done: Done, role: Literal["agent", "scorer"], call: Callable[[], Any]) -> _Try:
        """The last try at `call`. Every try is spend."""
        job, tries = done.job, 0
        while True:
            self.outages.wait_turn()
            if tries and self.outages.stopping.is_set():
                raise _Stopping
            tries += 1
            began, clock = time.time(), time.perf_counter()
            meter = Meter(job.limits if role == "agent" else None)
            attempt = Attempt(
                meter, self.stream, job.task.id, job.repetition, role, job.scope, self.shelf
            )
            value, error = None, None
            try:
                with inside(attempt) as frame:
                    value = call()
                    if inspect.isawaitable(value):
                        value = wait_for(value)
            except FairtrialError:
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as raised:
                error = raised
            finally:
                done.spend += meter.spend
            if attempt.fault is not None:
                raise attempt.fault
            outage = self.outages.cause(error)
            if outage is None or tries > self.outages.retries:
                seconds = max(time.perf_counter() - clock + frame.skipped_seconds, 0)
                for name, total in meter.reused.items():
                    done.reused[name] = done.reused.get(name, 0) + total
                return _Try(value, error, outage is not None, frame, began, seconds)
            self.outages.back_off(outage, tries)


class _Draft:
    """A run's record, while its outcome is still being worked out."""

    def __init__(self, done: Done, acted: _Try) -> None:
        self._done, self._acted = done, acted
        self._charged = acted.meter.used.get(COST, Decimal(0))
        self._bases = set(acted.meter.bases)
        self.metrics = {name: float(value) for name, value in acted.meter.used.items()}
        self.judged: _Try | None = None

    def report(self, outcome: Outcome) -> None:
        reported = outcome.reported()
        # A total for the run: only the part that was not charged already is new spend.
        more = exact(reported.get(COST, 0.0)) - exact(self.metrics.get(COST, 0.0))
        if more > 0:
            self._charged += more
            self._done.spend += more
        if COST in reported and (more or COST not in self.metrics):
            self._bases = {"user_reported"}
        self.metrics.update(reported)

    def run(self, status: Status, error: BaseException | None = None, **fields: Any) -> Run:
        job, acted, judged = self._done.job, self._acted, self.judged
        self.metrics.setdefault(LATENCY, round(1000 * acted.seconds, 3))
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
