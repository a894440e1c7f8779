"""The headline and the facts of any result, in the one order that every format uses."""

from collections.abc import Iterator

from fairtrial.report.model import (
    ApprovalSubject,
    CheckSubject,
    ComparisonSubject,
    ReportData,
    StudySubject,
)
from fairtrial.report.wording import slices
from fairtrial.report.wording.changes import change_facts
from fairtrial.report.wording.check import CheckWording
from fairtrial.report.wording.claims import effect_with_status
from fairtrial.report.wording.comparison import ComparisonWording
from fairtrial.report.wording.facts import Fact, FactKind, Wording
from fairtrial.report.wording.rollout import ApprovalWording
from fairtrial.report.wording.study import StudyWording


def title(report: ReportData) -> str:
    return _wording(report).title()


def headline(report: ReportData) -> str:
    return _wording(report).headline()


def facts(report: ReportData) -> list[Fact]:
    wording = _wording(report)
    return [
        *_warnings(report),
        *change_facts(report.changes),
        *wording.standings(),
        *_effects(report),
        *wording.confidence(),
        *_reasons(report),
        *wording.closing(),
    ]


def document_facts(report: ReportData) -> list[Fact]:
    """The facts for HTML and Markdown, without those that a page gives a table or a chart."""
    left_out = {FactKind.EFFECT, FactKind.SLICES, FactKind.SYSTEMS, FactKind.EXPERTS}
    left_out |= {FactKind.WORSE, FactKind.BETTER, FactKind.UNSETTLED}
    return [fact for fact in facts(report) if fact.kind not in left_out]


def _wording(report: ReportData) -> Wording:
    match report.subject:
        case StudySubject():
            return StudyWording(report, report.subject)
        case ComparisonSubject():
            return ComparisonWording(report, report.subject)
        case CheckSubject():
            return CheckWording(report, report.subject)
        case ApprovalSubject():
            return ApprovalWording(report.subject)


def _warnings(report: ReportData) -> Iterator[Fact]:
    """What a reader must know before acting on the headline."""
    if report.proof is not None:
        yield from slices.harm_facts(report.proof)
    if report.stale:
        yield Fact(FactKind.STALE, "The study has changed since this was recorded.")
    if isinstance(report.subject, ApprovalSubject):
        for change in dict.fromkeys(map(str, report.subject.doubts)):
            yield Fact(FactKind.STALE, f"Changed since the proof: {change}.")
    for reported in report.reasons:
        if reported.role == "earlier":
            yield Fact(FactKind.EARLIER, reported.reason.message)


def _effects(report: ReportData) -> Iterator[Fact]:
    """What the candidate saves, and then what that does to each score and each slice."""
    metrics = [claim for claim in report.claims if not claim.higher_is_better]
    scores = [claim for claim in report.claims if claim.higher_is_better]
    for claim in metrics + scores:
        yield Fact(FactKind.EFFECT, effect_with_status(claim))
    if report.proof is not None:
        yield from slices.overview_facts(report.proof)


def _reasons(report: ReportData) -> Iterator[Fact]:
    """The reasons, except those that restate a claim: its effect has said the same."""
    for role, kind in (("obstacle", FactKind.WHY), ("caveat", FactKind.NOTE)):
        for reported in report.reasons:
            if reported.role == role:
                yield Fact(kind, reported.reason.message)
