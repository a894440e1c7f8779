"""What a result says of the replay check."""

from collections.abc import Iterator

from fairtrial.core.goal import Reason
from fairtrial.core.records.replay import ReplayCheck
from fairtrial.core.text import utc_time
from fairtrial.store.events import Replayed
from fairtrial.store.history import History

_MAKE_REPEATABLE = (
    "Take a date or an id from the task, or leave it out, and draw random numbers with ft.draw; or "
    "compute it inside an @ft.step."
)


def last_check(history: History, code: str, latest: ReplayCheck | None) -> ReplayCheck | None:
    """The latest check of this code that replayed something, or that decided on an edit."""
    for event in reversed(history.replays):
        if event.code == code and event.check.outcome not in ("skipped", "off"):
            return latest if latest and latest.at > event.check.at else event.check
    return latest


def replay_reasons(
    history: History,
    code: str,
    check: ReplayCheck | None,
    *,
    enabled: bool,
    timed: bool,
    settled: bool,
) -> list[Reason]:
    """The notes for the code whose own address is `code`. It is `settled` by a final verdict."""
    reasons: list[Reason] = []
    if check is not None and not (settled and check.outcome == "edited"):
        reasons += _of_check(history, code, check)
    carried = list(carried_over(history, code))
    reasons += carried
    if timed and history.is_carried_over(code):
        reasons.append(
            Reason.of(
                "latency_not_carried_over",
                "Replay cannot measure time, so no proof about latency is carried over an edit.",
            )
        )
    if not enabled:
        reasons.append(
            Reason.of(
                "replay_off",
                "The replay check is off, so an edit that the code's identity does not show, "
                "such as to a prompt in a file, would not have been noticed.",
            )
        )
    return reasons


def carried_over(history: History, code: str) -> Iterator[Reason]:
    """Each edit over which runs were carried to this code, the oldest first."""
    system = history.system_of(code)
    checks = [
        event.check
        for event in history.replays
        if event.system == system and (history.is_carried_over(code) or _vouches_for_inputs(event))
    ]
    replayed = [check for check in checks if check.outcome == "harmless"]
    if replayed:
        yield Reason.of(
            "edit_harmless",
            f"The code was edited, and its results were carried over: on "
            f"{utc_time(replayed[-1].at)} all {replayed[-1].replayed:,} recorded runs replayed "
            "with the same requests and results. Code that none of them reaches was not tested.",
        )
    for check in checks:
        if check.outcome == "declared":
            yield Reason.of(
                "edit_declared_harmless",
                f"The code was edited, and its results were carried over: on {utc_time(check.at)} "
                f"{check.reviewer} declared the edit harmless ({check.reason}).",
            )


def carried_over_to_proof(history: History, proposal: str) -> list[Reason]:
    """The edits that lie between a proof and the code that last used it, for whoever approves."""
    proof = history.proofs.get(proposal)
    if proof is not None:
        for event in reversed(history.replays):
            if event.system == proof.frozen.subject.system:
                return list(carried_over(history, event.code))
    return []


def _vouches_for_inputs(event: Replayed) -> bool:
    return event.check.outcome == "declared" and bool(event.excused)


def _of_check(history: History, code: str, check: ReplayCheck) -> Iterator[Reason]:
    if check.outcome == "changed":
        yield Reason.of(
            "behaviour_changed",
            f"The agent or the scorer has changed: in a replay, {check.difference}. Earlier runs "
            "no longer count, and unchanged calls and steps are reused. Undoing the edit brings "
            "those runs back.",
        )
    if check.outcome == "edited":
        yield Reason.of(
            "edit_not_replayable",
            "The code was edited, so earlier runs no longer count. Replay cannot tell whether the "
            f"edit matters, because {check.difference}. If it does not, `fairtrial harmless` "
            "brings those runs back.",
        )
    system = history.system_of(code)
    checks = [event.check for event in history.replays if event.system == system]
    first_to_vary = next((other for other in checks if other.varies), None)
    if check == first_to_vary:
        yield Reason.of(
            "runs_vary",
            f"The agent differs on every run, even with no edit: {check.varies}. Configs cannot "
            f"share such calls, and a run that is made again pays for them again. "
            + _MAKE_REPEATABLE,
        )
    if check.unchecked:
        yield Reason.of(
            "replay_incomplete",
            f"Replay cannot check {' or '.join(check.unchecked)}, which can differ with no edit. "
            "An edit that changes only that would not be noticed.",
        )
