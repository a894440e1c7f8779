"""A guess at how a candidate differs from the baseline, from which a proof can be simulated."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from pydantic import Field

from fairtrial.core.arrays import Floats
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record

_POPULATION = 8192  # equally likely units, from which a simulation draws
_LARGEST_IN_SEARCH = 0.99  # the quantile of about the largest of a hundred search runs
_SAME_SCORE = 1e-9


class BoundRule(Protocol):
    """A method's rule for the most that one run counts for: see `Method.bound`."""

    def __call__(self, *, largest: float, limit: float | None) -> float: ...


class CappedSavings(NamedTuple):
    """Equally likely savings on one unit, with the bound at which each arm's runs were capped."""

    by_unit: Floats
    baseline_bound: float
    candidate_bound: float


class ScoreScenario(Record):
    """How often the arms disagree on one score, and by how much. Neither is better on average."""

    disagreement: float = Field(default=0.1, ge=0, le=1)
    gaps: tuple[float, ...] = Field(default=(1.0,), min_length=1)

    @classmethod
    def from_gaps(cls, gaps: Sequence[float]) -> Self:
        """From the absolute difference in each pair. With no pairs it is the default."""
        if not gaps:
            return cls()
        disagreements = tuple(gap for gap in gaps if gap > _SAME_SCORE)
        # A short run of agreement does not show that the two never disagree.
        disagreement = (len(disagreements) + 0.5) / (len(gaps) + 1)
        return cls(disagreement=disagreement, gaps=disagreements or (1.0,))


class Scenario(Record):
    """By default a candidate that is equally good, disagrees on a tenth, and is 30% cheaper.

    A disagreement changes quality by one of `gaps`, up or down, so that the mean change is
    `shift`. The baseline's metric on a unit is one of `baseline_metrics`, or else log-normal with
    mean 1 and `spread` as its sigma. The candidate's is the matching one of `candidate_metrics`,
    or else the baseline's times log-normal `noise`; either way it is scaled to save `saving` of
    the mean. A bound that is not given follows from the largest value that a search would see.
    A further score that is not in `scores` has the default `ScoreScenario`.
    """

    disagreement: float = Field(default=0.1, ge=0, le=1)
    shift: float = Field(default=0.0, ge=-1, le=1)
    gaps: tuple[float, ...] = Field(default=(1.0,), min_length=1)
    saving: float = Field(default=0.3, le=1)
    spread: float = Field(default=0.5, ge=0)
    noise: float = Field(default=0.25, ge=0)
    baseline_metrics: tuple[float, ...] = ()
    candidate_metrics: tuple[float, ...] = ()
    baseline_bound: float | None = None
    candidate_bound: float | None = None
    scores: dict[str, ScoreScenario] = {}  # noqa: RUF012

    @classmethod
    def from_runs(
        cls, pairs: Iterable[tuple[Run, Run]], metric: str | None, scores: Iterable[str] = ()
    ) -> Self:
        """Supposes an equally good candidate that disagrees and saves as it did in `pairs`.

        Each pair is the baseline's and the candidate's run on one task. Whatever the pairs leave
        unknown keeps its default.
        """
        quality_gaps = []
        score_gaps: dict[str, list[float]] = {score: [] for score in scores}
        baseline_metrics = []
        candidate_metrics = []
        for baseline, candidate in pairs:
            if baseline.quality is None or candidate.quality is None:
                continue
            quality_gaps.append(abs(candidate.quality - baseline.quality))
            for score, gaps in score_gaps.items():
                baseline_score = _further_score(baseline, score)
                candidate_score = _further_score(candidate, score)
                if baseline_score is not None and candidate_score is not None:
                    gaps.append(abs(candidate_score - baseline_score))
            if metric is not None and metric in baseline.metrics and metric in candidate.metrics:
                baseline_metrics.append(baseline.metrics[metric])
                candidate_metrics.append(candidate.metrics[metric])

        quality = ScoreScenario.from_gaps(quality_gaps)
        fields: dict[str, object] = {
            "disagreement": quality.disagreement,
            "gaps": quality.gaps,
            "scores": {score: ScoreScenario.from_gaps(gaps) for score, gaps in score_gaps.items()},
        }
        if baseline_metrics:
            fields["baseline_metrics"] = baseline_metrics
            fields["candidate_metrics"] = candidate_metrics
            fields["saving"] = 0.0
            if any(baseline_metrics):
                fields["saving"] = 1 - sum(candidate_metrics) / sum(baseline_metrics)
        return cls.model_validate(fields)

    def quality_changes(self) -> Floats:
        """Gives equally likely changes in a unit's quality."""
        gaps = np.sort(self.gaps)
        net_win_rate = self.shift / float(gaps.mean())
        disagreement = max(self.disagreement, abs(net_win_rate))
        wins = round(_POPULATION * min((disagreement + net_win_rate) / 2, 1))
        losses = min(round(_POPULATION * (disagreement - net_win_rate) / 2), _POPULATION - wins)
        ties = _POPULATION - wins - losses
        return np.concatenate(
            [_evenly_spaced(gaps, wins), -_evenly_spaced(gaps, losses), np.zeros(ties)]
        )

    def score_changes(self, score: str) -> Floats:
        """Gives equally likely changes in one of a unit's further scores."""
        supposed = self.scores.get(score, ScoreScenario())
        return Scenario(disagreement=supposed.disagreement, gaps=supposed.gaps).quality_changes()

    def savings(self, rng: np.random.Generator, bound: BoundRule) -> CappedSavings:
        """Gives equally likely savings on a unit's metric, with runs capped by the rule `bound`."""
        if self.baseline_metrics:
            baseline = np.array(self.baseline_metrics)
        else:
            baseline = rng.lognormal(-(self.spread**2) / 2, self.spread, _POPULATION)
        if len(self.candidate_metrics) == len(baseline):
            candidate = np.array(self.candidate_metrics)
        else:
            baseline = np.tile(baseline, math.ceil(_POPULATION / len(baseline)))
            candidate = baseline * rng.lognormal(0, self.noise, len(baseline))
        if candidate.any():
            candidate *= (1 - self.saving) * baseline.mean() / candidate.mean()

        baseline_bound = bound(
            largest=_largest_in_search(baseline, recorded=bool(self.baseline_metrics)),
            limit=self.baseline_bound,
        )
        candidate_bound = bound(
            largest=_largest_in_search(candidate, recorded=bool(self.candidate_metrics)),
            limit=self.candidate_bound,
        )
        by_unit = np.minimum(baseline, baseline_bound) - np.minimum(candidate, candidate_bound)
        return CappedSavings(by_unit, baseline_bound, candidate_bound)


def _further_score(run: Run, score: str) -> float | None:
    """A score of a run that has a quality. A failed run has 0 on every score."""
    if run.status != "completed":
        return 0.0
    return run.scores.get(score)


def _evenly_spaced(sorted_values: Floats, count: int) -> Floats:
    """Takes `count` of the values, at evenly spaced quantiles."""
    positions = (np.arange(count) + 0.5) * len(sorted_values) / count
    return sorted_values[positions.astype(np.intp)]


def _largest_in_search(values: Floats, *, recorded: bool) -> float:
    if recorded:
        return float(values.max())
    return float(np.quantile(values, _LARGEST_IN_SEARCH))
