"""The read model of a comparison."""

import math

from fairtrial.core.goal import Verdict
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.comparison import ComparisonRecord, System
from fairtrial.report.model import (
    ComparisonSubject,
    Contender,
    ContenderRole,
    FurtherSpend,
    ReportData,
)
from fairtrial.report.sources.findings import distinct_remedies, proof_result, reported_reasons


def comparison_report(comparison: ComparisonRecord) -> ReportData:
    metrics = _compared_metrics(comparison)
    front: set[str] = set()
    if metrics:
        systems = [comparison.baseline, *(match.candidate for match in comparison.matches)]
        front = _pareto_front(systems, metrics[0])

    baseline = _contender(comparison.baseline, role="baseline", verdict=None)
    candidates = []
    for match in comparison.matches:
        role: ContenderRole = "other"
        if match.candidate.name == comparison.candidate.name:
            role = "pick"
        elif match.candidate.name in front:
            role = "front"
        candidates.append(_contender(match.candidate, role=role, verdict=match.verdict))

    # The remedy for an unenforced bound is to set limits, which recorded runs cannot be given.
    actionable = [reason for reason in comparison.reasons if reason.code != "bound_not_enforced"]
    return ReportData(
        subject=ComparisonSubject(
            goal=comparison.goal,
            baseline=baseline,
            candidates=candidates,
            tasks=comparison.tasks,
            metrics=metrics,
            reading_notes=comparison.notes,
            planned=comparison.planned,
        ),
        verdict=comparison.verdict,
        proof=proof_result(
            comparison.finding, margin=comparison.goal.margin, safe_share=comparison.safe_share
        ),
        reasons=reported_reasons(comparison.reasons, comparison.verdict, comparison.finding),
        remedies=distinct_remedies(actionable, more_units=_price_of_more_units(comparison)),
        standings=[baseline, candidates[0]],
        contenders=[baseline, *candidates],
    )


def _price_of_more_units(comparison: ComparisonRecord) -> FurtherSpend | None:
    """What it would cost to run both systems on the units that a pass still needs."""
    finding = comparison.finding
    if not finding.units_needed or not finding.units:
        return None
    growth = finding.units_needed / finding.units
    if comparison.planned is None:
        growth += 1  # a single look cannot be added to, so its own units must be replaced too
    systems = (comparison.baseline, comparison.candidate)
    usd = 0.0
    if all(COST in system.metrics for system in systems):
        usd = sum(system.metrics[COST] * system.runs for system in systems)
    return FurtherSpend(usd=growth * usd, runs=growth * sum(system.runs for system in systems))


def _compared_metrics(comparison: ComparisonRecord) -> list[str]:
    """The minimized metric and then the usual ones, as far as the baseline has them."""
    names = [COST, LATENCY, "tokens"]
    if comparison.goal.minimize:
        names.insert(0, comparison.goal.minimize)
    return [name for name in dict.fromkeys(names) if name in comparison.baseline.metrics]


def _pareto_front(systems: list[System], metric: str) -> set[str]:
    """The names of the systems with higher quality than every one that is lower on `metric`."""
    points = [
        (system.metrics[metric], -system.quality, system.name)
        for system in systems
        if system.quality is not None and metric in system.metrics
    ]
    front = set()
    best_quality = -math.inf
    for _, negated_quality, name in sorted(points):
        if -negated_quality > best_quality:
            best_quality = -negated_quality
            front.add(name)
    return front


def _contender(system: System, *, role: ContenderRole, verdict: Verdict | None) -> Contender:
    return Contender(
        role=role,
        name=system.name,
        verdict=verdict,
        quality=system.quality,
        metrics=system.metrics,
        scores=system.scores,
        tasks=system.tasks,
        runs=system.runs,
        unscored_runs=system.empty_cells,
    )
