"""The sections of the page below its claims. One that has nothing to show gives None."""

from collections.abc import Sequence

from fairtrial.core.outcome import COST, LATENCY
from fairtrial.report import words
from fairtrial.report.changes import describe_changes
from fairtrial.report.html.parts import (
    ChartAxis,
    ChartPoint,
    PageCell,
    PageSection,
    PageTable,
    ScatterChart,
    SectionPart,
    StepChart,
)
from fairtrial.report.model import (
    QUALITY,
    Checklist,
    CheckSubject,
    ComparisonSubject,
    Contender,
    ReportData,
    StudySubject,
)
from fairtrial.report.wording import slices
from fairtrial.report.wording.check import TASK_HEADER, task_row
from fairtrial.report.wording.rollout import canary_facts, canary_stage
from fairtrial.report.wording.study import describe_reuse

_FEWEST_RUNS_AT_FULL_SIZE = 19
_OUTCOME_CELLS = {
    "met": PageCell("yes"),
    "unmet": PageCell("NO", "failure"),
    "noted": PageCell("noted"),
}


def sections(report: ReportData) -> list[PageSection]:
    candidates = [
        _slices(report),
        _configs(report),
        _systems(report),
        _losses(report),
        _checked_tasks(report),
        _checks(report),
        _search(report),
        _canary(report),
    ]
    return [section for section in candidates if section is not None]


def _slices(report: ReportData) -> PageSection | None:
    if report.proof is None or not report.proof.slices:
        return None
    rows = []
    for effect in slices.in_table_order(report.proof):
        *figures, finding = slices.table_row(effect)
        last = PageCell(finding, "failure" if effect.status == "harmed" else "plain")
        rows.append([*map(PageCell, figures), last])
    caption = (
        "Harm is a loss beyond the margin, proven with allowance for the number of slices. "
        "A pass is about the mean over all tasks, and proves nothing of one slice. "
        "A slice that is not settled is proven neither harmed nor within the margin, and one that "
        "is too small could hide even a severe loss."
    )
    return PageSection("Slices", [caption, PageTable(slices.table_header(report.proof), rows)])


def _configs(report: ReportData) -> PageSection | None:
    """Every config that a study tried."""
    if not isinstance(report.subject, StudySubject):
        return None
    metric = report.subject.goal.metric
    if not metric:
        has_cost = any(COST in config.metrics for config in report.contenders)
        metric = COST if has_cost else LATENCY

    points = []
    for config in report.contenders:
        if config.quality is None or metric not in config.metrics:
            continue
        changes = describe_changes(config.changes) or "the baseline"
        point = ChartPoint(
            x=config.metrics[metric],
            y=config.quality,
            label=f"{changes} ({config.runs:,} runs)",
            role=config.role,
            few_runs=config.runs < _FEWEST_RUNS_AT_FULL_SIZE,
        )
        points.append(point)
    if not points:
        return None
    caption = "Means on the search tasks. The smallest dots were dropped after a few tasks."
    title = f"Quality against {words.metric_name(metric)}"
    return PageSection(title, [caption, _quality_against(metric, points)])


def _systems(report: ReportData) -> PageSection | None:
    """Every system of a comparison."""
    if not isinstance(report.subject, ComparisonSubject):
        return None
    metrics = report.subject.metrics
    parts: list[SectionPart] = []
    if metrics:
        main_metric = metrics[0]
        points = [
            ChartPoint(system.metrics[main_metric], system.quality, system.name, system.role)
            for system in report.contenders
            if system.quality is not None and main_metric in system.metrics
        ]
        points.sort(key=lambda point: (point.x, -point.y, point.label))
        parts.append(_quality_against(main_metric, points))

    metric_titles = [words.metric_name(metric).capitalize() for metric in metrics]
    header = ["System", "Verdict", "Quality", *metric_titles, "Tasks"]
    parts.append(PageTable(header, [_system_row(system, metrics) for system in report.contenders]))
    return PageSection("The systems", parts)


def _quality_against(metric: str, points: Sequence[ChartPoint]) -> ScatterChart:
    x_axis = ChartAxis(metric, f"{words.metric_name(metric)} of a run")
    return ScatterChart(points, x=x_axis, y=ChartAxis(QUALITY, "quality"))


def _system_row(system: Contender, metrics: Sequence[str]) -> list[PageCell]:
    verdict = PageCell(system.verdict or "baseline")
    if system.verdict == "fail":
        verdict = PageCell(system.verdict, "failure")
    quality = "" if system.quality is None else f"{system.quality:.1%}"

    row = [PageCell(system.name), verdict, PageCell(quality)]
    for metric in metrics:
        mean = system.mean(metric)
        row.append(PageCell("" if mean is None else words.amount(metric, mean)))
    row.append(PageCell(f"{system.tasks:,}"))
    return row


