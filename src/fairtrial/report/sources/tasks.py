"""Every task of a test, whether that is a proof, a check or a comparison.

All tasks are classed from columns of numbers, which is quick for a million. Text is then read only
for those that fit the page. The greatest loss comes first, so a page that is full leaves out every
other task before it leaves out a loss.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats, Ints
from fairtrial.core.goal import Goal
from fairtrial.core.kept_text import TextCut, kept_text
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.slice_fields import SliceValue, slices_in
from fairtrial.core.text import LONGEST
from fairtrial.proof.table import ArmRuns
from fairtrial.report.details.tasks import (
    Measure,
    ShownPair,
    ShownRun,
    ShownText,
    TaskChange,
    TaskDetail,
    TaskList,
    TaskRow,
)
from fairtrial.report.model import QUALITY
from fairtrial.report.words import shortened

_CHANGES: tuple[TaskChange, ...] = ("worse", "unsettled", "missing", "flaky", "better", "same")
_ROUNDING_ERROR = 1e-9  # of a mean, which must not count as a win or a loss
_TASKS_READ_AT_ONCE = 50
_MOST_PAIRS_SHOWN = 4
_MOST_MEASURES = 12
_LONGEST_TITLE = 160  # characters
_TRACE_LINE_SIZE = 100  # about the characters that it takes


class PageSize(NamedTuple):
    tasks: int  # that are listed
    characters: int  # of the inputs, outputs, feedback and traces that those open to


FULL_PAGE = PageSize(tasks=20_000, characters=50_000_000)
NOTEBOOK = PageSize(tasks=20, characters=200_000)


@dataclass(frozen=True, kw_only=True)
class TestedTasks:
    """What a source knows of its tasks, each of which it names by its position in `ids`.

    Attributes:
        baseline: The arm's runs, with a task's position as their `pair`.
        title: A task's input, or whatever else names it.
        details: Reads the text of some tasks.
        numbers: What each task is called, if not by its position.
        changes: How each task went, if the test has decided that itself.
        tied: The tasks whose outputs are equal, and so need no score.
        blind: The tasks whose arms may not be shown.
    """

    goal: Goal
    ids: Sequence[str]
    baseline: ArmRuns
    candidate: ArmRuns
    title: Callable[[int], str]
    details: Callable[[Sequence[int]], Sequence[TaskDetail]]
    slices: Mapping[str, Sequence[SliceValue]] = field(default_factory=dict)
    numbers: Sequence[int] | None = None
    changes: Sequence[TaskChange] | None = None
    tied: Flags | None = None
    blind: Flags | None = None


def task_list(tested: TestedTasks, size: PageSize) -> TaskList:
    count = len(tested.ids)
    measures = _measures(tested)
    baseline = {measure: _means(tested.baseline, measure, count) for measure in measures}
    candidate = {measure: _means(tested.candidate, measure, count) for measure in measures}
    claimed = [measure for measure in measures if _is_claimed_score(measure, tested.goal)]
    gains = np.array([candidate[measure] - baseline[measure] for measure in claimed])
    changes = _changes(tested, gains)
    tags = _tags(tested, changes, claimed)

    shown = np.ones(count, dtype=np.bool_) if tested.blind is None else ~tested.blind
    known_gains = np.nan_to_num(gains)
    is_better = changes == _CHANGES.index("better")
    order = np.lexsort(
        (np.where(is_better, -known_gains.max(axis=0), known_gains.min(axis=0)), changes)
    )
    positions = order[shown[order]][: size.tasks].tolist()

    def row(position: int) -> TaskRow:
        change = _CHANGES[changes[position]]
        others = [tag for tag in _CHANGES if tag != change and tags[tag][position]]
        return TaskRow(
            number=tested.numbers[position] if tested.numbers else position + 1,
            id=tested.ids[position],
            title=shortened(tested.title(position)[: 4 * _LONGEST_TITLE], _LONGEST_TITLE),
            change=change,
            tags=[change, *others],
            slices=[
                (name, value)
                for name, values in tested.slices.items()
                for value in dict.fromkeys(slices_in(values[position]))
            ],
            baseline=known_values({name: means[position] for name, means in baseline.items()}),
            candidate=known_values({name: means[position] for name, means in candidate.items()}),
        )

    rows = [row(position) for position in positions]
    for index, detail in enumerate(_details_that_fit(tested, positions, size.characters)):
        rows[index] = replace(rows[index], detail=detail)
    return TaskList(
        rows=rows,
        measures=measures,
        total=int(shown.sum()),
        counts={tag: int((tags[tag] & shown).sum()) for tag in _CHANGES},
        blind=int((~shown).sum()),
    )


def task_detail(content: ShownText | None, pairs: Sequence[ShownPair], goal: Goal) -> TaskDetail:
    """A task with the pairs that tell most: the greatest loss, and then others unlike it."""

    def loss_first(pair: ShownPair) -> tuple[int, float]:
        if pair.baseline is None or pair.candidate is None:
            return 2, 0.0
        before, after = pair.baseline.values, pair.candidate.values
        shared = (measure for measure in before if measure in after)
        gains = [after[name] - before[name] for name in shared if _is_claimed_score(name, goal)]
        if not any(gains):
            return (1, 0.0) if pair.baseline.quality is None or not gains else (3, 0.0)
        return 0, min(gains) or max(gains)

    distinct: dict[object, ShownPair] = {}
    for pair in sorted(pairs, key=loss_first):
        runs = (pair.baseline, pair.candidate)
        look = tuple(run and (run.status, run.quality, run.output) for run in runs)
        distinct.setdefault(look, pair)
    return TaskDetail(
        input=content,
        pairs=list(distinct.values())[:_MOST_PAIRS_SHOWN],
        baseline_qualities=[pair.baseline.quality for pair in pairs if pair.baseline],
        candidate_qualities=[pair.candidate.quality for pair in pairs if pair.candidate],
    )


def row_of_means(
    number: int,
    task_id: str,
    content: ShownText,
    change: TaskChange,
    score: str,
    *,
    baseline: tuple[float | None, str | None],
    candidate: tuple[float | None, str | None],
) -> TaskRow:
    """A task of a saved result, which has only a mean of one score and an output for each arm."""

    def run(mean: float | None, output: str | None) -> ShownRun:
        values = {} if mean is None else {Measure(score, is_score=True): mean}
        is_cut = output is not None and len(output) >= LONGEST and output.endswith("…")
        shown = None if output is None else ShownText(output, is_cut)
        return ShownRun(status="completed", values=values, output=shown)

    before, after = run(*baseline), run(*candidate)
    return TaskRow(
        number=number,
        id=task_id,
        title=shortened(content.text, _LONGEST_TITLE),
        change=change,
        tags=[change],
        slices=(),
        baseline=before.values,
        candidate=after.values,
        detail=TaskDetail(input=content, pairs=[ShownPair(before, after)]),
    )


def shown_text(value: object, most_characters: int) -> ShownText | None:
    return stored_as_shown(*kept_text(value, most_characters))


def stored_as_shown(text: str | None, cut: TextCut | None) -> ShownText | None:
    if cut is not None:
        return ShownText(text or "", is_cut=True, length=cut.length, digest=cut.digest)
    return None if text is None else ShownText(text)


def run_values(scores: Mapping[str, float], metrics: Mapping[str, float]) -> dict[Measure, float]:
    """One run's known values. `scores` includes quality."""
    values = {Measure(name, is_score=True): value for name, value in scores.items()}
    values |= {Measure(name, is_score=False): value for name, value in metrics.items()}
    return known_values(values)


