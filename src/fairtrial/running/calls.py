"""How an agent says what it uses: after the fact, or by marking a call before it is made."""

from collections.abc import Mapping

from fairtrial.core.errors import InputError, LimitReached
from fairtrial.core.outcome import COST, checked_metrics
from fairtrial.running.context import current


def charge(
    *,
    cost_usd: float | None = None,
    model_calls: int | None = None,
    tool_calls: int | None = None,
    tokens: float | None = None,
    metrics: Mapping[str, float] | None = None,
    usage_id: str | None = None,
) -> None:
    """Add to the current run's metrics. In a scorer it adds to spend only; outside, to nothing.

    It counts even if it passes an enforced limit, and then raises `LimitReached`. A second charge
    with the same `usage_id` in one run adds nothing.
    """
    if (frame := current()) is None:
        return
    named = {COST: cost_usd, "model_calls": model_calls, "tool_calls": tool_calls, "tokens": tokens}
    try:
        usage = checked_metrics(named, metrics or {})
    except InputError as error:
        frame.attempt.fail(error)
    meter = frame.attempt.meter
    call, limit = meter.charge(usage, None if usage_id is None else str(usage_id))
    frame.calls.append(call)
    if frame.parent is None and frame.attempt.shelf is not None:
        frame.attempt.shelf.check_unstored_work(frame.attempt)
    if limit is not None and meter.enforcing:
        frame.spoil()
        raise LimitReached(limit)
