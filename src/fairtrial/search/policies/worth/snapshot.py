"""The configs at one moment of a search, with the posterior and the value of each."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.records.search import BatchForecast, Estimate
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.observations import METRIC, Observations
from fairtrial.search.policies.worth.pool import CandidatePool
from fairtrial.search.policies.worth.posterior import fit_posterior
from fairtrial.search.policies.worth.scores import score_chances
from fairtrial.search.policies.worth.value import value_configs

_MAX_MODELLED = 200  # tried configs in the Gaussian process, whose time is cubic in them
_SOURCE_WEIGHT = 0.01  # the correlation added for a shared expert, and again for a shared rank
_GUARDRAIL_MIN_SD = 0.02  # of the log of a guarded metric's mean, however many runs it has
_THREAD_POOLS = ThreadpoolController()


class Snapshot:
    """Everything that a round is decided from.

    An index into its arrays is an index into `configs`: the baseline, then the other tried configs,
    whose results are in `histories`, and then those that wait in the pool.
    """

    def __init__(
        self,
        observations: Observations,
        pool: CandidatePool,
        power: ProofPower,
        *,
        proof_units: int,
        include_waiting: bool,
    ) -> None:
        self.observations = observations
        self.rows = _modelled_rows(observations.levels)
        self.tried = len(self.rows)
        rows: list[int] = self.rows.tolist()
        self.histories = [observations.histories[row] for row in rows]
        self.configs = [pool.entered[row] for row in rows]
        if include_waiting:
            self.configs.extend(pool.waiting.values())
        self.points = np.array([config.point for config in self.configs])
        self._kernel = pool.kernel
        self._kernel_matrix = pool.kernel.correlation(self.points, self.points[: self.tried])

        # On matrices this small, BLAS threads only fight the workers for the cores.
        with _THREAD_POOLS.limit(limits=1, user_api="blas"):
            self.posterior = fit_posterior(
                observations, self.rows, self._kernel_matrix, self._same_source()
            )
            self.valuation = value_configs(
                self.posterior,
                observations.problem.goal,
                power,
                proof_units=proof_units,
                baseline_metric=float(observations.baseline_means[METRIC]),
                guardrail_chance=self._guardrail_chance(),
                scores=score_chances(
                    self.histories,
                    observations.problem.goal,
                    power,
                    proof_units=proof_units,
                    untried=len(self.configs) - self.tried,
                ),
            )

    def correlation_with(self, index: int) -> Floats:
        """The kernel between every config and one of them."""
        if index < self.tried:
            return self._kernel_matrix[:, index]
        return self._kernel.correlation(self.points, self.points[[index]])[:, 0]

    def standings(self, limit: int | None = None) -> list[Estimate]:
        """The baseline, then up to `limit` of the candidates that have a result, best first."""
        # Rounded, so that the last digits, in which processors differ, decide nothing.
        worth = self.valuation.worth[: self.tried].round(9)
        change = self.posterior.change[: self.tried].round(9)
        ranked = [
            index
            for index in np.lexsort([-change, -worth]).tolist()
            if index > 0 and self.histories[index].tally.counts["quality"]
        ]
        return [self._estimate(index) for index in (0, *ranked[:limit])]

    def forecast(self, index: int, paid_share: float) -> BatchForecast:
        """What is expected of a config before its next batch runs."""
        return BatchForecast(
            change=float(self.posterior.change[index]),
            change_doubt=self._change_sd[index],
            metric_share=float(self.posterior.metric_share[index]),
            paid_share=paid_share,
            worth=float(self.valuation.worth[index]),
        )

    @cached_property
    def _change_sd(self) -> list[float]:
        return list(np.sqrt(self.posterior.quality.variance_from(0)).tolist())

    def _estimate(self, index: int) -> Estimate:
        history = self.histories[index]
        return history.tally.estimate(
            history.entrant,
            tasks=history.tasks_done,
            change=float(self.posterior.change[index]),
            change_sd=self._change_sd[index],
            worth=float(self.valuation.worth[index]),
            chance=float(self.valuation.chance[index]) if index > 0 else 0.0,
        )

    def _same_source(self) -> Floats:
        """The term by which an expert's record so far bears on its other suggestions."""
        experts = np.array([config.expert_code for config in self.configs])
        ranks = np.array([config.rank_code for config in self.configs])
        same_expert = experts[:, None] == experts[: self.tried]
        same_rank = ranks[:, None] == ranks[: self.tried]
        return np.asarray(_SOURCE_WEIGHT * np.add(same_expert, same_rank, dtype=np.float64))

    def _guardrail_chance(self) -> Floats:
        """The chance that each tried config keeps every guardrail, judged by its own means."""
        chance = np.ones(self.tried)
        baseline = self.observations.baseline.tally
        for metric, rise in self.observations.problem.goal.guardrails.items():
            allowed = (1 + rise) * baseline.sums[metric] / max(baseline.counts[metric], 1)
            reported = np.array([history.tally.counts[metric] for history in self.histories])
            counts = np.maximum(reported, 1)
            means = np.array([history.tally.sums[metric] for history in self.histories]) / counts
            log_headroom = np.log((allowed + 1e-12) / (means.clip(0) + 1e-12))
            # One run's log is taken to have a standard deviation of a half.
            log_sd = _GUARDRAIL_MIN_SD + counts**-0.5 / 2
            chance *= ndtr(log_headroom / log_sd)
            chance[reported == 0] = 0
        return chance


def _modelled_rows(levels: Ints) -> Ints:
    """The baseline, and the candidates that have completed the most tasks.

    Among equals the latest are kept, since experts suggest near the current leaders.
    """
    latest_first = np.flatnonzero(levels[1:] >= 0)[::-1] + 1
    deepest_first = latest_first[np.argsort(-levels[latest_first], kind="stable")]
    return np.concatenate([[0], np.sort(deepest_first[: _MAX_MODELLED - 1])]).astype(np.intp)
