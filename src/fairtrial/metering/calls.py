"""How an agent says what it uses: after the fact, or by marking a call before it is made.

An agent's identity holds the names of the fairtrial functions and classes that its code refers to.
Renaming one here, `Mark` and `_Marker` included, would make users pay for their stored runs again.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar, cast, overload

from fairtrial.core.errors import InputError, LimitReached
from fairtrial.core.outcome import COST, checked_metrics
from fairtrial.core.timeouts import timeout_behind
from fairtrial.core.trace import Basis, Boundary, Usage
from fairtrial.metering.context import Frame, current
from fairtrial.metering.reservation import CallReservation, check_may_pay, end_for_budget
from fairtrial.metering.unmetered import counted

F = TypeVar("F", bound=Callable[..., Any])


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
    with the same `usage_id` in one run adds nothing. If it uses up the study's budget it ends the
    run, which then has no result.
    """
    frame = current()
    if frame is None:
        return
    attempt = frame.attempt
    named = {COST: cost_usd, "model_calls": model_calls, "tool_calls": tool_calls, "tokens": tokens}
    usage = _checked_usage(frame, named, metrics)
    if usage_id:
        usage_id = str(usage_id)  # an SDK may give a number or a UUID
    call, exceeded_limit = attempt.meter.charge(usage, usage_id)
    frame.calls.append(call)
    if usage.get(COST) and not attempt.reserve_budget(force=True):
        end_for_budget(frame)
    attempt.end_if_abandoned()
    check_may_pay(frame)
    if exceeded_limit is not None and attempt.meter.enforcing:
        frame.mark_limit_reached()
        raise LimitReached(exceeded_limit)


class _ReportedUsage(NamedTuple):
    usage: Usage
    basis: Basis | None = None
    usage_id: str | None = None


class Mark:
    """Marks a call, as a context manager or a decorator. It is denied before its body runs."""

    def __init__(self, boundary: Boundary, counter: str, maximums: Mapping[str, Any]) -> None:
        self._boundary = boundary
        self._counter = counter  # the metric that counts calls of this kind
        self._maximums = maximums  # by metric; None for one that is expected but has no bound
        self._reservation: CallReservation | None = None
        self._report = _ReportedUsage({})

    def report(
        self,
        *,
        cost_usd: float | None = None,
        tokens: float | None = None,
        from_provider: bool = False,
        usage_id: str | None = None,
    ) -> None:
        """Say what the call really used. `from_provider` means that the cost is from its bill."""
        frame = current()
        if frame is None:
            return
        usage = _checked_usage(frame, {COST: cost_usd, "tokens": tokens})
        basis: Basis | None = None
        if COST in usage:
            basis = "provider_reported" if from_provider else "user_reported"
        self._report = _ReportedUsage(usage, basis, usage_id)

    def __enter__(self) -> Self:
        frame = current()
        if frame is None:
            return self
        if self._reservation is not None:
            frame.attempt.fail(InputError("A mark is in use already. Make one for each `with`."))
        wanted = _checked_usage(frame, {self._counter: 1, **self._maximums})
        self._frame = frame
        self._calls_before = len(frame.calls)
        self._reservation = CallReservation(frame, self._boundary, wanted)
        if self._boundary == "model":
            self._body = ExitStack()
            self._counted = self._body.enter_context(counted())
        return self

    def __exit__(self, _: object = None, error: BaseException | None = None, *__: object) -> None:
        reservation = self._reservation
        if reservation is None:
            return
        report = self._report
        # The mark may be entered again.
        self._reservation = None
        self._report = _ReportedUsage({})

        # The body may give its usage through `ft.charge` in place of `report`.
        known = set(report.usage)
        for call in self._frame.calls[self._calls_before :]:
            if call.boundary == "charge":
                known.update(call.usage)
        if self._boundary == "model":
            self._body.close()
            if COST in report.usage and not self._counted.saw_request:
                for frame in self._frame.stack():  # it reports a call that was made before it
                    frame.unmetered = None
        reservation.settle(
            {self._counter: 1.0} | report.usage,
            basis=report.basis,
            usage_id=report.usage_id,
            unknown=sorted(self._maximums.keys() - known),
            answered=error is None or timeout_behind(error) is None,
        )

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *raised: Any) -> None:
        self.__exit__(*raised)

    def __call__(self, function: F) -> F:
        # Calls of the function may overlap, so each needs a mark of its own.
        new_mark = functools.partial(Mark, self._boundary, self._counter, self._maximums)

        def call(*args: Any, **kwargs: Any) -> Any:
            with new_mark():
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with new_mark():
                return await function(*args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        functools.update_wrapper(wrapper, function)
        # The mark decides when the function is denied, so it is part of the function's identity.
        declared = getattr(function, "__fairtrial_declared__", {})
        declared = {**declared, "marks": self._boundary, **self._maximums}
        vars(wrapper)["__fairtrial_declared__"] = declared
        return cast(F, wrapper)


class _Marker:
    """Makes marks of one kind: `@ft.tool`, `@ft.tool()` or `with ft.tool():`."""

    def __init__(self, boundary: Boundary, counter: str, doc: str) -> None:
        self._boundary = boundary
        self._counter = counter
        self.__doc__ = doc

    @overload
    def __call__(self, /) -> Mark: ...
    @overload
    def __call__(self, function: F, /) -> F: ...
    def __call__(self, function: Any = None, /) -> Any:
        mark = Mark(self._boundary, self._counter, maximums={})
        if function is None:
            return mark
        if not callable(function):
            raise InputError(f"A mark takes no {function!r:.80}. Write it with empty brackets.")
        return mark(function)


tool = _Marker("tool", "tool_calls", "Marks a tool call, for `max_tool_calls`.")
iteration = _Marker("iteration", "iterations", "Marks a turn of a loop, for `max_iterations`.")
retrying = _Marker("retry", "retries", "Marks a further try at something, for `max_retries`.")


def model_call(*, max_cost_usd: float | None = None, max_tokens: int | None = None) -> Mark:
    """Marks a call through a client that is not metered, reserving the most that it can use.

    Say what it did use with `report`; until then it keeps the reservation.
    """
    return Mark("model", "model_calls", maximums={COST: max_cost_usd, "tokens": max_tokens})


def _checked_usage(frame: Frame, named: Mapping[str, object], custom: object = None) -> Usage:
    try:
        return checked_metrics(named, custom or {})
    except InputError as error:
        frame.attempt.fail(error)
