"""The read model of a study.

`summary_report` needs only the study's summary, so it serves the terminal, Markdown and notebooks
at no cost. `with_details` adds what only the stored runs can tell, for a page.
"""

from dataclasses import replace

from fairtrial.core.goal import Verdict
from fairtrial.core.records.search import Estimate
from fairtrial.engine.setup import Setup
from fairtrial.engine.summary import StudySummary
from fairtrial.report.changes import FieldChange, field_changes
from fairtrial.report.model import (
    Contender,
    ContenderRole,
    FurtherSpend,
    ProofResult,
    ReportData,
    StudySubject,
)
from fairtrial.report.sources.checklist import checklist
from fairtrial.report.sources.findings import distinct_remedies, proof_result, reported_reasons
from fairtrial.report.sources.proof_details import with_proof_details
from fairtrial.report.sources.search_details import with_search_details
from fairtrial.rollout import Status
from fairtrial.store import Store
from fairtrial.store.history import History

_OF_CHANGES = ("tasks_changed", "inputs_changed", "inputs_unchecked")


def summary_report(summary: StudySummary, canary: Status | None = None) -> ReportData:
    """The model of a summary. `canary` is the study's latest, whichever proposal it is of."""
    changes: list[FieldChange] = []
    config = summary.candidate or summary.best
    if config is not None:
        changes = field_changes(summary.baseline, config)
    return ReportData(
        subject=_subject(summary, canary),
        verdict=summary.verdict,
        stale=summary.stale,
        changes=changes,
        proof=_proof(summary),
        reasons=reported_reasons(summary.reasons, summary.verdict, summary.finding),
        remedies=_remedies(summary),
        standings=_standings(summary),
        canary=canary,
    )


def with_details(
    report: ReportData, setup: Setup, store: Store, history: History, summary: StudySummary
) -> ReportData:
    """The model of a summary, with its search's configs, its proof's tasks and the checks."""
    if history.search and summary.standings:
        report = with_search_details(report, store, history.search, summary)
    if history.proof and summary.assessment:
        proof, assessment = history.proof, summary.assessment
        report = replace(report, checklist=checklist(assessment, proof.frozen.proposal))
        report = with_proof_details(report, setup, store, proof, assessment.candidate)
    return report


def _subject(summary: StudySummary, canary: Status | None) -> StudySubject:
    return StudySubject(
        name=summary.study,
        goal=summary.goal,
        stage=summary.stage,
        found_candidate=summary.best != summary.baseline,
        search_cut_short=summary.stopped != "done",
        in_rollout=canary is not None and canary.release.proposal == summary.proposal,
        canary_users=summary.canary_users,
        spent=summary.spent,
        budget=summary.budget,
        configs_tried=summary.tried,
        experts=summary.experts,
        reuse=summary.reuse,
        replay=summary.replay,
    )


def _proof(summary: StudySummary) -> ProofResult | None:
    if summary.finding is None:
        return None
    shortlist: list[Verdict] = []
    if summary.assessment:
        shortlist = [verdict for _, verdict in summary.assessment.diagnostics.shortlist]
    return proof_result(
        summary.finding,
        margin=summary.goal.margin,
        shortlist=shortlist,
        safe_share=summary.safe_share,
    )


def _remedies(summary: StudySummary) -> list[str]:
    if summary.stale:
        # The other reasons' advice is for the study as it was.
        return [reason.remedy for reason in summary.reasons if reason.code in _OF_CHANGES]
    price = None
    if (needed := summary.spend_needed) is not None:
        price = FurtherSpend(usd=needed.usd, runs=needed.runs)
    return distinct_remedies(summary.reasons, more_units=price)


def _standings(summary: StudySummary) -> list[Contender]:
    """The baseline, then search's pick or, if there is none, the config that came nearest."""
    if not summary.standings:
        return []
    baseline, *leaders = summary.standings

    def contender(estimate: Estimate, role: ContenderRole) -> Contender:
        return Contender(
            role=role,
            changes=field_changes(baseline.config, estimate.config),
            quality=estimate.quality,
            metrics=estimate.metrics,
            scores=estimate.scores,
            tasks=estimate.tasks,
        )

    standings = [contender(baseline, "baseline")]
    picks = [leader for leader in leaders if leader.config == summary.best]
    if picks:
        standings.append(contender(picks[0], "pick"))
    elif leaders:
        standings.append(contender(leaders[0], "other"))
    return standings
