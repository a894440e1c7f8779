"""Worker threads. The other pools put a process behind each."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from fairtrial.execution.runner import Job, JobResult


class Threads:
    """They are daemons, so that a hung agent cannot keep the process from ending."""

    def __init__(
        self, run: Callable[[Job], JobResult], workers: int, on_close: Callable[[], object] = bool
    ) -> None:
        self.workers = workers
        self.busy = 0
        self._run, self._on_close = run, on_close
        self._threads = 0
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._done: queue.SimpleQueue[JobResult] = queue.SimpleQueue()

    def submit(self, job: Job) -> None:
        self.busy += 1
        if self._threads < min(self.busy, self.workers):
            self._threads += 1
            threading.Thread(target=self._work, name="fairtrial-worker", daemon=True).start()
        self._jobs.put(job)

    def collect(self, timeout: float) -> list[JobResult]:
        ended: list[JobResult] = []
        with suppress(queue.Empty):
            ended.append(self._done.get(timeout=timeout))
            while not self._done.empty():
                ended.append(self._done.get_nowait())
        self.busy -= len(ended)
        return ended

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)
        self._on_close()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            self._done.put(self._run(job))
