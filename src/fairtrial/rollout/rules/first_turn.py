"""The rules `canary/1`: every user owes a score, which is that of their first turn.

The n-th candidate user is compared with the n-th few controls. `bets.py` has the tests.
"""

from collections.abc import Mapping
from typing import NamedTuple

from fairtrial.core.goal import Reason
from fairtrial.rollout import events
from fairtrial.rollout.bets import Bets, Side
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.rules.seam import QUALITY


class FirstTurnUser(NamedTuple):
    side: Side
    position: int  # in the order of admission to that side, from 0


class FirstTurnTrial:
    """A `CanaryTrial` under `canary/1`."""

    def __init__(self, release: Release) -> None:
        self._bounds = release.bounds
        self.users: dict[str, FirstTurnUser] = {}
        self.admitted: dict[Side, int] = {"candidate": 0, "control": 0}
        self.owing = self.admitted
        self.scores: dict[str, dict[str, float]] = {QUALITY: {}}  # by name and digest
        self._bets = {name: Bets(release, name) for name in release.margins}
        self._bets[QUALITY] = Bets(release)

    def has_room(self, side: Side) -> bool:
        capacity = self._bounds.max_admissions
        if side == "control":
            capacity *= self._bounds.controls
        return self.admitted[side] < capacity

    def admit(self, event: events.Admitted) -> None:
        self.users[event.user] = FirstTurnUser(event.side, position=self.admitted[event.side])
        self.admitted[event.side] += 1

    def unreported(self, user: str, scores: Mapping[str, float]) -> dict[str, float]:
        """Returns those of `scores` that the user has no value for yet."""
        return {
            name: value for name, value in scores.items() if user not in self.scores.get(name, ())
        }

    def report(self, event: events.Reported) -> bool:
        side, position = self.users[event.user]
        new_scores = self.unreported(event.user, event.all_scores())
        for name, value in new_scores.items():
            self.scores.setdefault(name, {})[event.user] = value
            if name in self._bets:
                self._bets[name].score(side, position, value)
        return QUALITY in new_scores

    def is_within_margin(self, name: str, now: float) -> bool:
        return self._bets[name].proven().within_margin

    def is_harmed(self, name: str) -> bool:
        return self._bets[name].proven().harm

    def harm_in_runs(self) -> Reason | None:
        return None

    def objection_to_pass(self) -> Reason | None:
        return None

    def is_waiting(self, now: float) -> bool:
        return False

    def missing(self, name: str) -> int:
        return len(self.users) - len(self.scores.get(name, ()))

    def names(self) -> set[str]:
        return self.scores.keys() - {QUALITY}

    def values(self, name: str, side: Side) -> list[float]:
        by_user = self.scores.get(name, {})
        return [value for user, value in by_user.items() if self.users[user].side == side]
