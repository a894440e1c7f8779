"""Tests the claims on one arrangement of recorded runs into units.

Recorded runs had no freeze, so unless the user gives a bound on the metric, the first units set
it, and take no part in testing that metric. A bound that was taken from the very runs that it is
tested on would void the guarantee.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.options import FLOOR
from fairtrial.core.records.terms import Terms
from fairtrial.engine.recorded.pair import RecordedPair, units_in_given_order, units_in_keyed_order
from fairtrial.engine.recorded.ties import ComparedOutputs
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods import LABELS_METHOD, default_method, method_named
from fairtrial.proof.methods.seam import Method
from fairtrial.proof.overruns import overruns_in_first_units
from fairtrial.proof.reasons import KEEP_BASELINE
from fairtrial.proof.table import ArmRuns, PairedTable
from fairtrial.proof.thresholds import MISSING_METRIC_CODES


@dataclass(frozen=True, kw_only=True)
class Design:
    """What the user has fixed before seeing the results.

    Attributes:
        goal: The claims, with the alpha of one candidate.
        bound: The most that one run of the metric counts for, unless the first units are to set it.
        planned: The units that the bets are sized for, which then enter in file order. Without it
            the bets are sized for the units that there are, which enter in keyed order.
        group_by: The column whose equal values make tasks one unit.
        ties: Whether equal outputs tie, with or without a score.
    """

    goal: Goal
    bound: float | None
    planned: int | None
    group_by: str | None
    ties: bool = False

    @property
    def method(self) -> Method:
        return method_named(LABELS_METHOD) if self.ties else default_method()


class Tested(NamedTuple):
    """The method's finding on a table, with the reasons to withhold a pass that it gives."""

    terms: Terms
    table: PairedTable
    finding: Finding
    doubts: list[Reason]

    @property
    def earned_share(self) -> float:
        """The share of traffic that the test earned, unless its sample is in doubt."""
        return 0.0 if self.doubts else self.finding.earned_share


class _MetricBounds(NamedTuple):
    """Each arm's bound on one run, the units that were spent on it, and any reason to doubt it."""

    baseline: float | None = None
    candidate: float | None = None
    skipped_units: int = 0
    doubts: tuple[Reason, ...] = ()


def judge(pair: RecordedPair, unit_names: list[str], design: Design) -> Tested:
    """Tests the claims. Tasks that have the same entry in `unit_names` are one unit."""
    goal = design.goal
    table = pair.table(_unit_of_task(unit_names, design), goal)
    planned = design.planned or table.units
    method = design.method
    outputs = ComparedOutputs(pair) if design.ties else None
    if outputs is not None:
        table = outputs.table(table)
    bounds = _metric_bounds(method, table, design, planned)
    terms = Terms(
        goal=goal,
        baseline_bound=bounds.baseline,
        candidate_bound=bounds.candidate,
        largest_overruns=overruns_in_first_units(table, goal.metrics, bounds.skipped_units),
        planned=planned,
        grouped=pair.grouped,
        skipped=bounds.skipped_units,
        labels=planned if design.ties else None,
    )
    finding = method.judge(terms, claims_of(terms), table)
    doubts = [*_check_size(table), *_check_overall_means(finding, goal), *bounds.doubts]
    if outputs is not None:
        finding = outputs.with_counts(finding)
        doubts += outputs.doubts()
    return Tested(terms, table, finding, doubts)


def _unit_of_task(unit_names: list[str], design: Design) -> Ints:
    if design.planned is None:
        return units_in_keyed_order(unit_names)
    return units_in_given_order(unit_names)


def _metric_bounds(
    method: Method, table: PairedTable, design: Design, planned: int
) -> _MetricBounds:
    metric = design.goal.minimize
    if not metric:
        return _MetricBounds()
    if design.bound is not None:
        return _MetricBounds(baseline=design.bound, candidate=design.bound)
    skipped_units = method.bounding_units(planned)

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


def _check_size(table: PairedTable) -> list[Reason]:
    """Checks that enough units have results of both systems."""
    complete_units = int((table.known_quality().weight > 0).sum())
    if complete_units >= FLOOR:
        return []
    code = "held_out_sample_too_small" if complete_units else "missing_held_out_comparison"
    message = (
        f"Both systems have a result on {complete_units} tasks or groups, and a pass needs {FLOOR}."
    )
    # A look at so few cannot pass, so it has used none of alpha, and its tasks may be kept.
    return [Reason.of(code, message, "Run both on more of the same tasks, under the same ids.")]


def _check_overall_means(finding: Finding, goal: Goal) -> list[Reason]:
    """Checks that all the units bear out a pass, which the bets may have reached on the first."""
    if not finding.earned_share:
        return []
    claimed = [("quality", finding.quality, goal.margin / finding.earned_share)]
    claimed += [(name, finding.scores[name], margin) for name, margin in goal.margins.items()]
    reasons = []
    for name, effect, margin in claimed:
        # Rounding keeps the error of averaging from putting a loss of just the margin beyond it.
        if effect.difference is not None and round(effect.difference + margin, 12) < 0:
            message = (
                f"The bets won on the way, but over all tasks the loss of {name} is beyond the "
                "margin."
            )
            code = "held_out_quality_ineligible" if name == "quality" else "score_ineligible"
            reasons.append(Reason.of(code, message, KEEP_BASELINE))
    return reasons
