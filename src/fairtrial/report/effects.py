"""A finding's effects, in words."""

from collections.abc import Iterator

from fairtrial.core.records.finding import Effect, Finding
from fairtrial.report import words
from fairtrial.report.layout import Row
from fairtrial.report.words import amount, points

_AGAINST = {"lower": "", "ceiling": "ceiling ", "guardrail": "allowed "}


def effect_rows(finding: Finding) -> Iterator[Row]:
    for effect in finding.metrics:
        yield "Effect", _metric(effect.name, effect, _AGAINST[effect.kind])
    yield "Effect", _quality(finding.quality)


def _quality(effect: Effect) -> str:
    if effect.difference is None:
        return "quality: no task has a result for both"
    return (
        f"quality {effect.baseline:.1%} -> {effect.candidate:.1%}: {points(effect.difference)} "
        f"points ({100 * effect.level:.4g}% interval {points(effect.low)} to "
        f"{points(effect.high)}); " + _status(effect)
    )


def _metric(metric: str, effect: Effect, against: str) -> str:
    name = words.metric_name(metric)
    if effect.baseline is None or effect.candidate is None:
        return f"{name}: no task has a result for both"
    old, new = amount(metric, effect.baseline), amount(metric, effect.candidate)
    change, low, high = (
        "+" * (value > 0) + amount(metric, value)
        for value in (effect.difference or 0, effect.low, effect.high)
    )
    return (
        f"{name} {against}{old} -> {new} a run: {change} "
        f"({100 * effect.level:.4g}% interval {low} to {high}); " + _status(effect)
    )


def _status(effect: Effect) -> str:
    return "claim " + {"open": "not proven"}.get(effect.status, effect.status)
