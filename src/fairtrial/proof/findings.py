"""Lays out a method's results on the claims as the `Finding` that is stored and shown."""

from collections.abc import Sequence

from fairtrial.core.goal import Verdict
from fairtrial.core.records.finding import ByArm, Finding, MetricEffect, ScoreEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.reasons import TestedClaim, UnclaimedScore, reasons_for


def finding_of(
    terms: Terms,
    results: Sequence[TestedClaim],
    unclaimed: Sequence[UnclaimedScore],
    *,
    verdict: Verdict,
    units: int,
    missing: ByArm,
    units_needed: int | None,
) -> Finding:
    """Files each claim's effect under its field of the record, and adds the reasons."""
    scores = {score.name: score.effect for score in unclaimed}
    goal_metric = None
    guardrails = {}
    for claim, effect, _ in results:
        if isinstance(effect, ScoreEffect):
            scores[claim.column] = effect
        elif not isinstance(effect, MetricEffect):
            quality = effect
        elif claim.kind == "guardrail":
            guardrails[claim.column] = effect
        else:
            goal_metric = effect
    finding = Finding(
        verdict=verdict,
        reasons=(),
        units=units,
        planned=terms.planned,
        stopped_early=verdict != "inconclusive" and units < terms.planned,
        missing=missing,
        quality=quality,
        metric=goal_metric,
        guardrails=guardrails,
        units_needed=units_needed,
        scores=dict(sorted(scores.items())),
    )
    reasons = reasons_for(terms, finding, results, unclaimed)
    return finding.model_copy(update={"reasons": reasons})
