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
from fairtrial.rollout.rules.first_turn import FirstTurnTrial
from fairtrial.rollout.rules.seam import QUALITY
from fairtrial.rollout.rules.users import FIRST_TURN, User, new_turn
from fairtrial.rollout.rules.windowed import WindowedTrial

# Under `canary/1`, takes the place of the user in the id of a candidate's later turn.
LATER_TURN = "later"
# Takes the place of the turn for a flag client, which reports by user.
ANY_TURN = "any"


class TurnScores(NamedTuple):
    """The scores of one turn that are known."""

    quality: float | None
    further: dict[str, float]
    raised: bool = False  # they are the zeros of an exception

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """Takes the scores of an outcome, leaving out any that is NaN."""
        quality = outcome.quality
        if quality is not None and math.isnan(quality):
            quality = None
        return cls(quality, known_scores(outcome.scores))


class AdmissionResult(NamedTuple):
    admitted: bool  # by this command or an earlier one
    first_turn: bool  # this command admitted the user, so its turn is the user's first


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


def begin(canary_id: str, user: str, turn: str, log: RolloutLog, now: float) -> None:
    """Records that a later turn owes a score."""
    canary = log.canaries.get(canary_id)
    if canary is not None and user in canary.users:
        log.record(events.Began(canary=canary_id, at=now, user=user, turn=turn))


def count_incident(
    canary_id: str, user: str, what: events.IncidentKind, log: RolloutLog, now: float
) -> None:
    """Records the first incident of a kind among an admitted user's runs."""
    canary = log.canaries.get(canary_id)
    if canary is None or not isinstance(canary.trial, WindowedTrial) or user not in canary.users:
        return
    if what not in canary.trial.users[user].incidents:
        log.record(events.Incident(canary=canary_id, at=now, user=user, what=what))


def report(turn_id: str, scores: TurnScores, log: RolloutLog, now: float) -> bool:
    """Records those of a turn's scores that are new. Returns False if none is, or for no user."""
    canary_id, user, turn = _parts(turn_id)
    canary = log.canaries.get(canary_id)
    if canary is None:
        return False
    trial = canary.trial
    if isinstance(trial, FirstTurnTrial):
        return _report_first_turn(canary, trial, user, scores, log, now)
    if not isinstance(trial, WindowedTrial) or user not in trial.users:
        return False
    if turn == ANY_TURN:
        turn = _flag_turn(trial.users[user], scores, in_window=trial.is_in_window(user, now))
    known = trial.users[user].reported(turn)
    quality = None if QUALITY in known else scores.quality
    further = {name: value for name, value in scores.further.items() if name not in known}
    if quality is None and not further:
        return False
    log.record(
        events.Reported(
            canary=canary_id,
            at=now,
            user=user,
            turn=turn,
            quality=quality,
            scores=further,
            raised=scores.raised,
        )
    )
    return True


def report_failure(turn_id: str, log: RolloutLog, now: float) -> None:
    """Scores a turn that raised as 0 in every claim, unless it had reported its quality."""
    canary_id, user, turn = _parts(turn_id)
    canary = log.canaries.get(canary_id)
    if canary is None:
        return
    trial = canary.trial
    if isinstance(trial, WindowedTrial):
        has_quality = user in trial.users and QUALITY in trial.users[user].reported(turn)
    else:
        has_quality = isinstance(trial, FirstTurnTrial) and user in trial.scores[QUALITY]
    if not has_quality:
        zeros = TurnScores(0.0, dict.fromkeys(canary.release.margins, 0.0), raised=True)
        report(turn_id, zeros, log, now)


def _parts(turn_id: str) -> tuple[str, str, str]:
    """The canary, the user and the turn's name."""
    canary_id, _, rest = turn_id.partition(".")
    user, _, turn = rest.partition(".")
    return canary_id, user, turn


def _flag_turn(user: User, scores: TurnScores, *, in_window: bool) -> str:
    """Each quality from a flag client is of a new turn. Scores alone go to one that lacks them."""
    if scores.quality is not None:
        if QUALITY not in user.tallies:
            return FIRST_TURN
        return new_turn(in_window=in_window)
    for turn, known in (user.owed_turns | user.other_turns).items():
        if scores.further.keys() - known:
            return turn
    return FIRST_TURN


def _report_first_turn(
    canary: CanaryState,
    trial: FirstTurnTrial,
    user: str,
    scores: TurnScores,
    log: RolloutLog,
    now: float,
) -> bool:
    if user == LATER_TURN:
        _check_later_quality(canary, scores.quality, log, now)
        return True
    if user not in canary.users:
        return False

    quality = scores.quality
    has_quality = user in trial.scores[QUALITY]
    if has_quality:
        # A flag client reports by user, so this is how the quality of its later turns arrives.
        if canary.bounds.min_quality is not None and canary.users[user].side == "candidate":
            _check_later_quality(canary, quality, log, now)
        # The event repeats the first value, since an older release cannot read one without any.
        quality = trial.scores[QUALITY][user]
    further = trial.unreported(user, scores.further)
    if not further and (has_quality or quality is None):
        return False
    log.record(
        events.Reported(canary=canary.id, at=now, user=user, quality=quality, scores=further)
    )
    return True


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
