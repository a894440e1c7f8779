"""What a run records of its calls and its steps. None of it holds a prompt, an answer or a key."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from fairtrial.core.limits import Mode

Boundary = Literal["model", "tool", "iteration", "retry", "charge"]
Basis = Literal["provider_reported", "calculated", "user_reported", "unknown"]
Usage = dict[str, float]

OPEN_ENDED = "open_ended"  # in a reservation that the call may exceed


class CallRecord(NamedTuple):
    """One side of a call. Before it, `usage` is what was reserved; after it, what was used."""

    call: int  # its number in the run
    phase: Literal["before", "after"]
    time: float
    boundary: Boundary
    mode: Mode
    limits: str | None  # the address of the run's limits
    decision: Literal["allowed", "denied", "would_deny"]
    limit: str | None  # the limit that the call would exceed
    dispatched: bool
    usage: Usage
    basis: Basis | None = None  # of the cost, if the call has one
    usage_id: str | None = None
    reused: bool = False


class UnmeteredCall(NamedTuple):
    """A model call that went around the meter."""

    endpoint: str  # the host and the path
    line: str  # the file and line that made it
    answered: bool = True  # False if its caller stopped waiting for it
    by_program: bool = False  # made by an `ft.Command`, which `line` then names


class StepRecord(NamedTuple):
    """One call of a step. `own_usd` leaves out the cost of the steps inside it."""

    name: str
    key: str
    seed: str
    depth: int
    state: Literal["ran", "reused", "unstored", "failed"]
    cost_usd: float
    own_usd: float


def is_traced(trace: Sequence[CallRecord], metrics: Mapping[str, float], metric: str) -> bool:
    """Whether the calls in a run's trace add up to all of its `metric`."""
    total = sum(record.usage.get(metric, 0) for record in trace if record.phase == "after")
    return math.isclose(total, metrics.get(metric, total), rel_tol=1e-9, abs_tol=1e-12)


def is_reserved(trace: Sequence[CallRecord], metric: str) -> bool:
    """Whether each call that used `metric` reserved all that it could use beforehand."""
    calls_that_used = {
        record.call for record in trace if record.phase == "after" and metric in record.usage
    }
    return all(
        metric in record.usage and OPEN_ENDED not in record.usage
        for record in trace
        if record.phase == "before" and record.call in calls_that_used
    )
