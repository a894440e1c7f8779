"""A frozen proposal, the evidence gathered for it, and the assessment of the two."""

from fairtrial.core.goal import Goal
from fairtrial.core.trace import CallRecord
from fairtrial.evidence.assessment import Assessment, assess
from fairtrial.evidence.calibration import calibrate
from fairtrial.evidence.capability import check_capability
from fairtrial.evidence.proposal import Arm, Candidate, Forecast, Proposal, Protocol, Slot, Unit
from fairtrial.evidence.records import Calibration, Capability, Evidence, Look, Observation, Part

__all__ = [
    "Arm",
    "Assessment",
    "Calibration",
    "CallRecord",
    "Candidate",
    "Capability",
    "Evidence",
    "Forecast",
    "Goal",
    "Look",
    "Observation",
    "Part",
    "Proposal",
    "Protocol",
    "Slot",
    "Unit",
    "assess",
    "calibrate",
    "check_capability",
]
