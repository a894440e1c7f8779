"""All that a report shows of a study, and its runs as rows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from fairtrial.core.goal import LOSSES_SHOWN, Loss
from fairtrial.core.records.proposal import Condition, Proposal
from fairtrial.core.text import stored_text
from fairtrial.engine.setup import Setup
from fairtrial.engine.summary import StudySummary
from fairtrial.rollout import Status
from fairtrial.store import Journal, Store, events
from fairtrial.store.history import History, ProofLog, SearchLog, each_run, read_events


class Tried(NamedTuple):
    config: dict[str, Any]
    runs: int
    means: dict[str, float]  # of quality and the metrics


class Lead(NamedTuple):
    """Which config led the search once so much was spent."""

    usd: float
    runs: int
    id: str


@dataclass
class ReportData:
    summary: StudySummary
    proposal: Proposal | None = None
    canary: Status | None = None
    tried: dict[str, Tried] = field(default_factory=dict)
    leads: list[Lead] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    worse: int = 0
    better: int = 0


def story(setup: Setup, store: Store, history: History, summary: StudySummary) -> ReportData:
    told = ReportData(summary)
    if history.search and summary.standings:
        told.tried = _tried(store, history.search)
        told.leads = [*_leads(Journal(store, setup.name), history.search)]
    if history.proof and summary.assessment:
        told.proposal = history.proof.frozen.proposal
        changes = [*_changes(setup, store, history.proof, summary.assessment.candidate)]
        losses = sorted(
            (e for e in changes if e.candidate < e.baseline), key=lambda e: e.candidate - e.baseline
        )
        told.losses, told.worse, told.better = (
            losses[:LOSSES_SHOWN],
            len(losses),
            len(changes) - len(losses),
        )
    return told


def run_rows(setup: Setup, store: Store, history: History) -> Iterator[dict[str, Any]]:
    """One for each run of the latest search and proof, with the columns that `compare` reads."""
    configs = history.search.configs if history.search else {}
    contents = {task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)}
    for split, log in (("search", history.search), ("held_out", history.proof)):
        for run in each_run(store, log.results.items()) if log else ():
            name = (
                "baseline"
                if history.search and run.config == history.search.begun.problem.baseline_id
                else run.config[:12]
            )
            shadow = (
                name == "baseline"
                and split == "held_out"
                and (run.limits or {}).get("mode") == "shadow"
            )
            yield {
                **dict(sorted(run.metrics.items())),
                "system": "shadow" if shadow else name,
                "task": run.task,
                "repetition": run.repetition,
                "quality": run.quality,
                "split": split,
                "status": run.status,
                **{f"config.{name}": value for name, value in configs.get(run.config, {}).items()},
                "input": stored_text(contents.get(run.task)),
                "output": run.output,
                "feedback": run.feedback,
                "error": run.error,
            }


def _tried(store: Store, log: SearchLog) -> dict[str, Tried]:
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in each_run(store, log.results.items()):
        for name, value in (
            (run.metrics | {"quality": run.quality}).items() if run.quality is not None else ()
        ):
            values[run.config][name].append(value)
    return {
        id: Tried(config, len(values[id]["quality"]), {n: fmean(v) for n, v in values[id].items()})
        for id, config in log.configs.items()
        if id in values
    }


def _leads(journal: Journal, log: SearchLog) -> Iterator[Lead]:
    usd, runs = 0.0, 0
    for _, event in read_events(journal):
        if getattr(event, "course", None) != log.begun.course:
            continue
        if isinstance(event, events.Worked):
            usd, runs = usd + sum(paid for _, paid in event.ended), runs + len(event.ended)
        elif isinstance(event, events.RoundDecided) and event.round.leader:
            yield Lead(usd, runs, event.round.leader)
        elif isinstance(event, events.SearchStopped):
            yield Lead(usd, runs, (event.best or event.baseline).id)


def _changes(setup: Setup, store: Store, log: ProofLog, id: str) -> Iterator[Loss]:
    """Each held-out task on which the arms' quality differs."""
    frozen, runs = log.frozen, {run.key: run for run in each_run(store, log.results.items())}
    candidate, repetitions = (
        frozen.proposal.candidate(id),
        range(frozen.proposal.protocol.repetitions),
    )
    contents = {task.id: task.content for task in setup.tasks.held_out}

    def scored(condition: Condition, config: str, task: str) -> list[tuple[float, str]]:
        scope = frozen.run_scope(candidate, condition)
        own = (runs.get(frozen.subject.run_key(scope, config, task, each)) for each in repetitions)
        return [(r.quality, r.output or r.error or "") for r in own if r and r.quality is not None]

    for task in (task for drawn in log.drawn for task in drawn.tasks):
        old, new = (
            scored("baseline", frozen.proposal.baseline.id, task),
            scored("candidate", id, task),
        )
        if old and new and (was := fmean(q for q, _ in old)) != (now := fmean(q for q, _ in new)):
            yield Loss(
                task=stored_text(contents.get(task, task)) or task,
                baseline=was,
                candidate=now,
                baseline_output=max(old)[1],
                candidate_output=min(new)[1],
            )
