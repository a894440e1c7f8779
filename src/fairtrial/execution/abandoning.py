"""Ends the wait for an attempt on a thread, which Python has no way to end.

Under `timeout=` or a budget in seconds, a worker thread has a second thread call the user's code,
and waits for it. When time is up the attempt is *abandoned*: the worker goes on with a copy of what
the attempt had used so far, and leaves the second thread to itself.

That thread may wake at any time, so three things must hold from then on:

- It pays for nothing new. Its next step, model call or mark ends it, and its programs are killed.
- It holds up nobody. The steps that it was executing are released for other runs to take over.
- What it has paid counts. Like a run whose process was lost, it is charged at least the run's
  reservation. Whatever it reports beyond that is added to the study's real spend when it does.
  That is never added to the run, whose record must not depend on when a thread woke.
"""

import math
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from decimal import Decimal
from typing import Any

from fairtrial.core.budget import exact
from fairtrial.core.errors import Overtime
from fairtrial.core.outcome import COST, LATENCY, Outcome
from fairtrial.metering.context import FRAME, Attempt, Frame
from fairtrial.metering.meter import SettledCall
from fairtrial.metering.spend import NoRoom, SpendTracker

_POLL_SECONDS = 0.1
# Past its limit, this is time for a coroutine or a program to end itself, which is cleaner.
_GRACE_SECONDS = 1.0
# Runs in flight at the end of the budget's seconds are paid for, so they get a little longer.
_LEAST_OVERRUN_SECONDS = 2.0
_OVERRUN_SHARE = 0.1

_of_this_worker = threading.local()
_abandoned_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class OutOfTime(NoRoom):
    """The budget's seconds ran out during a run. It has no result, and may start over."""

    def __init__(self) -> None:
        super().__init__(Decimal(0))
        self.args = ("The budget's seconds ran out during the run.",)


class Deadline:
    """The moment at which a study stops waiting for its runs in flight."""

    def __init__(self) -> None:
        self._at = math.inf

    def follow_budget(self, *, cap: float, used: float) -> None:
        """Set it for a budget of `cap` seconds, which may be infinite."""
        overrun = max(_LEAST_OVERRUN_SECONDS, _OVERRUN_SHARE * cap)
        self._at = time.monotonic() + cap - used + overrun

    @property
    def is_set(self) -> bool:
        return math.isfinite(self._at)

    @property
    def has_passed(self) -> bool:
        return time.monotonic() > self._at

    def shorten(self, seconds: float) -> float:
        """A wait of `seconds` from now, cut so that it ends no later than the deadline."""
        return min(seconds, self._at - time.monotonic())


class CallingThread:
    """Calls the user's code for one worker. It is kept, as agents keep clients in thread-locals."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=_serve, args=(self._calls,), name="fairtrial-caller", daemon=True
        )
        self._thread.start()
        weakref.finalize(self, self._calls.put, None)  # it ends with its worker

    @staticmethod
    def of_this_worker() -> "CallingThread":
        """Get it outside any attempt, or the new thread would inherit that attempt."""
        if getattr(_of_this_worker, "thread", None) is None:
            _of_this_worker.thread = CallingThread()
        thread: CallingThread = _of_this_worker.thread
        return thread

    def call(self, work: Callable[[], Any], frame: Frame, limit: float, deadline: Deadline) -> Any:
        """The result of `work` in `frame`, or else `Overtime` or `OutOfTime` once it is abandoned.

        It also waits for the requests that `work` cancelled, since they are billed to the attempt.
        """
        attempt = frame.attempt
        outcome: Future[Any] = Future()
        returned = threading.Event()
        outcome.add_done_callback(lambda _: returned.set())
        self._calls.put(lambda: _call_in_frame(work, frame, outcome))
        try:
            _wait(returned, attempt, limit, deadline)
            # Once it has returned, only a run that is lost anyway is short of time.
            ran_over = isinstance(outcome.exception(), Overtime)
            for request_ended in attempt.pending_requests:
                _wait(request_ended, attempt, limit if ran_over else math.inf, deadline)
        except (Overtime, OutOfTime):
            attempt.abandon()
            _abandoned_threads.add(self._thread)
            _of_this_worker.thread = None
            self._calls.put(None)
            outcome.add_done_callback(lambda _: _charge_returned_cost(outcome, attempt))
            raise
        if (error := outcome.exception()) is not None:
            raise error  # and not from `result`, whose line a run would give as the error's place
        return outcome.result()


def has_abandoned_threads() -> bool:
    """Whether the code of an abandoned attempt is still running in this process."""
    return any(thread.is_alive() for thread in _abandoned_threads)


def frozen_copy(frame: Frame, claimed: Iterable[str]) -> Frame:
    """What an abandoned attempt has used so far. Only its cost and its time count as known."""
    attempt = frame.attempt
    meter = attempt.meter.unfinished_copy()
    copy = Frame(Attempt(meter, seconds=attempt.seconds, requests_lost=attempt.requests_lost))
    unknown = sorted({"tokens", *claimed} - {COST, LATENCY})
    copy.calls = [*frame.calls, SettledCall("charge", reserved={}, usage={}, unknown=unknown)]
    copy.steps = list(frame.steps)
    copy.stored = list(frame.stored)
    copy.reads = dict(frame.reads)
    return copy


def count_late_spend(attempt: Attempt, counted: Decimal, tracker: SpendTracker) -> None:
    """From now on, add to the study's spend all that an abandoned attempt pays beyond `counted`."""
    lock = threading.Lock()

    def reserve(usd: Decimal, *, force: bool) -> bool:
        nonlocal counted
        with lock:
            if force and usd > counted:
                tracker.add_late(usd - counted)
                counted = usd
        return False

    attempt.budget = reserve
    attempt.reserve_budget(force=True)  # it may have paid since `counted` was read


def _serve(calls: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while (call := calls.get()) is not None:
        call()


def _call_in_frame(work: Callable[[], Any], frame: Frame, outcome: Future[Any]) -> None:
    token = FRAME.set(frame)
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)
    finally:
        FRAME.reset(token)


def _wait(ended: threading.Event, attempt: Attempt, limit: float, deadline: Deadline) -> None:
    seconds = 0.0
    last_poll = time.monotonic()
    while not ended.wait(_POLL_SECONDS):
        now = time.monotonic()
        if not attempt.awaited_claims:  # time spent waiting for another run's step is that run's
            seconds += now - last_poll
        last_poll = now
        if seconds > limit + _GRACE_SECONDS:
            raise Overtime(limit)
        if deadline.has_passed:
            raise OutOfTime


def _charge_returned_cost(outcome: Future[Any], attempt: Attempt) -> None:
    """Count the cost in an `Outcome` that came too late to be the run's."""
    if attempt.role != "agent" or outcome.exception() is not None:
        return
    value = outcome.result()
    if isinstance(value, Outcome):
        uncharged = exact(value.reported().get(COST, 0.0)) - attempt.meter.used.get(COST, 0)
        if uncharged > 0:
            attempt.meter.charge({COST: float(uncharged)})
            attempt.reserve_budget(force=True)
