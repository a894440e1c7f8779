"""A service's link to the store: one background thread, which does all of its database work.

A request must not hang or fail because the store is slow, locked, damaged or gone. So requests
never touch the database. They read the `routing` that the thread publishes, and for a write they
queue a command and wait a bounded time for its future. The thread repeats one cycle:

1. Take the waiting commands, or go on with none after the polling interval.
2. Run them in one transaction, recording any move that falls due after each of them.
3. Publish the routing, and only then resolve the futures.

These invariants follow, and callers rely on them:

- A future gets its command's result only after the commit. A user is therefore never served the
  candidate on an admission that was not recorded.
- A canary's routing is not used after `fresh_until`, so a rollback reaches every process within
  a second.
- After any error, or a wait that timed out, the link is `down`. Requests then get the `standby`
  without waiting, until a cycle succeeds. That is the adoptions as they were last read.
- A failed batch is tried again on a log that is read anew, since the old one may hold events that
  were never committed. A command may thus run twice, and must decide from the log that it is given.

Only this thread may change the log. Requests read the published `CanaryState` without a lock, so
what they see is a hint, which each command checks again inside its transaction.
"""

import asyncio
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from fairtrial.rollout import checkpoint
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.routing import Router, Routing, logger
from fairtrial.store import Store, existing_store

LogCommand = Callable[[RolloutLog, float], Any]  # takes the locked log and the time

_POLL_SECONDS = 0.2
_MAX_STALE_SECONDS = 0.9
_MAX_EVENT_LOOP_WAIT_SECONDS = 0.05
_MAX_BATCH = 500
_MAX_QUEUED = 100_000  # bounds the memory that a long outage takes
_TIMEOUTS_TO_FINISH = 4  # closing and forking wait this many times as long as a request does


class _QueuedCommand(NamedTuple):
    command: LogCommand | None
    future: Future[Any]


class _Unawaited(Future[Any]):
    """Stands for every future that nobody waits for, since making one is a large part of a turn."""

    def set_result(self, result: Any) -> None:
        pass


_UNAWAITED = _Unawaited()


