"""Compares the forecasts that were registered at the freeze with what happened."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.evidence import SLACK, Accuracy, Calibration, Cohort, Observation
from fairtrial.core.records.options import DAY
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.core.trace import Basis
from fairtrial.proof.pairing import Paired

_AGAIN = "Make the report with `calibrate`, from this proposal and these observations."


def calibrate(
    proposal: Proposal,
    candidate: Candidate,
    observations: Iterable[Observation],
    *,
    now: float | None = None,
) -> Calibration:
    """The report on a candidate's forecasts. One whose task was not run stays in the inventory."""
    return report(proposal, candidate, Paired(proposal, observations), now or time.time())


def report(proposal: Proposal, candidate: Candidate, paired: Paired, now: float) -> Calibration:
    protocol, reached = proposal.protocol, {task for unit in paired.units for task in unit.tasks}
    scored = defaultdict(list)
    for task, metric, change, low, high in (f for f in candidate.forecasts if f.task in reached):
        changes = [
            new.metrics[metric] - old.metrics[metric]
            for old, new in paired.twins(task)
            if old and new and metric in old.metrics and metric in new.metrics
        ]
        if changes:
            seen, near = fmean(changes), 1e-9 * max(abs(low), abs(high))
            scored[metric].append((abs(seen - change), low - near <= seen <= high + near))
    return Calibration(
        cohort=Cohort(
            candidate=candidate.id,
            workload=protocol.workload,
            versions=protocol.versions,
            cost_basis=bases(paired.held_out),
        ),
        inventory=tuple((each.task, each.metric) for each in candidate.forecasts),
        accuracy={
            metric: Accuracy(
                tasks=len(rows), error=fmean(e for e, _ in rows), coverage=fmean(c for _, c in rows)
            )
            for metric, rows in scored.items()
        },
        made_at=now,
        expires_at=now + proposal.thresholds.evidence_days * DAY,
    )


def bases(runs: Iterable[Observation]) -> tuple[Basis, ...]:
    """The bases of the costs that these runs have."""
    found: set[Any] = {
        basis
        for run in runs
        for basis in run.bases or ("unknown",) * bool(run.metrics.get(COST))
        if run.metrics.get(COST) or (basis == "unknown" and COST in run.metrics)
    }
    return tuple(sorted(found))


def objections(
    proposal: Proposal, candidate: Candidate, given: Calibration | None, true: Calibration
) -> Iterator[Reason]:
    """What is wrong with the report that was `given`, beside the `true` one made just now."""
    if given is None or not _same(given.accuracy, true.accuracy):
        problem = "is missing" if given is None else "does not follow from the observations"
        yield Reason.of("invalid_or_missing_calibration", f"The calibration {problem}.", _AGAIN)
    if given is not None:
        yield from _misfits(candidate, given, true)
    limits = proposal.thresholds
    for metric, most in ((LATENCY, limits.max_latency_error_ms), (COST, limits.max_cost_error_usd)):
        found = true.accuracy.get(metric)
        if found is None or found.tasks < limits.min_calibration_tasks:
            yield Reason.of(
                "calibration_evidence_missing_or_small",
                f"Forecasts of {metric} were checked on {found.tasks if found else 0} tasks, and "
                f"{limits.min_calibration_tasks} are needed.",
                f"Report {metric} in every run, and hold out more tasks.",
            )
        elif found.error > most:
            yield Reason.of(
                "calibration_error_exceeded",
                f"Forecasts of {metric} were off by {found.error:.4g} a task, above {most:g}.",
                "Search on more tasks that are like the held-out ones.",
            )


def _misfits(candidate: Candidate, given: Calibration, true: Calibration) -> Iterator[Reason]:
    if left_out := set(true.inventory) - set(given.inventory):
        message = f"The calibration leaves out {len(left_out):,} of the registered forecasts."
        yield Reason.of("calibration_inventory_incomplete", message, _AGAIN)
    now, lasts = true.made_at, true.expires_at - true.made_at
    if not given.made_at - SLACK <= now <= min(given.expires_at, given.made_at + lasts):
        days = (now - given.made_at) / DAY
        message = f"The calibration was made {days:.3g} days ago, and is not valid now."
        yield Reason.of("calibration_expired_or_future", message, _AGAIN)
    if differing := [n for n, v in true.cohort if n != "cost_basis" and dict(given.cohort)[n] != v]:
        message = f"The calibration differs from the proposal in its {' and '.join(differing)}."
        yield Reason.of("calibration_context_mismatch", message, _AGAIN)
    observed = true.cohort.cost_basis
    if {*given.cohort.cost_basis} != {*observed} or {*candidate.cost_basis} != {*observed}:
        yield Reason.of(
            "calibration_cost_basis_mismatch",
            f"Costs were forecast on the basis {[*candidate.cost_basis]}, calibrated on "
            f"{[*given.cohort.cost_basis]} and observed on {[*observed]}.",
            "Measure cost in one way throughout.",
        )


def _same(a: dict[str, Accuracy], b: dict[str, Accuracy]) -> bool:
    return a.keys() == b.keys() and all(
        math.isclose(value, getattr(b[metric], name), abs_tol=1e-15)
        for metric in a
        for name, value in a[metric]
    )
