"""A study's rollout, folded from its journal. Any number of processes may write, in turns."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import cache

from pydantic import TypeAdapter, ValidationError

from fairtrial.core.errors import StoreError
from fairtrial.core.goal import Reason
from fairtrial.core.records.evidence import SLACK
from fairtrial.rollout import events
from fairtrial.rollout.decisions import Release, Signed
from fairtrial.rollout.machine import Canary
from fairtrial.store import ROLLOUT, Journal, Store


class RolloutLog:
    """After an error it may be ahead of the store, and must be thrown away."""

    def __init__(self, store: Store, study: str) -> None:
        self.study = study
        self.journal = Journal(store, study + ROLLOUT)
        self.submitted: str | None = None
        self.decisions: list[Signed] = []
        self.canaries: dict[str, Canary] = {}
        self.canary: Canary | None = None  # the latest

    def read_on(self) -> None:
        for entry in self.journal.read_on():
            try:
                self._apply(_events().validate_python(entry.event))
            except (ValidationError, KeyError) as error:
                raise StoreError(
                    f"Entry {entry.number} of the rollout of {self.study!r} is of a kind that this "
                    "fairtrial cannot read. Upgrade fairtrial."
                ) from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Catch up, and be the only writer until what is recorded inside has landed."""
        with self.journal.store.transaction(self.journal.study):
            self.read_on()
            yield
            self.journal.commit()

    def record(self, event: events.Event) -> None:
        self.journal.append(event.to_json())
        self._apply(event)

    def settle(self, now: float) -> None:
        """Make the move that is due, if any is."""
        if self.canary and (due := self.canary.due(now)):
            self.record(events.Moved(canary=self.canary.id, at=now, move=due[0], reason=due[1]))

    def roll_back(self, now: float, reason: Reason) -> None:
        if self.canary and self.canary.stage == "running":
            self.record(
                events.Moved(canary=self.canary.id, at=now, move="roll_back", reason=reason)
            )

    def adoptions(self, trusted: Container[str] | None) -> list[Signed]:
        """Those that stand and are signed, oldest first."""
        return [
            signed
            for canary in self.canaries.values()
            if canary.stage == "adopted" and canary.last and (signed := canary.last.adoption)
            if signed.counts(self.study, trusted) and signed.decision.yes
            if (signed.decision.about, signed.decision.release) == ("adoption", canary.release)
        ]

    def _apply(self, event: events.Event) -> None:
        match event:
            case events.Submitted():
                self.submitted = event.result
            case events.Decided():
                self.decisions.append(event.signed)
            case events.Started():
                # One canary for a proposal, whatever its end: a second would be a second chance.
                own = event.canary == canary_id(event.approval.decision.release)
                if own and event.canary not in self.canaries:
                    self.canary = self.canaries[event.canary] = Canary(event)
            case _:
                self.canaries[event.canary].apply(event)


def canary_id(release: Release) -> str:
    return release.proposal[:16]


def objection(signed: Signed, now: float) -> str | None:
    """Why a decision lets no canary start at `now`."""
    decision = signed.decision
    if decision.about != "canary" or not decision.yes:
        return f"{decision.reviewer!r} said no"
    if decision.valid_from < decision.release.sealed_at - SLACK:
        return "the approval is older than the evidence"
    if now < decision.valid_from - SLACK:
        return "the approval is dated in the future"
    return "the approval has expired" if now >= decision.valid_until else None


def adopted(store: Store, study: str) -> list[Release]:
    log = RolloutLog(store, study)
    log.read_on()
    return [each.decision.release for each in log.adoptions(None)]


@cache
def _events() -> TypeAdapter[events.Event]:
    return TypeAdapter(events.Event)
