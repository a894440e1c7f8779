"""A guess at how a candidate differs from the baseline, from which a proof can be simulated."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import Field

from fairtrial.core.arrays import Floats
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.proof.units import Pair, Reading

_POPULATION = 8192
_TOP_OF_SEARCH = 0.99  # about the largest of a hundred search runs


class Scenario(Record):
    """By default: equally good, disagreeing on a tenth of the units, and 30% cheaper.

    A disagreement changes quality by one of `gaps`, up or down, so that the mean change is
    `shift`. The baseline's metric on a unit is one of `baseline_metrics`, or else log-normal with
    mean 1 and `spread` as its sigma. The candidate's is the matching one of `candidate_metrics`,
    or else the baseline's times log-normal `noise`; either way it is scaled to save `saving` of
    the mean. A bound that is not given is twice the largest value that a search would see.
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

    @classmethod
    def from_pairs(
        cls,
        pairs: Iterable[Pair],
        *,
        baseline_bound: float | None = None,
        candidate_bound: float | None = None,
    ) -> Self:
        """An equally good candidate that disagrees and saves as in `pairs`, one for each unit.

        Whatever the pairs leave unknown keeps its default.
        """
        changes, metrics = [], []
        for old, new, _ in pairs:
            if old.quality is not None and new.quality is not None:
                changes.append(abs(new.quality - old.quality))
                if old.metric is not None and new.metric is not None:
                    metrics.append((old.metric, new.metric))
        known: dict[str, object] = {}
        if changes:
            gaps = [change for change in changes if change > 1e-9]
            # A short run of agreement does not show that the two never disagree.
            known["disagreement"] = (len(gaps) + 0.5) / (len(changes) + 1)
            known["gaps"] = gaps or [1.0]
        if metrics:
            baseline, candidate = zip(*metrics, strict=True)
            known["baseline_metrics"], known["candidate_metrics"] = baseline, candidate
            known["saving"] = 1 - sum(candidate) / sum(baseline) if any(baseline) else 0.0
        bounds = {"baseline_bound": baseline_bound, "candidate_bound": candidate_bound}
        return cls.model_validate(known | bounds)

    @classmethod
    def from_runs(cls, pairs: Iterable[tuple[Run, Run]], metric: str | None) -> Self:
        """The same, from a run of the baseline and one of the candidate on each task."""

        def reading(run: Run) -> Reading:
            return Reading(run.quality, run.metrics.get(metric or ""))

        return cls.from_pairs(Pair(reading(old), reading(new)) for old, new in pairs)

    def quality_changes(self) -> Floats:
        """Equally likely changes in a unit's quality."""
        gaps = np.sort(self.gaps)
        lean = self.shift / float(gaps.mean())
        disagreement = max(self.disagreement, abs(lean))
        up = round(_POPULATION * min((disagreement + lean) / 2, 1))
        down = min(round(_POPULATION * (disagreement - lean) / 2), _POPULATION - up)
        ups, downs = (gaps[((np.arange(n) + 0.5) * len(gaps) / n).astype(int)] for n in (up, down))
        return np.concatenate([ups, -downs, np.zeros(_POPULATION - up - down)])

    def savings(self, rng: np.random.Generator) -> tuple[Floats, float, float]:
        """Equally likely savings on a unit's capped metric, then each arm's bound."""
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
        old = _bound(self.baseline_bound, baseline, bool(self.baseline_metrics))
        new = _bound(self.candidate_bound, candidate, bool(self.candidate_metrics))
        return np.minimum(baseline, old) - np.minimum(candidate, new), old, new


def _bound(given: float | None, values: Floats, recorded: bool) -> float:
    if given is not None:
        return given
    return 2 * float(values.max() if recorded else np.quantile(values, _TOP_OF_SEARCH))
