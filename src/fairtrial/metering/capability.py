"""Really exercises a candidate's limits, through the marks that an agent uses."""

import time
from collections.abc import Callable
from decimal import Decimal

from fairtrial.core.errors import LimitReached
from fairtrial.core.limits import Limits
from fairtrial.core.records.evidence import Capability
from fairtrial.metering import calls
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter

_MARKS: dict[str, Callable[[], calls.Mark]] = {
    "model_calls": calls.model_call,
    "tool_calls": calls.tool,
    "iterations": calls.iteration,
    "retries": calls.retrying,
    "tokens": lambda: calls.model_call(max_tokens=1),
    "cost_usd": lambda: calls.model_call(max_cost_usd=1e-6),
    "seconds": calls.tool,
}


def check_capability(limits: Limits, *, version: str) -> Capability:
    """For each cap: a call within it is made, and one past it is denied or noted, by the mode.

    `version` is the protocol's version of the environment.
    """
    results = [_decision(Limits(mode=limits.mode), "tool_calls", 0) == ("allowed", True)]
    past = ("denied", False) if limits.mode == "enforce" else ("would_deny", True)
    for name, cap in limits.caps.items():
        alone = Limits(**{each: limits.to_json()[each] for each in ("mode", f"max_{name}")})
        results.append(_decision(alone, name, cap) == past)
        if cap >= 1 or (name == "cost_usd" and cap >= 1e-6):
            results.append(_decision(alone, name, 0) == ("allowed", True))
    return Capability(
        adapter="fairtrial.running",
        version=version,
        limits=limits.address,
        checked_at=time.time(),
        checks=len(results),
        passed=all(results),
    )


def _decision(limits: Limits, name: str, used: Decimal | int) -> tuple[str | None, bool]:
    """What is recorded of one more call when `used` is gone, and whether its body ran."""
    meter, ran = Meter(limits), False
    if name == "seconds":
        meter.replayed_seconds = float(used) and float(used) + 1e-3
        meter.replayed_seconds += 1e-3 * (limits.max_seconds == 0)
    else:
        meter.used[name] = Decimal(used)
    try:
        with inside(Attempt(meter)), _MARKS[name]():
            ran = True
    except LimitReached:
        pass
    phases = [each.phase for each in meter.trace]
    return meter.trace[0].decision if phases == ["before", "after"] else None, ran
