"""What an agent can reach from inside a run: its meter and its luck."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal

from fairtrial.core.budget import exact
from fairtrial.core.draws import Coordinate, Stream, uniform
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.core.outcome import COST, checked_metrics


@dataclass
class Attempt:
    """One try at a run, or at scoring it. Threads and tasks of that run share it."""

    stream: Stream
    task: str
    repetition: int
    usage: dict[str, Decimal] = field(default_factory=dict)
    fault: FairtrialError | None = None  # kept here too, since the agent may swallow it
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, usage: Mapping[str, float]) -> None:
        with self.lock:
            for name, value in usage.items():
                self.usage[name] = self.usage.get(name, Decimal(0)) + exact(value)


_current: ContextVar[Attempt | None] = ContextVar("fairtrial_attempt", default=None)
_live: dict[int, Attempt] = {}


@contextmanager
def inside(attempt: Attempt) -> Iterator[None]:
    """Make `attempt` the run that this thread or task, and its child tasks, charge to."""
    token = _current.set(attempt)
    _live[id(attempt)] = attempt
    try:
        yield
    finally:
        del _live[id(attempt)]
        _current.reset(token)


def current() -> Attempt | None:
    """The caller's run, or None outside a study."""
    attempt = _current.get()
    if attempt is None and (running := list(_live.values())):
        error = InputError(
            "fairtrial was called from a thread that belongs to no run, so the work could not be "
            "charged to one. Start the thread's work with contextvars.copy_context().run, as in "
            "pool.submit(copy_context().run, work, item), or with asyncio.to_thread."
        )
        for each in running:
            each.fault = error
        raise error
    return attempt


def charge(
    *,
    cost_usd: float | None = None,
    model_calls: int | None = None,
    tool_calls: int | None = None,
    tokens: float | None = None,
    metrics: Mapping[str, float] | None = None,
) -> None:
    """Add to the current run's metrics. In a scorer it adds to spend only; outside, to nothing."""
    if (attempt := current()) is None:
        return
    named = {COST: cost_usd, "model_calls": model_calls, "tool_calls": tool_calls, "tokens": tokens}
    try:
        attempt.add(checked_metrics(named, metrics or {}))
    except InputError as error:
        attempt.fault = error
        raise


def draw(name: Coordinate, *more: Coordinate) -> float:
    """A uniform in [0, 1) keyed by the task, the repetition and `name`, but not by the config.

    Every config therefore meets the same luck. Outside a study it is plain random.
    """
    if (attempt := current()) is None:
        return secrets.randbits(53) / 2**53
    return uniform(attempt.stream, "agent", attempt.task, attempt.repetition, name, *more)


def draw_seed(name: Coordinate, *more: Coordinate) -> int:
    """`draw` as an integer below 2**31, for a model call's `seed`."""
    return int(draw(name, *more) * 2**31)


def repetition() -> int:
    """Which repetition of its task the current run is, from 0. Outside a study it is 0."""
    attempt = current()
    return attempt.repetition if attempt else 0
