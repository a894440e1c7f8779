"""A study's state, folded from its journal. A live study keeps it current by the same fold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from fairtrial.core.budget import Amount, Spent, exact
from fairtrial.core.errors import StoreError
from fairtrial.core.outcome import Run
from fairtrial.core.records.proposal import Unit
from fairtrial.core.records.search import Round
from fairtrial.store import Journal, JournalEntry, Store, events

_AT_ONCE = 50  # more would live long enough to set off full garbage collections


@dataclass(kw_only=True)
class CourseLog:
    """What a search and a proof both leave behind."""

    results: dict[str, str] = field(default_factory=dict)  # a run's key to its result's address
    executed: set[str] = field(default_factory=set)  # the keys of those that were not reused
    once_missing: set[str] = field(default_factory=set)
    spent: Amount = field(default_factory=Amount)
    settled: Amount = field(default_factory=Amount)  # the part of it that ended
    seconds: float = 0.0

    def was_missing(self, run: Run) -> bool:
        return run.status == "missing" or run.key in self.once_missing


@dataclass
class SearchLog(CourseLog):
    begun: events.SearchBegun
    rounds: list[Round] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # of the policy in force
    decided_by: list[dict[str, str]] = field(default_factory=list)  # for each round
    stopped: events.SearchStopped | None = None  # None while there is work after the last stop

    @property
    def configs(self) -> dict[str, dict[str, Any]]:
        problem, entrants = self.begun.problem, (e for each in self.rounds for e in each.entrants)
        return {problem.baseline_id: problem.baseline} | {each.id: each.config for each in entrants}


@dataclass
class ProofLog(CourseLog):
    frozen: events.Frozen
    drawn: list[events.Drawn] = field(default_factory=list)
    concluded: events.Concluded | None = None

    @property
    def about(self) -> tuple[str, str]:
        """The question, and the id of search's pick."""
        return self.frozen.subject.question, self.frozen.pick

    @property
    def units(self) -> list[Unit]:
        """The protocol's, and then those that were added."""
        own = self.frozen.proposal.protocol.held_out
        return [*own, *(Unit(each.unit, each.tasks) for each in self.drawn[len(own) :])]

    @property
    def subjects(self) -> set[str]:
        return {subject for unit in self.units for subject in (unit.id, *unit.tasks)}

    def keeps_tasks(self, held_out: set[str]) -> bool:
        """Whether every task that it drew, or may yet draw, is among `held_out`, unchanged."""
        units = self.units[: len(self.drawn)] if self.final else self.units
        return all(held_out.issuperset(unit.tasks) for unit in units)

    @property
    def final(self) -> bool:
        return self.concluded is not None and self.concluded.verdict != "inconclusive"


