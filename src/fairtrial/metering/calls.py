"""How an agent says what it uses: after the fact, or by marking a call before it is made."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar, cast, overload

from fairtrial.core.budget import exact
from fairtrial.core.errors import InputError, LimitReached
from fairtrial.core.outcome import COST, checked_metrics
from fairtrial.core.trace import Basis, Boundary, Usage
from fairtrial.metering.context import Frame, current
from fairtrial.metering.spend import NoRoom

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
    with the same `usage_id` in one run adds nothing.
    """
    if (frame := current()) is None:
        return
    named = {COST: cost_usd, "model_calls": model_calls, "tool_calls": tool_calls, "tokens": tokens}
    attempt = frame.attempt
    call, limit = attempt.meter.charge(_checked(frame, named, metrics), usage_id and str(usage_id))
    frame.calls.append(call)
    if cost_usd:
        attempt.cover(force=True)
    _check_stored(frame)
    if limit is not None and attempt.meter.enforcing:
        frame.spoil()
        raise LimitReached(limit)


class Ticket:
    """Leave to make one call. Getting one reserves `wanted`, or raises."""

    def __init__(self, frame: Frame, boundary: Boundary, wanted: Usage) -> None:
        self._frame, attempt = frame, frame.attempt
        if attempt.fault is not None:
            raise attempt.fault
        if boundary == "model":
            _check_stored(frame)
        self._before = attempt.meter.reserve(boundary, wanted)
        if self._before.decision == "denied":
            frame.spoil()
            raise LimitReached(self._before.limit or "")
        if wanted.get(COST) and not attempt.cover():
            self.settle(dict.fromkeys(wanted, 0.0), dispatched=False)
            attempt.fail(NoRoom(exact(wanted[COST])))

    def settle(
        self,
        usage: Usage,
        basis: Basis | None = None,
        usage_id: str | None = None,
        *,
        unknown: Iterable[str] = (),
        dispatched: bool = True,
    ) -> None:
        """Say what the call used. A metric that is `unknown` keeps its reservation."""
        unknown, reserved = tuple(unknown), self._before.usage
        usage = usage | {name: reserved[name] for name in unknown if name in reserved}
        basis = "unknown" if COST in unknown else basis
        attempt = self._frame.attempt
        call = attempt.meter.settle(self._before, usage, basis, usage_id, unknown, dispatched)
        self._frame.calls.append(call)
        if usage.get(COST):
            attempt.cover(force=True)


class Mark:
    """Marks a call, as a context manager or a decorator. It is denied before its body runs."""

    def __init__(self, boundary: Boundary, counter: str, most: Mapping[str, Any]) -> None:
        self._boundary, self._counter, self._most = boundary, counter, most
        self._ticket: Ticket | None = None
        self._reported: tuple[Usage, Basis, str | None] = ({}, "user_reported", None)

    def report(
        self,
        *,
        cost_usd: float | None = None,
        tokens: float | None = None,
        from_provider: bool = False,
        usage_id: str | None = None,
    ) -> None:
        """Say what the call really used. `from_provider` means that the cost is from its bill."""
        if (frame := current()) is not None:
            usage = _checked(frame, {COST: cost_usd, "tokens": tokens})
            self._reported = (
                usage,
                "provider_reported" if from_provider else "user_reported",
                usage_id,
            )

    def __enter__(self) -> Self:
        if (frame := current()) is not None:
            if self._ticket is not None:
                frame.attempt.fail(
                    InputError("A mark is in use already. Make one for each `with`.")
                )
            self._wanted = _checked(frame, {self._counter: 1, **self._most})
            self._calls, self._first = frame.calls, len(frame.calls)
            self._ticket = Ticket(frame, self._boundary, self._wanted)
        return self

    def __exit__(self, *_: object) -> None:
        ticket, self._ticket = self._ticket, None
        if ticket is not None:
            usage, basis, usage_id = self._reported
            self._reported = ({}, "user_reported", None)
            charges = [each for each in self._calls[self._first :] if each.boundary == "charge"]
            told = usage.keys() | {name for each in charges for name in each.usage}
            unknown = self._most.keys() - told
            known = basis if COST in usage else None
            ticket.settle({self._counter: 1.0} | usage, known, usage_id, unknown=sorted(unknown))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __call__(self, function: F) -> F:
        fresh = functools.partial(Mark, self._boundary, self._counter, self._most)

        def plain(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return function(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return await function(*args, **kwargs)

        chosen = awaiting if inspect.iscoroutinefunction(function) else plain
        marked = functools.wraps(function)(chosen)
        declared = getattr(function, "__fairtrial_declared__", {})
        vars(marked)["__fairtrial_declared__"] = {**declared, "marks": self._boundary, **self._most}
        return cast(F, marked)


class _Marker:
    """Makes marks of one kind: `@ft.tool`, `@ft.tool()` or `with ft.tool():`."""

    def __init__(self, boundary: Boundary, counter: str, doc: str) -> None:
        self._boundary, self._counter, self.__doc__ = boundary, counter, doc

    @overload
    def __call__(self, /) -> Mark: ...
    @overload
    def __call__(self, function: F, /) -> F: ...
    def __call__(self, function: Any = None, /) -> Any:
        mark = Mark(self._boundary, self._counter, {})
        if function is not None and not callable(function):
            raise InputError(f"A mark takes no {function!r:.80}. Write it with empty brackets.")
        return mark if function is None else mark(function)


tool = _Marker("tool", "tool_calls", "Marks a tool call, for `max_tool_calls`.")
iteration = _Marker("iteration", "iterations", "Marks a turn of a loop, for `max_iterations`.")
retrying = _Marker("retry", "retries", "Marks a further try at something, for `max_retries`.")


def model_call(*, max_cost_usd: float | None = None, max_tokens: int | None = None) -> Mark:
    """Marks a call through a client that is not metered, reserving the most that it can use.

    Say what it did use with `report`; until then it keeps the reservation.
    """
    return Mark("model", "model_calls", {COST: max_cost_usd, "tokens": max_tokens})


def _checked(frame: Frame, named: Mapping[str, object], more: object = None) -> Usage:
    try:
        return checked_metrics(named, more or {})
    except InputError as error:
        frame.attempt.fail(error)


def _check_stored(frame: Frame) -> None:
    if frame.parent is None and frame.attempt.step_cache is not None:
        frame.attempt.step_cache.check_unstored_work(frame.attempt)
