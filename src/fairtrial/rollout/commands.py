"""Who is on which side, and what a service asks of the record."""

from fairtrial.core.address import address
from fairtrial.core.draws import ALGORITHM, uniform
from fairtrial.rollout import events
from fairtrial.rollout.bets import Side
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.machine import Canary

LATER = "later"  # stands for the user in the id of a candidate's turn that is not the first


def side_of(canary: Canary, unit: str) -> Side | None:
    share = canary.bounds.share
    draw = uniform(
        (ALGORITHM, canary.id, 0, 0), "side", unit.encode(errors="backslashreplace").decode()
    )
    if draw < share:
        return "candidate"
    return "control" if draw < share * (1 + canary.bounds.controls) else None


def user_of(canary: Canary, unit: str) -> str:
    return address("user", [canary.id, unit])[:32]


def admit(id: str, user: str, side: Side, log: RolloutLog, now: float) -> tuple[bool, bool]:
    """Whether the user is in the canary, and whether only now."""
    canary = log.canaries.get(id)
    if canary is None or canary.stage != "running":
        return False, False
    if first := user not in canary.users and canary.has_room(side):
        log.record(events.Admitted(canary=id, at=now, user=user, side=side))
    return user in canary.users, first


def report(id: str, user: str, quality: float, log: RolloutLog, now: float) -> bool:
    if (canary := log.canaries.get(id)) is None:
        return False
    if user == LATER:
        if fault := canary.fault(quality):
            log.record(events.Ran(canary=id, at=now, cost_usd=0, latency_ms=0, fault=fault))
        return True
    if fresh := user in canary.users and user not in canary.scores:
        log.record(events.Reported(canary=id, at=now, user=user, quality=quality))
    return fresh


def ran(user: str, run: events.Ran, log: RolloutLog, now: float) -> None:
    if (canary := log.canaries.get(run.canary)) and user in canary.users:
        log.record(run)
