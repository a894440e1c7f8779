"""What a page adds about a check, from its journal: its tasks, its growth and its spend."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fairtrial.audit.paired_runs import check_pair, check_pairs, find_check
from fairtrial.core.records.check import CheckRecord
from fairtrial.core.records.finding import Finding
from fairtrial.core.slice_fields import SliceValue
from fairtrial.engine.setup import Setup
from fairtrial.proof.suite.effects import suite_finding
from fairtrial.proof.suite.method import SuiteTest
from fairtrial.proof.suite.pairs import SuiteRun, WantedPair
from fairtrial.proof.table import ArmRuns
from fairtrial.report.details.tasks import Measure, ShownText, TaskList
from fairtrial.report.model import ReportData
from fairtrial.report.sources.growth import growth_of_findings, looks_at
from fairtrial.report.sources.spend import spend_breakdown
from fairtrial.report.sources.stored_pairs import StoredPairs, tested_values
from fairtrial.report.sources.tasks import PageSize, TestedTasks, arm_runs, row_of_means, task_list
from fairtrial.store import Store
from fairtrial.store.history import CheckLog, each_run


def with_check_details(
    report: ReportData, check: CheckRecord, setup: Setup, store: Store, size: PageSize
) -> ReportData:
    log = find_check(store, check.study, check.id)
    if log is None:
        return with_saved_tasks(report, check, size)
    terms = log.begun.terms
    runs: dict[str, SuiteRun] = {}
    values: dict[str, Mapping[Measure, float]] = {}
    for run in each_run(store, log.results.items()):
        runs[run.key] = SuiteRun.of(run, terms.real_failures)
        values[run.key] = tested_values(run, runs[run.key].score, check.goal)
    stored = StoredPairs(
        store=store,
        log=log,
        goal=check.goal,
        keep_text=setup.keep_text,
        ids=terms.tasks,
        keys=[check_pairs(log, task) for task in terms.tasks],
        contents={task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)},
        qualities={key: run.score for key, run in runs.items()},
    )

    def arm(side: int) -> ArmRuns:
        return arm_runs(
            [
                (position, values.get(pair[side], {}))
                for position, pairs in enumerate(stored.keys)
                for pair in pairs or [check_pair(log, terms.tasks[position], 0)]
            ]
        )

    statuses = {task.id: task.status for task in check.tasks}
    tasks = TestedTasks(
        goal=check.goal,
        ids=terms.tasks,
        baseline=arm(0),
        candidate=arm(1),
        title=stored.title,
        details=stored.details,
        slices=_slices(log),
        changes=[statuses.get(task, "missing") for task in terms.tasks],
    )
    return replace(
        report,
        tasks=task_list(tasks, size),
        growth=() if check.exact else growth_of_findings(report.claims, _findings(log, runs)),
        spend=spend_breakdown(stored, range(len(terms.tasks))),
    )


def with_saved_tasks(report: ReportData, check: CheckRecord, size: PageSize) -> ReportData:
    """The tasks as the result itself has them, for a check whose store is not at hand."""
    rows = [
        row_of_means(
            number,
            task.id,
            ShownText(task.task),
            task.status,
            task.score,
            baseline=(task.baseline, task.baseline_output),
            candidate=(task.candidate, task.candidate_output),
        )
        for number, task in enumerate(check.tasks[: size.tasks], start=1)
    ]
    scores = dict.fromkeys(["quality", *(task.score for task in check.tasks)])
    tasks = TaskList(
        rows=rows,
        measures=[Measure(score, is_score=True) for score in scores],
        total=len(check.tasks),
        counts=Counter(task.status for task in check.tasks),
    )
    return replace(report, tasks=tasks)


def _slices(log: CheckLog) -> dict[str, list[SliceValue]]:
    terms = log.begun.terms
    slices: dict[str, list[SliceValue]] = {}
    for field, members in terms.slices.items():
        values: list[list[str]] = [[] for _ in terms.tasks]
        for value, positions in members.items():
            for position in positions:
                values[position].append(value)
        slices[field] = [tuple(of_task) for of_task in values]
    return slices


def _findings(log: CheckLog, runs: Mapping[str, SuiteRun]) -> dict[int, Finding]:
    """Plays the test again on its runs, and gives what it had found after some numbers of pairs."""
    if log.concluded is None:
        return {}
    terms = log.begun.terms
    test = SuiteTest(terms)
    wanted: list[WantedPair] = []
    findings = {}
    for pairs in looks_at(log.concluded.assessment.tested_pairs):
        while len(test.pairs) < pairs:
            wanted += test.ask()
            task, repetition = wanted[len(test.pairs)]
            keys = check_pair(log, terms.tasks[task], repetition)
            test.tell(runs[keys.baseline], runs[keys.candidate])
        findings[pairs] = suite_finding(test)
    return findings
