"""The logical ledger: what a phase would have spent had its runs been made one by one, in order.

Real spend depends on accidents: a killed run is paid for again, a stored one is free, and which of
two configs computes a shared step depends on the workers. Decisions must not, so they read this
ledger and never real spend. It charges each run its recorded bill when the run is told, whether or
not it was executed, and charges a shared step to the first run in that order that used it. The
ledger is thus a function of the runs alone, and `verify` adds it up again from the record.
"""

from collections import Counter, defaultdict
from decimal import Decimal

from fairtrial.core.budget import Amount, exact
from fairtrial.core.outcome import Run
from fairtrial.core.records.offers import Offer
from fairtrial.search.trials import TrialResult


class Ledger:
    """The total so far, and what a run of each config costs."""

    def __init__(self) -> None:
        self.total = Amount()
        self._charged_steps: set[str] = set()
        self._billed: dict[str, Decimal] = defaultdict(Decimal)  # by config, like the next two
        self._runs: Counter[str] = Counter()
        self._largest: dict[str, Decimal] = {}
        self._largest_of_all: Decimal | None = None

    def charge(self, config: str, run: Run) -> TrialResult:
        """Count a run, and return what a search is to be told of it."""
        bill = run.bill
        paid = bill - self._charged_before(run)
        self.total += Amount(paid, 1)
        if run.status != "missing":
            self._billed[config] += bill
            self._runs[config] += 1
        # A crash may have come before the dear part, so it says little of what to reserve.
        if run.status in ("completed", "stopped", "unscored"):
            self.expect(config, bill)
        return _trial_result(run, paid)

    def preview(self, run: Run) -> TrialResult:
        """About what `charge` would return, without counting the run."""
        steps = (*run.steps, *run.scorer_steps)
        charged = sum(exact(step.own_usd) for step in steps if step.key in self._charged_steps)
        return _trial_result(run, run.bill - charged)

    def charge_experts(self, offer: Offer) -> None:
        self.total += Amount(sum((exact(advice.cost_usd) for advice in offer.advice), Decimal(0)))

    def expect(self, config: str, bill: Decimal) -> None:
        """Note that a run of `config` can cost this much."""
        self._largest[config] = max(bill, self._largest.get(config, bill))
        self._largest_of_all = max(bill, self._largest_of_all or bill)

    def largest(self, config: str) -> Decimal | None:
        """What to reserve for a run: the config's dearest so far, or for a new one, anyone's."""
        return self._largest.get(config, self._largest_of_all)

    @property
    def priced_configs(self) -> list[str]:
        """The configs that have a bill of their own."""
        return list(self._largest)

    def mean(self, config: str) -> Decimal | None:
        """The mean bill of the config's runs, with no step shared."""
        if not self._runs[config]:
            return None
        return self._billed[config] / self._runs[config]

    def _charged_before(self, run: Run) -> Decimal:
        """The part of a run's bill that is for steps which an earlier run was charged for."""
        charged = Decimal(0)
        for step in (*run.steps, *run.scorer_steps):
            if step.own_usd and step.state in ("ran", "reused"):
                if step.key in self._charged_steps:
                    charged += exact(step.own_usd)
                self._charged_steps.add(step.key)
        return charged


def _trial_result(run: Run, paid: Decimal) -> TrialResult:
    return TrialResult(
        run.quality,
        run.metrics,
        bill=run.charged_usd,
        paid=float(paid),
        scores=run.scores,
        failed=run.status in ("crashed", "stopped"),
    )
