"""A frozen proposal, the evidence gathered for it, and the assessment of the two."""

from fairtrial.core.goal import Goal
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import (
    Calibration,
    Capability,
    Evidence,
    Look,
    Observation,
    Part,
)
from fairtrial.core.records.proposal import Arm, Candidate, Forecast, Proposal, Protocol, Slot, Unit
from fairtrial.core.trace import CallRecord
from fairtrial.metering.capability import check_capability
from fairtrial.proof.assessment import assess
from fairtrial.proof.calibration import calibrate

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
