"""A worker process. It executes runs, and asks the study for steps and for money.

See `messages` for the protocol, and `remote` for the study's side of it.
"""

import itertools
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from fairtrial.core.errors import FairtrialError, Overtime, StudyError, WorkerLost
from fairtrial.core.outputs import drop_unread_output
from fairtrial.core.signals import outlive_stop_signals
from fairtrial.execution.attempts import AttemptListener
from fairtrial.execution.jobs import Answer
from fairtrial.execution.outages import Outages
from fairtrial.execution.pools.channel import kill_tree, read_message, write_message
from fairtrial.execution.pools.messages import (
    AttemptBegan,
    AttemptEnded,
    AwaitStep,
    AwaitTurn,
    ClaimAnswer,
    ClaimStep,
    Envelope,
    JobEnded,
    KeepAnswer,
    LoadFailed,
    PutStep,
    RaiseReservation,
    ReleaseStep,
    RequestAnswer,
    RunJob,
    StopRetrying,
    WorkerMessage,
    WorkerReady,
)
from fairtrial.execution.pools.worker_spec import WorkerSpec, loads
from fairtrial.execution.rate_limits import TurnedAway
from fairtrial.execution.runner import Runner
from fairtrial.identity import Identity
from fairtrial.metering.context import AttemptRole
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import Resume, StepCache
from fairtrial.steps.entry import StepEntry


class StudyConnection:
    """The worker's end of the channel, on standard input and output. Any thread may use it."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        # The agent must neither read the messages nor print among them.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        drop_unread_output()
        sys.stdout = sys.stderr
        # A service manager signals every process of a job. The study says when this one ends.
        outlive_stop_signals()

        packed_spec = read_message(self._input)
        if packed_spec is None:  # the study is gone already
            sys.exit()
        self.packed_spec = packed_spec
        self.jobs: queue.SimpleQueue[RunJob] = queue.SimpleQueue()
        self.stopping = threading.Event()
        self._unanswered: dict[int, Future[Any]] = {}
        self._request_numbers = itertools.count()
        self._write_lock = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: WorkerMessage) -> None:
        """Send a message that needs no answer."""
        self._write(Envelope(message, request_number=None))

    def request(self, message: WorkerMessage) -> Future[Any]:
        """Send a message, and return the future of the study's answer."""
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()  # so that no waiter can cancel it
        request_number = next(self._request_numbers)
        self._unanswered[request_number] = answer
        self._write(Envelope(message, request_number))
        return answer

    @contextmanager
    def reporting_failure_to_load(self) -> Iterator[None]:
        """If the block raises, tell the study, and wait to be ended."""
        try:
            yield
        except FairtrialError as error:
            self.send(LoadFailed(error))
            threading.Event().wait()  # an exit could be noticed before the message is

    def _write(self, envelope: Envelope) -> None:
        pickled = pickle.dumps(envelope)
        with self._write_lock:
            write_message(self._output, pickled)

    def _listen(self) -> None:
        while (pickled := read_message(self._input)) is not None:
            match pickle.loads(pickled):
                case RunJob() as job:
                    self.jobs.put(job)
                case StopRetrying():
                    self.stopping.set()
                case RequestAnswer(request_number, BaseException() as error):
                    self._unanswered.pop(request_number).set_exception(error)
                case RequestAnswer(request_number, value):
                    self._unanswered.pop(request_number).set_result(value)
        kill_tree(os.getpid())  # the study is gone, and nobody would record the spend