def _losses(report: ReportData) -> PageSection | None:
    changes = report.task_changes
    if changes is None:
        return None
    worse = words.counted(changes.worse, "task")
    caption = f"The candidate did worse on {worse}, and better on {changes.better:,}."
    if changes.worse > len(changes.losses):
        caption += f" These are the {len(changes.losses)} largest losses."

    has_outputs = any(loss.baseline_output or loss.candidate_output for loss in changes.losses)
    header = ["Task", "Quality"]
    if has_outputs:
        header += ["Baseline's output", "Candidate's output"]
    rows = []
    for loss in changes.losses:
        qualities = f"{loss.baseline:.3g} -> {loss.candidate:.3g}"
        row = [PageCell(loss.task, "verbatim"), PageCell(qualities)]
        if has_outputs:
            row.append(PageCell(loss.baseline_output or "", "verbatim"))
            row.append(PageCell(loss.candidate_output or "", "verbatim"))
        rows.append(row)

    parts: list[SectionPart] = [caption]
    if rows:
        parts.append(PageTable(header, rows))
    return PageSection("Tasks that got worse", parts)


def _checked_tasks(report: ReportData) -> PageSection | None:
    if not isinstance(report.subject, CheckSubject):
        return None
    rows = []
    for task in report.subject.tasks_that_are("worse", "better", "unsettled", "flaky"):
        text, finding, means, *outputs = task_row(task)
        status = PageCell(finding, "failure" if task.status == "worse" else "plain")
        shown = [PageCell(output, "verbatim") for output in outputs]
        rows.append([PageCell(text, "verbatim"), status, PageCell(means), *shown])
    if not rows:
        return None
    caption = (
        "A task is said to have got worse or better only once that is proven. A flaky one varies "
        "within an arm. The outputs are those of the pair of runs that differed most."
    )
    return PageSection("Tasks", [caption, PageTable(TASK_HEADER, rows)])


def _checks(report: ReportData) -> PageSection | None:
    checklist = report.checklist
    if checklist is not None:
        addresses = (
            f"Proposal {checklist.proposal[:16]}, evidence {checklist.evidence[:16]}. "
            "`fairtrial verify` recomputes the verdict."
        )
        return PageSection("Checks", [_checklist_table(checklist), addresses])
    if isinstance(report.subject, ComparisonSubject):
        # A comparison has no proposal to be checked against, so its reasons are listed as they are.
        reasons = [reported.reason for reported in report.reasons]
        rows = [[PageCell(reason.code), PageCell(str(reason))] for reason in reasons]
        return PageSection("Checks", [PageTable(["Code", "Reason"], rows)])
    return None


def _checklist_table(checklist: Checklist) -> PageTable:
    rows = []
    for check in checklist.checks:
        sentences = [f"{check.requirement}.", *(str(reason) for reason in check.reasons)]
        rows.append([_OUTCOME_CELLS[check.outcome], PageCell(" ".join(sentences))])

    forecasts = [
        f"{words.metric_name(metric)} off by {words.amount(metric, accuracy.error)} a task, with "
        f"{accuracy.coverage:.0%} inside their 90% intervals"
        for metric, accuracy in checklist.forecast_accuracy.items()
    ]
    if forecasts:
        rows.append([_OUTCOME_CELLS["noted"], PageCell(f"Forecasts: {'; '.join(forecasts)}.")])

    for outcome, reason in checklist.other_reasons:
        rows.append([_OUTCOME_CELLS[outcome], PageCell(reason.message)])
    return PageTable(["Met", "Check"], rows)


def _search(report: ReportData) -> PageSection | None:
    study = report.subject
    if not isinstance(study, StudySubject):
        return None
    parts: list[SectionPart] = []
    curve = _leader_curve(study)
    if curve is not None:
        if study.goal.minimize:
            parts.append("The leader changes as search learns which savings it could not prove.")
        parts.append(curve)
    if study.experts:
        parts.append(_experts_table(study))
    if not parts:
        return None
    reused = describe_reuse(study)
    if reused:
        parts.append(f"Reused {reused}.")
    return PageSection("The search", parts)


def _leader_curve(study: StudySubject) -> StepChart | None:
    """How the leader improved with the dollars spent, or with the runs if they were free."""
    objective = study.goal.minimize or QUALITY
    in_dollars = any(moment.usd for moment in study.leaders)
    points = []
    for moment in study.leaders:
        mean = moment.leader.mean(objective)
        if mean is not None:
            points.append(ChartPoint(x=moment.usd if in_dollars else moment.runs, y=mean))
    if len(points) < 2:
        return None
    x_axis = ChartAxis(COST, "spend") if in_dollars else ChartAxis("runs", "runs")
    y_axis = ChartAxis(objective, f"the leader's {words.metric_name(objective)}")
    return StepChart(points, x=x_axis, y=y_axis)


def _experts_table(study: StudySubject) -> PageTable:
    rows = [
        [
            PageCell(expert),
            PageCell(f"{contribution.offered:,}"),
            PageCell(f"{contribution.tried:,}"),
            PageCell(f"{contribution.runs:,}"),
            PageCell("yes" if contribution.found_pick else ""),
        ]
        for expert, contribution in study.experts.items()
    ]
    return PageTable(["Expert", "Suggested", "Tried", "Runs", "Found the pick"], rows)


def _canary(report: ReportData) -> PageSection | None:
    if report.canary is None:
        return None
    rows = [[PageCell(fact.kind), PageCell(fact.text)] for fact in canary_facts(report.canary)]
    stage = canary_stage(report.canary)
    return PageSection("Canary", [stage[0].upper() + stage[1:], PageTable(header=(), rows=rows)])
