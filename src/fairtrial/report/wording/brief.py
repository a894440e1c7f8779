"""Cuts a result down to what fits a screen, for the summary that ends a command.

Only what would not change a reader's decision is dropped, and an assumption behind a claim is
shortened but never left out. The page, Markdown, JSON and the approval screen have everything.
"""

from dataclasses import replace

from fairtrial.core.goal import Goal
from fairtrial.core.records.finding import SliceEffect
from fairtrial.report.model import QUALITY, ApprovalSubject, ReportData, ReportedReason

_UNENFORCED_CAPS = "bound_not_enforced"
_SAID_BY_ITS_REMEDY = "unlabelled_would_help"


def brief(report: ReportData) -> ReportData:
    if isinstance(report.subject, ApprovalSubject) or report.proof is None:
        return report
    goal = report.subject.goal
    slices = [effect for effect in report.proof.slices if _is_notable(effect, goal)]
    minor_remedies = {
        reported.reason.remedy
        for reported in report.reasons
        if reported.reason.code == _UNENFORCED_CAPS
    }
    reasons = [
        _shortened(reported, is_pass=report.proof.verdict == "pass")
        for reported in report.reasons
        if reported.reason.code != _SAID_BY_ITS_REMEDY
    ]
    return replace(
        report,
        proof=replace(report.proof, slices=slices),
        reasons=list(dict.fromkeys(reasons)),
        remedies=[remedy for remedy in report.remedies if remedy not in minor_remedies],
    )


def _is_notable(effect: SliceEffect, goal: Goal) -> bool:
    """Whether the user asked about this slice's quality, or the slice seems to lose too much."""
    if effect.status == "harmed" or (effect.blocks_pass and effect.score == QUALITY):
        return True
    margin = goal.margins.get(effect.score, goal.margin)
    return effect.difference is not None and effect.difference < -margin


def _shortened(reported: ReportedReason, *, is_pass: bool) -> ReportedReason:
    """The notes that nearly every proof has, in one line each."""
    if reported.reason.code == _UNENFORCED_CAPS:
        message = (
            "The test caps each run's usage. Rare runs far above the cap could move the true mean."
        )
    elif reported.reason.code == "stopped_early":
        bias = "optimistic" if is_pass else "pessimistic"
        message = f"It stopped once decided, so the means are {bias}. The intervals allow for that."
    else:
        return reported
    return ReportedReason(
        role="caveat", reason=reported.reason.model_copy(update={"message": message})
    )
