"""Pairs two systems' recorded runs by task, and takes them to a verdict as a proof would.

Recorded runs had no freeze, so this module stands in for one. The order of the units is keyed on
their names, and never depends on the results or on the order of the file. Unless the user gives a
bound on the metric, the first units set it, and take no part in testing that metric. A bound that
was taken from the very runs that it is tested on would void the guarantee.
"""

from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.draws import keyed_uniform, study_stream
from fairtrial.core.errors import InputError
from fairtrial.core.goal import LOSSES_SHOWN, Goal, Loss, Reason
from fairtrial.core.records.comparison import Match
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.options import FLOOR
from fairtrial.core.records.terms import Terms
from fairtrial.engine.recorded_system import RecordedSystem, positions_in
from fairtrial.proof.claims import claims_of
from fairtrial.proof.gates import GateChecks, decide
from fairtrial.proof.methods import default_method
from fairtrial.proof.methods.seam import Method
from fairtrial.proof.reasons import KEEP_BASELINE
from fairtrial.proof.table import ArmRuns, PairedTable
from fairtrial.proof.thresholds import MISSING_METRIC_CODES


class _MetricBounds(NamedTuple):
    """Each arm's bound on one run, the units that were spent on it, and any reason to doubt it."""

    baseline: float | None = None
    candidate: float | None = None
    skipped_units: int = 0
    doubts: tuple[Reason, ...] = ()


def match(
    baseline: RecordedSystem, candidate: RecordedSystem, goal: Goal, bound: float | None
) -> Match:
    """Judges one candidate against the baseline, on every task that either of them has."""
    tasks = baseline.tasks
    if candidate.tasks != tasks:
        tasks = sorted({*baseline.tasks, *candidate.tasks})
    baseline_positions = positions_in(tasks, baseline.tasks)
    candidate_positions = positions_in(tasks, candidate.tasks)
    table = PairedTable(
        baseline=baseline.arm_runs(baseline_positions, task_count=len(tasks), metrics=goal.metrics),
        candidate=candidate.arm_runs(
            candidate_positions, task_count=len(tasks), metrics=goal.metrics
        ),
        task_of_pair=np.arange(len(tasks)),
        unit_of_task=_unit_of_task(baseline, candidate, tasks),
        exact_sums=False,
    )

    method = default_method()
    bounds = _metric_bounds(method, table, metric=goal.minimize, given=bound)
    terms = Terms(
        goal=goal,
        baseline_bound=bounds.baseline,
        candidate_bound=bounds.candidate,
        planned=table.units,
        grouped="group" in baseline.labels,
        skipped=bounds.skipped_units,
    )
    finding = method.judge(terms, claims_of(terms), table)

    unpaired = 2 * len(tasks) - len(baseline.tasks) - len(candidate.tasks)
    checks = GateChecks(
        withhold_pass={"sample": _check_sample(table, finding, goal), "bounds": bounds.doubts},
        remarks={"unpaired tasks": _unpaired_remarks(baseline, candidate, unpaired)},
    )
    ruling = decide(
        finding.verdict, checks, finding_reasons=finding.reasons, refutation_first=False
    )

    baseline_quality = _on_all_tasks(baseline.quality_by_task, baseline_positions, len(tasks))
    candidate_quality = _on_all_tasks(candidate.quality_by_task, candidate_positions, len(tasks))
    # Rounding keeps the error of averaging from counting as a win or a loss.
    changes = np.nan_to_num(candidate_quality - baseline_quality).round(9)
    largest_losses = [
        Loss(
            task=tasks[position],
            baseline=baseline_quality[position],
            candidate=candidate_quality[position],
            baseline_output=baseline.output(tasks[position], best=True),
            candidate_output=candidate.output(tasks[position], best=False),
        )
        for position in np.argsort(changes, kind="stable")[:LOSSES_SHOWN]
        if changes[position] < 0
    ]
    return Match(
        verdict=ruling.verdict,
        reasons=ruling.reasons,
        tasks=len(tasks),
        unpaired=unpaired,
        candidate=candidate.summary,
        finding=finding,
        worse=int((changes < 0).sum()),
        better=int((changes > 0).sum()),
        losses=tuple(largest_losses),
    )


