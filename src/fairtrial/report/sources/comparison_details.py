"""What a page adds about a comparison: its tasks, and its growth.

A comparison's record holds only its largest losses, so that its JSON stays small. The rest comes
from the runs that were read, which a comparison that was saved and loaded again no longer has.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT
from fairtrial.core.records.comparison import ComparisonRecord
from fairtrial.core.text import whole_text
from fairtrial.engine.comparing import paired
from fairtrial.engine.recorded.fields import slice_values, task_fields
from fairtrial.engine.recorded.pair import RecordedPair
from fairtrial.engine.recorded.system import (
    REMARK_COLUMNS,
    RecordedRun,
    RecordedSystem,
    positions_in,
)
from fairtrial.engine.recorded.testing import Design, judge
from fairtrial.engine.recorded.ties import ComparedOutputs
from fairtrial.proof.table import ArmRuns
from fairtrial.readers.columns import normalized
from fairtrial.readers.pairing import TARGET_MARK
from fairtrial.readers.systems import LabelColumn
from fairtrial.report.details.tasks import (
    Measure,
    ShownPair,
    ShownRun,
    ShownText,
    TaskDetail,
    TaskList,
)
from fairtrial.report.model import QUALITY, ReportData
from fairtrial.report.sources.growth import growth_of_table
from fairtrial.report.sources.tasks import (
    PageSize,
    TestedTasks,
    row_of_means,
    run_values,
    shown_text,
    task_detail,
    task_list,
)


class ComparedRuns(NamedTuple):
    """The runs of a comparison's best match, and how they were tested."""

    baseline: RecordedSystem
    candidate: RecordedSystem
    design: Design


def with_comparison_details(report: ReportData, runs: ComparedRuns, size: PageSize) -> ReportData:
    design = runs.design
    pair, _ = paired(runs.baseline, runs.candidate, design)
    fields = task_fields(pair)
    outputs = ComparedOutputs(pair) if design.ties else None
    texts = _TaskTexts(pair, fields, design)
    tasks = TestedTasks(
        goal=design.goal,
        ids=pair.tasks,
        baseline=_arm(pair, pair.baseline),
        candidate=_arm(pair, pair.candidate),
        title=texts.title,
        details=texts.details,
        slices={} if outputs else slice_values(pair, fields, design.goal.slices, design.group_by),
        tied=outputs.tied if outputs else None,
        blind=outputs.awaiting if outputs else None,
    )
    tested = judge(pair, pair.unit_names, design)
    return replace(
        report,
        tasks=task_list(tasks, size),
        growth=growth_of_table(report.claims, design.method, tested.terms, tested.table),
    )


def with_saved_losses(report: ReportData, comparison: ComparisonRecord) -> ReportData:
    rows = [
        row_of_means(
            number,
            loss.task,
            ShownText(loss.task),
            "worse",
            QUALITY,
            baseline=(loss.baseline, loss.baseline_output),
            candidate=(loss.candidate, loss.candidate_output),
        )
        for number, loss in enumerate(comparison.losses, start=1)
    ]
    tasks = TaskList(
        rows=rows,
        measures=[Measure(QUALITY, is_score=True)],
        total=comparison.tasks,
        counts={"worse": comparison.worse, "better": comparison.better},
        only_losses=True,
    )
    return replace(report, tasks=tasks)


def _arm(pair: RecordedPair, system: RecordedSystem) -> ArmRuns:
    return system.arm_runs(
        positions_in(pair.tasks, system.tasks),
        task_count=len(pair.tasks),
        metrics=list(system.summary.metrics),
        first_stretch_only=False,
    )


class _TaskTexts:
    def __init__(self, pair: RecordedPair, fields: Mapping[str, LabelColumn], design: Design):
        self._pair = pair
        self._goal = design.goal
        self._fields = {
            name: column
            for name, column in fields.items()
            if normalized(name) not in REMARK_COLUMNS
        }

    def title(self, position: int) -> str:
        task = self._pair.tasks[position]
        question, _, _ = _content(*self._runs(position)).partition(TARGET_MARK)
        if not question or question.startswith(task[:50]):  # the task is named after it
            return whole_text(question or task)
        return whole_text(f"{task}: {question}")

    def details(self, positions: Sequence[int]) -> list[TaskDetail]:
        return [self._detail(position) for position in positions]

    def _runs(self, position: int) -> tuple[list[RecordedRun], list[RecordedRun]]:
        task = self._pair.tasks[position]
        return self._pair.baseline.runs_on(task), self._pair.candidate.runs_on(task)

    def _detail(self, position: int) -> TaskDetail:
        baseline, candidate = self._runs(position)
        question, _, target = _content(baseline, candidate).partition(TARGET_MARK)
        lines = [question or self._pair.tasks[position]]
        if target:
            lines.append(f"target: {target.replace(TARGET_MARK, ', ')}")
        for name, column in self._fields.items():
            if column[position] not in ("", question.strip()):
                lines.append(f"{name}: {whole_text(column[position])}")
        # The baseline's best run beside the candidate's worst shows what went wrong.
        best_first = sorted(map(_shown, baseline), key=lambda run: -(run.quality or 0))
        worst_first = sorted(map(_shown, candidate), key=lambda run: run.quality or 0)
        pairs = [ShownPair(*runs) for runs in zip_longest(best_first, worst_first)]
        return task_detail(shown_text("\n".join(lines), DEFAULT_KEEP_TEXT), pairs, self._goal)


def _content(*arms: Sequence[RecordedRun]) -> str:
    contents = (run.cells.get("content") for runs in arms for run in runs)
    return str(next(filter(None, contents), ""))


def _shown(run: RecordedRun) -> ShownRun:
    def text(name: str) -> ShownText | None:
        cell = run.cells.get(name)
        is_empty_text = isinstance(cell, str) and not cell
        is_nan = isinstance(cell, float) and math.isnan(cell)
        if is_empty_text or is_nan:
            return None
        return shown_text(cell, DEFAULT_KEEP_TEXT)

    error = text("error")
    return ShownRun(
        status="completed",
        values=run_values(run.scores, run.metrics),
        output=text("output"),
        feedback=text("feedback"),
        error=error.text if error else None,
    )