class _StepCacheProxy(StepCache):
    """Passes claims and entries on to the study's step cache."""

    def __init__(
        self, study: StudyConnection, resume: Resume, identify: Callable[..., Identity]
    ) -> None:
        super().__init__(None, resume, identify)
        self._study = study

    def claim(self, key: str) -> StepEntry | Future[None] | None:
        answer: ClaimAnswer = self._study.request(ClaimStep(key)).result()
        if isinstance(answer, StepEntry):
            return answer
        if answer == "granted":
            return None
        return self._study.request(AwaitStep(key))

    def release(self, key: str) -> None:
        self._study.send(ReleaseStep(key))

    def put(self, entry: StepEntry, identity_parts: dict[str, str]) -> None:
        self._study.send(PutStep(entry, identity_parts))

    def keep(self, value: dict[str, Any]) -> None:
        self._study.send(KeepAnswer(Answer.model_validate(value), store=True))


class _SpendTrackerProxy(SpendTracker):
    """Passes reservations on to the study's spend tracker, which knows whose they are."""

    def __init__(self, study: StudyConnection) -> None:
        super().__init__(Decimal(0))
        self._study = study

    def raise_reservation(self, run: str, total: Decimal, *, force: bool = False) -> bool:
        message = RaiseReservation(total, force)
        if force and not self.cap.is_finite():
            self._study.send(message)
            return True
        fits: bool = self._study.request(message).result()
        return fits


class _OutagesProxy(Outages):
    """Shares a service's waits with the study, and stops when the study does."""

    def __init__(
        self, study: StudyConnection, retry_on: Iterable[type[BaseException]], retries: int
    ) -> None:
        super().__init__(retry_on, retries)
        self.stopping = study.stopping
        self._study = study

    def wait_for_turn(self, run: str, refusal: TurnedAway) -> None:
        self._study.request(AwaitTurn(refusal)).result()


class _AttemptReporter(AttemptListener):
    """Tells the study of each attempt, so that it can time it."""

    def __init__(self, study: StudyConnection, outages: Outages) -> None:
        self._study = study
        self._loss_is_outage = any(map(outages.cause, (WorkerLost(), Overtime(0))))

    def scoring_begins(self, make_answer: Callable[[], Answer | None]) -> None:
        # If the scorer takes this process down, the next one must not call the agent again.
        if self._loss_is_outage and (answer := make_answer()) is not None:
            self._study.send(KeepAnswer(answer, store=False))

    def attempt_began(self, role: AttemptRole) -> None:
        # An attempt begins only once the study knows of it, or a death would have it run again.
        self._study.request(AttemptBegan(role)).result()

    def attempt_ended(self) -> None:
        self._study.send(AttemptEnded())


def main() -> None:
    """Execute jobs until the study kills this process, or is gone."""
    study = StudyConnection()
    with study.reporting_failure_to_load():
        spec = WorkerSpec.unpacked(study.packed_spec)
    serve(study, spec, Runner)


def serve(study: StudyConnection, spec: WorkerSpec, make_runner: Callable[..., Runner]) -> None:
    """Say that this process is ready, and execute its jobs. It never returns."""
    outages = _OutagesProxy(study, spec.retry_on, spec.retries)
    runner = make_runner(
        agent=spec.code.agent,
        score=spec.code.score,
        stream=spec.stream,
        outages=outages,
        claimed=spec.claimed,
        step_cache=_StepCacheProxy(study, spec.resume, spec.code.identity),
        spend_tracker=_SpendTrackerProxy(study),
        interceptor=spec.interceptor,
        listener=_AttemptReporter(study, outages),
    )
    runner.step_cache.inputs = spec.inputs
    study.send(WorkerReady())
    while True:
        study.send(_execute(runner, study.jobs.get()))


def _execute(runner: Runner, order: RunJob) -> JobEnded | LoadFailed:
    try:
        job = loads(order.pickled_job, "A task or a config")
    except FairtrialError as error:
        return LoadFailed(error)
    runner.spend_tracker.cap = order.budget_cap
    result = runner(job)
    fault = result.fault
    if fault is not None and not isinstance(fault, FairtrialError):  # it may not pickle
        fault = StudyError(f"A worker could not go on: {fault!r}.")
    return JobEnded(spend=result.spend, reused=result.reused, run=result.run, fault=fault)
