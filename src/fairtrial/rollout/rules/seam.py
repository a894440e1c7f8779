"""What the state machine and the status ask of a canary's rules."""

from collections.abc import Mapping
from typing import Protocol

from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Side

QUALITY = "quality"  # as the name of a score; no further score may have it


class AdmittedUser(Protocol):
    @property
    def side(self) -> Side: ...


class CanaryTrial(Protocol):
    """A canary's users and their scores, and what those prove. It reads no clock."""

    admitted: dict[Side, int]
    owing: dict[Side, int]  # the users who were drawn to give a score

    @property
    def users(self) -> Mapping[str, AdmittedUser]:
        """The admitted users, by digest."""

    def has_room(self, side: Side) -> bool:
        """Says whether the limits allow one more user on `side`."""

    def admit(self, event: events.Admitted) -> None:
        """Adds a user who is new, and for whom there is room."""

    def report(self, event: events.Reported) -> bool:
        """Enters the new scores of an admitted user. Says whether the quality was one of them."""

    def is_within_margin(self, name: str, now: float) -> bool:
        """Says whether the claim on that score is proven by the windows that have closed."""

    def is_harmed(self, name: str) -> bool:
        """Says whether a loss beyond the margin is proven. That is never taken back."""

    def harm_in_runs(self) -> Reason | None:
        """The proof that the candidate's runs fail, or pass a soft limit, too often."""

    def objection_to_pass(self) -> Reason | None:
        """What withholds a pass for the time being, even if every claim is proven."""

    def is_waiting(self, now: float) -> bool:
        """Says whether the window of some user is still open."""

    def missing(self, name: str) -> int:
        """The number of owing users who have not given all of that score."""

    def names(self) -> set[str]:
        """The further scores that were reported, claimed or not."""

    def values(self, name: str, side: Side) -> list[float]:
        """The score of each user on `side` who has one."""
