"""Chooses the config that an expert is to improve.

Always improving the leader refines one idea and loses the others. So every config that is the best
on some task stays a possible parent, and is drawn in proportion to the number of such tasks. A
config is dropped if others match it on all of those. This is the Pareto-based candidate selection
of GEPA (Agrawal et al., 2025).

GEPA has no cost. Where a metric is minimized, improving a config that saves nothing proves
nothing, so only those that are cheaper than the baseline count, and of two that do equally well
on a task the cheaper is the better. Under a ceiling, only those that are below it count.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from fairtrial.core.goal import Goal

# Fewer tasks say too little of a config to be worth an expert's call.
LEAST_TASKS = 4
_DIGITS = 9  # so that the order in which scores were added breaks no tie


@dataclass
class _Means:
    """The mean of one figure over the repetitions of each task."""

    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, task: str, value: float) -> None:
        self.sums[task] += value
        self.counts[task] += 1

    def by_task(self) -> dict[str, float]:
        return {task: round(self.sums[task] / runs, _DIGITS) for task, runs in self.counts.items()}


class ParetoParents:
    """Each config's results by task, and the parents that follow from them."""

    def __init__(self, goal: Goal, baseline: str) -> None:
        self._goal = goal
        self._baseline = baseline
        self._quality: dict[str, _Means] = defaultdict(_Means)  # by config, like the next
        self._metric: dict[str, _Means] = defaultdict(_Means)

    def see(self, config: str, task: str, quality: float, metric: float | None) -> None:
        """Take a scored run, with its value of the goal's metric."""
        self._quality[config].add(task, quality)
        if metric is not None:
            self._metric[config].add(task, metric)

    def weights(self) -> dict[str, int]:
        """The possible parents, each with the number of tasks on which it is the best."""
        prices = self._prices()
        scores = {config: self._quality[config].by_task() for config in prices}
        best: dict[str, tuple[float, float]] = {}
        for config, by_task in scores.items():
            for task, quality in by_task.items():
                result = (quality, -prices[config])
                if quality > 0:  # nobody is the best on a task that all get wrong
                    best[task] = max(result, best.get(task, result))
        wins = {
            config: [task for task in by_task if best.get(task) == (by_task[task], -prices[config])]
            for config, by_task in scores.items()
        }
        winners = Counter(task for tasks in wins.values() for task in tasks)
        for config in sorted(wins, key=lambda config: (len(wins[config]), config)):
            if all(winners[task] > 1 for task in wins[config]):
                winners.subtract(wins.pop(config))
        return {config: len(wins[config]) for config in sorted(wins)}

    def choose(self, draw: float) -> str:
        """The parent for a uniform draw from [0, 1). With no other, it is the baseline."""
        weights = self.weights()
        remaining = draw * sum(weights.values())
        for config, weight in weights.items():
            remaining -= weight
            if remaining < 0:
                return config
        return self._baseline

    def _prices(self) -> dict[str, float]:
        """The configs that are worth improving, each with what breaks its ties: lower is better."""
        least = min(LEAST_TASKS, len(self._quality[self._baseline].counts))
        known = [config for config, means in self._quality.items() if len(means.counts) >= least]
        if self._goal.minimize:
            baseline = self._metric[self._baseline].by_task()
            shares = {config: self._share_of(baseline, config) for config in known}
            return {config: share for config, share in shares.items() if share < 1}
        if self._goal.ceiling:
            _, ceiling = self._goal.ceiling
            known = [config for config in known if self._is_below(ceiling, config)]
        return dict.fromkeys(known, 0.0)

    def _share_of(self, baseline: dict[str, float], config: str) -> float:
        """The config's metric over the baseline's, on the tasks that both have run."""
        own = self._metric[config].by_task()
        shared = [task for task in own if task in baseline]
        of_baseline = sum(baseline[task] for task in shared)
        if not of_baseline:
            return 1.0
        return round(sum(own[task] for task in shared) / of_baseline, _DIGITS)

    def _is_below(self, ceiling: float, config: str) -> bool:
        values = self._metric[config].by_task().values()
        return bool(values) and fmean(values) < ceiling
