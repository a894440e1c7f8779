"""A change that awaits approval, and the state of its canary, in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairtrial.core.records.options import ASSUMED_ANSWER_RATE
from fairtrial.core.text import utc_time
from fairtrial.report.changes import arm_changes
from fairtrial.report.model import ApprovalSubject
from fairtrial.report.wording.bound import share_percent
from fairtrial.report.wording.changes import change_facts
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.wording.share import signed_bound
from fairtrial.report.words import counted, dollars, duration

if TYPE_CHECKING:
    from fairtrial.rollout import Status
    from fairtrial.rollout.decisions import Bounds, Release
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

_NEARLY_CERTAIN = 0.995


@dataclass(frozen=True)
class ApprovalWording:
    """The `Wording` of the approval screen."""

    approval: ApprovalSubject

    def title(self) -> str:
        return self.approval.release.study

    def headline(self) -> str:
        safe_share = self.approval.release.safe_share
        if safe_share is not None:
            headline = (
                f"{self.title()}: this change did not pass. A yes lets it be adopted for at most "
                f"{share_percent(safe_share)} of users, and lets a canary start within that share."
            )
            if self.approval.doubts:
                headline += " It also signs that what has changed since the proof is harmless."
            return headline
        if self.approval.doubts:
            return (
                f"{self.title()}: this change passed, but the pass is in doubt. A yes also signs "
                "that what has changed since is harmless."
            )
        return f"{self.title()}: this change passed. A yes lets its canary start."

    def standings(self) -> Iterable[Fact]:
        return ()

    def confidence(self) -> Iterable[Fact]:
        return signed_bound(self.approval.release)

    def closing(self) -> Iterator[Fact]:
        release = self.approval.release
        addresses = f"{release.evidence[:16]}, of the proposal {release.proposal[:16]}"
        yield Fact(FactKind.EVIDENCE, addresses)
        expiry = utc_time(release.expires_at)
        yield Fact(FactKind.EVIDENCE, f"Assessed again just now. It expires on {expiry}.")
        yield from _canary_terms(release)
        yield _chance_at_start(release, self.approval.canary_chance)


def canary_stage(canary: Status) -> str:
    """Where the canary stands and what is being served, beginning in lower case."""
    stage = _CANARY_STAGES[canary.stage]
    if canary.release.safe_share is None:
        return stage
    if canary.stage in ("passed", "inconclusive"):
        return f"{stage} A share of users that was adopted stays."
    if canary.stage == "undone":
        return "the adoption was undone. The baseline is served, to the earlier share too."
    return stage


def canary_facts(canary: Status) -> Iterator[Fact]:
    yield from change_facts(arm_changes(canary.release.baseline, canary.release.candidate))
    if canary.reason:
        yield Fact(FactKind.WHY, canary.reason.message)

    for kind, users in ((FactKind.CANDIDATE, canary.candidate), (FactKind.CONTROL, canary.control)):
        text = f"{counted(users.admitted, 'user')}; "
        if users.scored < users.admitted:
            text += f"{users.scored:,} drawn for scoring; "
        text += f"{users.reported:,} reported"
        if users.quality is not None:
            text += f", with quality {users.quality:.1%}"
        if users.failed:
            text += f"; {users.failed:,} met an exception or a limit"
        if users.overran:
            text += f"; {users.overran:,} had a run above {_soft_limits(canary.release.bounds)}"
        yield Fact(kind, text)
    for name, score in canary.scores.items():
        yield from _score_facts(name, score, voluntary=canary.release.bounds.voluntary)

    spend = f"{dollars(canary.spend_usd)} in {counted(canary.runs, 'run')}"
    if canary.unmeasured_runs:
        spend += f", of which {canary.unmeasured_runs:,} at the proof's mean cost"
    yield Fact(FactKind.SPENT, spend)
    yield Fact(FactKind.SCOPES, ", ".join(canary.scopes))

    if canary.stage == "running":
        yield from _canary_terms(canary.release)
        if canary.chance_now is None:
            yield _chance_at_start(canary.release, canary.chance)
        else:
            yield Fact(
                FactKind.CHANCE,
                f"{_chance_text(canary.chance_now)} that an equally good candidate passes from "
                "here, at the present rates of traffic and reporting.",
            )
        for warning in canary.warnings:
            yield Fact(FactKind.WARNING, str(warning))
        yield Fact(
            FactKind.ENDS, f"By {utc_time(canary.ends_at)}, in {duration(canary.seconds_left)}"
        )


def _score_facts(name: str, score: FurtherScore, *, voluntary: bool) -> Iterator[Fact]:
    reported = score.candidate_reported + score.control_reported
    if reported:
        candidate = _mean_of(score.candidate, counted(score.candidate_reported, "candidate user"))
        control = _mean_of(score.control, counted(score.control_reported, "control"))
        claim = "it has no margin, so it is only shown"
        if score.margin is not None:
            claim = f"{_CLAIM_STATUSES[score.status]} {100 * score.margin:g} points"
        yield Fact(FactKind.EFFECT, f"{name}: {candidate}, and {control}; {claim}")

    if score.margin is None or not score.missing or (voluntary and reported):
        return
    if reported:
        users = counted(score.missing, "user")
        text = f"{name} is missing for {users}, which counts against a pass."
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


def _canary_terms(release: Release) -> Iterator[Fact]:
    bounds = release.bounds
    terms = [
        f"{100 * bounds.share:g}% of users, up to {bounds.max_admissions:,} of them, "
        f"{duration(bounds.max_seconds)} and {dollars(bounds.max_spend_usd)}",
        *_run_limits(bounds),
        f"a loss of at most {100 * bounds.margin:g} points",
    ]
    for name, margin in release.margins.items():
        terms.append(f"at most {100 * margin:g} points of {name}")
    if release.least_quality:
        terms.append(f"a quality of at least {release.least_quality:g} in every run")
    if release.strict:
        terms.append("strict")
    yield Fact(FactKind.CANARY, "; ".join(terms))

    if bounds.rules != "canary/1":
        yield Fact(FactKind.CANARY, _scoring(bounds))
    if bounds.voluntary:
        yield Fact(
            FactKind.NOTE,
            "Feedback is voluntary, so a pass is a claim about the users who answer, and says "
            "nothing of the others. It is withheld if the sides answer at different rates.",
        )
    if release.attempt > 1:
        yield Fact(
            FactKind.NOTE,
            f"This is canary number {release.attempt} of this proposal. Each one is another "
            f"chance, of up to {100 * release.alpha:g}%, that a worse candidate passes.",
        )


def _chance_text(chance: float) -> str:
    """An estimate that rounds to 100% would read as a promise."""
    return "Over 99%" if chance >= _NEARLY_CERTAIN else f"{chance:.0%}"


def _limit_texts(bounds: Bounds) -> dict[str, str]:
    return {
        "max_cost_usd": dollars(bounds.max_cost_usd),
        "max_latency_ms": duration(bounds.max_latency_ms / 1000),
    }


def _soft_limits(bounds: Bounds) -> str:
    limits = _limit_texts(bounds)
    return " or ".join(text for name, text in limits.items() if name in bounds.soft_limits)


def _run_limits(bounds: Bounds) -> Iterator[str]:
    limits = _limit_texts(bounds)
    if hard := [text for name, text in limits.items() if name not in bounds.soft_limits]:
        yield f"a run up to {' and '.join(hard)}"
    if soft := _soft_limits(bounds):
        yield f"runs above {soft} about as common as among the controls"


def _scoring(bounds: Bounds) -> str:
    who = "Every user" if bounds.scored == 1 else f"A drawn {100 * bounds.scored:g}% of its users"
    verb = "may give" if bounds.voluntary else "must give"
    if not bounds.window_seconds:
        return f"{who} {verb} a score for their first turn."
    window = f"their first {duration(bounds.window_seconds)}"
    if bounds.window_users is not None:
        window += f", or until {bounds.window_users:,} more such users have come"
    return f"{who} {verb} a score for each turn in {window}."


def _chance_at_start(release: Release, chance_of_passing: float) -> Fact:
    bounds = release.bounds
    reporting = "all are reported" if bounds.scored == 1 else "all who are drawn are reported"
    if bounds.voluntary:
        reporting = f"{ASSUMED_ANSWER_RATE:.0%} of those who are asked answer"
    return Fact(
        FactKind.CHANCE,
        f"{_chance_text(chance_of_passing)} that an equally good candidate passes, if "
        f"{bounds.max_admissions / bounds.share:,.0f} users come in time and {reporting}.",
    )
