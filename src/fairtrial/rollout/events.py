"""The events of a rollout's journal. Their `kind` values and field names are stored format."""

from typing import Annotated, Literal

from pydantic import Field

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.rollout.bets import Side
from fairtrial.rollout.decisions import Signed

Move = Literal["clear", "lapse", "roll_back", "adopt", "undo"]


class Submitted(Record):
    """Evidence was put up for approval."""

    kind: Literal["submitted"] = "submitted"
    result: str  # the address of the proposal with its evidence


class Decided(Record):
    """A reviewer signed a yes or a no to a canary."""

    kind: Literal["decided"] = "decided"
    signed: Signed


class CanaryEvent(Record):
    """The base of the events that belong to one canary."""

    canary: str  # the start of its proposal's address
    at: float  # by the clock of the process that wrote the event


class Started(CanaryEvent):
    """A canary began, on the terms of `approval`."""

    kind: Literal["started"] = "started"
    approval: Signed
    trusted: tuple[str, ...] = ()  # the keys that it was started with


class Joined(CanaryEvent):
    """The first process of a scope said what it runs. Later ones must run the same."""

    kind: Literal["joined"] = "joined"
    scope: str
    runtime: dict[str, str]


class Admitted(CanaryEvent):
    """A user took the next position on one side."""

    kind: Literal["admitted"] = "admitted"
    user: str  # a digest
    side: Side


class Reported(CanaryEvent):
    """An admitted user's score arrived."""

    kind: Literal["reported"] = "reported"
    user: str
    quality: float


class Ran(CanaryEvent):
    """The candidate ran once. A cost or a latency of None was not measured."""

    kind: Literal["ran"] = "ran"
    cost_usd: float | None
    latency_ms: float | None
    fault: str | None = None  # how it failed, worded to follow "A run"


class Moved(CanaryEvent):
    """The canary made a transition of `machine.MOVES`."""

    kind: Literal["moved"] = "moved"
    move: Move
    reason: Reason
    adoption: Signed | None = None


RolloutEvent = Annotated[
    Submitted | Decided | Started | Joined | Admitted | Reported | Ran | Moved,
    Field(discriminator="kind"),
]
