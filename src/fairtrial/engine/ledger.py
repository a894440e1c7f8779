"""The logical ledger: spend as if the runs had been made one by one, in the order asked."""

from decimal import Decimal

from fairtrial.core.budget import Amount, exact
from fairtrial.core.outcome import Run
from fairtrial.core.records.offers import Offer
from fairtrial.search.trials import TrialResult
from fairtrial.store.events import Bill


class Ledger:
    """Decisions read this and never real spend, which kills, retries and workers all move."""

    def __init__(self) -> None:
        self.total = Amount()
        self._largest: dict[str, Decimal] = {}
        self._largest_of_all: Decimal | None = None
        self._steps: set[str] = set()
        self._sums: dict[str, tuple[Decimal, int]] = {}

    def charge(self, config: str, run: Run) -> TrialResult:
        """Count a run, and say what search is to be told of it."""
        bill = run.bill
        paid = bill - self._paid_before(run)
        self.total += Amount(paid, 1)
        if run.status != "missing":
            total, count = self._sums.get(config, (Decimal(0), 0))
            self._sums[config] = (total + bill, count + 1)
        if run.status in ("completed", "stopped", "unscored"):
            self.expect(config, bill)
        return TrialResult(run.quality, run.metrics, run.charged_usd, float(paid))

    def consulted(self, offer: Offer) -> None:
        self.total += Amount(sum((exact(each.cost_usd) for each in offer.advice), Decimal(0)))

    def _paid_before(self, run: Run) -> Decimal:
        """A step is charged to its first asker, whichever run really computed it."""
        paid = Decimal(0)
        for step in (*run.steps, *run.scorer_steps):
            if step.own_usd and step.state in ("ran", "reused"):
                if step.key in self._steps:
                    paid += exact(step.own_usd)
                self._steps.add(step.key)
        return paid

    def expect(self, config: str, bill: Decimal) -> None:
        """Note that a run of `config` can cost this much."""
        self._largest[config] = max(bill, self._largest.get(config, bill))
        self._largest_of_all = max(bill, self._largest_of_all or bill)

    def largest(self, config: str) -> Decimal | None:
        """What to reserve for a run: the config's dearest so far, or for a newcomer, anyone's."""
        return self._largest.get(config, self._largest_of_all)

    def bill(self, config: str) -> Bill:
        mean, largest = self.mean(config) or 0, self.largest(config) or 0
        return Bill(mean=float(mean), largest=float(largest))

    def mean(self, config: str) -> Decimal | None:
        total, count = self._sums.get(config, (Decimal(0), 0))
        return total / count if count else None
