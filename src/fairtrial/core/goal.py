"""A study's goal, and the verdict and reasons that answer it."""

from typing import Literal

from fairtrial.core.record import Record

Verdict = Literal["pass", "fail", "inconclusive"]


class Goal(Record):
    """The claims that a pass must prove, each at `alpha`.

    Mean quality is above the baseline's less `margin`, and the mean of the metric `minimize` is
    below the baseline's. With no metric, quality is judged alone; a margin of 0 then asks for
    better quality. Each guardrail, and each further score in `margins`, is one more claim.
    """

    minimize: str | None
    margin: float
    alpha: float
    ceiling: tuple[str, float] | None = None  # a metric, and what its mean must be below
    guardrails: dict[str, float] = {}  # noqa: RUF012 (the share by which a metric may rise)
    margins: dict[str, float] = {}  # noqa: RUF012 (how much of each further score may be lost)
    slices: tuple[str, ...] = ()  # task fields; proven harm in one of their slices blocks a pass

    _released_fields = "minimize margin alpha ceiling guardrails"

    @property
    def metrics(self) -> list[str]:
        """Every metric that a claim is about."""
        if self.metric is None:
            return list(self.guardrails)
        return [self.metric, *self.guardrails]

    @property
    def metric(self) -> str | None:
        """The metric that is minimized, or that is kept under the ceiling."""
        if self.minimize or self.ceiling is None:
            return self.minimize or None
        metric, _ = self.ceiling
        return metric


def maximizes(goal: Goal) -> bool:
    """Whether a pass needs higher quality, with no metric to lower."""
    return not goal.minimize and goal.margin == 0


class Reason(Record):
    """Why a verdict is what it is: a stable code, a sentence with the figures, what to do."""

    code: str
    message: str
    remedy: str = ""

    _released_fields = "code message remedy"

    @classmethod
    def of(cls, code: str, message: str, remedy: str = "") -> "Reason":
        return cls(code=code, message=message, remedy=remedy)

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()


class Loss(Record):
    """A task on which the candidate did worse: each arm's mean quality, and an output of each."""

    task: str
    baseline: float
    candidate: float
    baseline_output: str | None = None
    candidate_output: str | None = None


LOSSES_SHOWN = 20
