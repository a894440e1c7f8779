"""Gives a call of a step its result, by reuse or by execution.

The invariant is that a run cannot tell the two apart, except in what it pays. Otherwise a config
would look better or worse for having come second. `reuse` and `executing` each keep their side of
that, and `cache` says how workers avoid executing one step twice.
"""

import asyncio
from typing import Any

from fairtrial.core.loop import finished
from fairtrial.steps.call import NO_VALUE, StepCall
from fairtrial.steps.executing import executing
from fairtrial.steps.reuse import look_up

_SHORTEST_SLEEP = 0.001  # seconds


def result_of(call: StepCall) -> Any:
    try:
        while (other_claim := look_up(call)) is not None:
            call.attempt.awaited_claims.append(other_claim)
            other_claim.result()
            call.attempt.awaited_claims.remove(other_claim)
    except BaseException:
        call.parent.read_step_clock(ending=1)
        raise
    if call.value is NO_VALUE:
        with executing(call):
            call.value = call.step.function(*call.args, **call.kwargs)
    return _return_or_raise(call)


async def async_result_of(call: StepCall) -> Any:
    try:
        while (other_claim := look_up(call)) is not None:
            if not await finished(other_claim):
                break  # executing the step a second time is better than a deadlock
    except BaseException:
        call.parent.read_step_clock(ending=1)
        raise
    if call.value is NO_VALUE:
        with executing(call):
            call.value = await call.step.function(*call.args, **call.kwargs)
    elif call.keyed.shared_by_both_arms or call.cache.takes_recorded_time:
        await _take_as_long_as_execution(call)
    return _return_or_raise(call)


async def _take_as_long_as_execution(call: StepCall) -> None:
    """Wait, so that a timeout that the agent has put around the call fires in this arm too."""
    parent = call.parent
    began = parent.read_step_clock(starting=1)
    try:
        ends = began + call.seconds_saved
        while (remaining := ends - parent.read_step_clock()) > _SHORTEST_SLEEP:
            await asyncio.sleep(remaining)
    finally:
        parent.skipped_seconds -= parent.read_step_clock(ending=1) - began


def _return_or_raise(call: StepCall) -> Any:
    if isinstance(call.value, BaseException):  # the other arm of a proof met it
        raise call.value
    return call.value
