"""The race at one moment: what each config is worth, which one leads, and which could still win."""

from functools import cached_property

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.records.search import Estimate
from fairtrial.search.policies.race.estimates import baseline_metrics, estimate
from fairtrial.search.policies.race.references import References
from fairtrial.search.policies.race.results import BASELINE, Results
from fairtrial.search.policies.race.worth import Valuation, Valuer
from fairtrial.search.policies.seam import ProofPower

# A config that could not be worth this much is neither picked nor given more tasks.
_LEAST_SAVING = 0.002
_LEAST_RISE_IN_QUALITY = 0.0001

_HALF_TRUSTED_TASKS = 40  # on which a config is ranked by half of its worth
_OPTIMISM = 1.4  # standard deviations
_WITHIN_REACH = 0.8  # of the highest worth, which is likely to be too high
_LEAST_PROMISE = 0.02  # of the highest worth


class Snapshot:
    """Everything that a round is decided from. Its arrays are by row."""

    def __init__(
        self, results: Results, references: References, power: ProofPower, proof_units: int
    ) -> None:
        self._results = results
        self._references = references
        self._minimizes = results.problem.goal.minimize is not None
        self.least_worth = _LEAST_SAVING if self._minimizes else _LEAST_RISE_IN_QUALITY
        self.tasks = results.tasks_done
        self.estimates = estimate(results, references)
        self.valuer = Valuer(
            results.problem.goal,
            power,
            proof_units,
            results.metric_names,
            baseline_metrics(results),
        )
        self.worth = self.valuer.cautious(self.estimates).worth
        self.worth[BASELINE] = 0
        # Far more configs have run a few tasks than many, so the luckiest of those is luckier.
        self.merit = self.worth * self.tasks / (self.tasks + _HALF_TRUSTED_TASKS)
        ranked = np.lexsort([-self.estimates.change[:, 0].round(9), -self.merit])
        self.ranked = ranked[(ranked != BASELINE) & (self.tasks[ranked] > 0)]
        self.leader = int(self.ranked[0]) if len(self.ranked) else None

    def promise(self) -> Floats:
        """For each config, how much its next batch might gain. It is 0 for one that needs none."""
        if self.leader is None:
            return np.zeros(len(self.worth))
        highest_worth = self.worth[self.ranked].max()
        at_best = self.valuer.if_runs_showed(self.estimates, _OPTIMISM)
        # What a config has in common with its reference has been paid for already.
        promise = (at_best - _WITHIN_REACH * highest_worth) * (1 - self._references.similarity)
        if self._minimizes:
            # But a near-copy that is cheaper must catch up with its reference to be picked.
            share = self.estimates.share[:, 0]
            further_saving = (share[self._references.rows] - share) * self._expected.chance
            lead = at_best - self.worth[self.leader]
            promise = np.maximum(promise, np.minimum(further_saving, lead))
        promise[promise < max(_LEAST_PROMISE * highest_worth, self.least_worth)] = 0
        promise[self.tasks == 0] = 0
        promise[BASELINE] = 0
        if self._leader_is_in_doubt(at_best[self.leader]):
            promise[self.leader] = np.inf
        else:
            promise[self.leader] = 0
        return np.asarray(promise.round(9))

    def estimates_of(self, rows: list[int]) -> list[Estimate]:
        """The baseline's estimate, and then those of these rows."""
        return [self._estimate(row) for row in (BASELINE, *rows)]

    def _leader_is_in_doubt(self, at_best: float) -> bool:
        """Whether more tasks could show it to be worth much less than it might be."""
        assert self.leader is not None
        if at_best < self.least_worth:
            return False
        if self.tasks[self.leader] < _HALF_TRUSTED_TASKS:
            return True
        at_worst = self.valuer.if_runs_showed(self.estimates, -_OPTIMISM)[self.leader]
        return bool(at_worst < _WITHIN_REACH * at_best)

    @cached_property
    def _expected(self) -> Valuation:
        return self.valuer.expected(self.estimates)

    def _estimate(self, row: int) -> Estimate:
        config = self._results.configs[row]
        if row == BASELINE:
            return config.tally.estimate(config.entrant, tasks=int(self.tasks[row]))
        return config.tally.estimate(
            config.entrant,
            tasks=int(self.tasks[row]),
            change=float(self.estimates.change[row, 0]),
            change_sd=float(self.estimates.change_sd[row, 0]),
            worth=float(self.worth[row]),
            chance=float(self._expected.chance[row]),
            share_chance=float(self._expected.share_chance[row]),
        )
