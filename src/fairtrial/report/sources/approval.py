"""The read model of a change that awaits approval."""

from collections.abc import Sequence

from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.changes import InputChange
from fairtrial.report.changes import arm_changes
from fairtrial.report.model import ApprovalSubject, ReportData
from fairtrial.report.sources.findings import proof_result, reported_reasons
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.outlook import chance


def approval_report(
    release: Release, assessment: Assessment, doubts: Sequence[InputChange] = ()
) -> ReportData:
    """The model of what `Desk.review` returns: a pass, or a result with a safe share."""
    finding = assessment.finding
    assert finding is not None
    return ReportData(
        subject=ApprovalSubject(release=release, canary_chance=chance(release), doubts=doubts),
        verdict=assessment.verdict,
        changes=arm_changes(release.baseline, release.candidate),
        # A release holds the canary's margin, which need not be the proof's.
        proof=proof_result(finding, margin=None),
        reasons=reported_reasons(assessment.reasons, assessment.verdict, finding),
    )
