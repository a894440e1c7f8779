"""Executes one run: the agent, then the scorer, each tried again through outages."""

import asyncio
import copy
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel

from fairtrial.core.budget import exact
from fairtrial.core.draws import Stream
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.core.outcome import COST, LATENCY, Outcome, Run, Status
from fairtrial.core.tasks import Task
from fairtrial.running.context import Attempt, inside
from fairtrial.running.loop import wait_for
from fairtrial.running.outages import Outages, type_names
from fairtrial.running.text import error_text, stored_text


class Job(NamedTuple):
    """A run that is wanted. `key` is the address of all that determines it."""

    key: str
    config_id: str
    config: BaseModel
    task: Task
    repetition: int


@dataclass
class Done:
    """What came of a job. With no run, it was cut short: by `fault`, or by a request to stop."""

    job: Job
    spend: Decimal = Decimal(0)
    run: Run | None = None
    fault: BaseException | None = None


class _Call(NamedTuple):
    value: Any
    error: BaseException | None
    outage: bool
    usage: dict[str, Decimal]
    milliseconds: float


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
        acted = self._call(
            done, lambda: self.agent(copy.deepcopy(job.config), copy.deepcopy(job.task.content))
        )
        metrics = {name: float(value) for name, value in acted.usage.items()}
        charged = acted.usage.get(COST, Decimal(0))

        def record(status: Status, error: BaseException | None = None, **fields: Any) -> Run:
            metrics.setdefault(LATENCY, round(acted.milliseconds, 3))
            if error is not None:
                fields |= {"error": error_text(error), "error_types": type_names(error)}
            known = {} if status == "missing" else metrics
            return Run(
                key=job.key, status=status, metrics=known, charged_usd=float(charged), **fields
            )

        def report(outcome: Outcome) -> None:
            nonlocal charged
            reported = outcome.reported()
            # A total for the run: only the part that was not charged already is new spend.
            more = max(exact(reported.get(COST, 0.0)) - exact(metrics.get(COST, 0.0)), Decimal(0))
            charged += more
            done.spend += more
            metrics.update(reported)

        if acted.outage:
            return record("missing", acted.error)
        if acted.error is not None:
            return record("crashed", acted.error, quality=0.0)

        outcome = acted.value
        output = outcome.output if isinstance(outcome, Outcome) else outcome
        if isinstance(outcome, Outcome):
            report(outcome)
        if (score := self.score) is None:
            outcome = _scored(outcome, "The agent", "Give the study a score= function, or return")
            output = outcome.output
        else:
            judged = self._call(done, lambda: score(copy.deepcopy(job.task.content), output))
            charged += judged.usage.get(COST, Decimal(0))
            if judged.error is not None:
                status: Status = "missing" if judged.outage else "unscored"
                return record(status, judged.error, output=stored_text(output))
            outcome = _scored(judged.value, "The scorer", "Return")
            _check_agreement(outcome, metrics)
            report(outcome)
        if metrics.get(self.minimize or "", 0) < 0:
            raise InputError(
                f"{self.minimize} is {metrics[self.minimize or '']}, but a metric to minimize "
                "cannot be negative. Shift it so that its least value is 0."
            )
        return record(
            "completed",
            quality=outcome.quality,
            output=stored_text(output),
            feedback=stored_text(outcome.feedback),
        )

    def _call(self, done: Done, call: Callable[[], Any]) -> _Call:
        """The last try at `call`. Every try is spend."""
        tries = 0
        while True:
            self.outages.wait_turn()
            if tries and self.outages.stopping.is_set():
                raise _Stopping
            tries += 1
            attempt = Attempt(self.stream, done.job.task.id, done.job.repetition)
            value, error, began = None, None, time.perf_counter()
            try:
                with inside(attempt):
                    value = call()
                    if inspect.isawaitable(value):
                        value = wait_for(value)
            except FairtrialError:
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as raised:
                error = raised
            finally:
                done.spend += attempt.usage.get(COST, 0)
            if attempt.fault is not None:
                raise attempt.fault
            outage = self.outages.cause(error)
            if outage is None or tries > self.outages.retries:
                elapsed = (time.perf_counter() - began) * 1000
                return _Call(value, error, outage is not None, attempt.usage, elapsed)
            self.outages.back_off(outage, tries)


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
