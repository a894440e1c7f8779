"""What a rollout's journal holds. `at` is by the clock of whoever wrote it."""

from typing import Annotated, Literal

from pydantic import Field

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.rollout.bets import Side
from fairtrial.rollout.decisions import Signed

Move = Literal["clear", "lapse", "roll_back", "adopt", "undo"]


class Submitted(Record):
    kind: Literal["submitted"] = "submitted"
    result: str  # the address of the proposal with its evidence


class Decided(Record):
    kind: Literal["decided"] = "decided"
    signed: Signed


class OfCanary(Record):
    canary: str  # the start of its proposal's address
    at: float


class Started(OfCanary):
    kind: Literal["started"] = "started"
    approval: Signed
    trusted: tuple[str, ...] = ()  # the keys that it was started with


class Joined(OfCanary):
    """The first process of a scope says what it runs."""

    kind: Literal["joined"] = "joined"
    scope: str
    runtime: dict[str, str]


class Admitted(OfCanary):
    kind: Literal["admitted"] = "admitted"
    user: str  # a digest
    side: Side


class Reported(OfCanary):
    kind: Literal["reported"] = "reported"
    user: str
    quality: float


class Ran(OfCanary):
    """One run of the candidate. `fault` says how it failed, if it did."""

    kind: Literal["ran"] = "ran"
    cost_usd: float | None
    latency_ms: float | None
    fault: str | None = None


class Moved(OfCanary):
    kind: Literal["moved"] = "moved"
    move: Move
    reason: Reason
    adoption: Signed | None = None


Event = Annotated[
    Submitted | Decided | Started | Joined | Admitted | Reported | Ran | Moved,
    Field(discriminator="kind"),
]
