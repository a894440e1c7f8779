"""People's answers on a proof's pairs, folded from its journal.

A label counts only if it was given blind. Each verdict moves with the labels so far, and so may
show which arm each of them favoured. After a pass or a fail, the arms of every pair can be seen.
An answer that differs from one which has been revealed in either way leaves its pair unknown for
good. It is kept in the journal all the same.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fairtrial.core.records.labels import PairAnswer
from fairtrial.store.events import Labelled


@dataclass
class LabelLog:
    """The answers on one proof, by the id of their pair."""

    latest: dict[str, Labelled] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)  # after the arms were revealed
    shown_tasks: set[str] = field(default_factory=set)  # whose arms can be seen
    _closed_tasks: set[str] = field(default_factory=set)
    _revealed: dict[str, PairAnswer] = field(default_factory=dict)

    def add(self, event: Labelled) -> None:
        self.latest[event.pair] = event
        revealed = self._revealed.get(event.pair)
        if revealed != event.answer and (revealed is not None or event.task in self.shown_tasks):
            self.changed.add(event.pair)

    def reveal(self, shown_tasks: Iterable[str]) -> None:
        """Note a verdict on the answers so far, after which views show the runs of these tasks."""
        self.shown_tasks.update(shown_tasks)
        for pair in self.latest:
            if (answer := self.counted(pair)) is not None:
                self._revealed[pair] = answer

    def answer(self, pair: str) -> PairAnswer | None:
        """The latest answer, whether or not it counts."""
        return self.latest[pair].answer if pair in self.latest else None

    def counted(self, pair: str) -> PairAnswer | None:
        """The answer that gives the pair its qualities, if there is one."""
        answer = self.answer(pair)
        return None if answer == "skip" or pair in self.changed else answer

    def reopen(self) -> None:
        """A pass was withdrawn. The proof goes on, but not with the pairs that it had shown."""
        self._closed_tasks = set(self.shown_tasks)

    def awaits(self, pair: str, task: str) -> bool:
        is_closed = pair in self.changed or task in self._closed_tasks
        return self.answer(pair) is None and not is_closed
