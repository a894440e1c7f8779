"""The effects in a proof that is under way, and how much longer it is likely to take.

These are plain means with a normal approximation. They go to the progress display and size the runs
that idle workers make ahead. No verdict, and no decision to stop, may read them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist, fmean

from fairtrial.core.goal import Goal
from fairtrial.core.records.evidence import Observation

_EXTRA_Z = 1.3  # a test that may stop at any time needs about this much more than a fixed one
_LEAST_QUALITY_VARIANCE = 0.04  # since the first units often all tie
_MOST_GROWTH = 3  # times the units so far, since few of them predict a length badly


@dataclass
class _Moments:
    """Sums over units of one value."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def variance(self) -> float:
        return max(self.squares / self.count - self.mean**2, 0.0)


class InterimEffects:
    """Takes the runs of each unit in turn. A unit counts where both arms have a value."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self.metric = goal.metric
        self.units = 0
        self._quality_gain = _Moments()
        self._saving = _Moments()
        self._baseline_metric = 0.0  # the sum over the units in `_saving`

    def add(self, runs: Iterable[Observation]) -> None:
        self.units += 1
        qualities: dict[str, list[float]] = {"baseline": [], "candidate": []}
        metrics: dict[str, list[float]] = {"baseline": [], "candidate": []}
        for run in runs:
            if run.condition not in qualities:
                continue
            if run.quality is not None:
                qualities[run.condition].append(run.quality)
            if self.metric in run.metrics:
                metrics[run.condition].append(run.metrics[self.metric])
        if all(qualities.values()):
            self._quality_gain.add(fmean(qualities["candidate"]) - fmean(qualities["baseline"]))
        if all(metrics.values()):
            self._saving.add(fmean(metrics["baseline"]) - fmean(metrics["candidate"]))
            self._baseline_metric += fmean(metrics["baseline"])

    @property
    def quality_change(self) -> float | None:
        """The candidate's mean quality less the baseline's."""
        return self._quality_gain.mean if self._quality_gain.count else None

    @property
    def metric_change(self) -> float | None:
        """The change in the goal's metric, as a share of the baseline's."""
        return -self._saving.total / self._baseline_metric if self._baseline_metric else None

    def likely_length(self) -> float:
        """How many units the proof may be expected to take in all, on the cautious side."""
        goal = self._goal
        claims = []  # the mean and the variance of what each claim says is above 0
        if self._quality_gain.count:
            variance = max(self._quality_gain.variance, _LEAST_QUALITY_VARIANCE)
            claims.append((self._quality_gain.mean + goal.margin, variance))
        if goal.minimize and self._saving.count:
            claims.append((self._saving.mean, self._saving.variance))

        z = _EXTRA_Z - NormalDist().inv_cdf(goal.alpha)
        refuting = [z * z * variance / mean**2 for mean, variance in claims if mean < 0]
        proving = [z * z * variance / mean**2 if mean else math.inf for mean, variance in claims]
        # One refuted claim ends a proof, and a pass waits for the slowest.
        length = min(refuting) if refuting else max(proving, default=math.inf)
        return min(length, _MOST_GROWTH * self.units)