def known_values(values: Mapping[Measure, float]) -> dict[Measure, float]:
    return {measure: float(value) for measure, value in values.items() if not math.isnan(value)}


def arm_runs(runs: Sequence[tuple[int, Mapping[Measure, float]]]) -> ArmRuns:
    """An arm's columns, from the position of each run's task and the run's values."""
    measures = {Measure(QUALITY, is_score=True)}.union(*(values for _, values in runs))
    columns = {
        measure: np.array([values.get(measure, math.nan) for _, values in runs], dtype=np.float64)
        for measure in measures
    }
    return ArmRuns(
        pair=np.array([position for position, _ in runs], dtype=np.intp),
        scores={measure.name: columns[measure] for measure in measures if measure.is_score},
        metrics={measure.name: columns[measure] for measure in measures if not measure.is_score},
        late=np.zeros(len(runs), dtype=np.bool_),
    )


def _is_claimed_score(measure: Measure, goal: Goal) -> bool:
    return measure.is_score and (measure.name == QUALITY or measure.name in goal.margins)


def _measures(tested: TestedTasks) -> list[Measure]:
    """What the goal is about comes first, since a row has room for only a few."""
    goal, arms = tested.goal, (tested.baseline, tested.candidate)
    scores = {name for arm in arms for name in arm.scores}
    metrics = {
        name for arm in arms for name, column in arm.metrics.items() if not np.isnan(column).all()
    }
    claimed = [Measure(name, is_score=True) for name in (QUALITY, *goal.margins)]
    claimed += [Measure(name, is_score=False) for name in goal.metrics if name in metrics]
    others = [Measure(name, is_score=True) for name in sorted(scores)]
    usual_first = [name for name in (COST, LATENCY, "tokens") if name in metrics] + sorted(metrics)
    others += [Measure(name, is_score=False) for name in usual_first]
    return list(dict.fromkeys(claimed + others))[: max(_MOST_MEASURES, len(claimed))]


