"""What a proof found, as it is stored and shown."""

from typing import Literal

from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.labels import PairCounts

ClaimStatus = Literal["proven", "refuted", "open"]
SliceStatus = Literal["harmed", "within_margin", "open", "too_small"]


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
    the missing runs hold. They lie on the claim's side of its threshold if it is proven, and on the
    other if it is refuted. Under betting/1 they come from other bets, and may cross it.

    `evidence` is the highest wealth that betting on the claim reached, which proves it at
    1 / alpha. `evidence_against` refutes it at k / alpha, with k claims. A claim that was proven
    and later refuted is refuted. An exact test's evidence is 1 / alpha when it just rejects.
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


class ScoreEffect(Effect):
    """A further score. With no `margin` it is only shown: nothing is bet on it, and it is open."""

    margin: float | None
    unmeasured: ByArm  # runs with a quality and without this score


class SliceEffect(Record):
    """The change in one score on the tasks that have `value` in `field`.

    The means and the interval are as in `Effect`. A slice is "harmed" once a loss beyond the
    margin is proven, allowing for the number of slices. It is "within_margin" once the opposite
    is. It is "too_small" if it has too few units to show even a severe loss, and otherwise "open".
    """

    field: str
    value: str
    score: str  # "quality", or a further score that has a margin
    units: int
    baseline: float | None
    candidate: float | None
    difference: float | None
    low: float
    high: float
    status: SliceStatus
    blocks_pass: bool  # whether harm would, because the goal names the field


class Finding(Record):
    """A verdict with its reasons, the deciding ones first.

    `units_needed` estimates the further units that would turn `inconclusive` into `pass`. It is
    None when the verdict is final, or the results so far point away from a pass.

    `loss_bound` is the least margin that the test proves for quality: the candidate loses at most
    that much, with chance 1 - alpha. `safe_share` is the share of traffic that the candidate can
    serve within the goal's margin: 1 on a pass, and 0 if none is earned or a check withholds it.
    The method betting/1 gives neither.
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
    scores: dict[str, ScoreEffect] = {}  # noqa: RUF012 (every further score, claimed or not)
    slices: tuple[SliceEffect, ...] = ()
    retries: ByArm = ByArm()
    loss_bound: float | None = None
    safe_share: float = 0.0
    # On unlabelled inputs. `quality` then has no means, and a difference only if all are known.
    pairs: PairCounts | None = None

    @property
    def earned_share(self) -> float:
        """The share of traffic that the test earned, which is 1 for any method's pass."""
        return 1.0 if self.verdict == "pass" else self.safe_share

    @property
    def metrics(self) -> list[MetricEffect]:
        """The effects of all claimed metrics: the goal's own, and then the guardrails."""
        effects = list(self.guardrails.values())
        if self.metric is not None:
            effects.insert(0, self.metric)
        return effects
