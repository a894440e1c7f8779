"""Finds the slices of the tasks that a candidate harms, which a mean over all tasks can hide.

Every slice is tested on quality, and on each further score that has a margin. It is harmed if a
loss beyond the margin is proven. Slices are no claims: a pass does not need them to be proven
safe, so they cannot create a pass, and take nothing from the claims' alpha.

The invariant is that if no slice lost more than its margin, then any at all is called harmed with
chance alpha at most. So alpha is divided among the tests (Bonferroni), and unknown values count at
their best for the candidate. Choosing fields or values by their results would break it, and so
would counting only the slices that a proof met before it stopped.

The figures are FROZEN with the evidence. `verify` derives every stored `SliceEffect` again, so a
change to a constant or a formula here would make intact stores fail. The wording is in
`slice_reasons`, and may change.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.goal import Goal
from fairtrial.core.records.finding import SliceEffect, SliceStatus
from fairtrial.core.slice_fields import SliceValue, slices_in
from fairtrial.proof import slice_bets
from fairtrial.proof.claims import QUALITY, score_claim
from fairtrial.proof.methods.betting_1.intervals import interval
from fairtrial.proof.slice_bets import Wealth
from fairtrial.proof.table import ArmRuns, PairedTable

# For each field, the value of every task, in the order in which the table numbers its tasks.
ValuesByField = Mapping[str, Sequence[SliceValue]]

# The share of alpha for the fields that the goal names, if there are others too. It keeps any
# number of automatic slices from weakening the tests that can block a pass.
_NAMED_SHARE = 0.8


class ScoreGains(NamedTuple):
    """The candidate's gain in one score, with an entry for each task or for each unit.

    `worst` and `best` have unknown values at their worst and their best for the candidate. The
    other three are as in `KnownMeans`.
    """

    worst: Floats
    best: Floats
    baseline: Floats
    candidate: Floats
    weight: Floats


@dataclass(frozen=True, kw_only=True)
class SliceTest:
    """The test of one score on one slice.

    Attributes:
        tasks: The numbers of the slice's tasks.
        task_gains: Those of every task in the table.
        gains: Those of the slice's units, in the order of the table.
        alpha: The goal's, at which the slice is shown to be within the margin.
        harm_alpha: This test's share of it, at which the slice is shown to be harmed.
    """

    field: str
    value: str
    score: str
    margin: float
    blocks_pass: bool
    tasks: Ints
    task_gains: ScoreGains
    gains: ScoreGains
    alpha: float
    harm_alpha: float

    @property
    def units(self) -> int:
        return len(self.gains.best)

    @cached_property
    def harm(self) -> Wealth:
        return slice_bets.bet_on(slice_bets.harm_outcomes(self.gains.best, self.margin))

    @cached_property
    def safety(self) -> Wealth:
        return slice_bets.bet_on(slice_bets.safety_outcomes(self.gains.worst, self.margin))

    @property
    def is_harmed(self) -> bool:
        return self.harm.wins_at(self.harm_alpha)

    @property
    def is_half_proven_harmed(self) -> bool:
        """Whether the bet on harm stands halfway to a proof, on the scale of logarithms."""
        return self.harm.last >= -math.log(self.harm_alpha) / 2

    def could_prove_harm(self, units_left: int) -> bool:
        """Whether harm would be proven if all of `units_left` were lost outright."""
        lost_outright = float(slice_bets.harm_outcomes(np.array(-1.0), self.margin))
        return self.harm.after(lost_outright, units_left).wins_at(self.harm_alpha)

    @property
    def status(self) -> SliceStatus:
        if self.is_harmed:
            return "harmed"
        # A peak would be valid too, but could stand beside a mean that has fallen since.
        if self.safety.last >= -math.log(self.alpha):
            return "within_margin"
        if slice_bets.could_show_severe_loss(self.units, margin=self.margin, alpha=self.harm_alpha):
            return "open"
        return "too_small"


def slice_effects(
    table: PairedTable,
    values: ValuesByField,
    goal: Goal,
    *,
    expected: Mapping[str, Collection[str]] | None = None,
) -> tuple[SliceEffect, ...]:
    """Gives the effect on every slice, with the fields that the goal names first.

    `expected` has the values of each field among all the tasks that the table could come to hold.
    Give it whenever the table may grow, so that alpha is divided alike at every look.
    """
    return tuple(effect_of(test) for test in slice_tests(table, values, goal, expected=expected))


def slice_tests(
    table: PairedTable,
    values: ValuesByField,
    goal: Goal,
    *,
    expected: Mapping[str, Collection[str]] | None = None,
) -> Iterator[SliceTest]:
    """Yields the tests behind `slice_effects`. Each makes its bets only when they are read."""
    if not values or not table.units:
        return
    fields = sorted(values, key=lambda field: (field not in goal.slices, field))
    tasks_by_slice = {
        field: _tasks_by_value(values[field], (expected or {}).get(field, ())) for field in fields
    }
    margins = score_margins(goal)
    tests_by_field = {field: len(tasks_by_slice[field]) * len(margins) for field in fields}
    harm_alphas = _divide_alpha(goal, tests_by_field)
    task_gains = {score: _task_gains(table, score) for score in margins}

    for field in fields:
        for value, tasks in tasks_by_slice[field].items():
            units = _SliceUnits(table, tasks)
            for score, margin in margins.items():
                yield SliceTest(
                    field=field,
                    value=value,
                    score=score,
                    margin=margin,
                    blocks_pass=field in goal.slices,
                    tasks=tasks,
                    task_gains=task_gains[score],
                    gains=ScoreGains(*map(units.means, task_gains[score])),
                    alpha=goal.alpha,
                    harm_alpha=harm_alphas[field],
                )


def score_margins(goal: Goal) -> dict[str, float]:
    """The margin of each score that slices are tested on, with quality first."""
    return {QUALITY: goal.margin, **dict(sorted(goal.margins.items()))}


def _divide_alpha(goal: Goal, tests_by_field: Mapping[str, int]) -> dict[str, float]:
    """The alpha of each one of a field's tests. Over all tests they add up to the goal's."""
    named_tests = sum(tests for field, tests in tests_by_field.items() if field in goal.slices)
    other_tests = sum(tests_by_field.values()) - named_tests
    alphas = {}
    for field in tests_by_field:
        if not named_tests or not other_tests:
            alphas[field] = goal.alpha / max(named_tests + other_tests, 1)
        elif field in goal.slices:
            alphas[field] = goal.alpha * _NAMED_SHARE / named_tests
        else:
            alphas[field] = goal.alpha * (1 - _NAMED_SHARE) / other_tests
    return alphas


def _tasks_by_value(column: Sequence[SliceValue], expected: Collection[str]) -> dict[str, Ints]:
    """The numbers of each slice's tasks, sorted by the slice's value."""
    code_of = {value: code for code, value in enumerate(dict.fromkeys(column))}
    # NumPy sorts small integers in linear time.
    code_type = np.min_scalar_type(len(code_of))
    codes = np.fromiter(map(code_of.__getitem__, column), dtype=code_type, count=len(column))
    tasks_by_code = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])

    parts: dict[str, list[Ints]] = defaultdict(list)
    for value, tasks in zip(code_of, tasks_by_code, strict=True):
        for name in set(slices_in(value)):
            parts[name].append(tasks)
    no_tasks = np.empty(0, dtype=np.intp)
    return {name: np.concatenate([no_tasks, *parts[name]]) for name in sorted({*parts, *expected})}


class _SliceUnits:
    """The units of one slice, in the table's order. Each is a group's tasks within the slice."""

    def __init__(self, table: PairedTable, tasks: Ints) -> None:
        units = table.unit_of_task[tasks]
        order = units.argsort()
        self._tasks = tasks[order]
        self._starts = np.flatnonzero(np.diff(units[order], prepend=-1))
        self._sizes = np.diff(self._starts, append=len(tasks))

    def means(self, task_values: Floats) -> Floats:
        values = task_values[self._tasks]
        if len(self._starts) == len(values):
            return values
        return np.asarray(np.add.reduceat(values, self._starts) / self._sizes)


def _task_gains(table: PairedTable, score: str) -> ScoreGains:
    baseline_least, baseline_most, baseline_known = _pair_means(table, table.baseline, score)
    candidate_least, candidate_most, candidate_known = _pair_means(table, table.candidate, score)
    both_known = ~np.isnan(baseline_known + candidate_known)
    by_pair = ScoreGains(
        worst=candidate_least - baseline_most,
        best=candidate_most - baseline_least,
        baseline=np.where(both_known, baseline_known, 0.0),
        candidate=np.where(both_known, candidate_known, 0.0),
        weight=both_known.astype(np.float64),
    )
    pairs_by_task = np.bincount(table.task_of_pair)
    return ScoreGains(
        *(np.bincount(table.task_of_pair, weights=column) / pairs_by_task for column in by_pair)
    )


def _pair_means(table: PairedTable, arm: ArmRuns, score: str) -> tuple[Floats, Floats, Floats]:
    """An arm's mean in each pair: with unknown values at 0, at 1, and left out (NaN if all are)."""
    totals = table.pair_totals(arm, arm.column(score_claim(score, margin=0)))
    unknown_runs = totals.runs - totals.known_runs
    known_mean = totals.total / np.where(totals.known_runs > 0, totals.known_runs, np.nan)
    return totals.total / totals.runs, (totals.total + unknown_runs) / totals.runs, known_mean


def effect_of(test: SliceTest) -> SliceEffect:
    """The figures of a test, as a finding holds them."""
    gains = test.gains
    baseline = candidate = difference = None
    if weight := float(gains.weight.sum()):
        baseline = float(gains.baseline.sum()) / weight
        candidate = float(gains.candidate.sum()) / weight
        difference = candidate - baseline
    low, high = interval(
        gains.worst, gains.best, -1.0, 1.0, level=1 - test.alpha, planned=max(test.units, 1)
    )
    if test.is_harmed:
        # The interval comes from other bets than the test, and must not contradict it.
        high = min(high, -test.margin)
    return SliceEffect(
        field=test.field,
        value=test.value,
        score=test.score,
        units=test.units,
        baseline=baseline,
        candidate=candidate,
        difference=difference,
        # Adding 0.0 turns a negative zero, which would be shown with its sign, into zero.
        low=min(low, high) + 0.0,
        high=high + 0.0,
        status=test.status,
        blocks_pass=test.blocks_pass,
    )
