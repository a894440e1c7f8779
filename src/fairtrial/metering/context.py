"""The run context: in which run the calling code is, and in which step of it.

An agent calls `ft.charge`, a step or a metered client without passing anything that names its run.
They find it in the context variable `FRAME`, which asyncio tasks inherit, as do threads that are
started with a copy of the context.

- An `Attempt` is one execution of an agent, a scorer or an expert. A run that meets an outage has
  several. It holds what the execution's threads share, such as the meter.
- A `Frame` is like a stack frame. The attempt's own code has the root frame, and each step that
  is executing has one below its caller's. A frame collects the calls and steps made inside it, so
  that the step can be stored with them.

The invariant is that all work during a study is charged to an attempt that is under way. A thread
that was started without the context, or that outlives its run, would spend money that no run
shows. So `current` refuses it, and fails every attempt under way because it cannot tell whose
thread it is.

Agents catch exceptions freely. An error that must stop the study, and an outage, are therefore
recorded on the attempt as well as raised, and the runner looks there afterwards.
"""

import math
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
from fairtrial.core.errors import FairtrialError, InputError, Retry, StudyError
from fairtrial.core.records.options import Metering
from fairtrial.core.trace import StepRecord, UnmeteredCall
from fairtrial.metering.meter import Meter, SettledCall
from fairtrial.metering.spend import BudgetGone

_LONGEST_CALL_SECONDS = 600  # bounds the wait for a request whose event loop has stopped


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


AttemptRole = Literal["agent", "scorer", "expert"]
Sharing = Literal["steps", "model_calls", "nothing"]  # what the two arms of a proof may share

# One of a run's identical step calls: a digest of the step and its arguments, and a count from 1.
Occurrence = tuple[str, int]


class Scope(NamedTuple):
    """Keeps a proof's steps apart from earlier ones, and where it must, from the other arm's."""

    proposal: str
    arm: str
    shares: Sharing
    # Whether pure steps are kept apart too. Those stored earlier may be of either git revision.
    holds_pure_steps: bool = False


class StoredWork(NamedTuple):
    """What a stored step adds to each attempt that executes or reuses it."""

    key: str
    calls: list[SettledCall]
    seconds: float


class StoredSteps(Protocol):
    """The little that metering needs of the step cache, which is in the layer above."""

    def check_unstored_work(self, attempt: "Attempt") -> None:
        """Fail `attempt` if it may not pay for work outside every step."""

    def check_unmetered_call(self, attempt: "Attempt") -> None:
        """End `attempt` if it is a replay, which must not send a call around the meter."""


class BudgetReserver(Protocol):
    """Reserves an attempt's spend from the study's budget."""

    def __call__(self, usd: Decimal, *, force: bool) -> bool:
        """Hold `usd` in all for the attempt. False if it does not fit; `force` still holds it."""


class OutageTest(Protocol):
    """Tells an outage from a crash."""

    def __call__(self, error: BaseException, /) -> BaseException | None:
        """The outage that `error` is, or was raised from. None for a crash."""


class Interceptor(Protocol):
    """Sees the model calls of clients that are not wrapped. It is pickled for worker processes."""

    @property
    def metered(self) -> bool:
        """Whether it meters those calls. Otherwise it notes them as unmetered."""

    @property
    def options(self) -> Metering | None:
        """The options that change what a run costs; None if the user has set none."""

    @property
    def address(self) -> str | None:
        """The address of `options`."""

    def install(self) -> None:
        """Begin to see this process's calls. Calling it again does nothing."""

    def reply_caches(self) -> dict[str, str]:
        """The frameworks whose own reply cache is on, each with the code that turns it off."""


@dataclass
class Attempt:
    """One execution of an agent, a scorer or an expert. Its threads and tasks share this.

    Outside a study, as in a rollout's turn, it has a meter and nothing else.
    """

    meter: Meter
    stream: Stream | None = None
    task: str = ""
    repetition: int = 0
    role: AttemptRole = "agent"
    scope: Scope | None = None  # only a proof's runs have one
    step_cache: StoredSteps | None = None  # without one, steps are metered and never reused
    study_counts_dollars: bool = False  # whether its goal or its budget is in dollars
    budget: BudgetReserver | None = None
    find_outage: OutageTest | None = None
    interceptor: Interceptor | None = None
    time_limit: float = math.inf  # seconds, for what the attempt can end itself, such as a program
    failures_to_retry: frozenset[str] = (
        frozenset()
    )  # keys of steps whose stored error is not reused

    # What happens while it runs.
    began: float = field(default_factory=time.monotonic)
    on_abandon: list[Callable[[], None]] = field(default_factory=list)
    fault: FairtrialError | None = None  # the first error that must stop the study
    has_passed_budget: bool = False  # with a call that cost more than it had reserved
    outage: Retry | None = None
    stray_call: UnmeteredCall | None = None  # from a thread that may have worked for any run
    requests_lost: int = 0  # metered requests that were sent, and met an outage
    pending_requests: list[threading.Event] = field(default_factory=list)  # set as each ends
    occurrences: dict[str, set[int]] = field(default_factory=dict)  # the counts used, by digest
    seconds: float = 0.0  # its duration, as if no step had been reused
    awaited_claims: list[object] = field(default_factory=list)  # other runs' steps, as it waits
    abandoned: bool = False  # then it never counts as ended, so that its threads are still denied
    ended: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def counts_dollars(self) -> bool:
        """Whether a goal, a budget or a limit needs the cost of every call."""
        return self.study_counts_dollars or self.meter.caps_cost

    def reserve_budget(self, *, force: bool = False) -> bool:
        """Have the budget hold all that the meter has spent or reserved. False if it has no room.

        `force` is for money that is spent already, and so is held even then.
        """
        if self.budget is None or self.ended:
            return True
        return self.budget(self.meter.spend, force=force)

    @contextmanager
    def if_abandoned(self, clean_up: Callable[[], None]) -> Iterator[None]:
        """Have `clean_up` called if the study leaves while the attempt is in this block."""
        self.on_abandon.append(clean_up)
        try:
            yield
        finally:
            self.on_abandon.remove(clean_up)

    def abandon(self) -> None:
        """Stop its spending and its programs, since nobody will record its result."""
        self.abandoned = True
        _study_attempts.pop(id(self), None)
        if self.fault is None:
            self.fault = StudyError("The study was interrupted.")
        for clean_up in list(self.on_abandon):
            clean_up()

    def end_if_abandoned(self) -> None:
        """Called before work that may cost money."""
        if self.abandoned:
            raise BudgetGone

    def fail(self, error: FairtrialError) -> NoReturn:
        """Raise `error`, and record it so that the study stops even if the agent catches it."""
        if self.fault is None:
            self.fault = error
        raise error


