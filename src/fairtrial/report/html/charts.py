"""Lays out each of the page's charts. One that would have nothing to show is None."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST
from fairtrial.core.records.finding import SliceEffect
from fairtrial.report import words
from fairtrial.report.changes import describe_changes
from fairtrial.report.details.mattered import EstimatedChange
from fairtrial.report.details.spend import SpendShare
from fairtrial.report.html.drawing import (
    AxisScale,
    ChartBox,
    ChartCurve,
    ChartDot,
    ChartLabel,
    Drawing,
    linear_scale,
    log_scale,
)
from fairtrial.report.model import QUALITY, ClaimGrowth, ClaimResult, Contender, StudySubject
from fairtrial.report.wording import claims

# The plotting area of a chart with two axes.
_LEFT, _RIGHT, _TOP, _BELOW_PLOT = 15, 95, 28, 46
_HEIGHT, _SMALL_HEIGHT = 320, 230

# The band in which a claim's interval is drawn.
_BAND_LEFT, _BAND_RIGHT = 8, 92
_BAND_TOP, _BAND_MIDDLE, _BAND_BOTTOM, _INTERVAL_HEIGHT = 18, 35, 52, 74
_ROW_HEIGHT = 22  # of a chart in a table's cell

_LOG_SCALE_RATIO = 50  # of the largest value to the smallest, above which the x axis is logarithmic
_FEWEST_DOTS = 3
# In the order of drawing, so that the baseline and the pick are never hidden.
_RADII = {"other": 3.5, "front": 4.5, "baseline": 7, "pick": 7}
_FEW_RUNS, _FEW_RUNS_RADIUS = 19, 2


class _Axis(NamedTuple):
    scale: AxisScale
    label: str
    tick: Callable[[float], str]


def interval_chart(claim: ClaimResult) -> Drawing:
    """A claim's interval against its threshold, with the side on which it is false shaded."""
    values = [claim.low, claim.high, claim.threshold or 0, 0, claim.difference or 0]
    scale = linear_scale(values, start=_BAND_LEFT, end=_BAND_RIGHT)
    drawing = Drawing(claims.caption(claim), _INTERVAL_HEIGHT)
    for tick in scale.ticks:
        x = scale.position(tick)
        drawing.vertical("grid", x=x, start=_BAND_TOP, end=_BAND_BOTTOM)
        drawing.labels.append(ChartLabel(_difference_tick(claim, tick), x, _BAND_BOTTOM + 16))
    if claim.threshold is not None:
        x = scale.position(claim.threshold)
        start, width = (0.0, x) if claim.higher_is_better else (x, 100 - x)
        drawing.boxes.append(ChartBox("bad", start, width, _BAND_TOP, _BAND_BOTTOM - _BAND_TOP))
        drawing.vertical("limit", x=x, start=_BAND_TOP - 2, end=_BAND_BOTTOM)
        drawing.labels.append(ChartLabel(claims.threshold_name(claim), x, _BAND_TOP - 7))
    low, high = scale.position(claim.low), scale.position(claim.high)
    drawing.horizontal("span", y=_BAND_MIDDLE, start=low, end=high)
    if claim.difference is not None:
        drawing.dots.append(ChartDot("pick", scale.position(claim.difference), _BAND_MIDDLE, 6))
    return drawing


def share_chart(share: float) -> Drawing:
    drawing = Drawing(f"{share:.0%} of traffic", 10)
    drawing.boxes += [ChartBox("track", 0, 100, 0, 10), ChartBox("pick", 0, 100 * share, 0, 10)]
    return drawing


def slice_chart(effect: SliceEffect, effects: Sequence[SliceEffect], goal: Goal) -> Drawing | None:
    """One slice's interval against its margin, on a scale that all slices share."""
    if effect.difference is None:
        return None
    margin = goal.margins.get(effect.score, goal.margin)
    # The intervals of small slices span everything, and would crush the others.
    differences = [abs(other.difference or 0) for other in effects]
    reach = 1.3 * max(*differences, 2 * goal.margin, *goal.margins.values(), 0.05)
    estimate = EstimatedChange(effect.difference, effect.low, effect.high)
    return effect_chart(estimate, reach, margin=margin)


