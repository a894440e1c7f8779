"""The writes that a service asks for.

A service's view of the canary may be out of date, so each command checks its conditions again.
`StoreLink` calls it with the journal locked and read to the end, and supplies `log` and `now`.
"""

import math
from typing import NamedTuple, Self

from fairtrial.core.outcome import Outcome, known_scores
from fairtrial.rollout import events
from fairtrial.rollout.bets import Side
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.machine import CanaryState

# Takes the place of the user in the id of a candidate's turn that is not that user's first.
LATER_TURN = "later"


class TurnScores(NamedTuple):
    """The scores of one turn that are known."""

    quality: float | None
    further: dict[str, float]

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """Takes the scores of an outcome, leaving out any that is NaN."""
        quality = outcome.quality
        if quality is not None and math.isnan(quality):
            quality = None
        return cls(quality, known_scores(outcome.scores))


class AdmissionResult(NamedTuple):
    admitted: bool  # by this command or an earlier one
    first_turn: bool  # this command admitted the user, so its turn gives the user's score


def admit(canary_id: str, user: str, side: Side, log: RolloutLog, now: float) -> AdmissionResult:
    """Admits a user to a running canary, if that side has room."""
    canary = log.canaries.get(canary_id)
    if canary is None or canary.stage != "running":
        return AdmissionResult(admitted=False, first_turn=False)
    if user in canary.users:
        return AdmissionResult(admitted=True, first_turn=False)
    if not canary.has_room(side):
        return AdmissionResult(admitted=False, first_turn=False)
    log.record(events.Admitted(canary=canary_id, at=now, user=user, side=side))
    return AdmissionResult(admitted=True, first_turn=True)


def report(canary_id: str, user: str, scores: TurnScores, log: RolloutLog, now: float) -> bool:
    """Records those of a user's scores that are new. Returns False if none is, or for no user."""
    canary = log.canaries.get(canary_id)
    if canary is None:
        return False
    if user == LATER_TURN:
        _check_later_quality(canary, scores.quality, log, now)
        return True
    if user not in canary.users:
        return False

    quality = scores.quality
    has_quality = user in canary.scores
    if has_quality:
        # A flag client reports by user, so this is how the quality of its later turns arrives.
        if canary.bounds.min_quality is not None and canary.users[user].side == "candidate":
            _check_later_quality(canary, quality, log, now)
        # The event repeats the first value, since an older release cannot read one without any.
        quality = canary.scores[user]
    further = canary.unreported(user, scores.further)
    if not further and (has_quality or quality is None):
        return False
    log.record(
        events.Reported(canary=canary_id, at=now, user=user, quality=quality, scores=further)
    )
    return True


def report_failure(canary_id: str, user: str, log: RolloutLog, now: float) -> None:
    """Scores a turn that raised as 0 in every claim, unless it had reported its quality."""
    canary = log.canaries.get(canary_id)
    if canary is not None and user not in canary.scores:
        zeros = TurnScores(quality=0.0, further=dict.fromkeys(canary.release.margins, 0.0))
        report(canary_id, user, zeros, log, now)


def _check_later_quality(
    canary: CanaryState, quality: float | None, log: RolloutLog, now: float
) -> None:
    """The tests take one score from each user, but a minimum quality holds for every run."""
    fault = None if quality is None else canary.quality_fault(quality)
    if not fault:
        return
    if canary.bounds.min_quality is None:
        quality = None  # under strict the fault is enough, and an older release reads that too
    log.record(
        events.Ran(canary=canary.id, at=now, cost_usd=0, latency_ms=0, fault=fault, quality=quality)
    )


def record_run(user: str, run: events.Ran, log: RolloutLog, now: float) -> None:
    """Records a run of the candidate, if its user was admitted."""
    canary = log.canaries.get(run.canary)
    if canary is not None and user in canary.users:
        log.record(run)
