"""A study's real spend in dollars, from which runs reserve before they pay.

The meter holds one run to its limits; this holds all runs in flight to the study's budget. The
engine opens a run with an estimate of its cost. Before each priced call the run raises that
reservation to what it may then have spent, and the call is not made if the budget has no room.
When the run ends, its reservation is replaced with what it really paid.

Real spend depends on timing, retries and kills. It may therefore stop a study, but must never
enter a decision about configs, which reads the engine's logical ledger.
"""

import threading
from decimal import Decimal

from fairtrial.core.errors import StudyError


class NoRoom(StudyError):
    """A call that may cost `usd` does not fit in the budget beside the runs in flight."""

    def __init__(self, usd: Decimal) -> None:
        super().__init__(f"A call that may cost ${usd:.4f} does not fit in the budget.")
        self.usd = usd

    def __reduce__(self) -> tuple[type, tuple[Decimal]]:
        # A worker process pickles it, and the default would pass the message as `usd`.
        return NoRoom, (self.usd,)


class SpendTracker:
    """`used` is what is paid, plus the reservation of each open run. Runs are named by key."""

    def __init__(self, used: Decimal) -> None:
        self.cap = Decimal("inf")
        self.used = used
        self._reserved: dict[str, Decimal] = {}
        self._raised: dict[str, Decimal] = {}
        self._lock = threading.Lock()

    def open(self, run: str, usd: Decimal, *, force: bool = False) -> bool:
        """Reserve `usd` for a new run. Returns False if it does not fit, unless forced."""
        with self._lock:
            if self.used + usd > self.cap and not force:
                return False
            self._reserved[run] = usd
            self.used += usd
            return True

    def raise_reservation(self, run: str, total: Decimal, *, force: bool = False) -> bool:
        """Raise an open run's reservation to `total`. Returns False if that does not fit.

        `force` is for money that is spent already, and so need not fit.
        """
        with self._lock:
            if run not in self._reserved or total <= self._reserved[run]:
                return True
            increase = total - self._reserved[run]
            if self.used + increase > self.cap and not force:
                return False
            self._reserved[run] = total
            self._raised[run] = total
            self.used += increase
            return True

    def held(self, run: str) -> Decimal:
        """The run's reservation, or 0 if it is not open."""
        return self._reserved.get(run, Decimal(0))

    def close(self, run: str, spend: Decimal) -> None:
        """Replace the run's reservation with what it really paid."""
        with self._lock:
            self.used += spend - self._reserved.pop(run, 0)
            self._raised.pop(run, None)

    def raised(self) -> list[tuple[str, float]]:
        """The open runs whose reservation has grown since the last call, for the journal."""
        with self._lock:
            raised = self._raised
            self._raised = {}
        return [(run, float(usd)) for run, usd in raised.items()]
