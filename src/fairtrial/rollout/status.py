"""The summary of a canary that `Desk` returns and `fairtrial canary status` prints."""

from collections.abc import Mapping
from statistics import fmean

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.core.records.finding import ClaimStatus
from fairtrial.rollout.bets import Side, chance
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.machine import CanaryStage, CanaryState


class Users(Record):
    """The users of one side. `quality` is the mean of the scores that were reported."""

    admitted: int
    reported: int
    quality: float | None


class FurtherScore(Record):
    """A further score in a canary. With no `margin` it is only shown, and its status is open.

    The means are of the values that were reported, and a user who has none is missing.
    """

    margin: float | None
    status: ClaimStatus
    candidate: float | None
    control: float | None
    candidate_reported: int
    control_reported: int
    missing: int


class Status(Record):
    """Where a canary stands. `chance` is the probability that an equally good candidate passes."""

    study: str
    stage: CanaryStage
    reason: Reason | None
    release: Release
    scopes: tuple[str, ...]
    started_at: float
    ends_at: float
    candidate: Users
    control: Users
    runs: int
    unmeasured_runs: int
    spend_usd: float
    chance: float
    scores: dict[str, FurtherScore] = {}  # noqa: RUF012 (each that is claimed or was reported)


def status_of(study: str, canary: CanaryState) -> Status:
    names = sorted({*canary.release.margins, *canary.further_scores})
    return Status(
        study=study,
        stage=canary.stage,
        reason=canary.last_move.reason if canary.last_move else None,
        release=canary.release,
        scopes=canary.approval.decision.scopes,
        started_at=canary.started_at,
        ends_at=canary.ends_at,
        candidate=_users_of(canary, "candidate"),
        control=_users_of(canary, "control"),
        runs=canary.runs,
        unmeasured_runs=canary.unmeasured_runs,
        spend_usd=float(canary.spend),
        chance=chance(canary.release),
        scores={name: _further_score(canary, name) for name in names},
    )


def _users_of(canary: CanaryState, side: Side) -> Users:
    scores = _values_on(side, canary, canary.scores)
    return Users(
        admitted=canary.admitted[side],
        reported=len(scores),
        quality=fmean(scores) if scores else None,
    )


def _further_score(canary: CanaryState, name: str) -> FurtherScore:
    by_user = canary.further_scores.get(name, {})
    candidate = _values_on("candidate", canary, by_user)
    control = _values_on("control", canary, by_user)
    status: ClaimStatus = "open"
    if name in canary.further_bets:
        proven = canary.further_bets[name].proven()
        if proven.harm:
            status = "refuted"
        elif proven.within_margin:
            status = "proven"
    return FurtherScore(
        margin=canary.release.margins.get(name),
        status=status,
        candidate=fmean(candidate) if candidate else None,
        control=fmean(control) if control else None,
        candidate_reported=len(candidate),
        control_reported=len(control),
        missing=len(canary.users) - len(by_user),
    )


def _values_on(side: Side, canary: CanaryState, by_user: Mapping[str, float]) -> list[float]:
    return [value for user, value in by_user.items() if canary.users[user].side == side]
