"""Checks that a candidate's limits hold in this installation, by really exercising them.

Each probe makes one call through the same marks that an agent uses, on a meter of its own.
"""

import time
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from fairtrial.core.errors import LimitReached
from fairtrial.core.limits import Limits
from fairtrial.core.records.evidence import Capability
from fairtrial.metering import calls
from fairtrial.metering.context import Attempt, inside
from fairtrial.metering.meter import Meter

_PROBE_USD = 1e-6
_PROBE_SECONDS = 1e-3

# For each cap, a call that uses a little of it.
_MARKS: dict[str, Callable[[], calls.Mark]] = {
    "model_calls": calls.model_call,
    "tool_calls": calls.tool,
    "iterations": calls.iteration,
    "retries": calls.retrying,
    "tokens": lambda: calls.model_call(max_tokens=1),
    "cost_usd": lambda: calls.model_call(max_cost_usd=_PROBE_USD),
    "seconds": calls.tool,
}


class _ProbeResult(NamedTuple):
    """The decision that the trace records for one call, and whether the call's body ran."""

    decision: str | None
    ran: bool


_ALLOWED = _ProbeResult(decision="allowed", ran=True)
_DENIED = _ProbeResult(decision="denied", ran=False)
_NOTED = _ProbeResult(decision="would_deny", ran=True)


def check_capability(limits: Limits, *, version: str) -> Capability:
    """For each cap: a call within it is made, and one past it is denied or noted, by the mode.

    `version` is the protocol's version of the environment.
    """
    expected_past_cap = _DENIED if limits.mode == "enforce" else _NOTED
    results = [_probe(Limits(mode=limits.mode), "tool_calls", used=0) == _ALLOWED]
    for name, cap in limits.caps.items():
        option = f"max_{name}"
        only_this_cap = Limits(mode=limits.mode, **{option: limits.to_json()[option]})
        results.append(_probe(only_this_cap, name, used=cap) == expected_past_cap)
        smallest_call = _PROBE_USD if name == "cost_usd" else 1
        if cap >= smallest_call:
            results.append(_probe(only_this_cap, name, used=0) == _ALLOWED)
    return Capability(
        adapter="fairtrial.running",  # stored in evidence, so it does not follow this module's path
        version=version,
        limits=limits.address,
        checked_at=time.time(),
        checks=len(results),
        passed=all(results),
    )


def _probe(limits: Limits, name: str, *, used: Decimal | int) -> _ProbeResult:
    """Makes one more call after `used` of the cap `name` is gone."""
    meter = Meter(limits)
    if name != "seconds":
        meter.used[name] = Decimal(used)
    elif used or limits.max_seconds == 0:
        # A call reserves no time, so it is denied only once the cap has been passed.
        meter.replayed_seconds = float(used) + _PROBE_SECONDS
    ran = False
    try:
        with inside(Attempt(meter)), _MARKS[name]():
            ran = True
    except LimitReached:
        pass
    if [record.phase for record in meter.trace] != ["before", "after"]:
        return _ProbeResult(decision=None, ran=ran)
    return _ProbeResult(decision=meter.trace[0].decision, ran=ran)
