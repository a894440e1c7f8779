"""Where the calling code is: in which run, and in which step of it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Literal, NamedTuple, NoReturn, Protocol

from fairtrial.core.draws import Stream
from fairtrial.core.errors import FairtrialError, InputError, Retry
from fairtrial.core.trace import StepRecord
from fairtrial.metering.meter import Call, Meter


class SeedSource(Enum):
    """Where a step's randomness comes from, which decides who may share its result."""

    EXTERNAL = "external"
    """The outside world, such as a model. Kept apart by task, repetition and identical call."""
    NONE = "none"
    """Pure. Shared across tasks and repetitions."""
    PARAM = "param"
    """A seed among its arguments. Shared like a pure step."""
    EXECUTOR = "executor"
    """A generator seeded from its own key, which it is handed as `rng`."""
    KEYED = "keyed"
    """Keyed draws from the study's stream."""


Role = Literal["agent", "scorer", "expert"]
Sharing = Literal["steps", "model_calls", "nothing"]


class Scope(NamedTuple):
    """Keeps a proof's steps apart from earlier ones, and where it must, from the other arm's."""

    proposal: str
    arm: str
    shares: Sharing


class StoredSteps(Protocol):
    """The little that metering needs of the step cache, which is in the layer above."""

    def check_unstored_work(self, attempt: "Attempt") -> None:
        """Fail `attempt` if it may not pay for work outside every step."""


@dataclass
class Attempt:
    """One try at a run, or at scoring it. Threads and tasks of that run share it."""

    meter: Meter
    stream: Stream | None = None
    task: str = ""
    repetition: int = 0
    role: Role = "agent"
    scope: Scope | None = None
    step_cache: StoredSteps | None = None  # without one, steps are metered and never reused
    fault: FairtrialError | None = None  # kept here too, since the agent may swallow it
    outage: Retry | None = None  # likewise
    in_dollars: bool = False  # whether the study's goal or budget is
    reserve: Callable[[Decimal, bool], bool] | None = None  # from the budget; see `cover`
    is_outage: Callable[[BaseException], object] = lambda error: False
    calls_out: list[threading.Event] = field(default_factory=list)  # set as each ends
    seconds: float = 0.0
    ended: bool = False
    taken: dict[str, set[int]] = field(default_factory=dict)  # the numbers of identical calls
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def counts_dollars(self) -> bool:
        return self.in_dollars or self.meter.caps_cost

    def cover(self, *, force: bool = False) -> bool:
        """Have the budget hold all that this try has spent or reserved, if there is room."""
        return self.reserve is None or self.ended or self.reserve(self.meter.spend, force)

    def fail(self, error: FairtrialError) -> NoReturn:
        self.fault = self.fault or error
        raise error


class Frame:
    """The run's own code, or one step of it while that runs."""

    def __init__(
        self,
        attempt: Attempt,
        parent: "Frame | None" = None,
        name: str = "",
        seed: SeedSource = SeedSource.EXTERNAL,
        key: str = "",
    ) -> None:
        self.attempt, self.parent, self.name, self.seed, self.key = attempt, parent, name, seed, key
        self.calls: list[Call] = []
        self.steps: list[StepRecord] = []
        self.taken: list[tuple[str, int]] = []  # the numbers of the identical calls inside it
        self.drew = False  # whether it depends on the run's own luck
        self.spoilt = False  # whether a denial or an outage shaped its result
        self.skipped_seconds = 0.0  # that reuse spared it
        self._running = 0
        self._share = self._since = 0.0

    def outwards(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def spoil(self) -> None:
        for frame in self.outwards():
            frame.spoilt = True

    def clock(self, change: int) -> float:
        """A clock for the steps inside, of which `change` more now run.

        Steps that overlap divide the time among them, so their durations add up to the wall's.
        """
        with self.attempt.lock:
            now = time.perf_counter()
            if self._running:
                self._share += (now - self._since) / self._running
            self._since = now
            self._running += change
            return self._share


_LONGEST_CALL = 600  # seconds, in case its event loop has stopped
FRAME: ContextVar[Frame | None] = ContextVar("fairtrial_frame", default=None)
_studied: dict[int, Attempt] = {}


@contextmanager
def inside(attempt: Attempt) -> Iterator[Frame]:
    """Make `attempt` the run that this thread or task, and its child tasks, charge to."""
    frame = Frame(attempt)
    token = FRAME.set(frame)
    if attempt.step_cache is not None:
        _studied[id(attempt)] = attempt
    began = time.perf_counter()
    try:
        yield frame
    finally:
        attempt.seconds = max(time.perf_counter() - began + frame.skipped_seconds, 0)
        for ended in attempt.calls_out:
            ended.wait(_LONGEST_CALL)
        attempt.ended = True
        _studied.pop(id(attempt), None)
        FRAME.reset(token)


def current() -> Frame | None:
    """The caller's frame, or None outside a study. Work that no run could pay for is refused."""
    frame = FRAME.get()
    if frame is not None and not frame.attempt.ended:
        return frame
    if running := list(_studied.values()):
        error = InputError(
            "fairtrial was called from a thread that belongs to no run under way, so the work "
            "could not be charged to one. Start the thread's work with copy_context().run from "
            "contextvars, as in pool.submit(copy_context().run, work, item), or with "
            "asyncio.to_thread; and wait for it before the agent returns."
        )
        for each in running:
            each.fault = each.fault or error
        raise error
    return None
