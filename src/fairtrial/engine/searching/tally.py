"""What a search's runs show of each config besides its scores: errors, and limits that held."""

from fairtrial.core.goal import Goal
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import Run
from fairtrial.core.records.search import Estimate
from fairtrial.engine.ledger import Ledger
from fairtrial.execution.runner import Job
from fairtrial.store.events import Bill


class ConfigTally:
    """Sees every run of a search."""

    def __init__(self, goal: Goal) -> None:
        self._metric = goal.metric or ""
        self._working: set[str] = set()
        self.broken: dict[str, str] = {}  # configs that completed no run, with the last error
        self._untraced: set[str] = set()  # configs whose limits do not see all of the metric
        self._unreserved: set[str] = set()  # or see some of it only after the fact

    def see(self, job: Job, run: Run) -> None:
        config = job.config_id
        if run.error is None or run.status == "stopped":
            self._working.add(config)
            self.broken.pop(config, None)
        elif config not in self._working:
            self.broken[config] = run.error
        if job.limits and not run.is_traced(self._metric):
            self._untraced.add(config)
        if job.limits and not run.is_reserved(self._metric):
            self._unreserved.add(config)

    def bill(self, estimate: Estimate, limits: Limits | None, ledger: Ledger) -> Bill:
        """What a run of the config costs, and the limit on the goal's metric if one has held."""
        limit = None
        if limits is not None and estimate.id not in self._untraced:
            limit = limits.enforced(self._metric)
        if limit is not None and estimate.largest.get(self._metric, 0) > limit:
            limit = None
        return Bill(
            mean=float(ledger.mean(estimate.id) or 0),
            largest=float(ledger.largest(estimate.id) or 0),
            limit=limit,
            holds=limit is not None and estimate.id not in self._unreserved,
        )
