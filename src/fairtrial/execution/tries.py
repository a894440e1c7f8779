"""Adds up what a run's lost tries used, so that it counts in the run.

A try that meets an outage has still been paid for and waited for. Left out, a config that loses
its dearest tries would look cheap. But the next try replays the steps that the lost one finished,
and has their usage in its own meter. So a lost try adds all that it used, less the stored steps
that a later try replayed. Whether a step was executed or reused plays no part in that sum, which
is therefore the same for any number of workers.

The waits between tries are fairtrial's own, and are no part of any try.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from fairtrial.core.budget import exact
from fairtrial.core.outcome import LATENCY, LostTries
from fairtrial.core.trace import StepRecord
from fairtrial.metering.context import Frame, StoredWork

_NO_TRIES = LostTries()


def lost_tries(lost: Sequence[Frame], last: Frame | None, *, before: LostTries | None) -> LostTries:
    """`before`, and what the tries with the root frames `lost` used beyond the try `last`.

    With no `last`, the run is to be resumed later, and will then replay the final try's steps.
    """
    total = before or _NO_TRIES
    if not lost:
        return total
    replayed = _stored_keys(last or lost[-1])
    for frame in reversed(lost):
        total += _lost_try(frame, [work for work in frame.stored if work.key in replayed])
        replayed |= _stored_keys(frame)
    return total


def failed_steps(steps: Iterable[StepRecord]) -> frozenset[str]:
    """The keys of the steps that raised."""
    return frozenset(step.key for step in steps if step.state == "failed")


def _stored_keys(frame: Frame) -> set[str]:
    """The keys of the stored steps that a try executed or reused, at any depth."""
    keys = {step.key for step in frame.steps if step.state in ("ran", "reused")}
    return keys | {work.key for work in frame.stored}


def _lost_try(frame: Frame, replayed: Sequence[StoredWork]) -> LostTries:
    attempt = frame.attempt
    used = dict(attempt.meter.used)
    replayed_calls = [call for work in replayed for call in work.calls]
    for call in replayed_calls:
        for metric, amount in call.usage.items():
            used[metric] = used.get(metric, Decimal(0)) - exact(amount)
    if "model_calls" in used:
        # A request that met an outage counts among the retries, and not among the model calls.
        used["model_calls"] -= attempt.requests_lost

    usage = {metric: float(total) for metric, total in used.items() if total}
    seconds = max(attempt.seconds - sum(work.seconds for work in replayed), 0)
    usage.setdefault(LATENCY, round(1000 * seconds, 3))

    replayed_ids = {id(call) for call in replayed_calls}
    lost_calls = [call for call in frame.calls if id(call) not in replayed_ids]
    unknown = {metric for call in lost_calls for metric in call.unknown}
    return LostTries(count=1, usage=usage, unknown=tuple(sorted(unknown)))
