"""The events of a rollout's journal. Their `kind` values and field names are stored format.

Services of several releases share one journal, and each refuses a signed record with a field that
it does not know, since it could not honour it. So a field that is not in `_released_fields` is
written only when it is set, and a canary of the rules `canary/1` can be served by an older release.
"""

from typing import Annotated, Literal

from pydantic import Field

from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.core.records.changes import InputChange
from fairtrial.rollout.bets import Side
from fairtrial.rollout.decisions import Signed

Move = Literal["clear", "lapse", "roll_back", "adopt", "undo"]
# A failure is an exception or a limit reached. An overrun is a run above a soft limit.
IncidentKind = Literal["failure", "overrun"]


class Submitted(Record):
    """Evidence was put up for approval."""

    kind: Literal["submitted"] = "submitted"
    result: str  # the address of the proposal with its evidence
    changes: tuple[InputChange, ...] = ()  # since the proof, to what its runs depend on

    _released_fields = "kind result"


class Decided(Record):
    """A reviewer signed a yes or a no to a canary."""

    kind: Literal["decided"] = "decided"
    signed: Signed

    _released_fields = "kind signed"


class Shared(Record):
    """A reviewer adopted a candidate for a share of users."""

    kind: Literal["shared"] = "shared"
    adoption: Signed

    _released_fields = "kind adoption"


class ShareUndone(Record):
    """The adoption for a share of users was taken back."""

    kind: Literal["share_undone"] = "share_undone"
    reason: Reason

    _released_fields = "kind reason"


class CanaryEvent(Record):
    """The base of the events that belong to one canary."""

    canary: str  # the start of its proposal's address
    at: float  # by the clock of the process that wrote the event


class Started(CanaryEvent):
    """A canary began, on the terms of `approval`."""

    kind: Literal["started"] = "started"
    approval: Signed
    trusted: tuple[str, ...] = ()  # the keys that it was started with

    _released_fields = "kind canary at approval trusted"


class Joined(CanaryEvent):
    """The first process of a scope said what it runs. Later ones must run the same."""

    kind: Literal["joined"] = "joined"
    scope: str
    runtime: dict[str, str]

    _released_fields = "kind canary at scope runtime"


class Admitted(CanaryEvent):
    """A user took the next position on one side."""

    kind: Literal["admitted"] = "admitted"
    user: str  # a digest
    side: Side

    _released_fields = "kind canary at user side"


class Reported(CanaryEvent):
    """Scores of an admitted user arrived. A turn's first value of each is the one that counts."""

    kind: Literal["reported"] = "reported"
    user: str
    quality: float | None
    scores: dict[str, float] = {}  # noqa: RUF012 (further ones)
    turn: str = ""  # its name within the user; the first turn's is empty
    raised: bool = False  # the scores are the zeros of an exception

    _released_fields = "kind canary at user quality"

    def all_scores(self) -> dict[str, float]:
        """The scores by name, with the quality if there is one."""
        if self.quality is None:
            return self.scores
        return {"quality": self.quality} | self.scores


class Began(CanaryEvent):
    """A later turn of a user began in their window, so it owes a score."""

    kind: Literal["began"] = "began"
    user: str
    turn: str

    _released_fields = "kind canary at user turn"


class Incident(CanaryEvent):
    """A run of a user, on either side, went wrong in a way that none of theirs had before."""

    kind: Literal["incident"] = "incident"
    user: str
    what: IncidentKind

    _released_fields = "kind canary at user what"


class Ran(CanaryEvent):
    """The candidate ran once. A cost or a latency of None was not measured."""

    kind: Literal["ran"] = "ran"
    cost_usd: float | None
    latency_ms: float | None
    fault: str | None = None  # how it failed, worded to follow "A run"
    quality: float | None = None  # set if it is below the canary's own minimum

    _released_fields = "kind canary at cost_usd latency_ms fault"


class Moved(CanaryEvent):
    """The canary made a transition of `machine.MOVES`."""

    kind: Literal["moved"] = "moved"
    move: Move
    reason: Reason
    adoption: Signed | None = None

    _released_fields = "kind canary at move reason adoption"


RolloutEvent = Annotated[
    Submitted
    | Decided
    | Shared
    | ShareUndone
    | Started
    | Joined
    | Admitted
    | Began
    | Reported
    | Incident
    | Ran
    | Moved,
    Field(discriminator="kind"),
]
