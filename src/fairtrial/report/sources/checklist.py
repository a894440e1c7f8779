"""Sorts an assessment's reasons under the requirements of a pass."""

from typing import NamedTuple

from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.proposal import Proposal
from fairtrial.report.details.checklist import Checklist, CheckOutcome, EvidenceCheck


class _Requirement(NamedTuple):
    """A requirement is met unless the assessment has a reason with one of its `unmet_codes`."""

    text: str
    unmet_codes: tuple[str, ...]
    met_codes: tuple[str, ...] = ()


_LIMITS = _Requirement(
    "The limits hold, and saw every call",
    ("capability_evidence_ineligible", "decision_coverage_incomplete", "shadow_overhead_exceeded"),
)
_METRICS = _Requirement(
    "The metrics",
    (
        "performance_threshold_failed",
        "cost_regression",
        "uncapped_mean_not_lower",
        "claim_unprovable",
    ),
    met_codes=("metric_proven", "guardrail_proven"),
)
_SCORES = _Requirement("The further scores", ("score_ineligible",), met_codes=("score_proven",))
_RETRIES = _Requirement(
    "The candidate needs no more retries than production gives it",
    ("candidate_needs_retries",),
    met_codes=("runs_retried", "production_retries_declared"),
)
_SLICES = _Requirement(
    "The slices of named fields",
    ("slice_harmed", "slice_cut_short"),
    met_codes=("slices_too_small",),
)
_REQUIREMENTS = (
    _Requirement(
        "The evidence is whole and in date",
        ("invalid_ablation_evidence", "evidence_expired_or_future", "future_observations"),
    ),
    _Requirement(
        "The data is real, and the tasks were unseen", ("synthetic_evidence", "held_out_reused")
    ),
    _Requirement(
        "The protocol meets the thresholds",
        ("uncertainty_settings_insufficient", "quality_threshold_mismatch"),
    ),
    _Requirement(
        "The runs follow the proposal",
        ("policy_configuration_mismatch", "incomplete_or_mismatched_observations"),
    ),
    _Requirement(
        "There are enough tasks", ("missing_held_out_comparison", "held_out_sample_too_small")
    ),
    _Requirement(
        "Cost and latency are measured as needed",
        ("latency_evidence_missing", "cost_evidence_missing", "candidate_usage_unknown"),
    ),
    _Requirement(
        "The runs are like production's",
        ("carry_over", "baseline_fell_since_search", "baseline_quality_too_low"),
    ),
    _LIMITS,
    _RETRIES,
    _Requirement("Quality", ("held_out_quality_ineligible",), met_codes=("quality_proven",)),
    _SCORES,
    _METRICS,
    _SLICES,
)

# Only strict thresholds require a calibration, so it is listed only when it falls short.
_CALIBRATION_CODES = (
    "invalid_or_missing_calibration",
    "calibration_evidence_missing_or_small",
    "calibration_error_exceeded",
    "calibration_inventory_incomplete",
    "calibration_expired_or_future",
    "calibration_context_mismatch",
    "calibration_cost_basis_mismatch",
)


def checklist(assessment: Assessment, proposal: Proposal) -> Checklist:
    has_limits = bool(proposal.candidate(assessment.candidate).limits)
    checks = []
    sorted_codes: set[str] = set()
    for requirement in _REQUIREMENTS:
        codes = {*requirement.met_codes, *requirement.unmet_codes}
        sorted_codes |= codes
        reasons = [reason for reason in assessment.reasons if reason.code in codes]
        if requirement is _METRICS and not proposal.goal.metrics:
            continue
        if requirement is _SCORES and not proposal.goal.margins:
            continue
        if requirement is _RETRIES and not reasons:
            continue
        if requirement is _SLICES and not proposal.goal.slices:
            continue
        if requirement is _LIMITS and not has_limits and not reasons:
            continue
        checks.append(_check(requirement, reasons))

    other_reasons: list[tuple[CheckOutcome, Reason]] = []
    for reason in assessment.reasons:
        if reason.code in _CALIBRATION_CODES:
            other_reasons.append(("unmet", reason))
        elif reason.code not in sorted_codes:
            other_reasons.append(("noted", reason))

    return Checklist(
        checks=checks,
        forecast_accuracy=assessment.diagnostics.calibration,
        other_reasons=other_reasons,
        proposal=assessment.proposal,
        evidence=assessment.evidence,
    )


def _check(requirement: _Requirement, reasons: list[Reason]) -> EvidenceCheck:
    outcome: CheckOutcome = "met"
    if any(reason.code in requirement.unmet_codes for reason in reasons):
        outcome = "unmet"
    return EvidenceCheck(requirement=requirement.text, outcome=outcome, reasons=reasons)
