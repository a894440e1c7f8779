"""What has been started and finished since the last commit, and when the next one is due."""

import time
from decimal import Decimal

from fairtrial.core.budget import Amount, exact
from fairtrial.engine.session import Session
from fairtrial.store.events import Reuse, Worked

TICK = 0.05  # seconds
_QUICK = 0.003  # a run, below which a commit for each would cost much of the time
_MOST_AHEAD, _SHARE_AHEAD = 32, 0.002  # runs; and of the budget, which a kill would lose


class JournalBatch:
    """No run starts before its reservation is on disk. Quick runs draw on one made in advance."""

    def __init__(self, session: Session, course: str) -> None:
        self._session, self._course = session, course
        self._advance = Amount()
        self._committed = time.monotonic()
        self._clear()

    @property
    def runs(self) -> float:
        """All that the study has started."""
        return self._session.history.total.runs - self._advance.runs + len(self.started)

    def start(self, key: str, usd: Decimal) -> None:
        self.started.append((key, float(usd)))
        self._drawn += usd

    def commit_if_due(self, ceiling: Amount) -> None:
        waited = time.monotonic() - self._committed
        covered = len(self.started) <= self._advance.runs and self._drawn <= self._advance.usd
        if waited < TICK and self._advance.runs and covered and not self._session.journal.has_looks:
            return
        advance = Amount()
        if self.started and waited < _QUICK * len(self.ended):
            price = Amount(self._drawn / len(self.started) * Decimal("1.2"), 1)
            room = (ceiling - Amount(self._session.spend_tracker.used, self.runs)).least(
                ceiling * _SHARE_AHEAD
            )
            advance = price * int(min(room.buys(price), _MOST_AHEAD))
        self.commit(advance)

    def commit(self, advance: Amount | None = None) -> None:
        advance, session = advance or Amount(), self._session
        usd, raised = float(advance.usd), session.spend_tracker.raised()
        if self.started or raised or self.ended or self.results or self._advance.runs:
            session.record(
                Worked(
                    course=self._course,
                    seconds=round(session.seconds, 4),
                    started=tuple(self.started),
                    raised=tuple(raised),
                    ended=tuple(self.ended),
                    results=tuple(self.results),
                    missing=tuple(self.missing),
                    reuse=self.reuse,
                    advance=(usd, int(advance.runs)),
                    repaid=(float(self._advance.usd), int(self._advance.runs)),
                )
            )
            self._advance = Amount(exact(usd), advance.runs)
            self._clear()
        session.commit()
        self._committed = time.monotonic()

    def _clear(self) -> None:
        self.started: list[tuple[str, float]] = []
        self.ended: list[tuple[str, float]] = []
        self.results: list[tuple[str, str]] = []
        self.missing: list[str] = []
        self.reuse, self._drawn = _NO_REUSE, Decimal(0)


_NO_REUSE = Reuse()
