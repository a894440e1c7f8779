"""Compares the forecasts that were registered at the freeze with what happened.

The evidence holds a calibration report. An assessment never takes that report's word: it makes
the report again from the observations, and checks the submitted one against it.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.evidence import SLACK, Accuracy, Calibration, Cohort, Observation
from fairtrial.core.records.options import DAY, Thresholds
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.core.trace import Basis
from fairtrial.proof.pairing import ScheduledRuns

ERROR_EXCEEDED = "calibration_error_exceeded"
_CALIBRATE_AGAIN = "Make the report with `calibrate`, from this proposal and these observations."


def calibrate(
    proposal: Proposal,
    candidate: Candidate,
    observations: Iterable[Observation],
    *,
    now: float | None = None,
) -> Calibration:
    """The report on a candidate's forecasts. One whose task was not run stays in the inventory."""
    runs = ScheduledRuns(proposal, observations)
    return calibration_of(proposal, candidate, runs, now or time.time())


def calibration_of(
    proposal: Proposal, candidate: Candidate, runs: ScheduledRuns, now: float
) -> Calibration:
    """Makes the report from runs that have been matched to the schedule."""
    return Calibration(
        cohort=Cohort(
            candidate=candidate.id,
            workload=proposal.protocol.workload,
            versions=proposal.protocol.versions,
            cost_basis=bases(runs.held_out),
        ),
        inventory=tuple((forecast.task, forecast.metric) for forecast in candidate.forecasts),
        accuracy=_accuracy_by_metric(candidate, runs),
        made_at=now,
        expires_at=now + proposal.thresholds.evidence_days * DAY,
    )


def bases(runs: Iterable[Observation]) -> tuple[Basis, ...]:
    """Lists the bases on which these runs' costs were measured.

    A cost with no stated basis has the basis "unknown". A cost of zero is the same on any basis,
    so it counts only where its basis is stated to be unknown.
    """
    cost_bases: set[Basis] = set()
    for run in runs:
        if COST not in run.metrics:
            continue
        if run.metrics[COST]:
            cost_bases.update(run.bases or ["unknown"])
        elif "unknown" in run.bases:
            cost_bases.add("unknown")
    return tuple(sorted(cost_bases))


def check_calibration(
    proposal: Proposal,
    candidate: Candidate,
    *,
    submitted: Calibration | None,
    recomputed: Calibration,
) -> list[Reason]:
    """Checks the submitted report against the recomputed one, and that against the thresholds."""
    reasons = []
    if submitted is None:
        reasons.append(_invalid("is missing"))
    else:
        if not _same_accuracy(submitted.accuracy, recomputed.accuracy):
            reasons.append(_invalid("does not follow from the observations"))
        reasons += _mismatches(candidate, submitted, recomputed)
    reasons += _inaccuracies(proposal.thresholds, recomputed)
    return reasons


def _accuracy_by_metric(candidate: Candidate, runs: ScheduledRuns) -> dict[str, Accuracy]:
    tasks_reached = {task for unit in runs.units for task in unit.tasks}
    errors = defaultdict(list)
    covered = defaultdict(list)
    for forecast in candidate.forecasts:
        if forecast.task not in tasks_reached:
            continue
        observed = _observed_change(runs, forecast.task, forecast.metric)
        if observed is None:
            continue
        tolerance = 1e-9 * max(abs(forecast.low), abs(forecast.high))
        is_covered = forecast.low - tolerance <= observed <= forecast.high + tolerance
        errors[forecast.metric].append(abs(observed - forecast.change))
        covered[forecast.metric].append(is_covered)
    return {
        metric: Accuracy(
            tasks=len(errors[metric]), error=fmean(errors[metric]), coverage=fmean(covered[metric])
        )
        for metric in errors
    }


def _observed_change(runs: ScheduledRuns, task: str, metric: str) -> float | None:
    """The candidate's mean change in `metric` on a task, over the pairs that have both values."""
    changes = []
    for baseline, candidate in runs.pairs(task):
        if baseline is None or candidate is None:
            continue
        if metric in baseline.metrics and metric in candidate.metrics:
            changes.append(candidate.metrics[metric] - baseline.metrics[metric])
    if not changes:
        return None
    return fmean(changes)


def _invalid(problem: str) -> Reason:
    message = f"The calibration {problem}."
    return Reason.of("invalid_or_missing_calibration", message, _CALIBRATE_AGAIN)


def _same_accuracy(submitted: Mapping[str, Accuracy], recomputed: Mapping[str, Accuracy]) -> bool:
    if submitted.keys() != recomputed.keys():
        return False
    return all(
        math.isclose(getattr(accuracy, field), getattr(recomputed[metric], field), abs_tol=1e-15)
        for metric, accuracy in submitted.items()
        for field in ("tasks", "error", "coverage")
    )


def _mismatches(
    candidate: Candidate, submitted: Calibration, recomputed: Calibration
) -> Iterator[Reason]:
    """Finds where the submitted report is about other forecasts, times or runs than these."""
    left_out = set(recomputed.inventory) - set(submitted.inventory)
    if left_out:
        message = f"The calibration leaves out {len(left_out):,} of the registered forecasts."
        yield Reason.of("calibration_inventory_incomplete", message, _CALIBRATE_AGAIN)

    now = recomputed.made_at
    lifetime = recomputed.expires_at - recomputed.made_at
    valid_until = min(submitted.expires_at, submitted.made_at + lifetime)
    if not submitted.made_at - SLACK <= now <= valid_until:
        days = (now - submitted.made_at) / DAY
        message = f"The calibration was made {days:.3g} days ago, and is not valid now."
        yield Reason.of("calibration_expired_or_future", message, _CALIBRATE_AGAIN)

    differing = [
        field
        for field, value in recomputed.cohort
        if field != "cost_basis" and getattr(submitted.cohort, field) != value
    ]
    if differing:
        message = f"The calibration differs from the proposal in its {' and '.join(differing)}."
        yield Reason.of("calibration_context_mismatch", message, _CALIBRATE_AGAIN)

    forecast_bases = list(candidate.cost_basis)
    calibrated_bases = list(submitted.cohort.cost_basis)
    observed_bases = list(recomputed.cohort.cost_basis)
    if not set(forecast_bases) == set(calibrated_bases) == set(observed_bases):
        yield Reason.of(
            "calibration_cost_basis_mismatch",
            f"Costs were forecast on the basis {forecast_bases}, calibrated on "
            f"{calibrated_bases} and observed on {observed_bases}.",
            "Measure cost in one way throughout.",
        )


def _inaccuracies(thresholds: Thresholds, report: Calibration) -> Iterator[Reason]:
    allowed_errors = {LATENCY: thresholds.max_latency_error_ms, COST: thresholds.max_cost_error_usd}
    for metric, allowed_error in allowed_errors.items():
        accuracy = report.accuracy.get(metric)
        tasks = 0 if accuracy is None else accuracy.tasks
        if accuracy is None or tasks < thresholds.min_calibration_tasks:
            yield Reason.of(
                "calibration_evidence_missing_or_small",
                f"Forecasts of {metric} were checked on {tasks} tasks, and "
                f"{thresholds.min_calibration_tasks} are needed.",
                f"Report {metric} in every run, and hold out more tasks.",
            )
        elif accuracy.error > allowed_error:
            yield Reason.of(
                ERROR_EXCEEDED,
                f"Forecasts of {metric} were off by {accuracy.error:.4g} a task, "
                f"above {allowed_error:g}.",
                "Search on more tasks that are like the held-out ones.",
            )
