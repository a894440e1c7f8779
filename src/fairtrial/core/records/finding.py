"""What a proof found, as it is stored and shown."""

from typing import Literal

from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.record import Record

ClaimStatus = Literal["proven", "refuted", "open"]


class ByArm(Record):
    """A count of runs."""

    baseline: int = 0
    candidate: int = 0

    @property
    def total(self) -> int:
        return self.baseline + self.candidate


class Effect(Record):
    """One claim: what was measured, and how the bets on it stand.

    The means are over pairs with both values known, and None if there are none. `difference` is
    the candidate's less the baseline's. `low` and `high` bound its true value at `level`, whatever
    the missing runs hold. They come from other bets than the verdict, so they may cross the margin
    on a pass.

    `evidence` is the highest wealth that betting on the claim reached, which proves it at
    1 / alpha. `evidence_against` refutes it at k / alpha, with k claims. A claim that was proven
    and later refuted is refuted.
    """

    baseline: float | None
    candidate: float | None
    difference: float | None
    low: float
    high: float
    level: float
    status: ClaimStatus
    evidence: float
    evidence_against: float


class MetricEffect(Effect):
    """A claimed metric, with each run capped at its arm's bound unless it says otherwise."""

    name: str
    kind: Literal["lower", "ceiling", "guardrail"]  # `baseline` is what the last two allow
    uncapped_baseline: float | None
    uncapped_candidate: float | None
    excesses: ByArm  # runs above the bound
    unmeasured: ByArm  # runs with a quality and no metric


class Finding(Record):
    """A verdict with its reasons, the deciding ones first.

    `units_needed` estimates the further units that would turn `inconclusive` into `pass`. It is
    None when the verdict is final, or the results so far point away from a pass.
    """

    verdict: Verdict
    reasons: tuple[Reason, ...]
    units: int
    planned: int
    stopped_early: bool
    missing: ByArm
    quality: Effect
    metric: MetricEffect | None
    guardrails: dict[str, MetricEffect] = {}  # noqa: RUF012
    units_needed: int | None

    @property
    def metrics(self) -> list[MetricEffect]:
        """The effects of all claimed metrics: the goal's own, and then the guardrails."""
        effects = list(self.guardrails.values())
        if self.metric is not None:
            effects.insert(0, self.metric)
        return effects