@dataclass
class History:
    """Every search and proof under one study's name, and what they have cost."""

    searches: dict[str, SearchLog] = field(default_factory=dict)
    proofs: dict[str, ProofLog] = field(default_factory=dict)
    search: SearchLog | None = None  # the latest
    proof: ProofLog | None = None  # the latest, unless search has moved on from its candidate
    concluded: events.Concluded | None = None  # likewise
    total: Amount = field(default_factory=Amount)  # reservations not yet settled included
    seconds: float = 0.0
    reuse: events.Reuse = field(default_factory=events.Reuse)
    restarts: int = 0
    _reserved: dict[str, Decimal] = field(default_factory=dict)

    @classmethod
    def read(cls, journal: Journal) -> Self:
        history = cls()
        for _, event in read_events(journal):
            history.apply(event)
        return history

    @property
    def spent(self) -> Spent:
        usd, runs = float(self.total.usd), int(self.total.runs)
        return Spent(usd=usd, runs=runs, seconds=round(self.seconds, 3))

    def log(self, course: str) -> CourseLog:
        return self.searches.get(course) or self.proofs[course]

    def apply(self, event: events.StudyEvent) -> None:
        match event:
            case events.Worked():
                self._worked(event)
            case events.SearchBegun():
                self.search = self.searches[event.course] = SearchLog(event)
                self.proof = self.concluded = None
            case events.RoundDecided():
                self.search = self.searches[event.course]
                self.search.rounds.append(event.round)
                self.search.decided_by.append(self.search.versions)
                self.search.stopped = None
            case events.PolicySet():
                self.searches[event.course].versions = event.versions
            case events.Consulted():
                paid, log = Amount(exact(event.usd)), self.searches[event.course]
                log.spent, log.settled, self.total = (
                    log.spent + paid,
                    log.settled + paid,
                    self.total + paid,
                )
            case events.Restarted():
                self.restarts += 1
            case events.Rewound():
                self._rewound(event)
            case events.SearchStopped():
                self._stopped(event)
            case events.Frozen():
                self.proof = self.proofs[event.course] = ProofLog(event)
                self.concluded = None
            case events.Drawn():
                self.proof = self.proofs[event.course]
                self.proof.drawn.append(event)
                self.concluded = self.proof.concluded = None
            case events.Concluded():
                self.concluded = event
                self.proof = self.proofs[event.course] if event.course else None
                if self.proof is not None:
                    self.proof.concluded = event

    def _worked(self, event: events.Worked) -> None:
        # A run that never ends keeps its reservation: it may well have been paid for.
        usd = exact(event.advance[0]) - exact(event.repaid[0])
        for key, reservation in event.started:
            self._reserved[key] = exact(reservation)
            usd += self._reserved[key]
        for key, spend in event.ended:
            usd += exact(spend) - self._reserved.pop(key)
        for key, reservation in event.raised:
            usd += exact(reservation) - self._reserved[key]
            self._reserved[key] = exact(reservation)
        runs = len(event.started) + event.advance[1] - event.repaid[1]
        change, log = Amount(usd, runs), self.log(event.course)
        log.spent += change
        log.settled += Amount(
            sum((exact(usd) for _, usd in event.ended), Decimal(0)), len(event.ended)
        )
        self.total += change
        log.seconds += event.seconds - self.seconds
        self.seconds = event.seconds
        if event.reuse.runs or event.reuse.steps or event.reuse.steps_run:
            self.reuse += event.reuse
        log.executed.update(key for key, _ in event.ended)
        log.results.update(event.results)
        log.once_missing.update(event.missing)

    def _rewound(self, event: events.Rewound) -> None:
        log = self.log(event.course)
        log.once_missing.update(event.keys)
        for key in event.keys:
            del log.results[key]
        if isinstance(log, SearchLog):
            log.rounds = [each for each in log.rounds if each.told <= event.told]
            del log.decided_by[len(log.rounds) :]
            log.stopped = None

    def _stopped(self, event: events.SearchStopped) -> None:
        self.search = self.searches[event.course]
        self.search.stopped = event
        wanted = (self.search.begun.subject.question, event.best and event.best.id)
        proofs = [log for log in self.proofs.values() if log.about == wanted]
        self.proof = proofs[-1] if proofs else None
        self.concluded = self.proof.concluded if self.proof else None


def read_events(journal: Journal) -> Iterator[tuple[JournalEntry, events.StudyEvent]]:
    for entry in journal.read():
        try:
            yield entry, _events().validate_python(entry.event)
        except ValidationError as error:
            raise StoreError(
                f"Entry {entry.number} of the journal of {journal.study!r} is of a kind that "
                "this fairtrial cannot read. Upgrade fairtrial."
            ) from error


def recorded_runs(store: Store, results: Iterable[tuple[str, str]]) -> dict[str, Run]:
    """The runs that the journal names, by key."""
    results = list(results)
    values = store.fetch(address for _, address in results)
    for key, address in results:
        if address not in values or values[address]["key"] != key:
            raise StoreError(
                f"The result {address[:12]} in {store} is lost or damaged. Restore the store "
                "from a backup, or give the study a new name=, which reuses every intact result."
            )
    return {key: Run.model_validate(values[address]) for key, address in results}


def each_run(store: Store, results: Iterable[tuple[str, str]]) -> Iterator[Run]:
    """The same in order, a few at a time: a long search's runs would not all fit in memory."""
    left = iter(results)
    while part := list(islice(left, _AT_ONCE)):
        yield from recorded_runs(store, part).values()


@cache
def _events() -> TypeAdapter[events.StudyEvent]:
    return TypeAdapter(events.StudyEvent)