def effect_chart(estimate: EstimatedChange, reach: float, margin: float | None = None) -> Drawing:
    """An interval on a scale from `-reach` to `reach`. One that goes further meets the edge."""

    def position(value: float) -> float:
        return 50 + 48 * min(max(value / reach, -1), 1)

    drawing = Drawing("", _ROW_HEIGHT)
    drawing.vertical("zero", x=50, start=0, end=_ROW_HEIGHT)
    if margin is not None:
        drawing.boxes.append(ChartBox("bad", 0, position(-margin), 0, _ROW_HEIGHT))
        drawing.vertical("limit", x=position(-margin), start=0, end=_ROW_HEIGHT)
    middle = _ROW_HEIGHT / 2
    drawing.horizontal("span", y=middle, start=position(estimate.low), end=position(estimate.high))
    drawing.dots.append(ChartDot("pick", position(estimate.value), middle, 4.5))
    return drawing


def spend_chart(share: SpendShare, shares: Sequence[SpendShare]) -> Drawing:
    largest = max(max(other.baseline, other.candidate) for other in shares)
    drawing = Drawing("", _ROW_HEIGHT)
    drawing.boxes.append(ChartBox("baseline", 0, 100 * share.baseline / largest, 1, 9))
    drawing.boxes.append(ChartBox("pick", 0, 100 * share.candidate / largest, 12, 9))
    return drawing


def contenders_chart(contenders: Sequence[Contender], metric: str | None) -> Drawing | None:
    """Quality against the metric. Each dot links to the row with its contender's position."""
    points = [
        (position, contender, contender.metrics[metric], quality)
        for position, contender in enumerate(contenders)
        if metric is not None
        and metric in contender.metrics
        and (quality := _comparable_quality(contender, contenders[0])) is not None
    ]
    if metric is None or len(points) < _FEWEST_DOTS:
        return None
    xs = [x for _, _, x, _ in points]
    label = f"{words.metric_name(metric)} of a run"
    if min(xs) > 0 and max(xs) > _LOG_SCALE_RATIO * min(xs):
        x_scale = log_scale(xs, start=_LEFT, end=_RIGHT)
        label += ", on a log scale"
    else:
        x_scale = linear_scale([*xs, 0], start=_LEFT, end=_RIGHT)
    x_axis = _Axis(x_scale, label, partial(_tick, metric))
    y_axis = _vertical_axis(QUALITY, [y for *_, y in points], "quality")

    drawing = _with_axes(x_axis, y_axis, _HEIGHT)
    points.sort(key=lambda point: list(_RADII).index(point[1].role))
    for position, contender, x, y in points:
        radius = _RADII[contender.role]
        if contender.role == "other" and contender.id and contender.runs < _FEW_RUNS:
            radius = _FEW_RUNS_RADIUS
        name = contender.name or describe_changes(contender.changes) or "the baseline"
        title = f"{name} ({words.counted(contender.runs, 'run')})"
        place = x_scale.position(x), y_axis.scale.position(y)
        drawing.dots.append(ChartDot(contender.role, *place, radius, title, f"config-{position}"))
    return drawing


def _comparable_quality(contender: Contender, baseline: Contender) -> float | None:
    """A config's own mean says more of the few tasks that it met than of the config."""
    if contender.quality_change is None or baseline.quality is None:
        return contender.quality
    return min(max(baseline.quality + contender.quality_change, 0), 1)


def leader_chart(study: StudySubject) -> Drawing | None:
    """How the leader improved with the dollars spent, or with the runs if they were free."""
    objective = study.goal.minimize or QUALITY
    in_dollars = any(moment.usd for moment in study.leaders)
    points = [
        (moment.usd if in_dollars else moment.runs, mean)
        for moment in study.leaders
        if (mean := moment.leader.mean(objective)) is not None
    ]
    if len({y for _, y in points}) < 2:
        return None
    x_scale = linear_scale([0, *(x for x, _ in points)], start=_LEFT, end=_RIGHT)
    x_axis = _Axis(x_scale, "runs", words.figure)
    if in_dollars:
        x_axis = _Axis(x_scale, "spend", partial(_tick, COST))
    label = f"the leader's {words.metric_name(objective)}"
    y_axis = _vertical_axis(objective, [y for _, y in points], label)

    drawing = _with_axes(x_axis, y_axis, _HEIGHT)
    places = [(x_scale.position(x), y_axis.scale.position(y)) for x, y in points]
    steps = [corner for (x, y), (next_x, _) in pairwise(places) for corner in ((x, y), (next_x, y))]
    drawing.curves.append(ChartCurve("path", [*steps, places[-1]]))
    return drawing


