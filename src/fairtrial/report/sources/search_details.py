"""What a page adds about a search: every config, how the leader changed, and what mattered."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.engine.summary import StudySummary
from fairtrial.report.changes import field_changes
from fairtrial.report.details.tasks import Measure
from fairtrial.report.effects.settings import flattened, varied_settings
from fairtrial.report.model import (
    QUALITY,
    Contender,
    ContenderRole,
    LeaderAtSpend,
    ReportData,
    StudySubject,
)
from fairtrial.report.sources.mattered import SearchRuns, what_mattered
from fairtrial.report.sources.stored_pairs import tested_values
from fairtrial.store import Journal, Store, events
from fairtrial.store.history import SearchLog, each_run, read_events

_QUALITY = Measure(QUALITY, is_score=True)
_MOST_TASKS_FITTED = 2000

# One config's values: by measure, then by task, with one for each repetition.
_Samples = dict[Measure, dict[str, list[float]]]


def with_search_details(
    report: ReportData, store: Store, search: SearchLog, summary: StudySummary
) -> ReportData:
    assert isinstance(report.subject, StudySubject)
    samples = _samples(store, search)
    configs = {name: config for name, config in search.configs.items() if name in samples}
    baseline_id = search.begun.problem.baseline_id
    if baseline_id not in configs:
        return report
    paths = [setting.path for setting in varied_settings(list(configs.values()))]
    front = {estimate.id for estimate in summary.front}

    contenders = {}
    for config_id, config in configs.items():
        of_config = samples[config_id]
        means = {
            measure: fmean(value for values in by_task.values() for value in values)
            for measure, by_task in of_config.items()
        }
        fields = flattened(config)
        contenders[config_id] = Contender(
            role=_role(config, summary, on_front=config_id in front),
            id=config_id,
            changes=field_changes(summary.baseline, config),
            settings={path: fields[path] for path in paths if path in fields},
            quality=means.pop(_QUALITY),
            quality_change=_paired_change(samples[baseline_id], of_config),
            scores={measure.name: mean for measure, mean in means.items() if measure.is_score},
            metrics={measure.name: mean for measure, mean in means.items() if not measure.is_score},
            tasks=len(of_config[_QUALITY]),
            runs=sum(map(len, of_config[_QUALITY].values())),
        )

    measured = {name for contender in contenders.values() for name in contender.metrics}
    metric = summary.goal.metric or (COST if COST in measured else LATENCY)
    tasks = [task for task in search.begun.tasks if task in samples[baseline_id][_QUALITY]]

    columns = {task: column for column, task in enumerate(tasks[:_MOST_TASKS_FITTED])}

    def table(measure: Measure) -> Floats:
        means = np.full((len(configs), len(columns)), np.nan)
        for row, config_id in enumerate(configs):
            for task, values in samples[config_id].get(measure, {}).items():
                if task in columns:
                    means[row, columns[task]] = fmean(values)
        return means

    runs = SearchRuns(
        configs=list(configs.values()),
        quality=table(_QUALITY),
        metric=table(Measure(metric, is_score=False)),
    )
    leaders = list(_leaders(Journal(store, summary.study), search, contenders))
    return replace(
        report,
        subject=replace(report.subject, leaders=leaders, charted_metric=metric),
        contenders=list(contenders.values()),
        mattered=what_mattered(runs, metric, pick=summary.candidate or summary.best),
    )


def _samples(store: Store, search: SearchLog) -> dict[str, _Samples]:
    """The values of each config that has a scored run, by its id."""
    problem = search.begun.problem
    samples: dict[str, _Samples] = {}
    for run in each_run(store, search.results.items()):
        # Later repetitions measured noise on chosen tasks, and would tilt the means.
        if run.quality is None or run.repetition >= problem.repetitions:
            continue
        of_config = samples.setdefault(run.config, {})
        for measure, value in tested_values(run, run.quality, problem.goal).items():
            of_config.setdefault(measure, defaultdict(list))[run.task].append(value)
    return samples


def _paired_change(baseline: _Samples, config: _Samples) -> float | None:
    before, after = baseline[_QUALITY], config[_QUALITY]
    changes = [fmean(after[task]) - fmean(before[task]) for task in after if task in before]
    return fmean(changes) if changes else None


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
            usd += sum(paid for _, paid in event.ended) + event.late_usd
            runs += len(event.ended)
        elif isinstance(event, events.Consulted):
            usd += event.usd
        elif isinstance(event, events.RoundDecided):
            leader_id = event.round.leader
        elif isinstance(event, events.SearchStopped):
            leader_id = (event.best or event.baseline).id
        if leader_id is not None and leader_id in configs:
            yield LeaderAtSpend(usd=usd, runs=runs, leader=configs[leader_id])
