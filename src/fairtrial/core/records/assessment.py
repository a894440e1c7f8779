"""The verdict on a proposal, as it is stored and shown."""

from typing import Literal

from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.evidence import Accuracy
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.proposal import Condition, Slot


class Change(Record):
    """A mean change from the baseline, over the `pairs` that have both values.

    `low` and `high` are a percentile bootstrap's, which is too narrow on few or skewed tasks.
    """

    change: float
    low: float
    high: float
    tasks: int
    pairs: int


class Contrast(Record):
    """The candidate's total effect, or the shadow's overhead. No `cache` means all together."""

    condition: Condition
    split: Literal["held_out", "search"]
    cache: str | None
    planned_pairs: int
    changes: dict[str, Change]


class Diagnostics(Record):
    """What a reviewer may want besides the verdict. `notes` did not bear on it."""

    ablation: tuple[Contrast, ...] = ()
    calibration: dict[str, Accuracy] = {}  # noqa: RUF012
    anomalies: dict[str, tuple[Slot, ...]] = {}  # noqa: RUF012
    notes: tuple[Reason, ...] = ()
    shortlist: tuple[tuple[str, Verdict], ...] = ()  # each candidate that was tested, by its id


class Assessment(Record):
    """`candidate` is the id of the last one that passed, or else of the first."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    candidate: str
    finding: Finding | None = None
    diagnostics: Diagnostics = Diagnostics()
    proposal: str
    evidence: str
    assessed_at: float
    expires_at: float
    enforcement_authorized: Literal[False] = False  # only an approval authorises
