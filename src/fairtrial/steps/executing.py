"""Executes a step, and stores what another run needs in order to reuse it.

- An execution returns its result read back from the stored form, exactly as a reuse does.
- A result is not stored if a limit, an outage or a fault may have shaped it.
- A failure is not stored either, except that the two arms of a proof share their failures where
  they share their successes. The later arm would otherwise get a second chance.
- A proof also stores its timeouts, so that a try which follows an outage meets them again.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Literal

import numpy as np

from fairtrial.core.budget import exact
from fairtrial.core.errors import Retry
from fairtrial.core.outcome import COST, Outcome
from fairtrial.core.signals import is_death_by_stop_signal
from fairtrial.core.timeouts import is_timeout, timeout_behind
from fairtrial.core.trace import StepRecord
from fairtrial.metering.context import FRAME, Frame, SeedSource, StoredWork
from fairtrial.metering.meter import SettledCall
from fairtrial.metering.reservation import end_for_budget
from fairtrial.reads import recording
from fairtrial.steps.call import StepCall
from fairtrial.steps.codec import STORABLE_KINDS, Unstorable
from fairtrial.steps.declaration import RNG_PARAMETER
from fairtrial.steps.entry import StepEntry


@contextmanager
def executing(call: StepCall) -> Iterator[None]:
    """Surrounds the call of the function, sync or async, which must set `call.value`."""
    step = call.step
    parent = call.parent
    frame = Frame(call.attempt, parent, name=step.name, seed=step.seed, key=call.key)
    began = parent.read_step_clock()
    token = FRAME.set(frame)
    text = None
    failed = True
    try:
        if call.cache.resume == "require":
            call.attempt.fail(call.cache.missed(f"the step {step.name} on these arguments"))
        if step.seed is SeedSource.EXECUTOR:
            call.kwargs = call.kwargs | {RNG_PARAMETER: _generator(call)}
        # A model call depends on its request alone, which is in its key.
        inputs = None if step.is_model_call else call.cache.inputs
        with (
            call.attempt.if_abandoned(call.release_claim),
            recording.recording(inputs, frame.reads, step.qualified_name),
        ):
            call.attempt.end_if_abandoned()
            yield
        call.keyed.check_arguments_unchanged()
        _charge_returned_cost(call, frame)
        text = _round_trip_result(call)
        failed = False
    except Exception as error:
        text = _failure_to_share(call, error)
        raise
    finally:
        FRAME.reset(token)
        ended = parent.read_step_clock(ending=1)
        # Keying, and waiting for another worker, are no part of the agent's latency.
        look_up_seconds = began - call.called_at
        parent.skipped_seconds += frame.skipped_seconds - look_up_seconds
        try:
            _record(call, frame, text, ended - began + frame.skipped_seconds, failed=failed)
        finally:
            call.release_claim()


def _generator(call: StepCall) -> np.random.Generator:
    """A generator that gives the same numbers on every platform and in both arms of a proof."""
    portable_key = call.keyed.origin._replace(platform=None, scope=[]).key
    return np.random.default_rng(int(portable_key, 16))


def _charge_returned_cost(call: StepCall, frame: Frame) -> None:
    """Charge the step the cost in an `Outcome` that it returns, or a reuse would be spend."""
    if isinstance(call.value, Outcome) and call.attempt.role == "agent":
        uncharged = exact(call.value.reported().get(COST, 0.0)) - _cost_of(frame.calls)
        if uncharged > 0:
            charge, _ = call.attempt.meter.charge({COST: float(uncharged)})
            frame.calls.append(charge)
            if not call.attempt.reserve_budget(force=True):
                end_for_budget(frame)


def _round_trip_result(call: StepCall) -> str:
    """Return the result's stored text, and replace the result with that text read back."""
    implementations = call.cache.implementations
    try:
        text = implementations.results.text(call.value)
        call.value = implementations.decode(text, call.keyed.identity)
    except Unstorable as error:
        remedy = f"Return {STORABLE_KINDS}; or make a step of only the costly part."
        if inspect.iscoroutine(error.value):
            error.value.close()  # or Python warns that it was never awaited
            remedy = "Put @ft.step directly on the `async def`, or await the value in one."
        call.keyed.refuse(f"returned {error.description}, which cannot be stored. {remedy}")
    return text


