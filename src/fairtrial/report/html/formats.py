"""The words and figures that only the page needs. All are plain text, which templates escape."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fairtrial.core.goal import Goal
from fairtrial.report import words
from fairtrial.report.changes import FieldChange, describe_edit, is_long
from fairtrial.report.details.mattered import EstimatedChange, SettingEffect, WhatMattered
from fairtrial.report.details.tasks import (
    Measure,
    ShownPair,
    ShownText,
    TaskChange,
    TaskList,
    TaskRow,
)
from fairtrial.report.differences import TextSpan, word_differences
from fairtrial.report.model import CheckSubject, Contender, ReportData

_COMMAND = re.compile("`(fairtrial [^`]+|--[^`]+)`")
_CHANGE_NAMES: dict[TaskChange, str] = {
    "worse": "worse",
    "better": "better",
    "same": "same",
    "unsettled": "not settled",
    "flaky": "flaky",
    "missing": "missing",
}
_LEAST_SHARED_TEXT = 0.2  # of two long outputs; with less, marks would cover nearly everything
_LONGEST_ALWAYS_MARKED = 200  # characters
_MOST_SETTING_COLUMNS = 8
_MOST_FURTHER_COLUMNS = 4


class ProsePart(NamedTuple):
    text: str
    is_code: bool


class MarkedOutputs(NamedTuple):
    baseline: Sequence[TextSpan]
    candidate: Sequence[TextSpan]
    differ_throughout: bool = False


class SliceChoice(NamedTuple):
    """A slice that the tasks can be filtered by."""

    number: int
    tasks: int


def prose(text: str) -> list[ProsePart]:
    """A sentence, with its arrows and commands typeset. Stored reasons are written this way too."""
    parts = _COMMAND.split(text.replace(" -> ", " → "))
    return [ProsePart(part, is_code=position % 2 == 1) for position, part in enumerate(parts)]


def sentence(text: str) -> str:
    """Capitalized, unless it is one name from the user's code."""
    return text if "_" in text and " " not in text else text[:1].upper() + text[1:]


# Tasks


def change_name(change: TaskChange) -> str:
    return _CHANGE_NAMES[change]


def filters(tasks: TaskList) -> dict[TaskChange, int]:
    """How many of the listed tasks have each tag, without the tags that none has."""
    counts = Counter(tag for row in tasks.rows for tag in row.tags)
    return {tag: counts[tag] for tag in _CHANGE_NAMES if counts[tag]}


def slice_choices(tasks: TaskList | None) -> dict[tuple[str, str], SliceChoice]:
    counts = Counter(pair for row in (tasks.rows if tasks else ()) for pair in row.slices)
    return {pair: SliceChoice(number, counts[pair]) for number, pair in enumerate(sorted(counts))}


def task_counts(report: ReportData, tasks: TaskList) -> str:
    counts = tasks.counts
    if isinstance(report.subject, CheckSubject):
        text = (
            f"Of {words.counted(tasks.total, 'task')}, {counts['worse']:,} are proven worse and "
            f"{counts['better']:,} better."
        )
        undecided = report.subject.tasks_that_are("flaky", "unsettled")
        if lower := sum((task.candidate or 0) < (task.baseline or 0) for task in undecided):
            text += f" On {lower:,} others the candidate's mean is lower, in too few runs to prove."
        if undecided:
            text += " A flaky task varies within an arm, and one not settled only between the arms."
        return text
    text = (
        f"Of {words.counted(tasks.total, 'task')}{' shown' if tasks.blind else ''}, "
        "the candidate did worse on "
        f"{counts['worse']:,} and better on {counts['better']:,}."
    )
    claims_scores = any(claim.kind == "score" and claim.claimed for claim in report.claims)
    if claims_scores and not tasks.only_losses:
        text += " Worse means lower in quality, or in any score that has a margin."
    if counts.get("flaky"):
        text += " A task is also flaky if an arm's own runs on it disagree."
    if counts.get("missing"):
        text += " A missing run has no score, and counts against a pass."
    return text


def left_out(tasks: TaskList) -> list[str]:
    """A sentence for each thing that the list of tasks lacks."""
    sentences = []
    listed = Counter(row.change for row in tasks.rows)
    unlisted = tasks.total - len(tasks.rows)
    if tasks.only_losses:
        sentences.append(
            f"A saved comparison holds only its {len(tasks.rows):,} largest losses. For every "
            "task, use `fairtrial compare FILE --report report.html`."
        )
    elif unlisted:
        losses = tasks.counts["worse"] - listed["worse"]
        sentences.append(
            f"To stay small, this lists {len(tasks.rows):,} tasks, with the greatest loss first, "
            f"and leaves out {unlisted:,}, of which {losses or 'none'} got worse."
        )
    if bare := [row for row in tasks.rows if row.detail is None]:
        losses = sum(row.change == "worse" for row in bare)
        sentences.append(
            f"To stay small, this has only the figures of {words.counted(len(bare), 'task')}, and "
            f"not their text. Losses come first: {losses or 'none'} of those got worse."
        )
    if tasks.blind:
        sentences.append(
            f"Not shown: {words.counted(tasks.blind, 'input')} whose pairs await a label, or may "
            "yet get another. Labels must be blind. They count in the verdict, and may hold "
            "every loss."
        )
    return sentences


def measure_name(measure: Measure) -> str:
    return measure.name if measure.is_score else words.metric_name(measure.name)


def measure_value(measure: Measure, value: float | None) -> str:
    if value is None:
        return "?"
    if measure.is_score:
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return words.amount(measure.name, value)


