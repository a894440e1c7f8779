"""The paired table: the runs of both arms in named columns, which is all that a method sees.

Runs nest in three levels:

    pair   the runs of the two arms that are compared directly
    task   one or more pairs
    unit   one task, or a group of tasks; a test takes the units as independent observations

In a study a pair is one repetition, with one run of each arm. Recorded runs have no matching
repetitions, so in `compare` a pair is all of a task's runs, and each arm is averaged within it.
Values go from pairs to units by the same code in both cases.

Two invariants hold. Every pair has a row in each arm: a run that is missing is a row of NaN, since
leaving it out would hide exactly the runs that went wrong. And units are numbered in an order that
was fixed before any result was seen, because a sequential test is valid in no other.

The table neither caps values nor fills in unknown ones. Those rules belong to a method.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints
from fairtrial.proof.claims import QUALITY, Claim


@dataclass(frozen=True, kw_only=True)
class ArmRuns:
    """One arm's rows. Every array has an entry for each run, and NaN is an unknown value.

    Attributes:
        pair: The number of the pair that the run belongs to.
        scores: Columns from 0 to 1: quality, and every further score that is reported, claimed or
            not. A run with no quality is missing. A score with no column is unknown in every run.
        metrics: Columns that are finite and at least 0.
        late: Whether the run was missing at an earlier assessment, and has been tried again.
        unlabelled: Whether the run is of an unlabelled input, and so not missing for want of a
            quality. Its metrics count all the same.
    """

    pair: Ints
    scores: Mapping[str, Floats]
    metrics: Mapping[str, Floats]
    late: Flags
    unlabelled: Flags | None = None

    @cached_property
    def missing(self) -> Flags:
        has_no_quality = np.isnan(self.scores[QUALITY])
        return has_no_quality if self.unlabelled is None else has_no_quality & ~self.unlabelled

    def of_pairs(self, kept: Flags) -> "ArmRuns":
        """The rows of the pairs that are kept, which are numbered anew in their order."""
        rows = kept[self.pair]
        return ArmRuns(
            pair=(kept.cumsum() - 1)[self.pair[rows]],
            scores={name: column[rows] for name, column in self.scores.items()},
            metrics={name: column[rows] for name, column in self.metrics.items()},
            late=self.late[rows],
            unlabelled=None if self.unlabelled is None else self.unlabelled[rows],
        )

    def column(self, claim: Claim) -> Floats:
        """The values that `claim` is about. Nothing that a missing run reported is known."""
        if claim.is_score and claim.column not in self.scores:
            return np.full(len(self.pair), np.nan)
        columns = self.scores if claim.is_score else self.metrics
        return np.where(self.missing, np.nan, columns[claim.column])


class PairTotals(NamedTuple):
    """One arm's values of one column, added up within each pair."""

    total: Floats  # of the known values
    known_runs: Floats
    runs: Ints


class KnownMeans(NamedTuple):
    """Each unit's means, in which a pair counts as zero unless both arms have a known value.

    `weight` is the share of the unit that the known pairs make up. So an arm's mean over all known
    pairs is the sum of its column divided by the sum of the weights.
    """

    baseline: Floats
    candidate: Floats
    weight: Floats


