"""The read model of a study.

`summary_report` needs only the study's summary, so it serves the terminal and notebooks at no
cost. `study_report` adds what only the stored runs can tell, for a report that is written to a
file.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from fairtrial.core.goal import LOSSES_SHOWN, Loss, Verdict
from fairtrial.core.kept_text import kept_text
from fairtrial.core.records.proposal import Condition
from fairtrial.core.records.search import Estimate
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.setup import Setup
from fairtrial.engine.summary import StudySummary
from fairtrial.engine.unlabelled.agreement import hidden_tasks
from fairtrial.report.changes import FieldChange, field_changes
from fairtrial.report.model import (
    QUALITY,
    Contender,
    ContenderRole,
    FurtherSpend,
    LeaderAtSpend,
    ProofResult,
    ReportData,
    StudySubject,
    TaskChanges,
)
from fairtrial.report.sources.checklist import checklist
from fairtrial.report.sources.findings import distinct_remedies, proof_result, reported_reasons
from fairtrial.rollout import Status
from fairtrial.store import Journal, Store, events
from fairtrial.store.history import History, ProofLog, SearchLog, each_run, read_events

_OF_CHANGES = ("tasks_changed", "inputs_changed", "inputs_unchecked")


class _ScoredOutput(NamedTuple):
    """Quality comes first, so that `min` and `max` choose by it."""

    quality: float
    output: str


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


def study_report(
    setup: Setup, store: Store, history: History, summary: StudySummary, canary: Status | None
) -> ReportData:
    """The model of a summary, with every config tried, the tasks that changed and the checks."""
    report = summary_report(summary, canary)
    if history.search and summary.standings:
        configs = _configs_tried(store, history.search, summary)
        leaders = list(_leaders(Journal(store, setup.name), history.search, configs))
        report = replace(
            report, subject=_subject(summary, canary, leaders), contenders=list(configs.values())
        )
    if history.proof and summary.assessment:
        report = replace(
            report,
            task_changes=_task_changes(setup, store, history.proof, summary.assessment.candidate),
            checklist=checklist(summary.assessment, history.proof.frozen.proposal),
        )
    return report


def _subject(
    summary: StudySummary, canary: Status | None, leaders: Sequence[LeaderAtSpend] = ()
) -> StudySubject:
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
        leaders=leaders,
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


def _configs_tried(store: Store, search: SearchLog, summary: StudySummary) -> dict[str, Contender]:
    """Each config that has a scored run, by its id."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in each_run(store, search.results.items()):
        # Later repetitions measured noise on chosen tasks, and would tilt the means.
        if run.quality is None or run.repetition >= search.begun.problem.repetitions:
            continue
        for name, value in (run.metrics | {QUALITY: run.quality}).items():
            samples[run.config][name].append(value)

    front = {estimate.id for estimate in summary.front}
    contenders = {}
    for config_id, config in search.configs.items():
        if config_id not in samples:
            continue
        qualities = samples[config_id].pop(QUALITY)
        contenders[config_id] = Contender(
            role=_role(config, summary, on_front=config_id in front),
            changes=field_changes(summary.baseline, config),
            quality=fmean(qualities),
            metrics={name: fmean(values) for name, values in samples[config_id].items()},
            runs=len(qualities),
        )
    return contenders


def _role(config: dict[str, Any], summary: StudySummary, *, on_front: bool) -> ContenderRole:
    if config == summary.baseline:
        return "baseline"
    if config == (summary.candidate or summary.best):
        return "pick"
    if on_front:
        return "front"
    return "other"


def _leaders(
    journal: Journal, search: SearchLog, configs: Mapping[str, Contender]
) -> Iterator[LeaderAtSpend]:
    """The leader after each round of `search`, and its pick wherever it stopped."""
    usd = 0.0
    runs = 0
    for _, event in read_events(journal):
        if getattr(event, "course", None) != search.begun.course:
            continue
        leader_id = None
        if isinstance(event, events.Worked):
            usd += sum(paid for _, paid in event.ended)
            runs += len(event.ended)
        elif isinstance(event, events.RoundDecided):
            leader_id = event.round.leader
        elif isinstance(event, events.SearchStopped):
            leader_id = (event.best or event.baseline).id
        if leader_id is not None and leader_id in configs:
            yield LeaderAtSpend(usd=usd, runs=runs, leader=configs[leader_id])


def _task_changes(
    setup: Setup, store: Store, proof: ProofLog, candidate_id: str
) -> TaskChanges | None:
    """Compares the two arms' mean quality on each held-out task that both have a score for."""
    proposal = proof.frozen.proposal
    candidate = proposal.candidate(candidate_id)
    runs = {run.key: run for run in each_run(store, proof.results.items())}
    contents = {task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)}
    hidden = hidden_tasks(store, proof)
    if proposal.protocol.unlabelled is not None and proof.evidence is not None:
        if hidden and not (proof.is_judged and proof.final):
            return None
        (part,) = stored_evidence(store, proof.evidence).parts
        for observation in part.observations:
            key = proof.frozen.run_key(candidate, observation.condition, observation.task, 0)
            if key in runs:
                runs[key] = runs[key].model_copy(update={"quality": observation.quality})

    def scored_outputs(condition: Condition, task_id: str) -> list[_ScoredOutput]:
        outputs = []
        for repetition in range(proposal.protocol.repetitions):
            run = runs.get(proof.frozen.run_key(candidate, condition, task_id, repetition))
            if run is not None and run.quality is not None:
                outputs.append(_ScoredOutput(run.quality, run.output or run.error or ""))
        return outputs

    losses = []
    worse = better = 0
    for task_id in (task_id for drawn in proof.drawn for task_id in drawn.tasks):
        of_baseline = scored_outputs("baseline", task_id)
        of_candidate = scored_outputs("candidate", task_id)
        if not of_baseline or not of_candidate:
            continue
        baseline_quality = fmean(scored.quality for scored in of_baseline)
        candidate_quality = fmean(scored.quality for scored in of_candidate)
        if candidate_quality > baseline_quality:
            better += 1
        elif candidate_quality < baseline_quality:
            worse += 1
            if task_id in hidden:
                continue
            # The baseline's best repetition beside the candidate's worst shows what went wrong.
            loss = Loss(
                task=kept_text(contents.get(task_id), setup.keep_text).text or task_id,
                baseline=baseline_quality,
                candidate=candidate_quality,
                baseline_output=max(of_baseline).output,
                candidate_output=min(of_candidate).output,
            )
            losses.append(loss)
    losses.sort(key=lambda loss: loss.candidate - loss.baseline)
    return TaskChanges(worse=worse, better=better, losses=losses[:LOSSES_SHOWN])
