"""Counts what one run uses, and holds it to its limits.

A limit that is checked only after a call has been passed by then, and threads that each check
before their own call pass it together. So a call goes through two phases:

1. `reserve` adds the most that the call can use to the run's totals, or denies the call if that
   would pass a limit.
2. `settle` replaces the reservation with what the call really used.

The invariant is that `Meter.used` is the usage of the finished calls plus the reservations of the
calls under way, and that each check and its update happen under one lock. A reservation that is
never settled stays counted, which errs on the safe side. Settling one twice would undercount.

Usage arrives in two other ways. `charge` counts what has been used already, so it cannot be
refused. `replay` adds the calls of a stored step as though they were made again: they count in the
run's metrics and against its limits, but not in `spend`, since nobody pays for them twice.

Each phase leaves a `CallRecord` in the trace, from which a proof checks that the limits held.
Totals are decimals, so that they do not depend on the order in which threads finish.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple, Self

from fairtrial.core.budget import exact
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import COST
from fairtrial.core.trace import OPEN_ENDED, Basis, Boundary, CallRecord, Usage

Totals = dict[str, Decimal]
_ZERO = Decimal(0)


class SettledCall(NamedTuple):
    """A finished call. A step stores it as a list, so the order of the fields is fixed."""

    boundary: Boundary
    reserved: Usage
    usage: Usage
    basis: Basis | None = None
    usage_id: str | None = None
    unknown: Sequence[str] = ()  # metrics for which `usage` has only the reservation, or nothing


class Meter:
    """The usage of one attempt at a run. The attempt's threads may share it."""

    def __init__(self, limits: Limits | None) -> None:
        self.limits = limits
        self.used: Totals = {}  # includes the reservations of calls under way
        self.reused: Totals = {}  # the part of `used` that stored steps added
        self.bases: set[Basis] = set()  # how the calls' costs were obtained
        self.unknown: set[str] = set()  # metrics that some call did not report
        self.trace: list[CallRecord] = []
        self.replayed_seconds = 0.0
        self._caps = limits.caps if limits else {}
        self._mode = limits.mode if limits else "off"
        self._lock = threading.Lock()
        self._call_count = 0
        self._usage_ids: set[str] = set()
        self._began = time.monotonic()

    @classmethod
    def restored(cls, limits: Limits, used: Totals, trace: Sequence[CallRecord]) -> Self:
        """The meter of an attempt that has ended, to add to its trace."""
        meter = cls(limits)
        meter.used = dict(used)
        meter.trace = list(trace)
        meter._call_count = max((record.call for record in trace), default=0)
        return meter

    def unfinished_copy(self) -> "Meter":
        """The totals so far of an attempt that goes on. None of them is known to be final."""
        copy = Meter(None)
        with self._lock:
            copy.used = dict(self.used)
            copy.reused = dict(self.reused)
        copy.unknown = set(copy.used)
        return copy

    @property
    def spend(self) -> Decimal:
        """The dollars that the run has really paid or reserved."""
        return self.used.get(COST, _ZERO) - self.reused.get(COST, _ZERO)

    @property
    def enforcing(self) -> bool:
        return self._mode == "enforce"

    @property
    def caps_cost(self) -> bool:
        return COST in self._caps

    def reserve(self, boundary: Boundary, wanted: Usage) -> CallRecord:
        """Decide on a call. Unless it is denied, `wanted` is held until the call is settled."""
        with self._lock:
            before = self._record_before(boundary, wanted, self._exceeded_limit(self.used, wanted))
            if before.decision == "denied":
                call = SettledCall(boundary, reserved=wanted, usage={})
                self._record_after(before, call, dispatched=False)
            else:
                _add(wanted, self.used)
            return before

    def settle(
        self,
        before: CallRecord,
        usage: Usage,
        *,
        basis: Basis | None,
        usage_id: str | None,
        unknown: Sequence[str] = (),
        dispatched: bool = True,
    ) -> SettledCall:
        """Put what a call used in place of its reservation. A repeated `usage_id` counts as 0."""
        reserved = before.usage
        with self._lock:
            if usage_id in self._usage_ids:
                usage = dict.fromkeys(usage, 0.0)
            elif usage_id is not None:
                self._usage_ids.add(usage_id)
            _add(usage, self.used)
            _add({metric: -amount for metric, amount in reserved.items()}, self.used)
            call = SettledCall(before.boundary, reserved, usage, basis, usage_id, unknown)
            self._record_after(before, call, dispatched=dispatched)
        return call

    def charge(self, usage: Usage, usage_id: str | None = None) -> tuple[SettledCall, str | None]:
        """Count what is used already. Returns the call, and the limit that it exceeded, if any."""
        with self._lock:
            limit = None
            if usage_id not in self._usage_ids:
                limit = self._exceeded_limit(self.used, usage)
            before = self._record_before("charge", {}, limit)
        return self.settle(before, usage, basis=_reported_basis(usage), usage_id=usage_id), limit

    def trace_reported(self, totals: Usage) -> None:
        """Add to the trace what a run reports beyond the sum of its calls.

        A capped metric is left out. Its cap never saw that usage, and the gap between the trace
        and the run's metrics is how a proof finds out.
        """
        untraced = {}
        for metric, total in totals.items():
            excess = float(exact(total) - self.used.get(metric, _ZERO))
            if excess > 0 and metric not in self._caps:
                untraced[metric] = excess
        self.trace_usage(untraced, _reported_basis(untraced))

    def trace_usage(self, usage: Usage, basis: Basis | None = None) -> None:
        """Add usage to the trace as one charge, without counting it against the limits."""
        if not usage:
            return
        call = SettledCall("charge", reserved={}, usage=usage, basis=basis)
        with self._lock:
            before = self._record_before("charge", {}, limit=None)
            self._record_after(before, call, dispatched=True)

    def replay(self, calls: Sequence[SettledCall], seconds: float) -> bool:
        """Add a stored step's calls. If a limit would deny one, add nothing and return False."""
        with self._lock:
            limits = self._limits_exceeded_by(calls, seconds)
            if self.enforcing and any(limits):
                return False
            for call, limit in zip(calls, limits, strict=True):
                _add(call.usage, self.used, self.reused)
                before = self._record_before(call.boundary, call.reserved, limit, reused=True)
                self._record_after(before, call, dispatched=False)
            self.replayed_seconds += seconds
            return True

    def _limits_exceeded_by(self, calls: Sequence[SettledCall], seconds: float) -> list[str | None]:
        """For each call of a step that took `seconds`, the limit that it would exceed now."""
        if not self._caps:
            return [None] * len(calls)
        used = dict(self.used)
        limits = []
        for position, call in enumerate(calls):
            is_charge = call.boundary == "charge"
            wanted = call.usage if is_charge else call.reserved
            # When a later call started is not recorded, so take the latest that it could have.
            delay = seconds if position > 0 or is_charge else 0.0
            limits.append(self._exceeded_limit(used, wanted, delay))
            _add(call.usage, used)
        return limits

    def _exceeded_limit(self, used: Totals, wanted: Usage, delay: float = 0.0) -> str | None:
        """The first limit that a call for `wanted` would exceed, `delay` seconds from now."""
        for metric, cap in self._caps.items():
            if metric == "seconds":
                elapsed = time.monotonic() - self._began + self.replayed_seconds
                if elapsed + delay > cap:
                    return "max_seconds"
            elif metric in wanted and used.get(metric, _ZERO) + exact(wanted[metric]) > cap:
                return f"max_{metric}"
        return None

    def _record_before(
        self, boundary: Boundary, wanted: Usage, limit: str | None, *, reused: bool = False
    ) -> CallRecord:
        decision: Literal["allowed", "denied", "would_deny"] = "allowed"
        if limit is not None:
            decision = "denied" if self.enforcing else "would_deny"
        self._call_count += 1
        record = CallRecord(
            call=self._call_count,
            phase="before",
            time=time.time(),
            boundary=boundary,
            mode=self._mode,
            limits=self.limits.address if self.limits else None,
            decision=decision,
            limit=limit,
            dispatched=False,
            usage=wanted,
            reused=reused,
        )
        if self._is_traced(boundary):
            self.trace.append(record)
        return record

    def _record_after(self, before: CallRecord, call: SettledCall, *, dispatched: bool) -> None:
        if call.basis is not None:
            self.bases.add(call.basis)
        self.unknown.update(call.unknown)
        if self._is_traced(before.boundary):
            after = before._replace(
                phase="after",
                time=time.time(),
                dispatched=dispatched,
                usage=call.usage,
                basis=call.basis,
                usage_id=call.usage_id,
            )
            self.trace.append(after)

    def _is_traced(self, boundary: Boundary) -> bool:
        # With no limits a charge decides nothing, and an agent may make thousands.
        return self.limits is not None or boundary != "charge"


def _reported_basis(usage: Usage) -> Basis | None:
    return "user_reported" if COST in usage else None


def _add(usage: Mapping[str, float], *targets: Totals) -> None:
    for metric, amount in usage.items():
        if metric == OPEN_ENDED:  # a flag on a reservation, not an amount
            continue
        exact_amount = exact(amount)
        for totals in targets:
            totals[metric] = totals.get(metric, _ZERO) + exact_amount