def _unit_of_task(baseline: RecordedSystem, candidate: RecordedSystem, tasks: list[str]) -> Ints:
    """Gives each task's unit, with the units numbered in keyed order."""
    if "group" not in baseline.labels:
        return _keyed_ranks(tasks)
    group_of_task: dict[str, str] = {}
    for system in (baseline, candidate):
        for task, group in zip(system.labels["task"], system.labels["group"], strict=True):
            first_group = group_of_task.setdefault(task, group)
            if first_group != group:
                raise InputError(
                    f"Task {task!r} is in {first_group!r} and {group!r}. Give it one group."
                )
    task_groups = [group_of_task[task] for task in tasks]
    groups = sorted(set(task_groups))
    return _keyed_ranks(groups)[positions_in(groups, task_groups)]


def _keyed_ranks(names: list[str]) -> Ints:
    """Gives each name's place in a random order that depends on the names alone."""
    # A name from a file may hold a lone surrogate, which cannot be encoded as it is.
    keys = [
        name if name.isascii() else name.encode(errors="backslashreplace").decode()
        for name in names
    ]
    draws = keyed_uniform(stream=study_stream(0), columns=["compare", np.array(keys, dtype=object)])
    return np.argsort(np.argsort(draws, kind="stable"))


def _metric_bounds(
    method: Method, table: PairedTable, *, metric: str | None, given: float | None
) -> _MetricBounds:
    if not metric:
        return _MetricBounds()
    if given is not None:
        return _MetricBounds(baseline=given, candidate=given)
    skipped_units = method.bounding_units(table.units)

    def first_values(arm: ArmRuns) -> Floats:
        values = arm.metrics[metric]
        known = ~np.isnan(values)
        return np.asarray(values[known][table.units_of(arm, known) < skipped_units])

    baseline_values = first_values(table.baseline)
    candidate_values = first_values(table.candidate)
    doubts = []
    if not len(baseline_values) or not len(candidate_values):
        reason = Reason.of(
            MISSING_METRIC_CODES.get(metric, "performance_threshold_failed"),
            f"A system has no {metric} on the fifth of the tasks that sets its bound.",
            f"Record {metric} for every run, or give a bound.",
        )
        doubts.append(reason)
    return _MetricBounds(
        baseline=method.bound(largest=float(baseline_values.max(initial=0)), limit=None),
        candidate=method.bound(largest=float(candidate_values.max(initial=0)), limit=None),
        skipped_units=skipped_units,
        doubts=tuple(doubts),
    )


def _check_sample(table: PairedTable, finding: Finding, goal: Goal) -> list[Reason]:
    """Checks that enough units have results of both systems, and that these bear out a pass."""
    quality = table.known_quality()
    complete_units = int((quality.weight > 0).sum())
    if complete_units < FLOOR:
        code = "held_out_sample_too_small" if complete_units else "missing_held_out_comparison"
        message = (
            f"Both systems have a result on {complete_units} tasks or groups, "
            f"and a pass needs {FLOOR}."
        )
        return [Reason.of(code, message, "Run both on more of the same tasks, under the same ids.")]
    total_gain = (quality.candidate - quality.baseline).sum()
    if finding.verdict == "pass" and total_gain < -goal.margin * complete_units:
        message = "The bets won on the way, but over all tasks the loss is beyond the margin."
        return [Reason.of("held_out_quality_ineligible", message, KEEP_BASELINE)]
    return []


def _unpaired_remarks(
    baseline: RecordedSystem, candidate: RecordedSystem, unpaired: int
) -> list[Reason]:
    if not unpaired:
        return []
    example = min(set(baseline.tasks) ^ set(candidate.tasks))
    reason = Reason.of(
        "unpaired_tasks",
        f"{unpaired:,} tasks, such as {example!r:.80}, have runs of only one of the two systems. "
        "The other's count as missing.",
        "Run both on the same tasks.",
    )
    return [reason]


def _on_all_tasks(values: Floats, positions: Ints, task_count: int) -> Floats:
    """Spreads one system's values over all tasks, with NaN for those that it lacks."""
    spread = np.full(task_count, np.nan)
    spread[positions] = values
    return spread
