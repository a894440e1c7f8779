"""Worker threads. The other pools put a process behind each."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from fairtrial.execution.jobs import Job, JobResult


class ThreadPool:
    """A `Pool` whose threads each call `execute`.

    They are daemons, so that a hung agent cannot keep the process from ending. That rules out
    `ThreadPoolExecutor`, whose threads are joined at exit.
    """

    def __init__(
        self,
        execute: Callable[[Job], JobResult],
        workers: int,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        self.workers = workers
        self.busy = 0
        self._execute = execute
        self._on_close = on_close
        self._thread_count = 0
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()  # None ends a thread
        self._results: queue.SimpleQueue[JobResult] = queue.SimpleQueue()

    def submit(self, job: Job) -> None:
        self.busy += 1
        if self._thread_count < min(self.busy, self.workers):
            self._thread_count += 1
            threading.Thread(target=self._work, name="fairtrial-worker", daemon=True).start()
        self._jobs.put(job)

    def collect(self, timeout: float) -> list[JobResult]:
        results: list[JobResult] = []
        with suppress(queue.Empty):
            results.append(self._results.get(timeout=timeout))
            while not self._results.empty():
                results.append(self._results.get_nowait())
        self.busy -= len(results)
        return results

    def close(self) -> None:
        for _ in range(self._thread_count):
            self._jobs.put(None)
        if self._on_close is not None:
            self._on_close()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            self._results.put(self._execute(job))
