"""Checks whether evidence may be used at all, whatever it shows.

A test keeps its guarantee only on runs that were made as the proposal says: after the freeze, on
tasks that nobody had seen, with the frozen configs, and in the order of the schedule. Each check
here gives the reasons that it finds, and any of them withholds a pass.
"""

from collections.abc import Collection, Hashable

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.records.evidence import SLACK, Capability, Evidence
from fairtrial.core.records.options import DAY
from fairtrial.core.records.proposal import MOST_RUNS, Candidate, Proposal
from fairtrial.proof.pairing import ScheduledRuns

_FREEZE_ANEW = "Freeze a new proposal, and prove it on tasks that nobody has seen."
_ANOMALIES_THAT_VOID = ("unplanned", "duplicate", "out_of_order", "pre_freeze")


def require_well_formed(proposal: Proposal, evidence: Evidence) -> None:
    """Raises an `InputError` if the evidence cannot even be read against this proposal."""
    protocol = proposal.protocol
    units = (*protocol.held_out, *evidence.added)
    if protocol.runs(units) > MOST_RUNS:
        raise InputError(f"it plans more than {MOST_RUNS:,} runs")
    if evidence.proposal != proposal.address:
        raise InputError("it was gathered for another proposal, or the proposal was edited")
    if evidence.address != evidence.seal():
        raise InputError("it was edited after it was sealed")
    if not 1 <= len(evidence.parts) <= len(proposal.candidates):
        raise InputError(
            f"it has {len(evidence.parts)} parts for {len(proposal.candidates)} candidates"
        )
    if (
        _has_duplicates([task for unit in units for task in unit.tasks])
        or _has_duplicates([unit.id for unit in units])
        or not all(unit.tasks for unit in units)
    ):
        raise InputError("a held-out task or group is listed twice, or a group is empty")
    if _has_duplicates(protocol.cache_conditions):
        raise InputError("a cache condition is listed twice")
    if _has_duplicates([candidate.id for candidate in proposal.candidates]):
        raise InputError("a candidate is listed twice")
    for candidate in proposal.candidates:
        for metric in proposal.goal.metrics:
            if metric not in candidate.bounds and not protocol.bounding_units:
                raise InputError(f"a candidate has no bounds on {metric}")
    compared = (run.pair for part in evidence.parts for run in part.observations)
    if protocol.unlabelled is None and any(compared):
        raise InputError("it compares outputs, but the proposal is not on unlabelled inputs")
    if any(run.ended < run.began - SLACK for part in evidence.parts for run in part.observations):
        raise InputError("a run ended before it began")


def unknown_method(proposal: Proposal) -> Reason:
    """The reason for a proposal whose method this installation lacks. No other may stand in."""
    return Reason.of(
        "unknown_method",
        f"The proposal is to be decided by the method {proposal.protocol.method!r}, which this "
        "fairtrial does not have, so nothing was tested.",
        "Upgrade fairtrial to the version that froze the proposal, or a later one.",
    )


def expired(proposal: Proposal, now: float) -> Reason:
    """The reason for evidence that is not valid at the time `now`."""
    days = (now - proposal.frozen_at) / DAY
    return Reason.of(
        "evidence_expired_or_future",
        f"The proposal was frozen {days:.3g} days ago, and its evidence is valid from its sealing "
        f"until {proposal.thresholds.evidence_days:g} days after the freeze.",
        "Check the clock. If it is right: freeze a new proposal, and prove it on tasks that "
        "nobody has seen.",
    )


def check_proposal(proposal: Proposal) -> list[Reason]:
    """Checks what is already known at the freeze."""
    protocol = proposal.protocol
    reasons = []
    if protocol.synthetic:
        message = "The protocol says that the data is synthetic, which is never eligible."
        reasons.append(Reason.of("synthetic_evidence", message, "Run the study on real tasks."))

    if protocol.confidence < 0.95 or protocol.resamples < 200:
        message = f"Intervals are at {protocol.confidence:.1%} from {protocol.resamples} resamples."
        remedy = "Use a confidence of at least 95% and at least 200 resamples."
        reasons.append(Reason.of("uncertainty_settings_insufficient", message, remedy))

    least_quality = proposal.thresholds.min_quality if proposal.thresholds.strict else 0.0
    if protocol.margin > proposal.goal.margin or protocol.min_quality < least_quality:
        message = (
            f"The protocol's gate (margin {protocol.margin:g}, least quality "
            f"{protocol.min_quality:g}) is looser than the thresholds ({proposal.goal.margin:g} "
            f"and {least_quality:g})."
        )
        reasons.append(Reason.of("quality_threshold_mismatch", message, _FREEZE_ANEW))
    return reasons