class StoreLink:
    """Runs one process's commands on a rollout's log, and publishes the routing.

    `standby` is served until the store has answered. With no `place`, it is all that is served.
    """

    def __init__(
        self,
        place: str | None,
        *,
        study: str,
        router: Router,
        standby: Routing,
        clock: Callable[[], float],
        timeout: float,
    ) -> None:
        self.study = study
        self.clock = clock
        self.timeout = timeout
        self.pid = os.getpid()  # a forked child has no copy of the thread, and needs a new link
        self.routing: Routing | None = None
        self.standby = standby
        self.fresh_until = 0.0  # by `time.monotonic`
        self.down = False

        self._router = router
        self._queue: queue.SimpleQueue[_QueuedCommand] = queue.SimpleQueue()
        self._withdrawn: set[Future[Any]] = set()
        self._closed = False
        self._store: Store | None = None
        self._log: RolloutLog | None = None
        self._checkpoints = checkpoint.CheckpointWriter(study, clock)
        self._cycle_lock = threading.Lock()
        if place is None:
            self.routing = standby
            self.fresh_until = math.inf
            self._closed = True
            return
        self._place = place
        _links.add(self)
        self._thread = threading.Thread(target=self._work, name="fairtrial-rollout", daemon=True)
        self._thread.start()

    def send(self, command: LogCommand | None) -> Future[Any]:
        """Queues a command, or with None only a refresh of the routing.

        If the link is closed or its queue is full, the command is dropped and its result is None.
        """
        future: Future[Any] = Future()
        # A running future cannot be cancelled, as asyncio would do when its waiter is.
        future.set_running_or_notify_cancel()
        if self._queue.qsize() < _MAX_QUEUED and not self._closed:
            self._queue.put(_QueuedCommand(command, future))
        else:
            future.set_result(None)
        return future

    def post(self, command: LogCommand) -> None:
        """Queues a command whose result is not needed, on the same terms as `send`."""
        if self._queue.qsize() < _MAX_QUEUED and not self._closed:
            self._queue.put(_QueuedCommand(command, _UNAWAITED))

    def wait(self, future: Future[Any], timeout: float | None = None) -> Any:
        """Returns a command's result, or None if the store does not answer in time."""
        # Waiting on an event loop's thread holds up every request, so by default that wait is
        # short. It is too short to show that the store is in trouble.
        shortened = timeout is None and asyncio._get_running_loop() is not None
        if self.down:
            timeout = 0
        elif shortened:
            timeout = min(self.timeout, _MAX_EVENT_LOOP_WAIT_SECONDS)
        elif timeout is None:
            timeout = self.timeout
        try:
            return future.result(timeout)
        except TimeoutError:
            if not shortened:
                self._mark_down(f"the store did not answer in {self.timeout:g} s")
            return None

    def withdraw(self, future: Future[Any]) -> None:
        """Asks for a command to be skipped. One that has begun to run may still be committed."""
        if not future.done():
            self._withdrawn.add(future)

    def close(self) -> None:
        """Gives the queued commands a bounded time to be written, and leaves the link down."""
        if self.pid == os.getpid() and not self._closed:
            last_in_queue = self.send(None)
            self._closed = True
            timeout = self.timeout
            if not self.down:
                timeout *= _TIMEOUTS_TO_FINISH
            with suppress(TimeoutError):
                last_in_queue.result(timeout)
                self._thread.join(self.timeout)
        self.down = True

    def _mark_down(self, cause: object) -> None:
        if not self.down:
            logger.warning("Serving the fallback for %r: %s", self.study, cause)
        self.down = True

    def _work(self) -> None:
        batch: list[_QueuedCommand] = []
        while not self._closed or not self._queue.empty() or batch:
            self._fill(batch)
            try:
                with self._cycle_lock:
                    results = self._run_cycle(batch)
            except Exception as error:  # whatever it is, the service must go on
                self._mark_down(error)
                self._log = None
                self._disconnect()
                if self._closed:
                    return
                time.sleep(_POLL_SECONDS)
                continue  # with the same batch
            for queued, result in zip(batch, results, strict=True):
                self._withdrawn.discard(queued.future)
                queued.future.set_result(result)
            batch = []
        with self._cycle_lock:
            if self._log is not None and self._store is not None:
                self._checkpoints.finish(self._log)
            self._disconnect()

    def _fill(self, batch: list[_QueuedCommand]) -> None:
        """Waits up to the polling interval for a command, then takes those queued behind it."""
        with suppress(queue.Empty):
            batch.append(self._queue.get(timeout=_POLL_SECONDS))
            while len(batch) < _MAX_BATCH:
                batch.append(self._queue.get_nowait())

    def _run_cycle(self, batch: list[_QueuedCommand]) -> list[Any]:
        """Runs a batch and publishes the routing. Returns a result for each item of the batch."""
        log = self._connected_log()
        must_write = any(queued.command is not None for queued in batch)
        if not must_write:
            # An idle service only reads, so that it takes no lock from the busy ones.
            log.catch_up()
            must_write = log.has_due_move(self.clock())
        results: list[Any] = [None] * len(batch)
        if must_write:
            with log.writing():
                now = self.clock()
                length_before = log.journal.length
                log.record_due_move(now)
                for index, (command, future) in enumerate(batch):
                    if command is not None and future not in self._withdrawn:
                        results[index] = command(log, now)
                        log.record_due_move(now)
            self._checkpoints.note_written(before=length_before, after=log.journal.length)

        self.routing = self._router.update(log)
        self.standby = self.routing.without_store()
        self.fresh_until = time.monotonic() + _MAX_STALE_SECONDS - _POLL_SECONDS
        if self.down and not self._closed:
            logger.warning("The store of %r answers again.", self.study)
            self.down = False
        self._checkpoints.renew_if_due(self._place)
        return results

    def _connected_log(self) -> RolloutLog:
        """Returns the log, first opening the store and reading the journal if that is needed."""
        if self._store is None or self._store.needs_reopening():
            previous = self._store
            self._store = existing_store(self._place)
            # The old one is closed second. Closing SQLite's last connection rewrites the file,
            # which would make the next cycle reopen it again.
            if previous is not None:
                previous.close()
        if self._log is None:
            self._log = self._read_log(self._store)
        self._log.journal.store = self._store
        return self._log

    def _read_log(self, store: Store) -> RolloutLog:
        """Reads on from the checkpoint, and spares the next process a read that was long."""
        restored = checkpoint.restore(store, self.study)
        log = restored or RolloutLog(store, self.study)
        skipped = log.journal.length
        log.catch_up()
        if log.journal.length - skipped > checkpoint.INTERVAL:
            if restored is None:
                self._checkpoints.save_now(log)
            else:
                self._checkpoints.is_due = True
        return log

    def _disconnect(self) -> None:
        store = self._store
        self._store = None
        if store is not None:
            with suppress(Exception):
                store.close()


_links: weakref.WeakSet[StoreLink] = weakref.WeakSet()
_paused_links: list[StoreLink] = []


def _pause_for_fork() -> None:
    """Closes every link's connection, and keeps its thread from opening another.

    A child that inherits an open SQLite connection cannot use the file, even through a new one.
    """
    for link in list(_links):
        if link.pid != os.getpid():
            continue
        if link._cycle_lock.acquire(timeout=_TIMEOUTS_TO_FINISH * link.timeout):
            _paused_links.append(link)
            link._checkpoints.wait(_TIMEOUTS_TO_FINISH * link.timeout)
            link._disconnect()


def _resume_after_fork() -> None:
    while _paused_links:
        _paused_links.pop()._cycle_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_for_fork,
        after_in_parent=_resume_after_fork,
        after_in_child=_paused_links.clear,
    )
