"""A study's real spend in dollars, from which runs reserve before they pay.

The meter holds one run to its limits; this holds all runs in flight to the study's budget. The
engine opens a run with an estimate of its cost. Before each priced call the run raises that
reservation to what it may then have spent, and the call is not made if the budget has no room.
When the run ends, its reservation is replaced with what it really paid.

A charge comes after the fact and cannot be refused, so it ends its run if the budget is gone. The
estimates of other runs are not money paid, and a run that is a little dearer than its own must not
be thrown away for them. So they count only if they would take spend well past the budget.

Real spend depends on timing, retries and kills. It may therefore stop a study, but must never
enter a decision about configs, which reads the engine's logical ledger.
"""

import threading
from decimal import Decimal

from fairtrial.core.errors import StudyError

_MOST_OVERBOOKED = Decimal("1.02")  # times the budget


class BudgetGone(BaseException):
    """Ends a run that was abandoned, or that has used up the budget and so has a `NoRoom` fault.

    Like a cancellation it is no `Exception`, since a loop that catches those would go on paying.
    """


class NoRoom(StudyError):
    """A run needs `usd` to go on, which does not fit in the budget beside the runs in flight."""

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
        self._needed: dict[str, Decimal] = {}  # the part of that which is no longer an estimate
        self._raised: dict[str, Decimal] = {}
        self._unreported: set[str] = set()
        self._late = Decimal(0)
        self._lock = threading.Lock()

    def open(self, run: str, usd: Decimal, *, force: bool = False) -> bool:
        """Reserve `usd` for a new run. Returns False if it does not fit, unless forced."""
        with self._lock:
            if self.used + usd > self.cap and not force:
                return False
            self._reserved[run] = usd
            self.used += usd
            return True

    def leave_unreported(self, run: str) -> None:
        """Keep an open run out of `raised`, because its owner journals what it holds."""
        self._unreported.add(run)

    def raise_reservation(self, run: str, total: Decimal, *, force: bool = False) -> bool:
        """Raise an open run's reservation to `total`. Returns False if that does not fit.

        `force` is for money that is spent already. The reservation is then raised in any case, and
        False means that the budget is gone.
        """
        with self._lock:
            if run not in self._reserved:
                return True
            increase = total - self._reserved[run]
            if increase <= 0:
                self._needed[run] = total
                return True
            if self.used + increase > self.cap and not force:
                return False
            self._reserved[run] = total
            self._needed[run] = total
            if run not in self._unreported:
                self._raised[run] = total
            self.used += increase
            return not self._is_gone()

    def held(self, run: str) -> Decimal:
        """The run's reservation, or 0 if it is not open."""
        return self._reserved.get(run, Decimal(0))

    def close(self, run: str, spend: Decimal) -> None:
        """Replace the run's reservation with what it really paid."""
        with self._lock:
            self.used += spend - self._reserved.pop(run, 0)
            self._needed.pop(run, None)
            self._raised.pop(run, None)
            self._unreported.discard(run)

    def raised(self) -> list[tuple[str, float]]:
        """The open runs whose reservation has grown since the last call, for the journal."""
        with self._lock:
            raised = self._raised
            self._raised = {}
        return [(run, float(usd)) for run, usd in raised.items()]

    def add_late(self, usd: Decimal) -> None:
        """Count what an abandoned attempt has paid beyond what its run was charged."""
        with self._lock:
            self.used += usd
            self._late += usd

    def late(self) -> float:
        """The dollars that `add_late` has counted since the last call, for the journal."""
        with self._lock:
            late = self._late
            self._late = Decimal(0)
        return float(late)

    def _is_gone(self) -> bool:
        if self.used <= self.cap:
            return False
        estimates = sum(self._reserved.values()) - sum(self._needed.values())
        return self.used - estimates > self.cap or self.used > self.cap * _MOST_OVERBOOKED
