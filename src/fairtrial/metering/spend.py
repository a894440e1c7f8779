"""A study's real dollars, which runs and their calls reserve from before they spend."""

import threading
from decimal import Decimal

from fairtrial.core.errors import StudyError


class NoRoom(StudyError):
    """A call that may cost `usd` does not fit in the budget beside the runs in flight."""

    def __init__(self, usd: Decimal) -> None:
        super().__init__(f"A call that may cost ${usd:.4f} does not fit in the budget.")
        self.usd = usd

    def __reduce__(self) -> tuple[type, tuple[Decimal]]:
        return NoRoom, (self.usd,)


class SpendTracker:
    """`used` is what is paid, plus the most that each open run is known to need."""

    def __init__(self, used: Decimal) -> None:
        self.cap = Decimal("inf")
        self.used = used
        self._held: dict[str, Decimal] = {}
        self._raised: dict[str, Decimal] = {}
        self._lock = threading.Lock()

    def open(self, run: str, usd: Decimal, *, force: bool = False) -> bool:
        with self._lock:
            if self.used + usd > self.cap and not force:
                return False
            self._held[run] = usd
            self.used += usd
            return True

    def cover(self, run: str, total: Decimal, *, force: bool = False) -> bool:
        """Hold `total` for an open run. With `force` it is already spent, so it need not fit."""
        with self._lock:
            if (more := total - self._held.get(run, total)) > 0:
                if self.used + more > self.cap and not force:
                    return False
                self._held[run] = self._raised[run] = total
                self.used += more
            return True

    def held(self, run: str) -> Decimal:
        return self._held.get(run, Decimal(0))

    def close(self, run: str, spend: Decimal) -> None:
        with self._lock:
            self.used += spend - self._held.pop(run, 0)
            self._raised.pop(run, None)

    def raised(self) -> list[tuple[str, float]]:
        """The open runs whose reservation has grown since the last call."""
        with self._lock:
            raised, self._raised = self._raised, {}
        return [(run, float(usd)) for run, usd in raised.items()]
