"""A worker process. It executes runs, and asks the study for steps, money and leave to retry."""

import itertools
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from decimal import Decimal
from typing import Any

from fairtrial.core.errors import FairtrialError, StudyError
from fairtrial.execution.outages import Outages
from fairtrial.execution.pools.channel import kill_tree, read, write
from fairtrial.execution.pools.worker_spec import WorkerSpec, loads
from fairtrial.execution.runner import Runner
from fairtrial.identity import Identity
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import Resume, StepCache
from fairtrial.steps.entry import StepEntry


class Line:
    """The worker's end of the channel. Any of a run's threads may ask."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # The agent must neither read the messages nor print among them.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self.jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.stopping = threading.Event()
        self._asked: dict[int, Future[Any]] = {}
        self._numbers, self._lock = itertools.count(1), threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, what: str, *arguments: object, number: int = 0) -> None:
        message = pickle.dumps((what, number, arguments))
        with self._lock:
            write(self._out, message)

    def ask(self, what: str, *arguments: object) -> Future[Any]:
        future = self._asked[number := next(self._numbers)] = Future[Any]()
        future.set_running_or_notify_cancel()
        self.tell(what, *arguments, number=number)
        return future

    def _listen(self) -> None:
        while (message := read(self._in)) is not None:
            match pickle.loads(message):
                case "job", pickled:
                    self.jobs.put(pickled)
                case "stop", _:
                    self.stopping.set()
                case int(number), BaseException() as error:
                    self._asked.pop(number).set_exception(error)
                case int(number), answer:
                    self._asked.pop(number).set_result(answer)
        kill_tree(os.getpid())  # the study is gone, and nobody would record the spend


class FarShelf(StepCache):
    def __init__(self, line: Line, resume: Resume, identify: Callable[..., Identity]) -> None:
        super().__init__(None, resume, identify)
        self._line = line

    def claim(self, key: str) -> StepEntry | Future[None] | None:
        found: StepEntry | bool = self._line.ask("claim", key).result()
        if isinstance(found, StepEntry):
            return found
        return None if found else self._line.ask("await", key)

    def release(self, key: str) -> None:
        self._line.tell("release", key)

    def put(self, entry: StepEntry, implementation: str, parts: dict[str, str]) -> None:
        self._line.tell("put", entry, implementation, parts)


class FarPurse(SpendTracker):
    def __init__(self, line: Line) -> None:
        super().__init__(Decimal(0))
        self._line = line

    def cover(self, run: str, total: Decimal, *, force: bool = False) -> bool:
        if force:
            self._line.tell("cover", total, force)
        return force or bool(self._line.ask("cover", total, force).result())


class FarOutages(Outages):
    line: Line

    def hold_back(self, seconds: float) -> None:
        super().hold_back(seconds)
        self.line.tell("hold_back", seconds)


def main() -> None:
    line = Line()
    try:
        worker_spec = WorkerSpec.unpacked(line.jobs.get())
    except FairtrialError as error:
        line.tell("unfit", error)
        threading.Event().wait()
    outages, spend_tracker = FarOutages(worker_spec.retry_on, worker_spec.retries), FarPurse(line)
    outages.line, outages.stopping = line, line.stopping
    step_cache = FarShelf(line, worker_spec.resume, worker_spec.code.identity)
    runner = Runner(
        worker_spec.code.agent,
        worker_spec.code.score,
        worker_spec.stream,
        outages,
        worker_spec.claimed,
        step_cache,
        spend_tracker,
    )
    # A try begins only once the study knows of it, or a death would have it run again.
    runner = replace(
        runner,
        timer=lambda role: line.ask("timer", role).result() if role else line.tell("timer", None),
    )
    line.tell("ready")
    while True:
        try:
            job, spend_tracker.cap = loads(line.jobs.get(), "A task or a config")
        except FairtrialError as error:
            line.tell("unfit", error)
            continue
        done = runner(job)
        fault = done.fault
        if fault is not None and not isinstance(fault, FairtrialError):
            fault = StudyError(f"A worker could not go on: {fault!r}.")
        line.tell("done", done.spend, done.reused, done.run, fault)