def check_evidence(proposal: Proposal, evidence: Evidence, now: float) -> list[Reason]:
    """Checks the evidence's times, and that its held-out tasks were unseen at the freeze."""
    reasons = []
    valid_from = max(proposal.frozen_at, evidence.sealed_at) - SLACK
    if not valid_from <= now <= proposal.expires_at:
        reasons.append(expired(proposal, now))

    latest_end = min(now, evidence.sealed_at) + SLACK
    future_runs = [
        run for part in evidence.parts for run in part.observations if run.ended > latest_end
    ]
    if future_runs:
        message = (
            f"{len(future_runs):,} runs end after the evidence was sealed, or after the present."
        )
        remedy = "Set the clocks right, and run them again."
        reasons.append(Reason.of("future_observations", message, remedy))

    seen = set(proposal.protocol.search_tasks)
    for look in evidence.looks:
        if look.kind == "searched" or look.time < proposal.frozen_at:
            seen.add(look.subject)
    units = (*proposal.protocol.held_out, *evidence.added)
    reused = [unit for unit in units if unit.id in seen or not seen.isdisjoint(unit.tasks)]
    if reused:
        message = (
            f"{len(reused):,} held-out tasks or groups were searched, or seen before the freeze."
        )
        reasons.append(Reason.of("held_out_reused", message, _FREEZE_ANEW))
    return reasons


def check_capability_report(
    proposal: Proposal, candidate: Candidate, report: Capability | None, now: float
) -> list[Reason]:
    """Checks that a candidate's limits, if it has any, were lately seen to hold where it runs."""
    limits = candidate.loaded_limits()
    if limits is None:
        return []
    if report is None or report.checks < 1:
        problem = "were not exercised"
    elif not report.passed:
        problem = f"did not hold in all of {report.checks} checks"
    elif report.limits != limits.address:
        problem = "are not those that were exercised"
    elif report.version != proposal.protocol.versions.get("environment"):
        problem = (
            f"were exercised under {report.version!r}, which is not the protocol's environment"
        )
    elif not -SLACK <= now - report.checked_at <= proposal.thresholds.evidence_days * DAY:
        problem = f"were exercised {(now - report.checked_at) / DAY:.3g} days ago"
    else:
        return []
    message = f"The candidate's limits {problem}."
    remedy = "Run `check_capability` where the candidate runs."
    return [Reason.of("capability_evidence_ineligible", message, remedy)]


def check_configs(proposal: Proposal, candidate: Candidate, runs: ScheduledRuns) -> list[Reason]:
    """Checks that every held-out run had the config and the limits of its condition."""
    expected = {}
    for condition in proposal.protocol.conditions:
        arm = proposal.arm(candidate, condition)
        expected[condition] = (arm.id, arm.limits)
    mismatched = [
        run for run in runs.held_out if (run.config, run.limits) != expected[run.condition]
    ]
    if not mismatched:
        return []
    example = mismatched[0]
    reason = Reason.of(
        "policy_configuration_mismatch",
        f"{len(mismatched):,} runs had another config or other limits than the proposal's, such "
        f"as the {example.condition}'s on task {example.task[:12]}.",
        "Run each condition as `proposal.arm` gives it.",
    )
    return [reason]


def check_schedule(proposal: Proposal, runs: ScheduledRuns) -> list[Reason]:
    """Checks that the runs follow the schedule. Only `strict` forbids missing ones."""
    kinds = list(_ANOMALIES_THAT_VOID)
    if proposal.thresholds.strict:
        kinds.append("missing")
    problems = []
    for kind in kinds:
        slots = runs.anomalies.get(kind)
        if slots:
            example = f"the {slots[0].condition}'s on task {slots[0].task[:12]}"
            problems.append(f"{len(slots):,} {kind.replace('_', '-')} (such as {example})")
    if proposal.thresholds.needs_shadow and not proposal.protocol.shadow:
        problems.append("no shadow arm")
    if not problems:
        return []
    reason = Reason.of(
        "incomplete_or_mismatched_observations",
        f"The runs do not follow the schedule: {'; '.join(problems)}.",
        "Run each planned one once, after the freeze and in order; try missing ones again.",
    )
    return [reason]


def _has_duplicates(values: Collection[Hashable]) -> bool:
    return len(set(values)) < len(values)
