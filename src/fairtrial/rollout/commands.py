"""The writes that a service asks for.

A service's view of the canary may be out of date, so each command checks its conditions again.
`StoreLink` calls it with the journal locked and read to the end, and supplies `log` and `now`.
"""

from typing import NamedTuple

from fairtrial.rollout import events
from fairtrial.rollout.bets import Side
from fairtrial.rollout.log import RolloutLog

# Takes the place of the user in the id of a candidate's turn that is not that user's first.
LATER_TURN = "later"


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


def report(canary_id: str, user: str, quality: float, log: RolloutLog, now: float) -> bool:
    """Records a user's one score. Returns False if the user is unknown or has a score."""
    canary = log.canaries.get(canary_id)
    if canary is None:
        return False
    if user == LATER_TURN:
        # The tests take one score from each user, but under strict any bad run ends the canary.
        fault = canary.quality_fault(quality)
        if fault:
            log.record(events.Ran(canary=canary_id, at=now, cost_usd=0, latency_ms=0, fault=fault))
        return True
    if user not in canary.users or user in canary.scores:
        return False
    log.record(events.Reported(canary=canary_id, at=now, user=user, quality=quality))
    return True


def record_run(user: str, run: events.Ran, log: RolloutLog, now: float) -> None:
    """Records a run of the candidate, if its user was admitted."""
    canary = log.canaries.get(run.canary)
    if canary is not None and user in canary.users:
        log.record(run)
