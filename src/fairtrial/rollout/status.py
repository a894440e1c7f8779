"""The summary of a canary that `Desk` returns and `fairtrial canary status` prints."""

from statistics import fmean

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.rollout.bets import Side, chance
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.machine import CanaryStage, CanaryState


class Users(Record):
    """The users of one side. `quality` is the mean of the scores that were reported."""

    admitted: int
    reported: int
    quality: float | None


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


def status_of(study: str, canary: CanaryState) -> Status:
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
    )


def _users_of(canary: CanaryState, side: Side) -> Users:
    scores = [score for user, score in canary.scores.items() if canary.users[user].side == side]
    return Users(
        admitted=canary.admitted[side],
        reported=len(scores),
        quality=fmean(scores) if scores else None,
    )
