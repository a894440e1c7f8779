"""Paired runs on earlier tasks, and how alike the pairs of one task or one group are.

A pair's gain varies for two reasons. The configs may truly differ on its task, or the agent may
have been lucky in one run. Repetitions average away the second and never the first. The share of
the variance that two pairs of one task have in common is their intraclass correlation, and the
rest is the agent's own noise.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.records.evidence import Observation
from fairtrial.proof.claims import QUALITY

_NO_SPREAD = 1e-9  # as a share of the largest gain, below which a spread is rounding error


class RunPair(NamedTuple):
    """The two arms' runs on one task in one repetition."""

    baseline: Observation
    candidate: Observation


class Sample:
    """The pairs in which both runs were scored.

    Every task was to be run `repetitions` times, and those pairs stand for all tasks. Later
    repetitions may have been made only where the first were of interest, so they serve to measure
    noise and nothing else.

    Attributes:
        pairs: All of them. The values that `same_task` and `same_group` take are in this order.
        is_regular: Whether each is among the first `repetitions` of its task.
        tasks: How many tasks have such a pair.
    """

    def __init__(
        self, pairs: Iterable[RunPair] = (), repetitions: int = 1, groups: Mapping[str, str] = {}
    ) -> None:
        self.pairs = [pair for pair in pairs if all(run.score is not None for run in pair)]
        self.is_regular = np.array(
            [pair.baseline.repetition < repetitions for pair in self.pairs], dtype=np.bool_
        )
        tasks = [pair.baseline.task for pair in self.pairs]
        self.tasks = len({task for task, kept in zip(tasks, self.is_regular, strict=True) if kept})
        self._task_numbers = _numbered(tasks)
        self._group_numbers = _numbered([groups.get(task, task) for task in tasks])

    def scores(self, name: str) -> Floats:
        """A row for each pair, with the baseline's score and the candidate's. NaN is unknown."""
        rows = [[_score(run, name) for run in pair] for pair in self.pairs]
        return np.array(rows, dtype=np.float64).reshape(-1, 2)

    def metrics(self, name: str) -> Floats:
        """The same for a metric."""
        rows = [[run.metrics.get(name) for run in pair] for pair in self.pairs]
        return np.array(rows, dtype=np.float64).reshape(-1, 2)

    def task_means(self, values: Floats) -> dict[str, float]:
        """Each task's mean of `values` over its regular pairs, leaving out those that are NaN."""
        by_task = defaultdict(list)
        for pair, value, is_regular in zip(self.pairs, values, self.is_regular, strict=True):
            if is_regular and not np.isnan(value):
                by_task[pair.baseline.task].append(value)
        return {task: fmean(known) for task, known in by_task.items()}

    @property
    def noise(self) -> float | None:
        """The share of the variance of the change in quality that is noise, if it can be told."""
        baseline, candidate = self.scores(QUALITY).T
        shared = self.same_task(candidate - baseline)
        return None if shared is None else 1 - shared

    def same_task(self, gains: Floats) -> float | None:
        """The correlation of two gains on one task, or None if no task shows it."""
        deviations = self._deviations(gains)
        if deviations is None:
            return None
        others = np.bincount(self._task_numbers)[self._task_numbers].astype(np.float64) - 1
        other_sums = np.bincount(self._task_numbers, deviations)[self._task_numbers] - deviations
        # The slope of a task's other gains on a regular one. To repeat only the tasks that were
        # chosen by that gain does not bias it.
        return _slope(deviations, other_sums, others * self.is_regular)

    def same_group(self, gains: Floats) -> float | None:
        """The correlation of two gains on different tasks of one group, or None likewise."""
        deviations = self._deviations(gains)
        if deviations is None:
            return None

        def on_other_tasks(values: Floats) -> Floats:
            in_group = np.bincount(self._group_numbers, values)[self._group_numbers]
            in_task = np.bincount(self._task_numbers, values)[self._task_numbers]
            return np.asarray(in_group - in_task)

        others = on_other_tasks(self.is_regular.astype(np.float64))
        other_sums = on_other_tasks(deviations * self.is_regular)
        return _slope(deviations, other_sums, others * self.is_regular)

    def _deviations(self, gains: Floats) -> Floats | None:
        """Each gain less the mean of the regular ones, or None if those do not vary."""
        regular = gains[self.is_regular & ~np.isnan(gains)]
        if not len(regular) or regular.std() <= _NO_SPREAD * np.abs(regular).max():
            return None
        return np.asarray(np.nan_to_num(gains - regular.mean()))


def _slope(deviations: Floats, other_sums: Floats, others: Floats) -> float | None:
    """Regresses the mean of the `others` on each deviation that has some, from 0 to 1."""
    has_others = others > 0
    own = deviations[has_others]
    if not own.any():
        return None
    other_means = other_sums[has_others] / others[has_others]
    return float(np.clip(own @ other_means / (own @ own), 0, 1))


def _score(run: Observation, name: str) -> float | None:
    """A failed run has 0 on every score."""
    if name == QUALITY or run.status != "completed":
        return run.score
    return run.scores.get(name)


def _numbered(labels: list[str]) -> Ints:
    numbers: dict[str, int] = defaultdict(lambda: len(numbers))
    return np.array([numbers[label] for label in labels], dtype=np.intp)
