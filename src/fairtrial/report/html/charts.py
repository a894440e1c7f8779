"""Charts as inline SVG.

Horizontal positions are percentages of the chart's width, and vertical ones are pixels. A chart
thus stretches to any screen while its text keeps its size, which a scaled `viewBox` would not do.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from fairtrial.report import words
from fairtrial.report.html.escaping import escape
from fairtrial.report.html.parts import ChartAxis, ChartPoint, ScatterChart, StepChart
from fairtrial.report.model import QUALITY, ClaimResult
from fairtrial.report.wording.claims import threshold_name

# The plotting area of a chart with two axes.
_LEFT, _RIGHT = 14, 94
_TOP, _BOTTOM, _HEIGHT = 28, 254, 300

# The band in which a claim's interval is drawn.
_BAND_LEFT, _BAND_RIGHT = 6, 94
_BAND_TOP, _BAND_MIDDLE, _BAND_BOTTOM, _INTERVAL_HEIGHT = 18, 35, 52, 74

_LOG_SCALE_RATIO = 50  # of the largest value to the smallest, above which the x axis is logarithmic

# In the order of drawing, so that the baseline and the pick are never hidden.
_LEGEND = {"other": "tried", "front": "on the front", "baseline": "baseline", "pick": "candidate"}
_RADII = {"other": 3, "front": 4, "baseline": 7, "pick": 7}
_FEW_RUNS_RADIUS = 1.5


class _AxisScale(NamedTuple):
    position: Callable[[float], float]  # of a value, on the chart
    ticks: list[float]


def interval_chart(claim: ClaimResult, *, description: str) -> str:
    """A claim's interval against its threshold, with the side on which it is false shaded."""
    if claim.threshold is None:
        return ""
    values = [claim.low, claim.high, claim.threshold, 0, claim.difference or 0]
    scale = _linear_scale(values, start=_BAND_LEFT, end=_BAND_RIGHT)
    threshold_x = scale.position(claim.threshold)

    if claim.higher_is_better:
        shade_x, shade_width = 0.0, threshold_x
    else:
        shade_x, shade_width = threshold_x, 100 - threshold_x
    shapes = [
        f'<rect class="bad" x="{shade_x:.2f}%" width="{shade_width:.2f}%" '
        f'y="{_BAND_TOP}" height="{_BAND_BOTTOM - _BAND_TOP}"/>'
    ]
    for tick in scale.ticks:
        tick_x = scale.position(tick)
        shapes.append(_vertical("grid", x=tick_x, start=_BAND_TOP, end=_BAND_BOTTOM))
        shapes.append(_label(_difference_tick(claim, tick), x=tick_x, y=_BAND_BOTTOM + 16))
    shapes.append(_vertical("limit", x=threshold_x, start=_BAND_TOP - 2, end=_BAND_BOTTOM))
    shapes.append(_label(threshold_name(claim), x=threshold_x, y=_BAND_TOP - 7))

    low_x, high_x = scale.position(claim.low), scale.position(claim.high)
    shapes.append(_horizontal("span", y=_BAND_MIDDLE, start=low_x, end=high_x))
    if claim.difference is not None:
        estimate_x = scale.position(claim.difference)
        shapes.append(f'<circle class="pick" cx="{estimate_x:.2f}%" cy="{_BAND_MIDDLE}" r="6"/>')
    return _svg(shapes, height=_INTERVAL_HEIGHT, description=description)


def scatter_chart(chart: ScatterChart) -> str:
    xs = [point.x for point in chart.points]
    if xs and min(xs) > 0 and max(xs) > _LOG_SCALE_RATIO * min(xs):
        x_scale = _log_scale(xs, start=_LEFT, end=_RIGHT)
        x_label = f"{chart.x.label}, on a log scale"
    else:
        x_scale = _linear_scale([*xs, 0], start=_LEFT, end=_RIGHT)
        x_label = chart.x.label
    y_scale = _vertical_scale(chart.points, chart.y)

    shapes = _axes(chart.x._replace(label=x_label), x_scale, chart.y, y_scale)
    for role in _LEGEND:
        for point in chart.points:
            if point.role == role:
                shapes.append(_dot(point, x_scale, y_scale))

    roles = {point.role for point in chart.points}
    legend = "".join(
        f'<span class="{role}">{name}</span>'
        for role, name in reversed(_LEGEND.items())
        if role in roles
    )
    svg = _svg(shapes, height=_HEIGHT, description=f"{chart.y.label} against {chart.x.label}")
    return f'{svg}<p class="keys">{legend}</p>'


