"""Builds the paired table from runs that come in matched pairs, as those of a study do.

Every score that any run reports gets a column in both arms. A run that crashed, or that a limit
stopped, has 0 on every score, as it has on quality. A completed run that lacks a score has it
unknown. Leaving such a run out would let a candidate hide its bad answers by not being scored.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import RunStatus
from fairtrial.core.records.evidence import Observation
from fairtrial.proof.claims import QUALITY, Claim
from fairtrial.proof.table import ArmRuns, PairedTable


class ScoredRun(Protocol):
    """What the table takes from a run. An `Observation` is one."""

    @property
    def score(self) -> float | None:
        """The run's quality, or None if the run is missing."""

    @property
    def status(self) -> RunStatus: ...

    @property
    def scores(self) -> Mapping[str, float]:
        """The further scores that the run reported."""

    @property
    def metrics(self) -> Mapping[str, float]: ...

    @property
    def late(self) -> bool: ...


# A unit's tasks, each with the baseline's and the candidate's run for every repetition.
UnitPairs = Sequence[Sequence[tuple[ScoredRun | None, ScoredRun | None]]]


class TableBuilder:
    """Collects units in the order of the test, and refuses values that would void it."""

    def __init__(self, claims: Sequence[Claim]) -> None:
        metric_claims = [claim for claim in claims if not claim.is_score]
        judged_scores = [claim.column for claim in claims if claim.is_judged]
        self._baseline = _ArmBuilder(
            # A ceiling takes the baseline's place, so the baseline's own value plays no part.
            [claim.column for claim in metric_claims if claim.kind != "ceiling"],
            judged_scores,
        )
        self._candidate = _ArmBuilder([claim.column for claim in metric_claims], judged_scores)
        self._claimed_scores = {claim.column for claim in claims if claim.is_score}
        self._task_of_pair: list[int] = []
        self._unit_of_task: list[int] = []
        self._tied: list[bool] = []
        self.units = 0

    def add(self, unit: UnitPairs) -> None:
        if not unit or not all(unit):
            raise InputError("A unit has no runs, or a task with none. Give missing runs as None.")
        for pairs in unit:
            task_number = len(self._unit_of_task)
            self._unit_of_task.append(self.units)
            for baseline_run, candidate_run in pairs:
                self._task_of_pair.append(task_number)
                is_tie = _is_tied(baseline_run) and _is_tied(candidate_run)
                self._tied.append(is_tie)
                self._baseline.add(baseline_run, is_tie=is_tie)
                self._candidate.add(candidate_run, is_tie=is_tie)
        self.units += 1

    def build(self) -> PairedTable:
        scores = {*self._claimed_scores, *self._baseline.scores, *self._candidate.scores}
        further_scores = sorted(scores - {QUALITY})
        is_unlabelled = any(self._baseline.unlabelled) or any(self._candidate.unlabelled)
        return PairedTable(
            baseline=self._baseline.build(further_scores),
            candidate=self._candidate.build(further_scores),
            task_of_pair=np.array(self._task_of_pair, dtype=np.intp),
            unit_of_task=np.array(self._unit_of_task, dtype=np.intp),
            exact_sums=True,
            tied=np.array(self._tied, dtype=np.bool_) if is_unlabelled else None,
        )


def table_of(claims: Sequence[Claim], units: Iterable[UnitPairs]) -> PairedTable:
    """The table of units that are all at hand, in the order of the test."""
    builder = TableBuilder(claims)
    for unit in units:
        builder.add(unit)
    return builder.build()


def count_complete_pairs(unit: UnitPairs) -> int:
    """Counts the pairs of a unit in which neither run is missing."""
    count = 0
    for pairs in unit:
        for baseline_run, candidate_run in pairs:
            if baseline_run is None or candidate_run is None:
                continue
            if _has_result(baseline_run) and _has_result(candidate_run):
                count += 1
    return count


def _is_unlabelled_output(run: ScoredRun | None) -> bool:
    return isinstance(run, Observation) and run.pair is not None and run.status == "completed"


def _is_tied(run: ScoredRun | None) -> bool:
    return isinstance(run, Observation) and run.pair == "tie" and run.status == "completed"


def _has_result(run: ScoredRun) -> bool:
    return run.score is not None or _is_unlabelled_output(run)


class _ArmBuilder:
    """One arm's columns as lists, with one run for each pair."""

    def __init__(self, metrics: Sequence[str], judged_scores: Sequence[str]) -> None:
        self._scores_of_a_tie = dict.fromkeys(judged_scores, 0.0)
        self._quality: list[float] = []
        self._metrics: dict[str, list[float]] = {metric: [] for metric in metrics}
        self._late: list[bool] = []
        self._failed_rows: list[int] = []
        self.scores: dict[str, dict[int, float]] = {}  # the reported values of each, by row
        self.unlabelled: list[bool] = []

    def add(self, run: ScoredRun | None, *, is_tie: bool) -> None:
        self._late.append(run is not None and run.late)
        self.unlabelled.append(_is_unlabelled_output(run))
        if run is None or not _has_result(run):
            self._quality.append(math.nan)
            for column in self._metrics.values():
                column.append(math.nan)
            return
        row = len(self._quality)
        quality = 0.0 if is_tie else run.score
        self._quality.append(math.nan if quality is None else _checked_score(QUALITY, quality))
        if run.status == "completed":
            scores = {**run.scores, **self._scores_of_a_tie} if is_tie else run.scores
            for score, value in scores.items():
                self.scores.setdefault(score, {})[row] = _checked_score(score, value)
        else:
            self._failed_rows.append(row)
        for metric, column in self._metrics.items():
            column.append(_checked_metric(run.metrics.get(metric)))

    def build(self, further_scores: Sequence[str]) -> ArmRuns:
        scores = {QUALITY: np.array(self._quality, dtype=np.float64)}
        for score in further_scores:
            scores[score] = self._score_column(score)
        return ArmRuns(
            pair=np.arange(len(self._quality)),
            scores=scores,
            metrics={
                metric: np.array(column, dtype=np.float64)
                for metric, column in self._metrics.items()
            },
            late=np.array(self._late, dtype=np.bool_),
            unlabelled=np.array(self.unlabelled, dtype=np.bool_),
        )

    def _score_column(self, score: str) -> Floats:
        reported = self.scores.get(score, {})
        column = np.full(len(self._quality), np.nan)
        column[self._failed_rows] = 0.0
        column[list(reported)] = list(reported.values())
        return column


def _checked_score(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise InputError(
            f"A run's {name} is {value!r}, which is not from 0 to 1. Scale the score to that range."
        )
    return value


def _checked_metric(value: float | None) -> float:
    if value is None:
        return math.nan
    if not 0 <= value < math.inf:
        raise InputError(
            f"A claimed metric is {value!r} in one run, but a proof needs a finite number of at "
            "least 0. Report it on a scale that starts at 0."
        )
    return value
