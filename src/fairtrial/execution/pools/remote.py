"""The study's side of a worker process: it serves the run, times it, and notices its death."""

import pickle
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from decimal import Decimal
from typing import Any

from fairtrial.core.errors import FairtrialError, Overtime, StudyError, WorkerLost
from fairtrial.core.outcome import Run, RunStatus
from fairtrial.core.text import error_text
from fairtrial.execution.outages import type_names
from fairtrial.execution.pools.channel import Channel
from fairtrial.execution.pools.worker_spec import dumps
from fairtrial.execution.runner import Job, JobResult, Runner
from fairtrial.steps.entry import StepEntry

_TICK, _STARTS = 0.05, 3
_SILENCE = 180.0  # seconds that a worker may take to start, or between tries


class Remotes:
    """Lends each job an idle worker, or starts one."""

    def __init__(self, runner: Runner, worker_spec: bytes, connect: Callable[[], Channel]) -> None:
        self.runner, self.worker_spec, self.connect = runner, worker_spec, connect
        self.closed = False
        self._all: list[_Remote] = []
        self._idle: queue.SimpleQueue[_Remote] = queue.SimpleQueue()

    def __call__(self, job: Job) -> JobResult:
        try:
            remote = self._idle.get_nowait()
        except queue.Empty:
            self._all.append(remote := _Remote(self))
        done = JobResult(job)
        try:
            remote.run(done)
        except Exception as fault:
            done.fault = fault
            remote.kill()
        self._idle.put(remote)
        return done

    def close(self) -> None:
        self.closed = True
        for each in self._all:
            each.kill()


class _Remote:
    def __init__(self, pool: Remotes) -> None:
        self._pool, self._runner = pool, pool.runner
        self._channel: Channel | None = None
        self._claims: set[str] = set()
        self._role: str | None = None  # what it was last heard to begin
        self._spent = Decimal(0)
        self._awaited: list[Future[None]] = []

    def kill(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.kill()
        while self._claims:
            self._runner.step_cache.release(self._claims.pop())

    def run(self, done: JobResult) -> None:
        outages, deaths, starts, began = self._runner.outages, 0, 0, time.time()
        while not (self._pool.closed or (outages.stopping.is_set() and (deaths or starts))):
            outages.wait_turn()
            self._role, self._spent, self._awaited = None, Decimal(0), []
            try:
                self._serve(done)
                return
            except (EOFError, TimeoutError) as ended:
                self.kill()
                lost = isinstance(ended, EOFError)
                error = WorkerLost(f"Its worker died ({ended}).") if lost else ended
            if self._role is None:  # the run had not begun, so it is not to blame
                if (starts := starts + 1) >= _STARTS:
                    raise StudyError(f"A worker could not be started. {error} See its output.")
                continue
            # What was under way may have been paid for.
            done.spend = max(
                done.spend + self._spent, self._runner.spend_tracker.held(done.job.key)
            )
            outage, deaths = outages.cause(error) is not None, deaths + 1
            if not self._pool.closed and (not outage or deaths > outages.retries):
                done.run = self._cut_short(done.job, began, error, outage)
                return

    def _serve(self, done: JobResult) -> None:
        job, sent, stopping = done.job, time.time(), False
        pickled = pickle.dumps(
            ("job", dumps((job, self._runner.spend_tracker.cap), "A task or a config"))
        )
        if (channel := self._channel) is None:
            channel = self._channel = self._pool.connect()
            channel.send(pickle.dumps(("job", self._pool.worker_spec)))
        else:
            channel.send(pickled)
        limit, used, looked = _SILENCE, 0.0, time.monotonic()
        while not self._pool.closed:
            if self._runner.outages.stopping.is_set() and not stopping:
                if self._role is None:
                    break
                stopping = True
                channel.send(pickle.dumps(("stop", None)))
            message, now = channel.receive(_TICK), time.monotonic()
            # Time spent waiting for another run's step is that run's.
            self._awaited = [each for each in self._awaited if not each.done()]
            used, looked = used + (now - looked) * (not self._awaited), now
            match message and pickle.loads(message):
                case "ready", _, _:
                    channel.send(pickled)
                case "unfit", _, (error,):
                    raise error
                case "timer", number, (role,):
                    if number:
                        channel.send(pickle.dumps((number, None)))
                    self._role, used = role or self._role, 0.0
                    limit = self._runner.time_limit(job, role) if role else _SILENCE
                case "done", _, (spend, reused, run, fault):
                    done.reused, done.fault = reused, fault
                    done.spend, done.run = done.spend + spend, run and _on_our_clock(run, sent)
                    return
                case what, number, arguments:
                    self._answer(channel, number, done, what, arguments)
            if used > limit:
                raise Overtime(limit)
        self.kill()

    def _answer(
        self, channel: Channel, number: int, done: JobResult, what: str, given: Any
    ) -> None:
        def reply(answer: object = None) -> None:
            if number:
                channel.send(pickle.dumps((number, answer)))

        step_cache = self._runner.step_cache
        match what, given:
            case "claim", (key,):
                try:
                    if (found := step_cache.claim(key)) is None:
                        self._claims.add(key)
                    reply(found if isinstance(found, StepEntry) else found is None)
                except FairtrialError as error:
                    reply(error)
            case "await", (key,):
                if other := step_cache.under_way(key):
                    self._awaited.append(other)
                    other.add_done_callback(lambda _: reply())
                else:
                    reply()
            case "release", (key,):
                self._claims.remove(key)
                step_cache.release(key)
            case "put", _:
                step_cache.put(*given)
            case "cover", (total, force):
                fits = self._runner.spend_tracker.cover(
                    done.job.key, done.spend + total, force=force
                )
                self._spent = total if fits else self._spent
                reply(fits)
            case "hold_back", (seconds,):
                self._runner.outages.hold_back(seconds)

    def _cut_short(self, job: Job, began: float, error: Exception, outage: bool) -> Run:
        """Its metrics are unknown, and so count against it."""
        status: RunStatus = (
            "missing" if outage else "crashed" if self._role == "agent" else "unscored"
        )
        return Run(
            key=job.key,
            config=job.config_id,
            task=job.task.id,
            repetition=job.repetition,
            began=began,
            ended=time.time(),
            status=status,
            quality=0.0 if status == "crashed" else None,
            charged_usd=float(self._spent),
            error=error_text(error),
            error_types=type_names(error),
            limits=job.limits.to_json() if job.limits else None,
        )


def _on_our_clock(run: Run, sent: float) -> Run:
    """Another host's clock must not put a run before its freeze, or in the future."""
    if sent <= run.began and run.ended <= time.time():
        return run
    shift = sent - run.began
    trace = tuple(each._replace(time=each.time + shift) for each in run.trace)
    return run.model_copy(update={"began": sent, "ended": run.ended + shift, "trace": trace})
