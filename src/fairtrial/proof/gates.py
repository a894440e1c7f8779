"""What the thresholds ask of the held-out runs, besides the bets."""

from collections.abc import Iterable, Iterator, Sequence

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.assessment import Contrast
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.options import Thresholds
from fairtrial.core.records.proposal import Proposal
from fairtrial.proof.calibration import bases
from fairtrial.proof.coverage import uncovered
from fairtrial.proof.pairing import Twins

_KEEP = "Keep the baseline."


def too_few(limits: Thresholds, units: int, pairs: int) -> Iterator[Reason]:
    """`units` and `pairs` count those that have runs of both arms."""
    if not pairs:
        message = "No held-out task has a run of both the baseline and the candidate."
        yield Reason.of("missing_held_out_comparison", message, "Run the proof.")
    elif units < limits.min_tasks or pairs < limits.min_pairs * limits.strict:
        more = f" and {limits.min_pairs} pairs" * limits.strict
        yield Reason.of(
            "held_out_sample_too_small",
            f"Both arms ran on {units} held-out tasks or groups, in {pairs} pairs. A pass needs "
            f"{limits.min_tasks}{more}.",
            "Go on with more tasks.",
        )


def unmeasured(proposal: Proposal, runs: Sequence[Observation]) -> Iterator[Reason]:
    """By default a claimed metric may have gaps, which the bets count against the candidate."""
    strict, runs = proposal.thresholds.strict, [run for run in runs if run.score is not None]
    for metric, code in ((LATENCY, "latency_evidence_missing"), (COST, "cost_evidence_missing")):
        if not runs or not (strict or metric in proposal.goal.metrics):
            continue
        lacking = [run for run in runs if metric not in run.metrics]
        measured = {run.condition for run in runs if metric in run.metrics}
        if lacking if strict else {run.condition for run in lacking} - measured:
            message = f"{len(lacking):,} of {len(runs):,} runs have no {metric}."
            yield Reason.of(code, message, f"Report {metric} for every run.")
        elif metric == COST and (problem := _basis_problem(runs, strict)):
            yield Reason.of(code, *problem)


def _basis_problem(runs: Sequence[Observation], strict: bool) -> tuple[str, str] | None:
    old, new = (
        bases(run for run in runs if (run.condition == "candidate") == side)
        for side in (False, True)
    )
    said = f"The baseline's costs have the basis {[*old]}, and the candidate's {[*new]}."
    if strict and (
        not all(run.cost_basis for run in runs)
        or any(basis != "provider_reported" for run in runs for basis in run.bases)
    ):
        return said, "Strict needs billed costs: call through a gateway that reports them."
    # A candidate may drop a kind of bill, such as a paid tool's, but not bring its own yardstick.
    if "unknown" in (*old, *new) or (old and not {*new} <= {*old}):
        return said, "Measure cost in the same known way on both sides."
    return None


def regressed(proposal: Proposal, twins: Iterable[Twins]) -> Iterator[Reason]:
    """The test of each pair, under strict or a gate. A missing run has its own reason."""
    strict, gate = proposal.thresholds.strict, proposal.protocol.min_quality
    least = max(proposal.thresholds.min_quality * strict, gate)
    bad = [
        (new.task, old.score, new.score)
        for old, new in twins
        if (strict or gate) and old and new and old.score is not None and new.score is not None
        if {old.status, new.status} != {"completed"} or not least <= old.score <= new.score
    ]
    if bad:
        task, old_score, new_score = bad[0]
        yield Reason.of(
            "held_out_quality_ineligible",
            f"In {len(bad):,} pairs a run failed, fell under {least:g} or regressed, "
            f"such as {old_score:g} to {new_score:g} on task {task[:12]}.",
            "Keep the baseline. The default thresholds suit an agent that is not always right.",
        )


def beyond(limits: Thresholds, ablation: Iterable[Contrast]) -> Iterator[Reason]:
    """Strict's tests of the bootstrap's upper bounds, in every cache condition."""
    bars = (
        ("performance_threshold_failed", "candidate", LATENCY, limits.max_latency_change_ms),
        ("cost_regression", "candidate", COST, limits.max_cost_change_usd),
        ("shadow_overhead_exceeded", "shadow", LATENCY, limits.max_shadow_overhead_ms),
    )
    held_out = [each for each in ablation if each.split == "held_out" and limits.strict]
    for code, condition, metric, most in bars:
        found = (each.changes.get(metric) for each in held_out if each.condition == condition)
        worst = max(filter(None, found), key=lambda change: change.high, default=None)
        if worst is not None and worst.high > most + 1e-12:
            message = (
                f"The {condition} changes {metric} by {worst.change:+.4g}, with an upper bound of "
                f"{worst.high:+.4g}. At most {most:+g} is allowed."
            )
            yield Reason.of(code, message, _KEEP)


def unfit_for_proof(proposal: Proposal, search_runs: Sequence[Observation]) -> list[Reason]:
    """What a candidate's search runs already lack, which would void its proof too."""
    return [*uncovered(search_runs), *unmeasured(proposal, search_runs)]
