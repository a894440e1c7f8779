"""The adoption of a candidate for a share of users, after a proof that missed its margin.

A candidate that loses at most L, served to a random m / L of users, loses at most m overall. That
holds only while no more are served than was signed. So a share is served only on a signed
decision that names it, each decision counts once, and a study has one share at a time.

A share ends by the fold alone, with no further event, on anything that speaks against it: a no, a
rollback of its canary, or harm shown late. It also ends at a full adoption, which replaces its
baseline.
"""

from collections.abc import Container
from typing import Literal

from fairtrial.core.address import address_of_text
from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.rollout.decisions import Bounds, Release, Signed
from fairtrial.rollout.machine import CanaryState

_HEX_DIGITS = 13  # 52 bits, which a double holds exactly in any language


class ShareStatus(Record):
    """Where the adoption for a `share` of users stands. `reason` says why it was withdrawn."""

    study: str
    stage: Literal["shared", "withdrawn"]
    reason: Reason | None
    share: float
    release: Release
    scopes: tuple[str, ...]
    adopted_at: float


class ShareState:
    """All that the journal says of a study's shares."""

    def __init__(self) -> None:
        self.latest: Signed | None = None
        self.withdrawal: Reason | None = None
        self._seen: set[str] = set()  # the addresses of decisions

    @property
    def in_force(self) -> Signed | None:
        return self.latest if self.withdrawal is None else None

    def adopt(self, signed: Signed) -> None:
        # A copy of an old entry must not bring back a share that was withdrawn or narrowed.
        address = signed.decision.address_as("decision")
        if address not in self._seen:
            self._seen.add(address)
            self.latest = signed
            self.withdrawal = None

    def withdraw(self, reason: Reason, *, proposal: str | None = None) -> None:
        """Ends the share in force. With `proposal`, only if it is that proposal's."""
        signed = self.in_force
        if signed is not None and proposal in (None, signed.decision.release.proposal):
            self.withdrawal = reason

    def follow(self, canary: CanaryState) -> None:
        """Ends the share if the move that `canary` has just made calls for that."""
        if canary.stage == "adopted":
            self.withdraw(Reason.of("adopted", "A candidate was adopted for all users."))
        elif canary.stage == "rolled_back" and canary.last_move is not None:
            self.withdraw(canary.last_move.reason, proposal=canary.release.proposal)

    def follow_late_outcome(self, canary: CanaryState) -> None:
        """Ends the share if scores that came after the end of its canary have shown harm."""
        if self.in_force is not None and canary.stage != "running" and canary.showed_harm():
            harm = Reason.of("harm_proven", "Its canary has shown harm.")
            self.withdraw(harm, proposal=canary.release.proposal)

    def status(self) -> ShareStatus | None:
        if self.latest is None:
            return None
        decision = self.latest.decision
        return ShareStatus(
            study=decision.release.study,
            stage="shared" if self.withdrawal is None else "withdrawn",
            reason=self.withdrawal,
            share=decision.share or 0.0,
            release=decision.release,
            scopes=decision.scopes,
            adopted_at=decision.valid_from,
        )


def signed_share(signed: Signed, study: str, trusted: Container[str] | None) -> float:
    """Returns the share of users that a `trusted` key has signed for here, or else 0."""
    decision = signed.decision
    if decision.about != "share" or not decision.yes or decision.share is None:
        return 0.0
    if decision.share > (decision.release.safe_share or 0.0):
        return 0.0
    return decision.share if signed.is_valid(study, trusted) else 0.0


def share_draw(proposal: str, unit: str) -> float:
    """Returns the user's draw from 0 to 1. Those who draw less than the share are in it.

    The manual gives this formula to services in other languages, so it must never change.
    """
    text = f"{proposal}:{unit}".encode(errors="backslashreplace").decode()  # of surrogates
    return int(address_of_text("share", text)[:_HEX_DIGITS], 16) / (1 << 4 * _HEX_DIGITS)


def share_beside(canary: Bounds, share: float) -> float:
    """Returns the share to serve among users who are on neither side of a running canary.

    The canary's candidate users count towards the share, and its controls get the baseline.
    """
    outside = 1 - canary.share * (1 + canary.controls)
    remaining = share - canary.share
    if outside <= 0 or remaining <= 0:
        return 0.0
    return min(share, remaining / outside)