def growth_chart(growth: ClaimGrowth, unit_noun: str) -> Drawing:
    """A claim's mean and interval by the units so far, against its threshold."""
    claim, threshold = growth.claim, growth.claim.threshold or 0.0
    last = growth.intervals[-1]
    # The first figures are far apart, and would crush the part in which the test decides.
    settled = [mean for units, mean in growth.differences if units > last.units / 8]
    reach = (last.high - last.low) / 2
    values = [*settled, last.low - reach, last.high + reach, threshold, 0]
    shaded = (max(values) - min(values)) / 20
    values.append(threshold - shaded if claim.higher_is_better else threshold + shaded)
    if claim.higher_is_better:
        values = [min(max(value, -1), 1) for value in values]
    bottom = _SMALL_HEIGHT - _BELOW_PLOT
    y_scale = linear_scale(values, start=bottom, end=_TOP)
    x_scale = linear_scale([0, last.units], start=_LEFT, end=_RIGHT)
    label = f"change in {words.metric_name(claim.name)}"
    if claim.higher_is_better:
        label += ", in points"
    elif claim.kind != "lower":
        label = f"{words.metric_name(claim.name)} beyond its {claim.kind}"
    x_axis = _Axis(x_scale, f"{unit_noun}s so far", words.figure)
    y_axis = _Axis(y_scale, label, partial(_difference_tick, claim))
    drawing = _with_axes(x_axis, y_axis, _SMALL_HEIGHT)

    y = y_scale.position(threshold)
    start, end = (y, bottom) if claim.higher_is_better else (_TOP, y)
    drawing.boxes.append(ChartBox("bad", _LEFT, _RIGHT - _LEFT, start, end - start))
    drawing.horizontal("limit", y=y, start=_LEFT, end=_RIGHT)
    drawing.labels.append(ChartLabel(claims.threshold_name(claim), _RIGHT, y - 5, "end"))

    def place(units: int, value: float) -> tuple[float, float]:
        far = 20 * _SMALL_HEIGHT  # an end may be infinite
        return x_scale.position(units), min(max(y_scale.position(value), -far), far)

    upper = [place(point.units, point.high) for point in growth.intervals]
    lower = [place(point.units, point.low) for point in reversed(growth.intervals)]
    drawing.curves.append(ChartCurve("band", upper + lower))
    drawing.curves.append(ChartCurve("path", [place(*point) for point in growth.differences]))
    return drawing


def _vertical_axis(measure: str, values: Sequence[float], label: str) -> _Axis:
    """A metric's axis starts at zero. Quality's does not, since a few points of it matter."""
    if measure != QUALITY:
        values = [*values, 0]
    scale = linear_scale(values, start=_HEIGHT - _BELOW_PLOT, end=_TOP)
    return _Axis(scale, label, partial(_tick, measure))


def _with_axes(x_axis: _Axis, y_axis: _Axis, height: int) -> Drawing:
    bottom = height - _BELOW_PLOT
    drawing = Drawing(f"{y_axis.label} against {x_axis.label}", height, plot_rows=(_TOP, bottom))
    for tick in y_axis.scale.ticks:
        y = y_axis.scale.position(tick)
        drawing.horizontal("grid", y=y, start=_LEFT, end=_RIGHT)
        drawing.labels.append(ChartLabel(y_axis.tick(tick), _LEFT - 1.5, y + 4, "end"))
    for tick in x_axis.scale.ticks:
        x = x_axis.scale.position(tick)
        drawing.labels.append(ChartLabel(x_axis.tick(tick), x, bottom + 20))
    drawing.labels.append(ChartLabel(x_axis.label, (_LEFT + _RIGHT) / 2, height - 6))
    drawing.labels.append(ChartLabel(y_axis.label, 0, 12, "start"))
    return drawing


def _tick(measure: str, value: float) -> str:
    if measure == QUALITY:
        return f"{100 * value:.4g}%"
    return words.amount(measure, value)


def _difference_tick(claim: ClaimResult, difference: float) -> str:
    if not claim.higher_is_better:
        return words.amount(claim.name, difference)
    if difference == 0:
        return "0"
    return f"{100 * difference:+.4g}"
