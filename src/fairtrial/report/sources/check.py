"""The read model of a check."""

from fairtrial.core.records.check import CheckedArm, CheckRecord
from fairtrial.report.changes import field_changes
from fairtrial.report.model import (
    CheckSubject,
    Contender,
    ContenderRole,
    ReasonRole,
    ReportData,
    ReportedReason,
)
from fairtrial.report.sources.findings import distinct_remedies, proof_result

# Every view shows the first two in its claims and slices, and the rest never keep a check open.
_ROLES: dict[str, ReasonRole] = {
    "suite_claim_refuted": "claim",
    "suite_slice_harmed": "claim",
    "checked_before": "earlier",
    "agent_scores_itself": "caveat",
    "held_out_spared": "caveat",
    "ignored_files_shared": "caveat",
    "not_deterministic": "caveat",
    "nothing_changed": "caveat",
    "packages_shared": "caveat",
    "study_not_in_revision": "caveat",
}


def check_report(check: CheckRecord) -> ReportData:
    usual_role: ReasonRole = "caveat" if check.passed else "obstacle"
    reasons = [
        ReportedReason(role=_ROLES.get(reason.code, usual_role), reason=reason)
        for reason in check.reasons
    ]
    return ReportData(
        subject=CheckSubject(
            study=check.study,
            goal=check.goal,
            commit=check.commit,
            tasks=check.tasks,
            pairs=check.pairs,
            exact=check.exact,
            spent=check.spent,
        ),
        verdict=check.verdict,
        changes=field_changes(check.baseline.config, check.candidate.config),
        proof=proof_result(check.finding, margin=check.goal.margin),
        reasons=reasons,
        remedies=distinct_remedies(check.reasons, more_units=None),
        standings=[_contender(check.baseline, "baseline"), _contender(check.candidate, "pick")],
    )


def _contender(arm: CheckedArm, role: ContenderRole) -> Contender:
    return Contender(
        role=role,
        name=arm.name,
        quality=arm.quality,
        metrics=arm.metrics,
        runs=arm.runs,
        unscored_runs=arm.unscored_runs,
    )
