"""Checks the held-out runs against the user's thresholds. `gates` says what follows from each."""

from collections.abc import Iterable, Sequence

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.assessment import Contrast
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.options import Thresholds
from fairtrial.core.records.proposal import Condition, Proposal
from fairtrial.proof.calibration import bases
from fairtrial.proof.pairing import ObservedPair
from fairtrial.proof.reasons import KEEP_BASELINE

MISSING_METRIC_CODES = {LATENCY: "latency_evidence_missing", COST: "cost_evidence_missing"}
_ROUNDING_ERROR = 1e-12
_STRICT_CALIBRATION_TASKS = 20


def check_sample_size(thresholds: Thresholds, *, units: int, pairs: int) -> list[Reason]:
    """Checks that there are enough `units` and `pairs` with runs of both arms."""
    if not pairs:
        message = "No held-out task has a run of both the baseline and the candidate."
        return [Reason.of("missing_held_out_comparison", message, "Run the proof.")]
    enough = units >= thresholds.min_tasks
    needed = str(thresholds.min_tasks)
    if thresholds.strict:
        enough = enough and pairs >= thresholds.min_pairs
        needed += f" and {thresholds.min_pairs} pairs"
    if enough:
        return []
    message = (
        f"Both arms ran on {units} held-out tasks or groups, in {pairs} pairs. "
        f"A pass needs {needed}."
    )
    return [Reason.of("held_out_sample_too_small", message, "Go on with more tasks.")]


def check_metrics_measured(proposal: Proposal, runs: Sequence[Observation]) -> list[Reason]:
    """Checks that latency and cost were measured, where a claim or `strict` needs them.

    Without `strict` a metric may have gaps, which the method counts against the candidate, but no
    condition may lack it altogether.
    """
    strict = proposal.thresholds.strict
    scored_runs = [run for run in runs if run.has_result]
    if not scored_runs:
        return []
    reasons = []
    for metric, code in MISSING_METRIC_CODES.items():
        if not strict and metric not in proposal.goal.metrics:
            continue
        unmeasured = [run for run in scored_runs if metric not in run.metrics]
        measured_conditions = {run.condition for run in scored_runs if metric in run.metrics}
        if any(strict or run.condition not in measured_conditions for run in unmeasured):
            message = f"{len(unmeasured):,} of {len(scored_runs):,} runs have no {metric}."
            reasons.append(Reason.of(code, message, f"Report {metric} for every run."))
        elif metric == COST:
            reasons += _check_cost_bases(scored_runs, strict=strict)
    return reasons


def _check_cost_bases(runs: Sequence[Observation], *, strict: bool) -> list[Reason]:
    baseline_bases = bases(run for run in runs if run.condition != "candidate")
    candidate_bases = bases(run for run in runs if run.condition == "candidate")
    has_unknown_basis = "unknown" in (*baseline_bases, *candidate_bases)
    # A candidate may drop a kind of bill, such as a paid tool's, but not bring its own yardstick.
    has_new_basis = bool(baseline_bases) and not set(candidate_bases) <= set(baseline_bases)
    if strict and not all(was_billed(run) for run in runs):
        remedy = "Strict needs billed costs: call through a gateway that reports them."
    elif has_unknown_basis or has_new_basis:
        remedy = "Measure cost in the same known way on both sides."
    else:
        return []
    message = (
        f"The baseline's costs have the basis {list(baseline_bases)}, "
        f"and the candidate's {list(candidate_bases)}."
    )
    return [Reason.of(MISSING_METRIC_CODES[COST], message, remedy)]


def was_billed(run: Observation) -> bool:
    """Whether all of its cost is what a provider reported."""
    return bool(run.cost_basis) and all(basis == "provider_reported" for basis in run.bases)