class Frame:
    """The attempt's own code, or one step while it executes. `name`, `seed` and `key` are its."""

    def __init__(
        self,
        attempt: Attempt,
        parent: "Frame | None" = None,
        name: str = "",
        seed: SeedSource = SeedSource.EXTERNAL,
        key: str = "",
    ) -> None:
        self.attempt = attempt
        self.parent = parent
        self.name = name
        self.seed = seed
        self.key = key
        # These four include what the steps inside it made.
        self.calls: list[SettledCall] = []
        self.steps: list[StepRecord] = []
        self.occurrences: list[Occurrence] = []
        self.stored: list[StoredWork] = []  # the outermost steps that are stored
        self.reads: dict[str, str] = {}  # filled in by `reads/recording.py`
        self.depends_on_draws = False  # on the run's keyed draws, beyond what its key holds
        self.limit_reached = False  # inside it, so that its result is not one to store
        self.unmetered: UnmeteredCall | None = None  # the first inside it
        self.skipped_seconds = 0.0  # the time that reused steps saved it
        self._running_steps = 0
        self._step_clock = 0.0
        self._step_clock_read_at = 0.0

    def stack(self) -> Iterator["Frame"]:
        """This frame, then each one around it, out to the root."""
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def mark_limit_reached(self) -> None:
        """Keep the steps under way from being stored: under other limits they would differ."""
        for frame in self.stack():
            frame.limit_reached = True

    def note_unmetered(self, call: UnmeteredCall) -> None:
        """Note a call around the meter, here and in the steps around this one."""
        for frame in self.stack():
            if frame.unmetered is None or not frame.unmetered.answered:
                frame.unmetered = call

    def read_step_clock(self, *, starting: int = 0, ending: int = 0) -> float:
        """Read the clock that times the steps directly inside, as some of them start or end.

        While n steps overlap, the clock runs at 1/n of real time. Their durations then add up to
        the time that passed, and a run that reuses them all gets the latency of one that ran them.
        """
        with self.attempt.lock:
            now = time.perf_counter()
            if self._running_steps:
                self._step_clock += (now - self._step_clock_read_at) / self._running_steps
            self._step_clock_read_at = now
            self._running_steps += starting - ending
            return self._step_clock


FRAME: ContextVar[Frame | None] = ContextVar("fairtrial_frame", default=None)
_study_attempts: dict[int, Attempt] = {}  # those under way in this process, by `id`


@contextmanager
def inside(attempt: Attempt) -> Iterator[Frame]:
    """Make `attempt` the run that this thread or task, and its child tasks, charge to."""
    if attempt.interceptor is not None:
        attempt.interceptor.install()
    frame = Frame(attempt)
    token = FRAME.set(frame)
    if attempt.step_cache is not None:
        _study_attempts[id(attempt)] = attempt
    began = time.perf_counter()
    try:
        yield frame
    finally:
        attempt.seconds = max(time.perf_counter() - began + frame.skipped_seconds, 0)
        # A request that the agent abandoned is still billed, and the bill is this attempt's.
        if not attempt.abandoned:
            for request_ended in attempt.pending_requests:
                request_ended.wait(_LONGEST_CALL_SECONDS)
            attempt.ended = True
        _study_attempts.pop(id(attempt), None)
        FRAME.reset(token)


def attempts_under_way() -> list[Attempt]:
    """The attempts of all the studies that this process is running."""
    return list(_study_attempts.values())


def current() -> Frame | None:
    """The caller's frame, or None outside a study. Work that no run could pay for is refused."""
    frame = FRAME.get()
    if frame is not None and not frame.attempt.ended:
        return frame
    under_way = attempts_under_way()
    if not under_way:
        return None
    error = InputError(
        "fairtrial was called from a thread that belongs to no run under way, so the work "
        "could not be charged to one. Start the thread's work with copy_context().run from "
        "contextvars, as in pool.submit(copy_context().run, work, item), or with "
        "asyncio.to_thread; and wait for it before the agent returns."
    )
    for attempt in under_way:
        if attempt.fault is None:
            attempt.fault = error
    raise error