def step_chart(chart: StepChart) -> str:
    xs = [point.x for point in chart.points]
    x_scale = _linear_scale([*xs, 0], start=_LEFT, end=_RIGHT)
    y_scale = _vertical_scale(chart.points, chart.y)

    shapes = _axes(chart.x, x_scale, chart.y, y_scale)
    positions = [(x_scale.position(point.x), y_scale.position(point.y)) for point in chart.points]
    for (x, y), (next_x, next_y) in pairwise(positions):
        shapes.append(_horizontal("path", y=y, start=x, end=next_x))
        shapes.append(_vertical("path", x=next_x, start=y, end=next_y))
    return _svg(shapes, height=_HEIGHT, description=f"{chart.y.label} against {chart.x.label}")


def _vertical_scale(points: Sequence[ChartPoint], axis: ChartAxis) -> _AxisScale:
    """A metric's axis starts at zero. Quality's does not, since a few points of it matter."""
    values = [point.y for point in points]
    if axis.measure != QUALITY:
        values.append(0)
    return _linear_scale(values, start=_BOTTOM, end=_TOP)


def _linear_scale(values: list[float], *, start: float, end: float) -> _AxisScale:
    """A scale whose ends are round, with at most about five ticks."""
    low = min(values, default=0)
    high = max(values, default=1)
    span = high - low
    if span == 0:
        span = abs(high) / 10 or 1
    magnitude = 10.0 ** math.floor(math.log10(span / 3))
    round_steps = [magnitude * multiple for multiple in (1, 2, 2.5, 5, 10)]
    step = next(step for step in round_steps if span / step <= 4)

    # The tolerance keeps a rounding error from adding a tick beyond a value that lies on one.
    first = math.floor(low / step + 1e-9)
    last = math.ceil(high / step - 1e-9)
    if first == last:
        first -= 1

    def position(value: float) -> float:
        return start + (end - start) * (value / step - first) / (last - first)

    return _AxisScale(position, ticks=[step * index for index in range(first, last + 1)])


def _log_scale(values: list[float], *, start: float, end: float) -> _AxisScale:
    """A scale whose ends and ticks are powers of ten."""
    first = math.floor(math.log10(min(values)))
    last = math.ceil(math.log10(max(values)))
    stride = 1 + (last - first) // 5

    def position(value: float) -> float:
        return start + (end - start) * (math.log10(value) - first) / (last - first)

    return _AxisScale(position, ticks=[10.0**power for power in range(first, last + 1, stride)])


def _axes(
    x_axis: ChartAxis, x_scale: _AxisScale, y_axis: ChartAxis, y_scale: _AxisScale
) -> list[str]:
    shapes = []
    for tick in y_scale.ticks:
        y = y_scale.position(tick)
        shapes.append(_horizontal("grid", y=y, start=_LEFT, end=_RIGHT))
        shapes.append(_label(_tick(y_axis, tick), x=_LEFT - 1.5, y=y + 4, anchor="end"))
    for tick in x_scale.ticks:
        shapes.append(_label(_tick(x_axis, tick), x=x_scale.position(tick), y=_BOTTOM + 20))
    shapes.append(_label(x_axis.label, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6))
    shapes.append(_label(y_axis.label, x=0, y=12, anchor="start"))
    return shapes


def _tick(axis: ChartAxis, value: float) -> str:
    if axis.measure == QUALITY:
        return f"{100 * value:.4g}%"
    return words.amount(axis.measure, value)


def _difference_tick(claim: ClaimResult, difference: float) -> str:
    if not claim.higher_is_better:
        return words.amount(claim.name, difference)
    if difference == 0:
        return "0"
    return f"{100 * difference:+.4g}"


def _dot(point: ChartPoint, x_scale: _AxisScale, y_scale: _AxisScale) -> str:
    radius: float = _RADII[point.role]
    if point.role == "other" and point.few_runs:
        radius = _FEW_RUNS_RADIUS
    x = x_scale.position(point.x)
    y = y_scale.position(point.y)
    return (
        f'<circle class="{point.role}" cx="{x:.2f}%" cy="{y:.1f}" r="{radius}">'
        f"<title>{escape(point.label)}</title></circle>"
    )


def _horizontal(css_class: str, *, y: float, start: float, end: float) -> str:
    return _line(css_class, x1=start, x2=end, y1=y, y2=y)


def _vertical(css_class: str, *, x: float, start: float, end: float) -> str:
    return _line(css_class, x1=x, x2=x, y1=start, y2=end)


def _line(css_class: str, *, x1: float, x2: float, y1: float, y2: float) -> str:
    return f'<line class="{css_class}" x1="{x1:.2f}%" x2="{x2:.2f}%" y1="{y1:.1f}" y2="{y2:.1f}"/>'


def _label(text: str, *, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x:.2f}%" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(shapes: Iterable[str], *, height: int, description: str) -> str:
    attributes = f'width="100%" height="{height}" role="img" aria-label="{escape(description)}"'
    return f"<svg {attributes}>{''.join(shapes)}</svg>"
