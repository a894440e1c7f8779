"""Figures and users' text, as words for a reader."""

import json
import re
from typing import Any

from fairtrial.core.budget import Budget, Spent
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.finding import Finding
from fairtrial.core.space import diff

# Control characters and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_VALUE = 70


def printable(text: str, *, lines: bool = False) -> str:
    """`text` with whatever a terminal would obey written out instead."""
    return _UNPRINTABLE.sub(
        lambda found: found[0] if lines and found[0] == "\n" else ascii(found[0])[1:-1], text
    )


def figure(value: float) -> str:
    """Three significant digits, or more before the point, and never an exponent."""
    if abs(value) >= 100 or value == 0:
        return f"{value:,.0f}"
    places = 2 - int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{places}f}".rstrip("0").rstrip(".") if places else f"{value:.0f}"


def dollars(value: float) -> str:
    text = f"{abs(value):,.2f}" if abs(value) >= 0.1 or value == 0 else figure(abs(value))
    return f"{'-' * (value < 0)}${text}"


def amount(metric: str, value: float) -> str:
    """A value of a metric, with its unit."""
    return dollars(value) if metric == COST else figure(value) + " ms" * (metric == LATENCY)


def metric_name(metric: str) -> str:
    return {COST: "cost", LATENCY: "latency"}.get(metric, printable(metric))


def points(quality: float) -> str:
    """A change of quality in percentage points."""
    return f"{100 * quality:+.1f}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds >= 172_800:
        return f"{figure(seconds / 86_400)} days"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def money_and_runs(spent: Spent) -> str:
    return f"{dollars(spent.usd)} in " * (spent.usd > 0) + counted(spent.runs, "run")


def caps(budget: Budget) -> str:
    parts = (
        budget.usd and dollars(budget.usd),
        budget.runs and counted(budget.runs, "run"),
        budget.seconds and duration(budget.seconds),
    )
    return " or ".join(part for part in parts if part)


def aim(goal: Goal) -> str:
    if goal.minimize is None:
        under = (
            goal.ceiling
            and f", with mean {metric_name(goal.ceiling[0])} below {amount(*goal.ceiling)}"
        )
        return f"raise quality{under or ''}"
    loss = f"{100 * goal.margin:g}"
    return f"lower {metric_name(goal.minimize)}, losing at most {loss} points of quality"


def refuted(finding: Finding) -> str:
    effects = {"quality": finding.quality, **{each.name: each for each in finding.metrics}}
    return " and ".join(metric_name(n) for n, each in effects.items() if each.status == "refuted")


def changes(baseline: dict[str, Any], config: dict[str, Any], *, whole: bool = False) -> list[str]:
    """Each field that differs, as `name: old -> new`."""
    return [
        printable(f"{path}: {_value(old, whole)} -> {_value(new, whole)}")
        for path, old, new in diff(baseline, config)
    ]


def _value(value: object, whole: bool) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if whole or len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
