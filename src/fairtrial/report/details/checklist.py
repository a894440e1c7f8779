"""How a study's evidence met each requirement of a pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fairtrial.core.goal import Reason
from fairtrial.core.records.evidence import Accuracy

CheckOutcome = Literal["met", "unmet", "noted"]


@dataclass(frozen=True, kw_only=True)
class EvidenceCheck:
    """One requirement of a pass, and the reasons that bear on it."""

    requirement: str
    outcome: CheckOutcome
    reasons: Sequence[Reason]


@dataclass(frozen=True, kw_only=True)
class Checklist:
    """How a study's evidence met each requirement, with the addresses that identify it."""

    checks: Sequence[EvidenceCheck]
    forecast_accuracy: Mapping[str, Accuracy]  # by metric
    other_reasons: Sequence[tuple[CheckOutcome, Reason]]  # those that belong to no check
    proposal: str
    evidence: str
