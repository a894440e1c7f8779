"""Whether evidence may be used at all, whatever it shows."""

from collections.abc import Iterator

from fairtrial.core.goal import Reason
from fairtrial.core.records.evidence import SLACK, Capability, Evidence
from fairtrial.core.records.options import DAY
from fairtrial.core.records.proposal import MOST_RUNS, Candidate, Proposal
from fairtrial.proof.pairing import Paired

ANEW = "Freeze a new proposal, and prove it on tasks that nobody has seen."
_MISFITS = ("unplanned", "duplicate", "out_of_order", "pre_freeze")


def malformed(proposal: Proposal, evidence: Evidence) -> str | None:
    """Why the evidence cannot even be read against this proposal."""
    protocol = proposal.protocol
    units = (*protocol.held_out, *evidence.added)
    tasks = [task for unit in units for task in unit.tasks]
    if protocol.runs(units) > MOST_RUNS:
        return f"it plans more than {MOST_RUNS:,} runs"
    if evidence.proposal != proposal.address:
        return "it was gathered for another proposal, or the proposal was edited"
    if evidence.address != evidence.seal():
        return "it was edited after it was sealed"
    if not 1 <= len(evidence.parts) <= len(proposal.candidates):
        return f"it has {len(evidence.parts)} parts for {len(proposal.candidates)} candidates"
    if len({*tasks}) < len(tasks) or len({unit.id for unit in units if unit.tasks}) < len(units):
        return "a held-out task or group is listed twice, or a group is empty"
    if len({*protocol.cache_conditions}) < len(protocol.cache_conditions):
        return "a cache condition is listed twice"
    if len({each.id for each in proposal.candidates}) < len(proposal.candidates):
        return "a candidate is listed twice"
    if unbound := [
        m for c in proposal.candidates for m in proposal.goal.metrics if m not in c.bounds
    ]:
        return f"a candidate has no bounds on {unbound[0]}"
    if any(run.ended < run.began - SLACK for part in evidence.parts for run in part.observations):
        return "a run ended before it began"
    return None


def of_proposal(proposal: Proposal) -> Iterator[Reason]:
    """What is known at the freeze."""
    protocol, limits = proposal.protocol, proposal.thresholds
    if protocol.synthetic:
        message = "The protocol says that the data is synthetic, which is never eligible."
        yield Reason.of("synthetic_evidence", message, "Run the study on real tasks.")
    if protocol.confidence < 0.95 or protocol.resamples < 200:
        yield Reason.of(
            "uncertainty_settings_insufficient",
            f"Intervals are at {protocol.confidence:.1%} from {protocol.resamples} resamples.",
            "Use a confidence of at least 95% and at least 200 resamples.",
        )
    least = limits.min_quality * limits.strict
    if protocol.margin > proposal.goal.margin or protocol.min_quality < least:
        yield Reason.of(
            "quality_threshold_mismatch",
            f"The protocol's gate (margin {protocol.margin:g}, least quality "
            f"{protocol.min_quality:g}) is looser than the thresholds ({proposal.goal.margin:g} "
            f"and {least:g}).",
            ANEW,
        )


def expired(proposal: Proposal, now: float) -> Reason:
    days = (now - proposal.frozen_at) / DAY
    return Reason.of(
        "evidence_expired_or_future",
        f"The proposal was frozen {days:.3g} days ago, and its evidence is valid from its sealing "
        f"until {proposal.thresholds.evidence_days:g} days after the freeze.",
        f"Check the clock. If it is right: {ANEW[0].lower()}{ANEW[1:]}",
    )


def of_evidence(proposal: Proposal, evidence: Evidence, now: float) -> Iterator[Reason]:
    if not max(proposal.frozen_at, evidence.sealed_at) - SLACK <= now <= proposal.expires_at:
        yield expired(proposal, now)
    latest = min(now, evidence.sealed_at) + SLACK
    if future := sum(run.ended > latest for part in evidence.parts for run in part.observations):
        message = f"{future:,} runs end after the evidence was sealed, or after the present."
        yield Reason.of("future_observations", message, "Set the clocks right, and run them again.")
    seen = {*proposal.protocol.search_tasks} | {
        look.subject
        for look in evidence.looks
        if look.kind == "searched" or look.time < proposal.frozen_at
    }
    units = (*proposal.protocol.held_out, *evidence.added)
    if reused := sum(not seen.isdisjoint((unit.id, *unit.tasks)) for unit in units):
        message = f"{reused:,} held-out tasks or groups were searched, or seen before the freeze."
        yield Reason.of("held_out_reused", message, ANEW)


def of_capability(
    proposal: Proposal, candidate: Candidate, found: Capability | None, now: float
) -> Iterator[Reason]:
    if (limits := candidate.loaded_limits()) is None:
        return
    if found is None or found.checks < 1:
        problem = "were not exercised"
    elif not found.passed:
        problem = f"did not hold in all of {found.checks} checks"
    elif found.limits != limits.address:
        problem = "are not those that were exercised"
    elif found.version != proposal.protocol.versions.get("environment"):
        problem = f"were exercised under {found.version!r}, which is not the protocol's environment"
    elif not -SLACK <= now - found.checked_at <= proposal.thresholds.evidence_days * DAY:
        problem = f"were exercised {(now - found.checked_at) / DAY:.3g} days ago"
    else:
        return
    remedy = "Run `check_capability` where the candidate runs."
    yield Reason.of("capability_evidence_ineligible", f"The candidate's limits {problem}.", remedy)


def of_runs(proposal: Proposal, candidate: Candidate, paired: Paired) -> Iterator[Reason]:
    arms = {each: proposal.arm(candidate, each) for each in proposal.protocol.conditions}
    wanted = {condition: (arm.id, arm.limits) for condition, arm in arms.items()}
    if others := [r for r in paired.held_out if (r.config, r.limits) != wanted[r.condition]]:
        yield Reason.of(
            "policy_configuration_mismatch",
            f"{len(others):,} runs had another config or other limits than the proposal's, such "
            f"as the {others[0].condition}'s on task {others[0].task[:12]}.",
            "Run each condition as `proposal.arm` gives it.",
        )
    kinds = (*_MISFITS, "missing") if proposal.thresholds.strict else _MISFITS
    problems = [
        f"{len(slots):,} {kind.replace('_', '-')} (such as the {slots[0].condition}'s on task "
        f"{slots[0].task[:12]})"
        for kind in kinds
        if (slots := paired.anomalies.get(kind))
    ]
    if proposal.thresholds.needs_shadow and not proposal.protocol.shadow:
        problems.append("no shadow arm")
    if problems:
        yield Reason.of(
            "incomplete_or_mismatched_observations",
            f"The runs do not follow the schedule: {'; '.join(problems)}.",
            "Run each planned one once, after the freeze and in order; try missing ones again.",
        )
