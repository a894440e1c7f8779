"""Assigns users to the sides of a canary, the same way in every process and with no lookup."""

from fairtrial.core.address import address
from fairtrial.core.draws import ALGORITHM, uniform
from fairtrial.rollout.bets import Side
from fairtrial.rollout.machine import CanaryState


def side_of(canary: CanaryState, unit: str) -> Side | None:
    """Returns the side of the user whose id is `unit`, or None if the user takes no part.

    The draw is keyed by the canary too, so the same users do not try every candidate.
    """
    encodable_unit = unit.encode(errors="backslashreplace").decode()  # it may have surrogates
    draw = uniform((ALGORITHM, canary.id, 0, 0), "side", encodable_unit)
    share = canary.bounds.share
    if draw < share:
        return "candidate"
    if draw < share * (1 + canary.bounds.controls):
        return "control"
    return None


def user_digest(canary: CanaryState, unit: str) -> str:
    """Returns what the journal calls this user. A user's own id is never stored."""
    return address("user", [canary.id, unit])[:32]
