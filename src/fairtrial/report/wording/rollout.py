"""A change that awaits approval, and the state of its canary, in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairtrial.core.text import utc_time
from fairtrial.report.changes import arm_changes, describe_change
from fairtrial.report.model import ApprovalSubject
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import counted, dollars, duration

if TYPE_CHECKING:
    from fairtrial.rollout import Status
    from fairtrial.rollout.decisions import Release
    from fairtrial.rollout.status import FurtherScore

_CANARY_STAGES = {
    "running": "the canary is running.",
    "passed": "the canary passed. The baseline is served until `fairtrial adopt`.",
    "inconclusive": "the canary ended without a proof. The baseline is served.",
    "rolled_back": "the canary was rolled back. The baseline is served.",
    "adopted": "the candidate is adopted and served. `fairtrial adopt --undo` takes that back.",
    "undone": "the adoption was undone. What was served before it is served again.",
}
_CLAIM_STATUSES = {
    "proven": "proven to be within",
    "refuted": "the loss is proven beyond",
    "open": "not proven to be within",
}


@dataclass(frozen=True)
class ApprovalWording:
    """The `Wording` of the approval screen."""

    approval: ApprovalSubject

    def title(self) -> str:
        return self.approval.release.study

    def headline(self) -> str:
        if self.approval.doubts:
            return (
                f"{self.title()}: this change passed, but the pass is in doubt. A yes also signs "
                "that what has changed since is harmless."
            )
        return f"{self.title()}: this change passed. A yes lets its canary start."

    def standings(self) -> Iterable[Fact]:
        return ()

    def confidence(self) -> Iterable[Fact]:
        return ()

    def closing(self) -> Iterator[Fact]:
        release = self.approval.release
        addresses = f"{release.evidence[:16]}, of the proposal {release.proposal[:16]}"
        yield Fact(FactKind.EVIDENCE, addresses)
        expiry = utc_time(release.expires_at)
        yield Fact(FactKind.EVIDENCE, f"Assessed again just now. It expires on {expiry}.")
        yield from _canary_terms(release, self.approval.canary_chance)


def canary_stage(canary: Status) -> str:
    """Where the canary stands and what is being served, beginning in lower case."""
    return _CANARY_STAGES[canary.stage]


def canary_facts(canary: Status) -> Iterator[Fact]:
    for change in arm_changes(canary.release.baseline, canary.release.candidate):
        yield Fact(FactKind.CHANGE, describe_change(change, in_full=True))
    if canary.reason:
        yield Fact(FactKind.WHY, canary.reason.message)

    for kind, users in ((FactKind.CANDIDATE, canary.candidate), (FactKind.CONTROL, canary.control)):
        text = f"{counted(users.admitted, 'user')}; {users.reported:,} reported"
        if users.quality is not None:
            text += f", with quality {users.quality:.1%}"
        yield Fact(kind, text)
    for name, score in canary.scores.items():
        yield from _score_facts(name, score)

    spend = f"{dollars(canary.spend_usd)} in {counted(canary.runs, 'run')}"
    if canary.unmeasured_runs:
        spend += f", of which {canary.unmeasured_runs:,} at the proof's mean cost"
    yield Fact(FactKind.SPENT, spend)
    yield Fact(FactKind.SCOPES, ", ".join(canary.scopes))

    if canary.stage == "running":
        yield from _canary_terms(canary.release, canary.chance)
        yield Fact(FactKind.ENDS, f"By {utc_time(canary.ends_at)}")


def _score_facts(name: str, score: FurtherScore) -> Iterator[Fact]:
    reported = score.candidate_reported + score.control_reported
    if reported:
        candidate = _mean_of(score.candidate, counted(score.candidate_reported, "candidate user"))
        control = _mean_of(score.control, counted(score.control_reported, "control"))
        claim = "it has no margin, so it is only shown"
        if score.margin is not None:
            claim = f"{_CLAIM_STATUSES[score.status]} {100 * score.margin:g} points"
        yield Fact(FactKind.EFFECT, f"{name}: {candidate}, and {control}; {claim}")

    if score.margin is None or not score.missing:
        return
    if reported:
        users = counted(reported + score.missing, "user")
        text = f"{name} is missing for {score.missing:,} of {users}, which counts against a pass."
    else:
        text = (
            f"{name} is claimed, and is missing for every user so far. The canary cannot pass "
            f"until the service reports it, as in `turn.report(quality=..., scores={{{name!r}: "
            "...})`."
        )
    yield Fact(FactKind.NOTE, text)


def _mean_of(mean: float | None, users: str) -> str:
    if mean is None:
        return f"reported for {users}"
    return f"{mean:.1%} for {users}"


def _canary_terms(release: Release, chance_of_passing: float) -> Iterator[Fact]:
    bounds = release.bounds
    terms = [
        f"{100 * bounds.share:g}% of users, up to {bounds.max_admissions:,} of them, "
        f"{duration(bounds.max_seconds)} and {dollars(bounds.max_spend_usd)}",
        f"a run up to {dollars(bounds.max_cost_usd)} and {duration(bounds.max_latency_ms / 1000)}",
        f"a loss of at most {100 * bounds.margin:g} points",
    ]
    for name, margin in release.margins.items():
        terms.append(f"at most {100 * margin:g} points of {name}")
    if release.least_quality:
        terms.append(f"a quality of at least {release.least_quality:g} in every run")
    if release.strict:
        terms.append("strict")
    yield Fact(FactKind.CANARY, "; ".join(terms))

    users_needed = bounds.max_admissions / bounds.share
    yield Fact(
        FactKind.CHANCE,
        f"{chance_of_passing:.0%} that an equally good candidate passes, if "
        f"{users_needed:,.0f} users come in time and all are reported.",
    )