def _column(arm: ArmRuns, measure: Measure) -> Floats:
    columns = arm.scores if measure.is_score else arm.metrics
    return columns.get(measure.name, np.full(len(arm.pair), np.nan))


def _means(arm: ArmRuns, measure: Measure, tasks: int) -> Floats:
    values = _column(arm, measure)
    counts = np.bincount(arm.pair, weights=~np.isnan(values), minlength=tasks)
    totals = np.bincount(arm.pair, weights=np.nan_to_num(values), minlength=tasks)
    return np.asarray(totals / np.where(counts, counts, np.nan))


def _changes(tested: TestedTasks, gains: Floats) -> Ints:
    """Each task's position in `_CHANGES`. `gains` has a row for each claimed score.

    Its first row is that of quality.
    """
    if tested.changes is not None:
        return np.array([_CHANGES.index(change) for change in tested.changes], dtype=np.intp)
    conditions: dict[TaskChange, Flags] = {}  # of which the first that holds decides
    gains_or_zero = np.nan_to_num(gains)
    conditions["missing"] = np.isnan(gains[0])
    if tested.tied is not None:  # a tie lacks a quality, and may yet differ in a further score
        conditions["missing"] &= ~tested.tied
        gains_or_zero[0, tested.tied] = 0
    conditions["worse"] = gains_or_zero.min(axis=0) < -_ROUNDING_ERROR
    conditions["better"] = gains_or_zero.max(axis=0) > _ROUNDING_ERROR
    choices = [_CHANGES.index(change) for change in conditions]
    return np.select(list(conditions.values()), choices, default=_CHANGES.index("same"))


def _tags(
    tested: TestedTasks, changes: Ints, claimed: Sequence[Measure]
) -> dict[TaskChange, Flags]:
    tags = {change: changes == position for position, change in enumerate(_CHANGES)}
    count = len(changes)
    for arm in (tested.baseline, tested.candidate):
        lacks_quality = np.bincount(arm.pair, weights=arm.missing, minlength=count) > 0
        tags["missing"] |= lacks_quality if tested.tied is None else lacks_quality & ~tested.tied
        for measure in claimed if tested.changes is None else ():
            distances = np.abs(_column(arm, measure) - _means(arm, measure, count)[arm.pair])
            tags["flaky"][arm.pair[distances > _ROUNDING_ERROR]] = True
    return tags


def _details_that_fit(
    tested: TestedTasks, positions: Sequence[int], room: int
) -> Iterator[TaskDetail]:
    for start in range(0, len(positions), _TASKS_READ_AT_ONCE):
        for detail in tested.details(positions[start : start + _TASKS_READ_AT_ONCE]):
            room -= len(detail.input.text) if detail.input else 0
            room -= sum(_size(pair.baseline) + _size(pair.candidate) for pair in detail.pairs)
            if room < 0:
                return
            yield detail


def _size(run: ShownRun | None) -> int:
    if run is None:
        return 0
    texts = [shown.text for shown in (run.output, run.feedback) if shown]
    return sum(map(len, texts)) + len(run.error or "") + _TRACE_LINE_SIZE * len(run.trace)