def _failure_to_share(call: StepCall, error: Exception) -> str | None:
    """The stored text of an error that a proof's other arm or next try must meet, or None."""
    attempt = call.attempt
    if attempt.scope is None or call.step.seed is not SeedSource.EXTERNAL:
        return None
    if is_death_by_stop_signal(error):  # the run is made again, and must not meet it then
        return None
    shares_errors = call.keyed.shared_by_both_arms and not call.step.is_model_call
    outage = attempt.find_outage(error) if attempt.find_outage else None
    if outage is not None and not is_timeout(outage):
        # The whole run is attempted again, even if the agent catches this.
        if shares_errors and attempt.outage is None:
            attempt.outage = error if isinstance(error, Retry) else Retry(repr(error))
        return None
    if not shares_errors and timeout_behind(error) is None:
        return None
    return call.cache.implementations.encode_failure(call.key, error)


def _record(
    call: StepCall, frame: Frame, text: str | None, seconds: float, *, failed: bool
) -> None:
    """Add an execution to the caller's frame, and store it if other runs may reuse it."""
    if not _is_reusable(call, frame):
        text = None
    state: Literal["failed", "ran", "unstored"] = "unstored"
    if failed:
        state = "failed"
    elif text is not None and call.holds_claim:
        state = "ran"
    steps = _step_records(frame, state)
    stored = frame.stored
    # Under resume='forbid' nothing is claimed, but later commands may reuse the result.
    if text is not None and (call.holds_claim or call.cache.resume == "forbid"):
        entry = StepEntry(
            key=call.key,
            origin=call.keyed.origin,
            arguments=call.keyed.argument_digests(),
            value=text,
            seconds=round(max(seconds, 0), 6),
            calls=list(frame.calls),
            steps=_as_reused(steps, failed=failed),
            occurrences=list(frame.occurrences),
            draws_address=call.draws_address() if frame.depends_on_draws else None,
            timeout=call.timeout,
            request=call.keyed.request_text(),
            unmetered=frame.unmetered,
            reads=frame.reads,
        )
        call.cache.put(entry, call.keyed.identity.parts)
        if call.holds_claim:
            stored = [StoredWork(entry.key, entry.calls, entry.seconds)]
    call.parent.stored += stored
    call.add_to_parent(frame.calls, steps, frame.occurrences)


def _is_reusable(call: StepCall, frame: Frame) -> bool:
    if frame.limit_reached:
        return False
    # The user's code may have caught a fault or an outage, and returned a fallback. A single
    # model call catches nothing, so its reply is good whatever else the run has met.
    troubled = call.attempt.fault is not None or call.attempt.outage is not None
    return call.step.is_model_call or not troubled


def _step_records(frame: Frame, state: Literal["failed", "ran", "unstored"]) -> list[StepRecord]:
    """The record of an executed step, followed by those of the steps inside it."""
    inner_steps = []
    for inner in frame.steps:
        own_usd = inner.own_usd
        if state == "ran" and inner.state not in ("ran", "reused"):
            own_usd = 0.0  # it has no entry, so its cost is stored as the outer step's own
        inner_steps.append(inner._replace(depth=inner.depth + 1, own_usd=own_usd))
    cost = _cost_of(frame.calls)
    own_cost = cost - sum(exact(inner.own_usd) for inner in inner_steps)
    record = StepRecord(
        name=frame.name,
        key=frame.key,
        seed=frame.seed.value,
        depth=0,
        state=state,
        cost_usd=float(cost),
        own_usd=float(own_cost),
    )
    return [record, *inner_steps]


def _as_reused(steps: list[StepRecord], *, failed: bool) -> list[StepRecord]:
    """The records as a run that reuses the step shows them. A shared failure stays a failure."""
    records = []
    for step in steps:
        if failed and step.state != "ran":
            records.append(step)
        else:
            records.append(step._replace(state="reused"))
    return records


def _cost_of(calls: list[SettledCall]) -> Decimal:
    return sum((exact(call.usage.get(COST, 0.0)) for call in calls), Decimal(0))
