"""The summary of a canary that `Desk` returns and `fairtrial canary status` prints."""

from statistics import fmean

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.core.records.finding import ClaimStatus
from fairtrial.rollout.bets import Side
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.machine import CanaryStage, CanaryState
from fairtrial.rollout.outlook import chance, outlook
from fairtrial.rollout.rules.seam import QUALITY
from fairtrial.rollout.rules.windowed import WindowedTrial


class Users(Record):
    """The users of one side. `quality` is the mean of the scores that were reported."""

    admitted: int
    reported: int
    quality: float | None
    scored: int = 0  # who were drawn to give a score
    # Who met an exception or a limit, and who had a run above a soft limit. None under `canary/1`.
    failed: int | None = None
    overran: int | None = None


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
    """Where a canary stands.

    `chance` is the probability that an equally good candidate passes, as it was before the start.
    `chance_now` goes on from the scores so far, at the present rates of traffic and reporting.
    """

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
    chance_now: float | None = None  # while it runs, once there are rates to go by
    seconds_left: float = 0.0
    warnings: tuple[Reason, ...] = ()


def status_of(study: str, canary: CanaryState, now: float) -> Status:
    names = sorted({*canary.release.margins, *canary.trial.names()})
    ahead = outlook(canary, now)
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
        scores={name: _further_score(canary, name, now) for name in names},
        chance_now=ahead.chance,
        seconds_left=max(canary.ends_at - now, 0) if canary.stage == "running" else 0,
        warnings=ahead.warnings,
    )


def _users_of(canary: CanaryState, side: Side) -> Users:
    trial = canary.trial
    scores = trial.values(QUALITY, side)
    failed = overran = None
    if isinstance(trial, WindowedTrial):
        failed = trial.rates["failure"].affected[side]
        overran = trial.rates["overrun"].affected[side]
    return Users(
        admitted=trial.admitted[side],
        reported=len(scores),
        quality=fmean(scores) if scores else None,
        scored=trial.owing[side],
        failed=failed,
        overran=overran,
    )


def _further_score(canary: CanaryState, name: str, now: float) -> FurtherScore:
    trial = canary.trial
    candidate = trial.values(name, "candidate")
    control = trial.values(name, "control")
    status: ClaimStatus = "open"
    if name in canary.release.margins:
        if trial.is_harmed(name):
            status = "refuted"
        elif canary.is_proven() or canary.is_within_margin(name, now):
            status = "proven"
    return FurtherScore(
        margin=canary.release.margins.get(name),
        status=status,
        candidate=fmean(candidate) if candidate else None,
        control=fmean(control) if control else None,
        candidate_reported=len(candidate),
        control_reported=len(control),
        missing=trial.missing(name),
    )
