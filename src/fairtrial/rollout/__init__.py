"""From a pass to production: a signed approval, a bounded canary, and adoption."""

from fairtrial.rollout.desk import Desk, Status
from fairtrial.rollout.keys import make_key
from fairtrial.rollout.turn import Turn

__all__ = ["Desk", "Status", "Turn", "make_key"]
