"""A service's one thread on the store, so that no request ever waits for a database for long."""

import asyncio
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from fairtrial.rollout.log import RolloutLog
from fairtrial.store import Store, existing_store

View = TypeVar("View")
Command = Callable[[RolloutLog, float], Any]

POLL, STALE, _ON_A_LOOP = 0.2, 0.9, 0.05  # seconds
_BATCH, _MOST_WAITING = 500, 100_000
logger = logging.getLogger("fairtrial.rollout")


class Link(Generic[View]):
    """Runs commands in shared transactions, and publishes `look(log)` as `view` after each.

    A command that meets a broken store is tried again until it lands, unless `withdraw`n.
    """

    def __init__(
        self,
        place: str,
        study: str,
        clock: Callable[[], float],
        timeout: float,
        look: Callable[[RolloutLog], View],
    ) -> None:
        self.view: View | None = None
        self.fresh_until = 0.0
        self.down, self.timeout = False, timeout
        self.pid = os.getpid()
        self._place, self.study, self.clock, self._look = place, study, clock, look
        self._queue: queue.SimpleQueue[tuple[Command | None, Future[Any]]] = queue.SimpleQueue()
        self._withdrawn: set[Future[Any]] = set()
        self._closed = False
        self._store: Store | None = None
        self._log: RolloutLog | None = None
        self._busy = threading.Lock()
        _links.add(self)
        self._thread = threading.Thread(target=self._work, name="fairtrial-rollout", daemon=True)
        self._thread.start()

    def send(self, command: Command | None) -> Future[Any]:
        """With no command, it only catches up."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        if self._queue.qsize() < _MOST_WAITING and not self._closed:
            self._queue.put((command, future))
        else:
            future.set_result(None)
        return future

    def wait(self, future: Future[Any], timeout: float | None = None) -> Any:
        """Its result, or None if the store does not answer in time."""
        patience = self.timeout if timeout is None else timeout
        # Waiting on an event loop's thread holds up every request, and says little of the store.
        brief = timeout is None and asyncio._get_running_loop() is not None
        try:
            return future.result(
                0 if self.down else min(patience, _ON_A_LOOP) if brief else patience
            )
        except TimeoutError:
            if not brief:
                self.trouble(f"the store did not answer in {self.timeout:g} s")
            return None

    def withdraw(self, future: Future[Any]) -> None:
        if not future.done():
            self._withdrawn.add(future)

    def trouble(self, what: object) -> None:
        if not self.down:
            logger.warning("Serving the fallback for %r: %s", self.study, what)
        self.down = True

    def close(self) -> None:
        if self.pid == os.getpid() and not self._closed:
            last, self._closed = self.send(None), True
            with suppress(TimeoutError):
                last.result(self.timeout * (1 if self.down else 4))
                self._thread.join(self.timeout)
        self.down = True

    def _work(self) -> None:
        batch: list[tuple[Command | None, Future[Any]]] = []
        while not (self._closed and self._queue.empty() and not batch):
            with suppress(queue.Empty):
                batch.append(self._queue.get(timeout=POLL))
                while len(batch) < _BATCH:
                    batch.append(self._queue.get_nowait())
            try:
                with self._busy:
                    results = self._turn(batch)
            except Exception as error:  # whatever it is, the service must go on
                self.trouble(error)
                self._log = None
                self._drop()
                if self._closed:
                    return
                time.sleep(POLL)
                continue
            for (_, future), result in zip(batch, results, strict=True):
                self._withdrawn.discard(future)
                future.set_result(result)
            batch = []
        self._drop()

    def _turn(self, batch: list[tuple[Command | None, Future[Any]]]) -> list[Any]:
        log, results = self._opened(), [None] * len(batch)
        if not (writes := any(command for command, _ in batch)):
            log.read_on()
        if writes or (log.canary and log.canary.due(self.clock())):
            with log.writing():
                now = self.clock()
                log.settle(now)
                for place, (command, future) in enumerate(batch):
                    if command and future not in self._withdrawn:
                        results[place] = command(log, now)
                        log.settle(now)
        self.view, self.fresh_until = self._look(log), time.monotonic() + STALE - POLL
        if self.down and not self._closed:
            logger.warning("The store of %r answers again.", self.study)
            self.down = False
        return results

    def _opened(self) -> RolloutLog:
        if self._store is None or self._store.moved():
            earlier, self._store = self._store, existing_store(self._place)
            if earlier:  # only now, or SQLite would tidy up after its last connection each time
                earlier.close()
        if self._log is None:
            self._log = RolloutLog(self._store, self.study)
            self._log.read_on()
        self._log.journal.store = self._store
        return self._log

    def _drop(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            with suppress(Exception):
                store.close()


_links = weakref.WeakSet[Link[Any]]()
_paused: list[Link[Any]] = []


def _pause() -> None:
    """A child that inherits an open SQLite connection cannot use the file, even through its own."""
    for link in list(_links):
        if link.pid == os.getpid() and link._busy.acquire(timeout=4 * link.timeout):
            _paused.append(link)
            link._drop()


def _resume() -> None:
    while _paused:
        _paused.pop()._busy.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_paused.clear)
