"""Running totals of one config's results, from which any policy can report an `Estimate`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from fairtrial.core.records.offers import Entrant
from fairtrial.core.records.search import Estimate
from fairtrial.search.trials import TrialResult

_Z_95 = 1.96  # standard deviations on each side of a 95% normal interval


class Tally:
    """The count, sum, sum of squares and maximum of "quality" and of each metric, by name.

    A run without a quality is missing, and none of its metrics count. Further scores are kept
    apart, since one may share its name with a metric.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.largest: dict[str, float] = {}
        self._squares: defaultdict[str, float] = defaultdict(float)
        self._score_counts: Counter[str] = Counter()
        self._score_sums: defaultdict[str, float] = defaultdict(float)
        self._failed_runs = 0

    def add(self, results: Iterable[TrialResult]) -> None:
        """Count the results of some more runs."""
        columns: defaultdict[str, list[float]] = defaultdict(list)
        for result in results:
            if result.quality is None:
                continue
            columns["quality"].append(result.quality)
            self._add_scores(result)
            for name, value in result.metrics.items():
                if name != "quality":
                    columns[name].append(value)
        for name, values in columns.items():
            self.counts[name] += len(values)
            self.sums[name] += math.fsum(values)
            self._squares[name] += math.fsum(value * value for value in values)
            self.largest[name] = max(*values, self.largest.get(name, 0.0))

    def estimate(
        self,
        entrant: Entrant,
        *,
        tasks: int,
        change: float = 0.0,
        change_sd: float = 0.0,
        worth: float = 0.0,
        chance: float = 0.0,
        share_chance: float = 0.0,
    ) -> Estimate:
        """The config's own means over `tasks` tasks, beside what a policy has inferred of it."""
        means = {name: self.sums[name] / count for name, count in sorted(self.counts.items())}
        half_width = _Z_95 * change_sd
        intervals = {"change": (change - half_width, change + half_width)}
        for name, mean in means.items():
            intervals[name] = self._interval(name, mean, tasks)
        quality = means.pop("quality", None)
        return Estimate(
            id=entrant.id,
            config=entrant.config,
            tasks=tasks,
            quality=quality,
            metrics=means,
            intervals=intervals,
            largest=dict(self.largest),
            change=change,
            worth=worth,
            chance=chance,
            share_chance=share_chance,
            credit=entrant.credit,
            scores={
                name: self._score_sums[name] / (count + self._failed_runs)
                for name, count in sorted(self._score_counts.items())
            },
        )

    def _add_scores(self, result: TrialResult) -> None:
        if result.failed:
            self._failed_runs += 1
            return
        for name, value in result.scores.items():
            self._score_counts[name] += 1
            self._score_sums[name] += value

    def _interval(self, name: str, mean: float, tasks: int) -> tuple[float, float]:
        """A rough 95% interval. Repetitions of a task are not independent, so tasks are counted."""
        count = min(self.counts[name], tasks)
        variance = max(self._squares[name] / self.counts[name] - mean**2, 0)
        if name != "quality":
            half_width = _Z_95 * math.sqrt(variance / max(count - 1, 1))
            return mean - half_width, mean + half_width
        # A few equal scores do not show that all are equal, so the variance is pooled with that
        # of four imagined scores, two of 0 and two of 1.
        pooled_variance = (variance * count + 1) / (count + 4)
        half_width = _Z_95 * math.sqrt(pooled_variance / count)
        return max(mean - half_width, 0), min(mean + half_width, 1)
