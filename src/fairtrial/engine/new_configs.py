"""Holds back the runs of a config until its price is known.

A run reserves its config's dearest bill so far. A new config has none, and may cost a hundred times
what the others do. If it were given every worker at once, the money would be gone before the first
bill came. So under a budget in dollars:

- A new config's first run, its *probe*, is its only one in flight. Each bill that comes in doubles
  the number that it may have, since the first tasks may have been cheap ones.
- Many new configs may be dear for one reason, such as their model. So at first one probe is in
  flight at a time, and one more for every few configs whose price has been learnt.
- Each probe but one keeps a share of the budget free. While no run costs more than that share,
  probes take spend past the budget by that share at most.

This reads bills as runs finish, which depends on timing. It may therefore decide when a run
starts and what is reserved for it, and never what a phase is told.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from fairtrial.core.outcome import Run
from fairtrial.execution.runner import Job
from fairtrial.metering.spend import SpendTracker

_SHARE_FOR_A_PROBE = Decimal("0.05")
_CONFIGS_FOR_A_FURTHER_PROBE = 4
_BILLS_FOR_A_PRICE = 5
# A crash may have come before the dear part. But a config that always crashes must not stay slow.
_WEIGHT_OF_A_FAILURE = 0.25


@dataclass
class _Bills:
    """What is known of one config's price."""

    count: float = 0.0
    largest: Decimal = Decimal(0)
    in_flight: int = 0


class NewConfigs:
    """Says which runs may start. The configs in `priced` had their price before this command."""

    def __init__(self, priced: Iterable[str], spend: SpendTracker) -> None:
        self._spend = spend
        self._bills: dict[str, _Bills] = defaultdict(_Bills)
        for config in priced:
            self._bills[config].count = _BILLS_FOR_A_PRICE
        self._priced_configs = len(self._bills)
        self._probes: set[str] = set()  # the keys of those in flight

    def largest(self, config: str) -> Decimal:
        """The config's dearest bill, of the runs that a phase has not been told of too."""
        return self._bills[config].largest

    def may_start(self, job: Job) -> bool:
        """Whether enough is known of its config to start it beside the runs in flight."""
        bills = self._bills[job.config_id]
        if bills.count >= _BILLS_FOR_A_PRICE or not self._spend.cap.is_finite():
            return True
        if bills.count >= 1:
            return bills.in_flight < 1 << int(bills.count)
        most_probes = 1 + self._priced_configs // _CONFIGS_FOR_A_FURTHER_PROBE
        if bills.in_flight or len(self._probes) >= most_probes:
            return False
        return self._has_room(Decimal(0), probes=len(self._probes) + 1)

    def leaves_room_for_probes(self, usd: Decimal) -> bool:
        """Whether reserving `usd` leaves free what the probes in flight may need."""
        return self._has_room(usd, probes=len(self._probes))

    def started(self, job: Job) -> None:
        bills = self._bills[job.config_id]
        bills.in_flight += 1
        if bills.count < 1:
            self._probes.add(job.key)

    def ended(self, job: Job) -> None:
        self._bills[job.config_id].in_flight -= 1
        self._probes.discard(job.key)

    def see(self, job: Job, run: Run) -> None:
        """Learn from a run, whether it was executed or found in the store."""
        bills = self._bills[job.config_id]
        was_priced = bills.count >= 1
        bills.count += _WEIGHT_OF_A_FAILURE if run.status in ("crashed", "missing") else 1
        bills.largest = max(bills.largest, run.bill)
        if bills.count >= 1 and not was_priced:
            self._priced_configs += 1

    def _has_room(self, usd: Decimal, *, probes: int) -> bool:
        cap = self._spend.cap
        if probes <= 1 or not cap.is_finite():
            return True
        return self._spend.used + usd + (probes - 1) * _SHARE_FOR_A_PROBE * cap <= cap
