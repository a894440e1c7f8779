"""Charts as inline SVG. Places are percentages, so that text keeps its size at any width."""

import math
from collections.abc import Callable, Iterable
from html import escape
from itertools import pairwise

from fairtrial.report import words
from fairtrial.report.document import Claim, Plot

_HEIGHT, _TOP, _BOTTOM = 300, 28, 254  # pixels
_ROLES = {"other": "tried", "front": "on the front", "baseline": "baseline", "pick": "candidate"}


def interval(claim: Claim) -> str:
    x, ticks = _axis([claim.low, claim.high, claim.line, 0, claim.change or 0], 6, 94)
    line = x(claim.line)
    bad = (0, line) if claim.higher_is_better else (line, 100 - line)
    parts = [
        f'<rect class="bad" x="{bad[0]:.2f}%" width="{bad[1]:.2f}%" y="18" height="34"/>',
        *(
            _line("grid", x(t), x(t), 18, 52) + _text(x(t), 68, _tick(claim.metric, t))
            for t in ticks
        ),
        _line("limit", line, line, 16, 52) + _text(line, 11, claim.line_name),
        _line("span", x(claim.low), x(claim.high), 35, 35),
    ]
    if claim.change is not None:
        parts.append(f'<circle class="pick" cx="{x(claim.change):.2f}%" cy="35" r="6"/>')
    return _svg(parts, 74, claim.words)


def plot(chart: Plot) -> str:
    xs, ys = [dot.x for dot in chart.dots], [dot.y for dot in chart.dots]
    wide = not chart.steps and min(xs, default=0) > 0 and max(xs) > 50 * min(xs)
    x, x_ticks = _log_axis(xs, 14, 94) if wide else _axis([*xs, 0], 14, 94)
    y, y_ticks = _axis(ys if chart.y == "quality" else [*ys, 0], _BOTTOM, _TOP)
    parts = [
        *(
            _line("grid", 14, 94, y(t), y(t)) + _text(12.5, y(t) + 4, _tick(chart.y, t), "end")
            for t in y_ticks
        ),
        *(_text(x(t), _BOTTOM + 20, _tick(chart.x, t)) for t in x_ticks),
        _text(54, _HEIGHT - 6, chart.x_name + ", on a log scale" * wide),
        _text(0, 12, chart.y_name, "start"),
    ]
    if chart.steps:
        for a, b in pairwise(chart.dots):
            parts += (
                _line("path", x(a.x), x(b.x), y(a.y), y(a.y)),
                _line("path", x(b.x), x(b.x), y(a.y), y(b.y)),
            )
        return _svg(parts, _HEIGHT, f"{chart.y_name} against {chart.x_name}")
    for dot in sorted(chart.dots, key=lambda dot: [*_ROLES].index(dot.role)):
        size = {"other": 3 if dot.sure else 1.5, "front": 4}.get(dot.role, 7)
        parts.append(
            f'<circle class="{dot.role}" cx="{x(dot.x):.2f}%" cy="{y(dot.y):.1f}" r="{size}">'
            f"<title>{text(dot.label)}</title></circle>"
        )
    shown = {dot.role for dot in chart.dots}
    keys = "".join(
        f'<span class="{r}">{name}</span>' for r, name in reversed(_ROLES.items()) if r in shown
    )
    return (
        _svg(parts, _HEIGHT, f"{chart.y_name} against {chart.x_name}")
        + f'<p class="keys">{keys}</p>'
    )


def text(value: str) -> str:
    return escape(words.printable(value, lines=True))


def _axis(
    values: list[float], start: float, end: float
) -> tuple[Callable[[float], float], list[float]]:
    """A scale whose ends are round, with at most about five ticks."""
    low, high = min(values, default=0), max(values, default=1)
    span = high - low or abs(high) / 10 or 1
    power = 10.0 ** math.floor(math.log10(span / 3))
    step = next(power * each for each in (1, 2, 2.5, 5, 10) if span / (power * each) <= 4)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    first -= first == last
    ticks = [step * each for each in range(first, last + 1)]
    return lambda value: start + (end - start) * (value / step - first) / (last - first), ticks


def _log_axis(
    values: list[float], start: float, end: float
) -> tuple[Callable[[float], float], list[float]]:
    first, last = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    ticks = [10.0**each for each in range(first, last + 1, 1 + (last - first) // 5)]
    return lambda value: start + (end - start) * (math.log10(value) - first) / (last - first), ticks


def _tick(metric: str, value: float) -> str:
    if metric in ("points", "quality"):
        return (
            f"{100 * value:.4g}%"
            if metric == "quality"
            else f"{100 * value:+.4g}"
            if value
            else "0"
        )
    return words.amount(metric, value)


def _line(kind: str, x1: float, x2: float, y1: float, y2: float) -> str:
    return f'<line class="{kind}" x1="{x1:.2f}%" x2="{x2:.2f}%" y1="{y1:.1f}" y2="{y2:.1f}"/>'


def _text(x: float, y: float, label: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.2f}%" y="{y:.1f}" text-anchor="{anchor}">{text(label)}</text>'


def _svg(parts: Iterable[str], height: int, label: str) -> str:
    about = f'width="100%" height="{height}" role="img" aria-label="{text(label)}"'
    return f"<svg {about}>{''.join(parts)}</svg>"
