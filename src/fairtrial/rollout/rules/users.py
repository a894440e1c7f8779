"""What `canary/2` remembers of one user: their turns, and the sums of each score."""

import os
from dataclasses import dataclass, field

from fairtrial.rollout.bets import Side
from fairtrial.rollout.events import IncidentKind

# A turn has a name within its user. The first one's is empty, and a later one's is random, with a
# first letter that says whether it began in the user's window.
FIRST_TURN = ""
_IN_WINDOW = "w"
_AFTER_WINDOW = "a"
_REMEMBERED_TURNS = 16


def new_turn(*, in_window: bool) -> str:
    """Names a turn that is not its user's first."""
    return (_IN_WINDOW if in_window else _AFTER_WINDOW) + os.urandom(6).hex()


def is_scored(user: str, share: float) -> bool:
    """Draws whether a user owes a score, from their digest, which says nothing of their side."""
    return int(user[:12], 16) < share * 16**12


@dataclass(slots=True)
class UserScores:
    """The values of one score of one user. A turn that raised has the value 0."""

    total: float = 0.0
    count: int = 0
    answered: bool = False  # some value was reported, and is not just the 0 of an exception
    # The same, over the turns that owe a score.
    window_total: float = 0.0
    window_count: int = 0
    window_answered: bool = False
    harm_centre: float | None = None  # set when the user enters the harm test

    @property
    def mean(self) -> float:
        return self.total / self.count


@dataclass(slots=True)
class User:
    side: Side
    admitted_at: float
    index: int | None  # among the users who owe a score, or None if this one does not
    centres: dict[str, float]  # of each claim's pass test, as they were before the admission
    tallies: dict[str, UserScores] = field(default_factory=dict)  # by score
    # For each turn, the names of the scores that it has. Only the latest of the turns that owe
    # nothing are kept, which is enough to recognise a report that is sent twice.
    owed_turns: dict[str, list[str]] = field(default_factory=dict)
    other_turns: dict[str, list[str]] = field(default_factory=dict)
    incidents: list[IncidentKind] = field(default_factory=list)
    report_delay: float | None = None  # the seconds from the admission to the first report

    def owes(self, turn: str) -> bool:
        return self.index is not None and (turn == FIRST_TURN or turn.startswith(_IN_WINDOW))

    def reported(self, turn: str) -> list[str]:
        """The names of the scores that the turn has."""
        return self.owed_turns.get(turn) or self.other_turns.get(turn, [])

    def add(self, turn: str, name: str, value: float, *, raised: bool) -> UserScores:
        """Adds a score that the turn does not have yet."""
        tally = self.tallies.setdefault(name, UserScores())
        tally.total += value
        tally.count += 1
        tally.answered |= not raised
        if self.owes(turn):
            self.owed_turns.setdefault(turn, []).append(name)
            tally.window_total += value
            tally.window_count += 1
            tally.window_answered |= not raised
        else:
            self.other_turns.setdefault(turn, []).append(name)
            if len(self.other_turns) > _REMEMBERED_TURNS:
                del self.other_turns[next(iter(self.other_turns))]
        return tally

    def missing_turns(self, name: str) -> int:
        """The number of turns that owe this score and have not given it."""
        tally = self.tallies.get(name)
        return len(self.owed_turns) - (tally.window_count if tally else 0)

    def worst_score(self, name: str) -> float:
        """The mean over the window, with a missing value at its worst for the candidate."""
        tally = self.tallies.get(name)
        total = tally.window_total if tally else 0.0
        if self.side == "control":
            total += self.missing_turns(name)
        return total / len(self.owed_turns)

    def answer(self, name: str) -> float | None:
        """The mean of the values in the window, or None if the user has reported none."""
        tally = self.tallies.get(name)
        if tally is None or not tally.window_answered:
            return None
        return tally.window_total / tally.window_count
