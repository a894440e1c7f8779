"""The shapes of a chart, and the scales that place them. `templates/parts.html` writes the SVG.

Horizontal positions are percentages of the chart's width, and vertical ones are pixels. A chart
thus stretches to any screen while its text keeps its size, which a scaled `viewBox` would not do.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class ChartLine(NamedTuple):
    css_class: str
    x1: float
    x2: float
    y1: float
    y2: float


class ChartBox(NamedTuple):
    css_class: str
    x: float
    width: float
    y: float
    height: float


class ChartCurve(NamedTuple):
    """A line through points, or the area inside them. It is clipped to the plotting area."""

    css_class: str
    points: Sequence[tuple[float, float]]


class ChartDot(NamedTuple):
    css_class: str
    x: float
    y: float
    radius: float
    title: str = ""
    row: str = ""  # the id of the table row that it links to


class ChartLabel(NamedTuple):
    text: str
    x: float
    y: float
    anchor: str = "middle"


@dataclass
class Drawing:
    """Its lists are drawn in the order of the fields."""

    description: str
    height: int
    plot_rows: tuple[int, int] = (0, 0)  # the top and the bottom of the plotting area
    boxes: list[ChartBox] = field(default_factory=list)
    lines: list[ChartLine] = field(default_factory=list)
    curves: list[ChartCurve] = field(default_factory=list)
    dots: list[ChartDot] = field(default_factory=list)
    labels: list[ChartLabel] = field(default_factory=list)

    def horizontal(self, css_class: str, *, y: float, start: float, end: float) -> None:
        self.lines.append(ChartLine(css_class, x1=start, x2=end, y1=y, y2=y))

    def vertical(self, css_class: str, *, x: float, start: float, end: float) -> None:
        self.lines.append(ChartLine(css_class, x1=x, x2=x, y1=start, y2=end))


class AxisScale(NamedTuple):
    position: Callable[[float], float]  # of a value, on the chart
    ticks: list[float]


def linear_scale(values: Iterable[float], *, start: float, end: float) -> AxisScale:
    """A scale whose ends are round, with at most about five ticks."""
    finite = [value for value in values if math.isfinite(value)]
    low = min(finite, default=0)
    high = max(finite, default=1)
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

    return AxisScale(position, ticks=[step * index for index in range(first, last + 1)])


def log_scale(values: Sequence[float], *, start: float, end: float) -> AxisScale:
    """A scale whose ends and ticks are powers of ten."""
    first = math.floor(math.log10(min(values)))
    last = math.ceil(math.log10(max(values)))
    stride = 1 + (last - first) // 5

    def position(value: float) -> float:
        return start + (end - start) * (math.log10(value) - first) / (last - first)

    return AxisScale(position, ticks=[10.0**power for power in range(first, last + 1, stride)])
