"""A study's rollout, folded from its journal.

Any number of processes may write, one at a time: each takes the journal's lock, reads what the
others have added, and only then decides what to record. The same fold handles an event that was
just recorded and one that is read back, so a writer and a later reader cannot disagree.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import cache

from pydantic import TypeAdapter, ValidationError

from fairtrial.core.errors import StoreError
from fairtrial.core.goal import Reason
from fairtrial.core.records.changes import InputChange
from fairtrial.rollout import events
from fairtrial.rollout.decisions import Release, Signed
from fairtrial.rollout.machine import CanaryState
from fairtrial.rollout.shares import ShareState
from fairtrial.store import ROLLOUT, Journal, Store


class RolloutLog:
    """The submission, the decisions and the canaries of one study.

    Events are applied before they are committed. After any error the object may therefore be
    ahead of the store, and must be thrown away.
    """

    def __init__(self, store: Store, study: str) -> None:
        self.study = study
        self.journal = Journal(store, study + ROLLOUT)
        self.submitted: str | None = None  # the address of the latest submission
        self.changes: tuple[InputChange, ...] = ()  # since its proof, as last seen
        self.decisions: list[Signed] = []
        self.canaries: dict[str, CanaryState] = {}  # by id, oldest first
        self.latest_canary: CanaryState | None = None
        self.share = ShareState()

    def catch_up(self) -> None:
        """Applies the entries that other processes have added."""
        for entry in self.journal.read_new():
            try:
                self._apply(_event_parser().validate_python(entry.event))
            except (ValidationError, KeyError) as error:
                raise StoreError(
                    f"Entry {entry.number} of the rollout of {self.study!r} is of a kind that this "
                    "fairtrial cannot read. Upgrade fairtrial."
                ) from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Locks the journal and catches up. What the block records is committed at its end."""
        with self.journal.store.transaction(lock_name=self.journal.study):
            self.catch_up()
            yield
            self.journal.commit()

    def record(self, event: events.RolloutEvent) -> None:
        """Appends an event and applies it. Call it only inside `writing`."""
        self.journal.append(event.addressed_content(keep_none=True))  # see `events.py`
        self._apply(event)

    def has_due_move(self, now: float) -> bool:
        canary = self.latest_canary
        return canary is not None and canary.due_move(now) is not None

    def record_due_move(self, now: float) -> None:
        """Records the move that the latest canary's state and the time call for, if any."""
        canary = self.latest_canary
        if canary is None:
            return
        due = canary.due_move(now)
        if due is not None:
            self.record(events.Moved(canary=canary.id, at=now, move=due.move, reason=due.reason))

    def roll_back(self, now: float, reason: Reason) -> None:
        """Rolls the latest canary back, if it is running."""
        canary = self.latest_canary
        if canary is not None and canary.stage == "running":
            self.record(events.Moved(canary=canary.id, at=now, move="roll_back", reason=reason))

    def next_attempt(self, release: Release) -> Release:
        """Returns the release for the proposal's next canary, or its last if none may follow."""
        while (earlier := self.canaries.get(canary_id(release))) and earlier.allows_another():
            release = release.model_copy(update={"attempt": release.attempt + 1})
        return release

    def adoptions(self, trusted: Container[str] | None) -> list[Signed]:
        """Returns the adoptions in force, oldest first, that are signed by a `trusted` key.

        With None, a valid signature by any key is enough.
        """
        adoptions = []
        for canary in self.canaries.values():
            if canary.stage != "adopted" or canary.last_move is None:
                continue
            signed = canary.last_move.adoption
            if signed is None or not signed.is_valid(self.study, trusted):
                continue
            # The approval of the canary, or another release's adoption, must not pass for this one.
            decision = signed.decision
            if decision.yes and decision.about == "adoption" and decision.release == canary.release:
                adoptions.append(signed)
        return adoptions

    def _apply(self, event: events.RolloutEvent) -> None:
        match event:
            case events.Submitted():
                self.submitted = event.result
                self.changes = event.changes
            case events.Decided():
                self.decisions.append(event.signed)
                decision = event.signed.decision
                if not decision.yes:
                    said_no = Reason.of("stopped", f"{decision.reviewer} said no.")
                    self.share.withdraw(said_no, proposal=decision.release.proposal)
            case events.Shared():
                self.share.adopt(event.adoption)
            case events.ShareUndone():
                self.share.withdraw(event.reason)
            case events.Started():
                # An approval starts one canary, however that ends. Another would be a second
                # chance at a false pass that nobody had signed for.
                approved_id = canary_id(event.approval.decision.release)
                if event.canary == approved_id and event.canary not in self.canaries:
                    self.latest_canary = CanaryState(event)
                    self.canaries[event.canary] = self.latest_canary
            case events.Moved():
                canary = self.canaries[event.canary]
                canary.apply(event)
                if canary.last_move is event:  # a move that is not allowed is ignored
                    self.share.follow(canary)
            case _:
                canary = self.canaries[event.canary]
                canary.apply(event)
                self.share.follow_late_outcome(canary)


def canary_id(release: Release) -> str:
    if release.attempt == 1:
        return release.proposal[:16]
    return f"{release.proposal[:16]}-{release.attempt}"


def adopted(store: Store, study: str) -> list[Release]:
    """Returns the releases of `study` that are adopted and not undone, oldest first."""
    log = RolloutLog(store, study)
    log.catch_up()
    return [signed.decision.release for signed in log.adoptions(trusted=None)]


@cache
def _event_parser() -> TypeAdapter[events.RolloutEvent]:
    """Builds the parser on first use, to keep the import fast."""
    return TypeAdapter(events.RolloutEvent)
