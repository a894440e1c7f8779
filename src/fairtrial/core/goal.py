"""What a study is after, and what it may be told about the result."""

from typing import Literal

from fairtrial.core.record import Record

Verdict = Literal["pass", "fail", "inconclusive"]


class Goal(Record):
    """The claims that a pass must prove, each at `alpha`.

    Mean quality is above the baseline's less `margin`, and the mean of the metric `minimize` is
    below the baseline's. With no metric, quality is judged alone; a margin of 0 then asks for
    better quality.
    """

    minimize: str | None
    margin: float
    alpha: float


class Reason(Record):
    """Why a verdict is what it is: a stable code, a sentence with the figures, what to do."""

    code: str
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()