def tone(row: TaskRow, measure: Measure) -> str:
    """The class of a cell. Only a score is coloured, since a metric differs on every task."""
    before, after = row.baseline.get(measure), row.candidate.get(measure)
    if not measure.is_score or before is None or after is None or abs(after - before) < 1e-9:
        return ""
    return "better" if after > before else "worse"


def sort_values(row: TaskRow, measures: Sequence[Measure]) -> str:
    """Both arms' means as JSON, for the script."""
    pairs = [[row.baseline.get(measure), row.candidate.get(measure)] for measure in measures]
    return json.dumps(pairs, separators=(",", ":"))


def qualities(values: Iterable[float | None]) -> str:
    return ", ".join(measure_value(Measure("", is_score=True), value) for value in values)


def marked_outputs(pair: ShownPair) -> MarkedOutputs:
    old, new = (run.output.text if run and run.output else "" for run in pair[:2])
    unmarked = MarkedOutputs([TextSpan(old)], [TextSpan(new)])
    if not old or not new:
        return unmarked
    old_spans, new_spans = word_differences(old, new)
    shared = sum(len(span.text) for span in old_spans if not span.differs)
    shorter = min(len(old), len(new))
    if shorter > _LONGEST_ALWAYS_MARKED and shared < _LEAST_SHARED_TEXT * shorter:
        return unmarked._replace(differ_throughout=True)
    return MarkedOutputs(old_spans, new_spans)


def cut_note(shown: ShownText) -> str:
    if not shown.text:
        return f"Not kept: {words.counted(shown.length or 0, 'character')}."
    if shown.length is None:
        return f"Cut at {len(shown.text):,} characters when it was stored."
    return f"Cut: these are the first {len(shown.text):,} of {shown.length:,} characters."


# Configs


def setting_value(value: Any, baseline: Any = None) -> str:
    """A value for a table's cell. A long text is known by how it differs from the baseline's."""
    if not is_long(value):
        return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    if value != baseline and isinstance(value, str) and isinstance(baseline, str):
        return describe_edit(FieldChange("", baseline, value))
    return words.shortened(value if isinstance(value, str) else json.dumps(value), 40)


def setting_cell(contender: Contender, baseline: Contender, path: str) -> str:
    if path not in contender.settings:
        return ""
    value = contender.settings[path]
    if isinstance(value, dict) and any(
        other.startswith(f"{path}.") for other in contender.settings
    ):
        # Its varied fields have their own columns.
        fixed = [text for name, text in value.items() if f"{path}.{name}" not in contender.settings]
        return words.shortened(", ".join(map(setting_value, fixed)), 40) or "on"
    return setting_value(value, baseline.settings.get(path))


def setting_columns(contenders: Sequence[Contender]) -> list[str]:
    """The settings that were varied, or none if they are too many for a column each."""
    paths = list(dict.fromkeys(path for contender in contenders for path in contender.settings))
    return paths if len(paths) <= _MOST_SETTING_COLUMNS else []


def contender_measures(contenders: Sequence[Contender], first: Sequence[str]) -> list[Measure]:
    """The columns besides quality: the metrics in `first`, every score, and a few more metrics."""
    metrics = dict.fromkeys(name for contender in contenders for name in contender.metrics)
    scores = dict.fromkeys(name for contender in contenders for name in contender.scores)
    others = [name for name in metrics if name not in first][:_MOST_FURTHER_COLUMNS]
    return [
        *(Measure(name, is_score=False) for name in dict.fromkeys(first) if name in metrics),
        *(Measure(name, is_score=True) for name in scores),
        *(Measure(name, is_score=False) for name in others),
    ]


def in_table_order(contenders: Sequence[Contender]) -> list[tuple[int, Contender]]:
    """Each with its position. The two arms lead, and then the configs with the most runs."""
    if contenders[0].name:  # systems are ranked already
        return list(enumerate(contenders))
    rank = {"baseline": 0, "pick": 1}
    return sorted(enumerate(contenders), key=lambda row: (rank.get(row[1].role, 2), -row[1].runs))


def tried_texts(contenders: Sequence[Contender]) -> list[FieldChange]:
    """Each long text that some config has in place of the baseline's."""
    changes = (
        change for _, contender in in_table_order(contenders) for change in contender.changes
    )
    return list(
        {(change.path, *change.texts): change for change in changes if change.is_text}.values()
    )


# What mattered


def unestimated(goal: Goal, mattered: WhatMattered) -> list[str]:
    """The claimed scores and metrics that the estimates are not about."""
    metrics = (words.metric_name(name) for name in goal.metrics if name != mattered.metric)
    return [*goal.margins, *metrics]


def effect_label(effect: SettingEffect) -> str:
    change = effect.change
    if change.is_text and isinstance(change.old, str) and isinstance(change.new, str):
        return describe_edit(change)
    return f"{setting_value(change.old)} → {setting_value(change.new)}"


def quality_effect(estimate: EstimatedChange) -> tuple[str, str]:
    """The estimate and its interval, in points."""
    value, low, high = (words.points(min(max(end, -1), 1)) for end in estimate)
    return value, f"{low} to {high}"


def metric_effect(estimate: EstimatedChange) -> tuple[str, str]:
    value, low, high = (f"{end:+z,.0%}" for end in estimate)
    return value, f"{low} to {high}"


def quality_reach(mattered: WhatMattered) -> float:
    """The half width of a scale on which every estimated effect on quality fits."""
    effects = [effect for setting in mattered.settings for effect in setting.effects]
    sizes = [abs(effect.quality.value) for effect in (*effects, *mattered.pick)]
    return 1.25 * max([0.08, *sizes])
