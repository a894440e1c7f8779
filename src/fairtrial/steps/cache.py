"""The steps that one command can reuse: those in the store, in memory, and under way.

Workers often need the same step at the same moment, and it must be paid for once. So a worker
first claims the key. The claim gives it the entry if there is one, or a future to wait on if
another worker is executing the step, or else the duty to execute the step itself. A worker with
that duty must release the key whatever happens, or the others wait for ever. They then claim
again, and if the step failed, one of them takes it over.

Workers never write to the store. New entries queue here, and the engine drains them into the
transaction of its next commit.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal, NoReturn

from fairtrial.core.errors import StudyError
from fairtrial.identity import Identity
from fairtrial.metering.context import Attempt, AttemptRole
from fairtrial.reads.inputs import Inputs
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.implementations import Implementations
from fairtrial.steps.keying import KeyedCall
from fairtrial.store import Store, StoredResult

Resume = Literal["auto", "require", "forbid"]

_MAX_MEMORY_BYTES = 256_000_000
_ENTRY_OVERHEAD_BYTES = 2000  # an estimate for all of an entry but its value


class StepCache:
    """Finds, shares and collects step entries. Safe to share between threads."""

    # A subclass that replays a recorded run sets these, and defines `recorded` and `does_not_fit`.
    replays = False  # no step may be executed
    takes_recorded_time = False  # an async step that is reused takes as long as it once did

    def __init__(
        self,
        store: Store | None,
        resume: Resume,
        identify: Callable[..., Identity],
        *,
        keeps_requests: bool = True,
    ) -> None:
        self._keeps_requests = keeps_requests
        self.resume = resume
        self.implementations = Implementations(identify)
        self.inputs: Inputs | None = None  # without them, no read is recorded or compared
        self._store = store
        self._lock = threading.Lock()
        self._memory: OrderedDict[str, StepEntry] = OrderedDict()  # oldest first
        self._memory_bytes = 0
        self._under_way: dict[str, Future[None]] = {}
        self._unwritten: deque[dict[str, Any]] = deque()
        self._described_implementations: set[str] = set()

    def claim(self, key: str) -> StepEntry | Future[None] | None:
        """The entry, or a future that ends when whoever is making it has released the key.

        None means that the caller must execute the step, and then `release` the key.
        """
        with self._lock:
            if key in self._memory:
                return self._memory[key]
            if key in self._under_way:
                return self._under_way[key]
            future: Future[None] = Future()
            future.set_running_or_notify_cancel()  # so that no waiter can cancel it
            self._under_way[key] = future
        # The store is read under the claim and not under the lock, which would stall other keys.
        try:
            entry = self._load(key)
        except BaseException:
            self.release(key)
            raise
        if entry is not None:
            self._remember(entry)
            self.release(key)
        return entry

    def release(self, key: str) -> None:
        """Give up a claim, and wake those who wait for it."""
        with self._lock:
            future = self._under_way.pop(key)
        future.set_result(None)

    def find(self, key: str) -> StepEntry | None:
        """The entry of a step that has ended, for reading only."""
        return self._memory.get(key) or self._load(key)

    def under_way(self, key: str) -> Future[None] | None:
        """The future of the claim on `key`, if there is one."""
        return self._under_way.get(key)

    def put(self, entry: StepEntry, identity_parts: dict[str, str]) -> None:
        """Add an entry. The parts of its code's identity let `explain` say what was edited."""
        if not self._keeps_requests:
            entry = entry._replace(request=None)
        implementation = entry.origin.implementation
        if implementation not in self._described_implementations:
            self._described_implementations.add(implementation)
            description = {"kind": "identity", "key": implementation, "parts": identity_parts}
            self._unwritten.append(description)
        self._unwritten.append(entry.to_json())
        if self.resume != "forbid":
            self._remember(entry)

    def keep(self, value: dict[str, Any]) -> None:
        """Queue another kind of value for the store, to be written with the entries."""
        self._unwritten.append(value)

    def drain(self) -> list[StoredResult]:
        """What has been added since the last call, for the store."""
        values = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
        if self.resume == "forbid" and self._store is not None:
            # Earlier studies rest on the first result for a key, so that stays the one reused.
            first_by_key = {value["key"]: value for value in reversed(values)}
            stored = self._store.find(first_by_key)
            values = [value for key, value in first_by_key.items() if key not in stored]
        return [StoredResult.of(value) for value in values]

    def check_unstored_work(self, attempt: Attempt) -> None:
        """Under resume='require', fail a run that pays for something outside every step."""
        if self.resume == "require":
            attempt.fail(self.missed("work that is in no step"))

    def check_unmetered_call(self, attempt: Attempt) -> None:
        """Called before a model call is sent around the meter. Only a replay objects."""

    def recorded(self, call: KeyedCall, role: AttemptRole) -> StepEntry:
        """In a replay, the entry that answers `call`. If there is none, it ends the run."""
        raise NotImplementedError

    def does_not_fit(self, entry: StepEntry, mismatch: object) -> NoReturn:
        """End a replay that cannot use `entry`. With no `mismatch`, a limit denies it."""
        raise NotImplementedError

    def missed(self, what: str) -> StudyError:
        """The error for something that resume='require' needs and the store lacks."""
        return StudyError(
            f"With resume='require' nothing may be executed, but {what} is not in the store. Run "
            "the study with resume='auto' first, or point it at the store that has it."
        )

    def _load(self, key: str) -> StepEntry | None:
        if self._store is None:
            return None
        stored = self._store.find([key])
        if key not in stored:
            return None
        _, value = stored[key]
        return StepEntry.from_json(value)

    def _remember(self, entry: StepEntry) -> None:
        with self._lock:
            self._memory[entry.key] = entry
            self._memory_bytes += _size(entry)
            while self._memory_bytes > _MAX_MEMORY_BYTES and len(self._memory) > 1:
                _, oldest = self._memory.popitem(last=False)
                self._memory_bytes -= _size(oldest)


def _size(entry: StepEntry) -> int:
    return len(entry.value) + _ENTRY_OVERHEAD_BYTES