def check_every_pair(proposal: Proposal, pairs: Iterable[ObservedPair]) -> list[Reason]:
    """Checks that no pair failed or regressed, under `strict` or a protocol's least quality.

    A pair with a missing run is passed over, since that has a reason of its own.
    """
    least_quality = proposal.protocol.min_quality
    if proposal.thresholds.strict:
        least_quality = max(proposal.thresholds.min_quality, least_quality)
    elif least_quality:
        least_quality = max(0.0, least_quality)
    else:
        return []

    allowed_drop = proposal.thresholds.max_quality_regression
    regressed = "regressed"
    if allowed_drop:
        regressed += f" by more than {allowed_drop:g}"

    examples = []
    for baseline, candidate in pairs:
        if baseline is None or candidate is None:
            continue
        if is_breach(proposal.thresholds, least_quality, baseline, candidate):
            task = candidate.task[:12]
            examples.append(f"{baseline.score:g} to {candidate.score:g} on task {task}")
    if not examples:
        return []
    message = (
        f"In {len(examples):,} pairs a run failed, fell under {least_quality:g} or {regressed}, "
        f"such as {examples[0]}."
    )
    remedy = f"{KEEP_BASELINE} The default thresholds suit an agent that is not always right."
    return [Reason.of("held_out_quality_ineligible", message, remedy)]


def is_breach(
    thresholds: Thresholds, least_quality: float, baseline: Observation, candidate: Observation
) -> bool:
    """Whether both runs were scored, and one failed, fell under `least_quality` or regressed."""
    if baseline.score is None or candidate.score is None:
        return False
    allowed_drop = thresholds.max_quality_regression
    if allowed_drop:
        allowed_drop += _ROUNDING_ERROR  # in floats, 1 - 0.98 is more than 0.02
    both_completed = baseline.status == candidate.status == "completed"
    too_low = min(baseline.score, candidate.score) < least_quality
    return not both_completed or too_low or baseline.score - candidate.score > allowed_drop


def check_mean_changes(thresholds: Thresholds, ablation: Iterable[Contrast]) -> list[Reason]:
    """Under `strict`, checks the bootstrap's upper bounds in every cache condition."""
    if not thresholds.strict:
        return []
    held_out = [contrast for contrast in ablation if contrast.split == "held_out"]

    def check(code: str, condition: Condition, metric: str, allowed: float) -> list[Reason]:
        changes = [
            contrast.changes[metric]
            for contrast in held_out
            if contrast.condition == condition and metric in contrast.changes
        ]
        worst = max(changes, key=lambda change: change.high, default=None)
        if worst is not None and worst.high > allowed + _ROUNDING_ERROR:
            message = (
                f"The {condition} changes {metric} by {worst.change:+.4g}, with an upper bound of "
                f"{worst.high:+.4g}. At most {allowed:+g} is allowed."
            )
            return [Reason.of(code, message, KEEP_BASELINE)]
        return []

    return [
        *check(
            "performance_threshold_failed", "candidate", LATENCY, thresholds.max_latency_change_ms
        ),
        *check("cost_regression", "candidate", COST, thresholds.max_cost_change_usd),
        *check("shadow_overhead_exceeded", "shadow", LATENCY, thresholds.max_shadow_overhead_ms),
    ]


def loosened_figures(thresholds: Thresholds) -> list[Reason]:
    """Names each figure that asks for less than a reviewer would take "strict" to mean.

    The user is free to set them so, and these reasons bear on no verdict.
    """
    if not thresholds.strict:
        return []
    figures = []
    if thresholds.min_calibration_tasks < _STRICT_CALIBRATION_TASKS:
        figures.append(
            f"min_calibration_tasks is {thresholds.min_calibration_tasks}, so forecasts may be "
            f"checked on fewer than {_STRICT_CALIBRATION_TASKS} tasks"
        )
    if thresholds.min_pairs < thresholds.min_tasks:
        figures.append(
            f"min_pairs is {thresholds.min_pairs:,}, which asks for fewer pairs than the "
            f"{thresholds.min_tasks:,} tasks of min_tasks"
        )
    if thresholds.max_latency_change_ms >= 0:
        figures.append(
            f"max_latency_change_ms is {thresholds.max_latency_change_ms:g}, so the candidate "
            "need not be faster"
        )
    return [
        Reason.of("strict_threshold_loosened", f"A strict threshold is set looser: {figure}.")
        for figure in figures
    ]
