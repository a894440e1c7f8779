"""Formats figures, units and users' text for a reader."""

import re
from collections.abc import Sequence

from fairtrial.core.budget import Budget, Spent
from fairtrial.core.outcome import COST, LATENCY

# Control characters, those that reverse the direction of text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_METRIC_NAMES = {COST: "cost", LATENCY: "latency"}
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400


def printable(text: str, *, keep_newlines: bool = False, keep_tabs: bool = False) -> str:
    """`text` with an escape sequence in place of each character that a terminal would obey."""

    def escape(match: re.Match[str]) -> str:
        character = match.group()
        if (keep_newlines and character == "\n") or (keep_tabs and character == "\t"):
            return character
        return character.encode("unicode_escape").decode("ascii")

    return _UNPRINTABLE.sub(escape, text)


def figure(value: float) -> str:
    """Three significant digits, or more before the point, and never an exponent."""
    if abs(value) >= 100 or value == 0:
        return f"{value:,.0f}"
    # Formatting gives the exponent after rounding, which a logarithm would not: 9.996 is 1.00e+01.
    exponent = int(f"{value:.2e}".partition("e")[2])
    decimals = 2 - exponent
    if decimals == 0:
        return f"{value:.0f}"
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def dollars(value: float) -> str:
    """Dollars and cents, or three significant digits below ten cents."""
    if value < 0:
        return f"-{dollars(-value)}"
    if 0 < value < 0.1:
        return f"${figure(value)}"
    return f"${abs(value):,.2f}"  # abs drops the sign of -0.0


def amount(metric: str, value: float) -> str:
    """A value of a metric, with its unit."""
    if metric == COST:
        return dollars(value)
    if metric == LATENCY:
        return f"{figure(value)} ms"
    return figure(value)


def signed_amount(metric: str, change: float) -> str:
    if change > 0:
        return f"+{amount(metric, change)}"
    return amount(metric, change)


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, printable(metric))


def named_amount(metric: str, value: float) -> str:
    """A value with its metric's name and unit, such as "latency 120 ms"."""
    return f"{metric_name(metric)} {amount(metric, value)}"


def points(quality_change: float) -> str:
    """A change of quality in percentage points."""
    return f"{100 * quality_change:+.1f}"


def counted(count: float, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,.0f} {noun}s"


def listed(phrases: Sequence[str]) -> str:
    """Phrases as one clause, such as "a, b, and c"."""
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])}, and {phrases[-1]}"


def shortened(text: str, longest: int) -> str:
    """`text` on one line of at most `longest` characters."""
    line = " ".join(text.split())
    return line if len(line) <= longest else line[: longest - 3] + "..."


def held_out_units(count: int, *, grouped: bool) -> str:
    if grouped:
        return counted(count, "held-out group")
    return counted(count, "held-out task")


def short_duration(seconds: float) -> str:
    """The time of a step or a call."""
    if seconds < 1:
        return f"{figure(round(1000 * seconds, 1))} ms"
    return f"{figure(seconds)} s"


def duration(seconds: float) -> str:
    if seconds < 2 * _MINUTE:
        return f"{seconds:.0f} s"
    if seconds < 2 * _HOUR:
        return f"{seconds / _MINUTE:.0f} min"
    if seconds < 2 * _DAY:
        return f"{seconds / _HOUR:.1f} h"
    return f"{figure(seconds / _DAY)} days"


def money_and_runs(spent: Spent) -> str:
    runs = counted(spent.runs, "run")
    if spent.usd > 0:
        return f"{dollars(spent.usd)} in {runs}"
    return runs


def budget_caps(budget: Budget) -> str:
    caps = []
    if budget.usd:
        caps.append(dollars(budget.usd))
    if budget.runs:
        caps.append(counted(budget.runs, "run"))
    if budget.seconds:
        caps.append(duration(budget.seconds))
    return " or ".join(caps)