class PairedTable:
    """Both arms' runs, with the task of each pair and the unit of each task.

    With `exact_sums` the sum behind a mean is rounded only once, as studies do it. Without it the
    values are added in order, which is fast enough for a million recorded runs. The two can differ
    in the last bit, and a stored verdict must be derived again exactly, so neither may change.

    On unlabelled inputs, `tied` marks the pairs with equal outputs. Both arms have a quality of 0
    there, which stands for any equal value: only differences of quality mean anything. So it is
    with a further score that a judge gives. Any other is measured on a tie as on every pair.
    """

    def __init__(
        self,
        *,
        baseline: ArmRuns,
        candidate: ArmRuns,
        task_of_pair: Ints,
        unit_of_task: Ints,
        exact_sums: bool,
        tied: Flags | None = None,
    ) -> None:
        self.tied = tied
        self._exact_sums = exact_sums
        self.baseline = baseline
        self.candidate = candidate
        self.task_of_pair = task_of_pair
        self.unit_of_task = unit_of_task
        self._pairs_by_task = _Grouping(task_of_pair, exact_sums=exact_sums)
        self._tasks_by_unit = _Grouping(unit_of_task, exact_sums=exact_sums)
        self._unit_of_pair = unit_of_task[task_of_pair]
        self.pairs = len(task_of_pair)
        self.units = len(self._tasks_by_unit.sizes)

    @property
    def further_scores(self) -> list[str]:
        """The names of the scores besides quality for which either arm has a column."""
        return sorted({*self.baseline.scores, *self.candidate.scores} - {QUALITY})

    def first_units(self, units: int) -> "PairedTable":
        """The table as it stood after this many units."""
        tasks = self.unit_of_task < units
        pairs = tasks[self.task_of_pair]
        return PairedTable(
            baseline=self.baseline.of_pairs(pairs),
            candidate=self.candidate.of_pairs(pairs),
            task_of_pair=(tasks.cumsum() - 1)[self.task_of_pair[pairs]],
            unit_of_task=self.unit_of_task[tasks],
            exact_sums=self._exact_sums,
            tied=None if self.tied is None else self.tied[pairs],
        )

    def pair_totals(self, arm: ArmRuns, values: Floats) -> PairTotals:
        """Adds up `values`, which has an entry for each of the runs of `arm`."""
        known = ~np.isnan(values)
        return PairTotals(
            total=_sums_by(arm.pair, np.where(known, values, 0.0)),
            known_runs=_sums_by(arm.pair, known),
            runs=np.bincount(arm.pair),
        )

    def unit_means(self, pair_values: Floats) -> Floats:
        """Averages the pairs within each task, and then the tasks within each unit."""
        return self._tasks_by_unit.means(self._pairs_by_task.means(pair_values))

    def known_means(self, baseline: PairTotals, candidate: PairTotals) -> KnownMeans:
        """Each arm's means by unit, over the pairs in which both arms have a known value."""
        both_known = (baseline.known_runs > 0) & (candidate.known_runs > 0)

        def arm_means(totals: PairTotals) -> Floats:
            pair_means = totals.total / np.maximum(totals.known_runs, 1)
            return self.unit_means(np.where(both_known, pair_means, 0.0))

        return KnownMeans(
            baseline=arm_means(baseline),
            candidate=arm_means(candidate),
            weight=self.unit_means(both_known.astype(np.float64)),
        )

    def known_quality(self) -> KnownMeans:
        """Each arm's quality by unit, over the pairs in which both arms have a result."""
        return self.known_means(
            self.pair_totals(self.baseline, self.baseline.scores[QUALITY]),
            self.pair_totals(self.candidate, self.candidate.scores[QUALITY]),
        )

    def units_of(self, arm: ArmRuns, selected_runs: Flags) -> Ints:
        """The unit of each of the selected runs of `arm`."""
        return self._unit_of_pair[arm.pair[selected_runs]]


class _Grouping:
    """Averages values by group. Groups are numbered from 0, and none is empty."""

    def __init__(self, group_of_value: Ints, *, exact_sums: bool) -> None:
        self._group_of_value = group_of_value
        self._exact_sums = exact_sums
        self.sizes = np.bincount(group_of_value)
        self._is_identity = bool((group_of_value == np.arange(len(group_of_value))).all())

    def means(self, values: Floats) -> Floats:
        if self._is_identity:
            return values
        if not self._exact_sums:
            return _sums_by(self._group_of_value, values) / self.sizes
        order, spans = self._spans
        ordered = values[order].tolist()
        return np.array([math.fsum(ordered[start:stop]) / (stop - start) for start, stop in spans])

    @cached_property
    def _spans(self) -> tuple[Ints, list[tuple[int, int]]]:
        """The order that sorts the values by group, and where each group starts and stops in it."""
        edges = [0, *self.sizes.cumsum().tolist()]
        return self._group_of_value.argsort(), list(pairwise(edges))


def _sums_by(group: Ints, values: Floats | Flags) -> Floats:
    return np.asarray(np.bincount(group, weights=values), dtype=np.float64)
