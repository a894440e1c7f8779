"""The part of the read model that every result shares: its claims and its reasons."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.records.earlier import EARLIER_UNREADABLE, EARLIER_VERDICT
from fairtrial.core.records.finding import Effect, Finding, MetricEffect, ScoreEffect
from fairtrial.core.records.replay import REPLAY_NOTES
from fairtrial.proof.reasons import OF_CLAIMS
from fairtrial.proof.slice_reasons import OF_HARMED_SLICES
from fairtrial.report.model import (
    QUALITY,
    ClaimResult,
    ClaimType,
    FurtherSpend,
    ProofResult,
    ReasonRole,
    ReportedReason,
)
from fairtrial.report.wording.bound import priced

_NEVER_OBSTACLES = (
    "bound_not_enforced",
    "slices_too_small",
    "strict_threshold_loosened",
    "runs_retried",
    "ties",
    "judged",
    "judge_checked",
    "inputs_weighted_equally",
    "unlabelled_would_help",
    "repetitions_chosen",
    "search_answers_in_text",
    "repetitions_would_help",
    "production_retries_declared",
    *REPLAY_NOTES,
)


def proof_result(
    finding: Finding,
    *,
    margin: float | None,
    shortlist: Sequence[Verdict] = (),
    safe_share: float = 0.0,
) -> ProofResult:
    """The finding's claims. `margin` is the loss of quality that the goal allows, if known.

    `safe_share` is the result's own, which an expiry may have withdrawn since the finding.
    """
    quality_threshold = None if margin is None else -margin
    claims = [_claim(finding.quality, name=QUALITY, kind="quality", threshold=quality_threshold)]
    claims[0] = replace(claims[0], change_only=finding.pairs is not None)
    for name, effect in finding.scores.items():
        lacks_means = finding.pairs is not None and effect.baseline is None
        claims.append(replace(_score_claim(name, effect), change_only=lacks_means))
    claims += [_metric_claim(effect) for effect in finding.metrics]
    return ProofResult(
        verdict=finding.verdict,
        claims=claims,
        units=finding.units,
        grouped=_is_grouped(finding),
        shortlist=shortlist,
        slices=finding.slices,
        loss_bound=finding.loss_bound,
        safe_share=safe_share,
    )


def reported_reasons(
    reasons: Iterable[Reason], verdict: Verdict | None, finding: Finding | None
) -> list[ReportedReason]:
    return [
        ReportedReason(role=_role(reason, verdict, finding), reason=reason) for reason in reasons
    ]


def distinct_remedies(reasons: Iterable[Reason], *, more_units: FurtherSpend | None) -> list[str]:
    """What the reasons advise. `more_units` is the price of those that a pass would still need."""
    remedies = []
    for reason in reasons:
        if reason.code == "more_units_needed" and more_units is not None:
            remedies.append(priced(reason.remedy, more_units))
        elif reason.remedy:
            remedies.append(reason.remedy)
    return list(dict.fromkeys(remedies))


def _score_claim(name: str, effect: ScoreEffect) -> ClaimResult:
    if effect.margin is None:
        return replace(_claim(effect, name=name, kind="score", threshold=None), claimed=False)
    return _claim(effect, name=name, kind="score", threshold=-effect.margin)


def _metric_claim(effect: MetricEffect) -> ClaimResult:
    return replace(
        _claim(effect, name=effect.name, kind=effect.kind, threshold=0.0),
        uncapped_baseline=effect.uncapped_baseline,
        uncapped_candidate=effect.uncapped_candidate,
        runs_capped=effect.excesses.total,
    )


def _claim(effect: Effect, *, name: str, kind: ClaimType, threshold: float | None) -> ClaimResult:
    return ClaimResult(
        name=name,
        kind=kind,
        status=effect.status,
        baseline=effect.baseline,
        candidate=effect.candidate,
        difference=effect.difference,
        low=effect.low,
        high=effect.high,
        level=effect.level,
        threshold=threshold,
    )


def _is_grouped(finding: Finding) -> bool:
    # A stored finding has no field for this, and a summary or a comparison that was saved as JSON
    # comes without the protocol. This code, which is stable, is all that records it there.
    return any(reason.code == "groups_weighted_equally" for reason in finding.reasons)


def _role(reason: Reason, verdict: Verdict | None, finding: Finding | None) -> ReasonRole:
    if reason.code in (EARLIER_VERDICT, EARLIER_UNREADABLE):
        return "earlier"
    # A breached threshold shares its code with a refuted claim, but is not among the finding's.
    if finding is not None and reason in finding.reasons and reason.code.endswith(OF_CLAIMS):
        return "claim"
    if reason.code in OF_HARMED_SLICES:
        return "claim"  # every view names those slices under the headline
    if verdict == "pass" or reason.code in _NEVER_OBSTACLES:
        return "caveat"
    return "obstacle"
