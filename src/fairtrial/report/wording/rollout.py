"""A change that awaits approval, and the state of its canary, in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fairtrial.report.changes import arm_changes, describe_change
from fairtrial.report.model import ApprovalSubject
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import counted, dollars, duration

if TYPE_CHECKING:
    from fairtrial.rollout import Status
    from fairtrial.rollout.decisions import Release

_CANARY_STAGES = {
    "running": "the canary is running.",
    "passed": "the canary passed. The baseline is served until `fairtrial adopt`.",
    "inconclusive": "the canary ended without a proof. The baseline is served.",
    "rolled_back": "the canary was rolled back. The baseline is served.",
    "adopted": "the candidate is adopted and served. `fairtrial adopt --undo` takes that back.",
    "undone": "the adoption was undone. What was served before it is served again.",
}


@dataclass(frozen=True)
class ApprovalWording:
    """The `Wording` of the approval screen."""

    approval: ApprovalSubject

    def title(self) -> str:
        return self.approval.release.study

    def headline(self) -> str:
        return f"{self.title()}: this change passed. A yes lets its canary start."

    def standings(self) -> Iterable[Fact]:
        return ()

    def confidence(self) -> Iterable[Fact]:
        return ()

    def closing(self) -> Iterator[Fact]:
        release = self.approval.release
        addresses = f"{release.evidence[:16]}, of the proposal {release.proposal[:16]}"
        yield Fact(FactKind.EVIDENCE, addresses)
        expiry = _date(release.expires_at)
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

    spend = f"{dollars(canary.spend_usd)} in {counted(canary.runs, 'run')}"
    if canary.unmeasured_runs:
        spend += f", of which {canary.unmeasured_runs:,} at the proof's mean cost"
    yield Fact(FactKind.SPENT, spend)
    yield Fact(FactKind.SCOPES, ", ".join(canary.scopes))

    if canary.stage == "running":
        yield from _canary_terms(canary.release, canary.chance)
        yield Fact(FactKind.ENDS, f"By {_date(canary.ends_at)}")


def _canary_terms(release: Release, chance_of_passing: float) -> Iterator[Fact]:
    bounds = release.bounds
    terms = [
        f"{100 * bounds.share:g}% of users, up to {bounds.max_admissions:,} of them, "
        f"{duration(bounds.max_seconds)} and {dollars(bounds.max_spend_usd)}",
        f"a run up to {dollars(bounds.max_cost_usd)} and {duration(bounds.max_latency_ms / 1000)}",
        f"a loss of at most {100 * bounds.margin:g} points",
    ]
    if release.strict:
        terms.append("strict")
    yield Fact(FactKind.CANARY, "; ".join(terms))

    users_needed = bounds.max_admissions / bounds.share
    yield Fact(
        FactKind.CHANCE,
        f"{chance_of_passing:.0%} that an equally good candidate passes, if "
        f"{users_needed:,.0f} users come in time and all are reported.",
    )


def _date(unix_seconds: float) -> str:
    return f"{datetime.fromtimestamp(unix_seconds, UTC):%Y-%m-%d %H:%M} UTC"
