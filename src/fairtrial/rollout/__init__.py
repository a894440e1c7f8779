"""Takes a config from a pass to production: a signed approval, a bounded canary, and adoption.

People act through `Desk`, and services through `ft.Rollout`. The two never talk to each
other. Both append to the rollout's journal, and both compute its state from that (`log.py`).
"""

from fairtrial.rollout.desk import Desk
from fairtrial.rollout.keys import make_key
from fairtrial.rollout.shares import ShareStatus
from fairtrial.rollout.status import Status
from fairtrial.rollout.turn import Turn

__all__ = ["Desk", "ShareStatus", "Status", "Turn", "make_key"]
