"""The stored steps of one command: those in the store, those in memory, and those under way."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from fairtrial.core.errors import StudyError
from fairtrial.identity import Identity
from fairtrial.metering.context import Attempt
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.implementations import Implementations
from fairtrial.store import Store, StoredResult

Resume = Literal["auto", "require", "forbid"]

_MEMORY, _OVERHEAD = 256_000_000, 2000  # bytes in all, and for an entry besides its value


class StepCache:
    """Safe to share between threads. New entries reach the store through `drain`."""

    def __init__(
        self, store: Store | None, resume: Resume, identify: Callable[..., Identity]
    ) -> None:
        self.resume = resume
        self.implementations = Implementations(identify)
        self._store = store
        self._lock = threading.Lock()
        self._memory: OrderedDict[str, StepEntry] = OrderedDict()
        self._size = 0
        self._under_way: dict[str, Future[None]] = {}
        self._new: deque[dict[str, Any]] = deque()
        self._described: set[str] = set()

    def claim(self, key: str) -> StepEntry | Future[None] | None:
        """The entry, or whoever is making it. With None the caller must, and then `release`."""
        with self._lock:
            if (found := self._memory.get(key) or self._under_way.get(key)) is not None:
                return found
            future = self._under_way[key] = Future[None]()
            future.set_running_or_notify_cancel()  # so that no waiter can cancel it
        try:
            stored = self._store.find([key]).get(key) if self._store else None
        except BaseException:
            self.release(key)
            raise
        if stored is None:
            return None
        self._remember(entry := StepEntry.from_json(stored[1]))
        self.release(key)
        return entry

    def release(self, key: str) -> None:
        with self._lock:
            future = self._under_way.pop(key)
        future.set_result(None)

    def under_way(self, key: str) -> Future[None] | None:
        return self._under_way.get(key)

    def put(self, entry: StepEntry, implementation: str, parts: dict[str, str]) -> None:
        if implementation not in self._described:
            self._described.add(implementation)
            self._new.append({"kind": "identity", "key": implementation, "parts": parts})
        self._new.append(entry.to_json())
        if self.resume != "forbid":
            self._remember(entry)

    def drain(self) -> list[StoredResult]:
        """What has been made since the last call, for the store."""
        new = [self._new.popleft() for _ in range(len(self._new))]
        if self.resume == "forbid" and self._store is not None:
            # Earlier studies rest on the first result for a key, so that stays the one reused.
            new = list({each["key"]: each for each in reversed(new)}.values())
            stored = self._store.find(each["key"] for each in new)
            new = [each for each in new if each["key"] not in stored]
        return [StoredResult.of(each) for each in new]

    def check_unstored_work(self, attempt: Attempt) -> None:
        """Called when a run pays for something outside every step."""
        if self.resume == "require":
            attempt.fail(self.missed("work that is in no step"))

    def missed(self, what: str) -> StudyError:
        return StudyError(
            f"With resume='require' nothing may be executed, but {what} is not in the store. Run "
            "the study with resume='auto' first, or point it at the store that has it."
        )

    def _remember(self, entry: StepEntry) -> None:
        with self._lock:
            self._memory[entry.key] = entry
            self._size += len(entry.value) + _OVERHEAD
            while self._size > _MEMORY and len(self._memory) > 1:
                self._size -= len(self._memory.popitem(last=False)[1].value) + _OVERHEAD
