"""Counts what one run uses, and holds it to its limits."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from fairtrial.core.budget import exact
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import COST
from fairtrial.core.trace import OPEN_ENDED, Basis, Boundary, CallRecord, Usage

Totals = dict[str, Decimal]
_ZERO = Decimal(0)


class Call(NamedTuple):
    """A finished call, as a step keeps it to be played against other limits."""

    boundary: Boundary
    reserved: Usage
    usage: Usage
    basis: Basis | None
    usage_id: str | None
    unknown: Sequence[str]  # metrics for which `usage` has only the reservation, or nothing


class Meter:
    """Capacity is reserved before a call and settled after it, under one lock."""

    def __init__(self, limits: Limits | None) -> None:
        self.limits = limits
        self.used: Totals = {}  # with the reservations of calls under way
        self.reused: Totals = {}  # the part of it that stored steps added
        self.bases: set[Basis] = set()
        self.unknown: set[str] = set()
        self.trace: list[CallRecord] = []
        self.replayed_seconds = 0.0
        self._caps = limits.caps if limits else {}
        self._mode = limits.mode if limits else "off"
        self._lock = threading.Lock()
        self._calls = 0
        self._billed: set[str] = set()
        self._began = time.monotonic()

    @property
    def spend(self) -> Decimal:
        """What the run has really paid."""
        return self.used.get(COST, _ZERO) - self.reused.get(COST, _ZERO)

    @property
    def enforcing(self) -> bool:
        return self._mode == "enforce"

    @property
    def caps_cost(self) -> bool:
        return COST in self._caps

    def reserve(self, boundary: Boundary, wanted: Usage) -> CallRecord:
        """Decide on a call. Unless it is denied, `wanted` is held until it is settled."""
        with self._lock:
            before = self._before(boundary, wanted, self._passed(self.used, wanted, 0))
            if before.decision == "denied":
                self._after(before, Call(boundary, wanted, {}, None, None, ()), False)
            else:
                _add(self.used, wanted)
            return before

    def settle(
        self,
        before: CallRecord,
        usage: Usage,
        basis: Basis | None,
        usage_id: str | None,
        unknown: Sequence[str] = (),
        dispatched: bool = True,
    ) -> Call:
        """Put what a call used in place of its reservation. A bill seen before counts as 0."""
        with self._lock:
            if usage_id is not None and usage_id in self._billed:
                usage = dict.fromkeys(usage, 0.0)
            elif usage_id is not None:
                self._billed.add(usage_id)
            _add(self.used, usage)
            _add(self.used, {name: -value for name, value in before.usage.items()})
            call = Call(before.boundary, before.usage, usage, basis, usage_id, unknown)
            self._after(before, call, dispatched)
        return call

    def charge(self, usage: Usage, usage_id: str | None) -> tuple[Call, str | None]:
        """Count what is already used, and say which limit that has passed, if any."""
        with self._lock:
            billed = usage_id is not None and usage_id in self._billed
            limit = None if billed else self._passed(self.used, usage, 0)
            before = self._before("charge", {}, limit)
        basis: Basis | None = "user_reported" if COST in usage else None
        return self.settle(before, usage, basis, usage_id), limit

    def note(self, totals: Usage) -> None:
        """Trace what a run reports beyond its calls, unless a cap should have seen it."""
        more = {n: float(exact(v) - self.used.get(n, _ZERO)) for n, v in totals.items()}
        if more := {n: v for n, v in more.items() if v > 0 and n not in self._caps}:
            basis: Basis | None = "user_reported" if COST in more else None
            with self._lock:
                call = Call("charge", {}, more, basis, None, ())
                self._after(self._before("charge", {}, None), call, True)

    def replay(self, calls: Sequence[Call], seconds: float) -> bool:
        """Add a stored step's calls. If a limit would deny one, add nothing and say so."""
        with self._lock:
            limits = list(self._passed_by(calls, seconds)) if self._caps else [None] * len(calls)
            if self.enforcing and any(limits):
                return False
            for call, limit in zip(calls, limits, strict=True):
                _add(self.used, call.usage)
                _add(self.reused, call.usage)
                before = self._before(call.boundary, call.reserved, limit, reused=True)
                self._after(before, call, False)
            self.replayed_seconds += seconds
            return True

    def _passed_by(self, calls: Sequence[Call], seconds: float) -> Iterable[str | None]:
        used = dict(self.used)
        for place, call in enumerate(calls):
            wanted = call.usage if call.boundary == "charge" else call.reserved
            # When a later call started is not recorded, so take the latest that it could have.
            late = seconds if place or call.boundary == "charge" else 0
            yield self._passed(used, wanted, late)
            _add(used, call.usage)

    def _passed(self, used: Totals, wanted: Usage, later: float) -> str | None:
        for name, cap in self._caps.items():
            if name == "seconds":
                if time.monotonic() - self._began + self.replayed_seconds + later > cap:
                    return "max_seconds"
            elif name in wanted and used.get(name, _ZERO) + exact(wanted[name]) > cap:
                return f"max_{name}"
        return None

    def _before(
        self, boundary: Boundary, wanted: Usage, limit: str | None, *, reused: bool = False
    ) -> CallRecord:
        self._calls += 1
        limits = self.limits.address if self.limits else None
        record = CallRecord(
            *(self._calls, "before", time.time(), boundary, self._mode, limits),
            "allowed" if limit is None else "denied" if self.enforcing else "would_deny",
            *(limit, False, wanted, None, None, reused),
        )
        if self.limits or boundary != "charge":  # with no limits, a charge decides nothing
            self.trace.append(record)
        return record

    def _after(self, before: CallRecord, call: Call, dispatched: bool) -> None:
        if call.basis is not None:
            self.bases.add(call.basis)
        self.unknown.update(call.unknown)
        if self.limits or before.boundary != "charge":
            self.trace.append(
                before._replace(
                    phase="after",
                    time=time.time(),
                    dispatched=dispatched,
                    usage=call.usage,
                    basis=call.basis,
                    usage_id=call.usage_id,
                )
            )


def _add(totals: Totals, usage: Mapping[str, float]) -> None:
    for name, value in usage.items():
        if name != OPEN_ENDED:
            totals[name] = totals.get(name, _ZERO) + exact(value)
