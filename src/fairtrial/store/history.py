"""A study's state, folded from the events of its journal.

A live study keeps its state current by applying each event as it records it, with the same fold
that reads a journal back. So a resumed study cannot differ from one that was never interrupted, as
long as nothing changes a `History` except `apply`.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from fairtrial.core.budget import Amount, Spent, exact
from fairtrial.core.errors import StoreError
from fairtrial.core.outcome import Run
from fairtrial.core.records.changes import WRITTEN
from fairtrial.core.records.offers import Advice
from fairtrial.core.records.proposal import Unit
from fairtrial.core.records.search import Round
from fairtrial.store import Journal, JournalEntry, Store, events
from fairtrial.store.labels import LabelLog

_RUNS_READ_AT_ONCE = 50  # more would live long enough to set off full garbage collections


class SpeculativeRun(NamedTuple):
    """A run that was made before its phase asked for it."""

    address: str
    usd: Decimal


@dataclass(kw_only=True)
class PhaseLog:
    """What a search and a proof both leave behind."""

    results: dict[str, str] = field(default_factory=dict)  # a run's key to its result's address
    executed: set[str] = field(default_factory=set)  # the keys of those that were not reused
    once_missing: set[str] = field(default_factory=set)
    rewinds: int = 0  # how often runs have been taken back
    spent: Amount = field(default_factory=Amount)  # reservations included
    settled: Amount = field(default_factory=Amount)  # the part of it that ended
    seconds: float = 0.0
    reads: set[tuple[str, str]] = field(default_factory=set)  # of its runs: keys and digests
    speculative: dict[str, SpeculativeRun] = field(default_factory=dict)  # not asked for, by key
    speculative_usd: Decimal = Decimal(0)  # what those cost

    @property
    def system(self) -> str:
        """The system address of its runs."""
        raise NotImplementedError

    @property
    def speculative_spend(self) -> Amount:
        """What has gone to runs that it has not asked for."""
        return Amount(self.speculative_usd, len(self.speculative))

    def was_missing(self, run: Run) -> bool:
        return run.status == "missing" or run.key in self.once_missing


@dataclass
class SearchLog(PhaseLog):
    """One search: how it began, its rounds, and how it ended."""

    begun: events.SearchBegun
    rounds: list[Round] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # of the policy in force
    decided_by: list[dict[str, str]] = field(default_factory=list)  # for each round
    # Of costly experts, by the position of the round in which each was asked, and its name.
    answers: dict[tuple[int, str], Advice] = field(default_factory=dict)
    stopped: events.SearchStopped | None = None  # None while there is work after the last stop
    spent_at_stop: Amount = field(default_factory=Amount)  # runs that measure noise come later

    @property
    def system(self) -> str:
        return self.begun.subject.system

    @property
    def policy(self) -> str | None:
        """The name of the policy that decides its rounds, or None before the first."""
        return self.versions.get("policy")

    @property
    def configs(self) -> dict[str, dict[str, Any]]:
        """Every config in the search by its id, the baseline first."""
        configs = {self.begun.problem.baseline_id: self.begun.problem.baseline}
        for decided in self.rounds:
            configs.update((entrant.id, entrant.config) for entrant in decided.entrants)
        return configs


@dataclass
class ProofLog(PhaseLog):
    """One proof: its proposal, the units that it has drawn, and its latest verdict."""

    frozen: events.Frozen
    drawn: list[events.Drawn] = field(default_factory=list)
    concluded: events.Concluded | None = None
    evidence: str | None = None  # the address of the latest, even if it has gone on since
    labels: LabelLog = field(default_factory=LabelLog)

    @property
    def system(self) -> str:
        return self.frozen.subject.system

    @property
    def question(self) -> str:
        return self.frozen.subject.question

    @property
    def is_judged(self) -> bool:
        """Whether a judge scores its pairs. People's labels then only check the judge."""
        plan = self.frozen.proposal.protocol.unlabelled
        return plan is not None and plan.judge is not None

    @property
    def added_units(self) -> list[Unit]:
        """The units with which it went on, once it had drawn all of the protocol's."""
        listed = len(self.frozen.proposal.protocol.held_out)
        return [Unit(event.unit, event.tasks) for event in self.drawn[listed:]]

    @property
    def units(self) -> list[Unit]:
        """The protocol's units, drawn or not, and then those that were added."""
        return [*self.frozen.proposal.protocol.held_out, *self.added_units]

    @property
    def subjects(self) -> set[str]:
        """The ids of its units and of their tasks, as the ledger of looks names them."""
        return {subject for unit in self.units for subject in (unit.id, *unit.tasks)}

    def keeps_tasks(self, held_out: Container[str]) -> bool:
        """Whether every task that it drew, or may yet draw, is among `held_out`, unchanged."""
        units = self.units[: len(self.drawn)] if self.final else self.units
        return all(task in held_out for unit in units for task in unit.tasks)

    @property
    def final(self) -> bool:
        """Whether it has passed or failed, and so can never go on."""
        return self.concluded is not None and self.concluded.verdict != "inconclusive"


@dataclass
class CheckLog(PhaseLog):
    """One check: its terms, and its verdict unless it has gone on since."""

    begun: events.CheckBegun
    concluded: events.CheckConcluded | None = None


@dataclass
class History:
    """Every search and proof under one study's name, and what they have cost."""

    searches: dict[str, SearchLog] = field(default_factory=dict)
    proofs: dict[str, ProofLog] = field(default_factory=dict)
    search: SearchLog | None = None  # the latest, unless a proof has been frozen without one
    proof: ProofLog | None = None  # the latest, unless search has moved on from its candidate
    concluded: events.Concluded | None = None  # likewise
    check: CheckLog | None = None  # only in the journal of a check, which holds nothing else
    total: Amount = field(default_factory=Amount)  # reservations not yet settled included
    seconds: float = 0.0
    reuse: events.Reuse = field(default_factory=events.Reuse)
    restarts: int = 0
    replays: list[events.Replayed] = field(default_factory=list)
    written: set[str] = field(default_factory=set)  # the keys of what the agent itself writes
    sources: dict[str, dict[str, str]] = field(default_factory=dict)  # their parts, by digest
    _reserved: dict[str, Decimal] = field(default_factory=dict)  # by the key of each open run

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

    def log(self, course: str) -> PhaseLog:
        return self.check or self.searches.get(course) or self.proofs[course]

    def system_of(self, code: str) -> str:
        """The system address that replay has left to the code whose own address is `code`."""
        for event in reversed(self.replays):
            if event.code == code:
                return event.system
        return code

    def is_carried_over(self, code: str) -> bool:
        """Whether that address is one that the code took over from other code."""
        system = self.system_of(code)
        return any(
            (event.code, event.system) == (code, system)
            and event.check.outcome in ("harmless", "declared")
            for event in self.replays
        )

    def unreplayed_proofs(self, system: str) -> tuple[str, ...]:
        """The proofs under `system` that have yet to be replayed since an edit."""
        for event in reversed(self.replays):
            if event.system == system:
                return event.unreplayed_proofs
        return ()

    def logs_under(self, system: str) -> list[PhaseLog]:
        logs = (*self.searches.values(), *self.proofs.values())
        return [log for log in logs if log.system == system]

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
                self._consulted(event)
            case events.CheckBegun():
                self.check = CheckLog(event)
            case events.CheckConcluded() if self.check is not None:
                self.check.concluded = event
            case events.Restarted():
                self.restarts += 1
            case events.Replayed():
                self.replays.append(event)
                for log in self.logs_under(event.system):
                    self._add_reads(log, event)
            case events.Rewound():
                self._rewound(event)
            case events.SearchStopped():
                self._stopped(event)
            case events.Frozen():
                self.proof = self.proofs[event.course] = ProofLog(event)
                self.concluded = None
                self._leave_search_unless_it_picked(self.proof)
            case events.Drawn():
                self.proof = self.proofs[event.course]
                self.proof.drawn.append(event)
                self.concluded = self.proof.concluded = None
            case events.Labelled():
                self._labelled(event)
            case events.Concluded():
                self.concluded = event
                self.proof = self.proofs[event.course] if event.course else None
                if self.proof is not None:
                    self.proof.concluded = event
                    self.proof.evidence = event.evidence
                    self._reveal_labels(self.proof)
                    self._leave_search_unless_it_picked(self.proof)

    def _consulted(self, event: events.Consulted) -> None:
        log = self.searches[event.course]
        cost = Amount(exact(event.usd))
        log.spent += cost
        log.settled += cost
        self.total += cost
        if event.answer is not None:
            log.answers[event.round, event.expert] = event.answer

    def _labelled(self, event: events.Labelled) -> None:
        """A pass that rests on a label which has now been changed must be assessed again."""
        log = self.proofs[event.course]
        counted = log.labels.counted(event.pair)
        log.labels.add(event)
        if counted is None or log.labels.counted(event.pair) == counted or log.is_judged:
            return
        if log.concluded is not None and log.concluded.verdict != "fail":
            if self.concluded is log.concluded:
                self.concluded = None
            log.concluded = None
            log.labels.reopen()

    @staticmethod
    def _reveal_labels(log: ProofLog) -> None:
        # Views keep the arms of a judge's sample hidden until it is labelled, whatever the verdict.
        is_unlabelled = log.frozen.proposal.protocol.unlabelled is not None
        shown = log.drawn if is_unlabelled and log.final and not log.is_judged else []
        log.labels.reveal(task for drawn in shown for task in drawn.tasks)

    def _leave_search_unless_it_picked(self, proof: ProofLog) -> None:
        """A proof that was frozen without a search is no answer to the latest search."""
        stopped = self.search.stopped if self.search else None
        was_picked = stopped and stopped.best and stopped.best.id == proof.frozen.pick
        if proof.frozen.search is None and not was_picked:
            self.search = None

    def _worked(self, event: events.Worked) -> None:
        log = self.log(event.course)
        if self.check is not None:
            self.check.concluded = None
        change = self._change_in_spend(event)
        log.spent += change
        self.total += change
        ended_usd = sum((exact(usd) for _, usd in event.ended), Decimal(0))
        log.settled += Amount(ended_usd + exact(event.late_usd), len(event.ended))
        log.seconds += event.seconds - self.seconds
        self.seconds = event.seconds
        if event.reuse.runs or event.reuse.steps or event.reuse.steps_run:
            self.reuse += event.reuse
        log.once_missing.update(event.missing)
        self._add_runs(log, event)
        if event.speculative or log.speculative:
            self._track_speculation(log, event)
        self._add_reads(log, event)

    # Only the next two keep something of every run. `audit/run_index.py` keeps that on disk.

    def _add_runs(self, log: PhaseLog, event: events.Worked) -> None:
        log.executed.update(key for key, _ in event.ended)
        log.results.update(event.results)

    def _take_back(self, log: PhaseLog, key: str) -> None:
        del log.results[key]

    @staticmethod
    def _track_speculation(log: PhaseLog, event: events.Worked) -> None:
        paid = dict(event.ended)
        for key, address in event.speculative:
            log.speculative[key] = SpeculativeRun(address, exact(paid[key]))
            log.speculative_usd += exact(paid[key])
        for key, _ in event.results:
            if asked_for := log.speculative.pop(key, None):
                log.speculative_usd -= asked_for.usd

    def _add_reads(self, log: PhaseLog, event: events.Worked | events.Replayed) -> None:
        log.reads.update(event.reads)
        self.written.update(key for key, digest in event.reads if digest == WRITTEN)
        self.sources.update(event.sources)

    def _change_in_spend(self, event: events.Worked) -> Amount:
        """A run counts at its reservation until it ends.

        One that never ends keeps its reservation, because it may well have been paid for.
        """
        advance_usd, advance_runs = event.advance
        repaid_usd, repaid_runs = event.repaid
        usd = exact(advance_usd) - exact(repaid_usd) + exact(event.late_usd)
        for key, reservation in event.started:
            self._reserved[key] = exact(reservation)
            usd += self._reserved[key]
        for key, spend in event.ended:
            usd += exact(spend) - self._reserved.pop(key)
        for key, reservation in event.raised:
            usd += exact(reservation) - self._reserved[key]
            self._reserved[key] = exact(reservation)
        return Amount(usd, len(event.started) + advance_runs - repaid_runs)

    def _rewound(self, event: events.Rewound) -> None:
        log = self.log(event.course)
        log.rewinds += 1
        log.once_missing.update(event.keys)
        for key in (*event.keys, *event.untold):
            self._take_back(log, key)
        if isinstance(log, SearchLog):
            log.rounds = [decided for decided in log.rounds if decided.told <= event.told]
            del log.decided_by[len(log.rounds) :]
            for asked_in, expert in list(log.answers):
                if asked_in >= len(log.rounds):
                    del log.answers[asked_in, expert]
            log.stopped = None

    def _stopped(self, event: events.SearchStopped) -> None:
        self.search = self.searches[event.course]
        self.search.stopped = event
        self.search.spent_at_stop = self.search.spent - self.search.speculative_spend
        # If it picks a config that has been put to the proof before, that proof is the latest.
        question = self.search.begun.subject.question
        self.proof = None
        for log in self.proofs.values():
            if event.best and log.question == question and log.frozen.pick == event.best.id:
                self.proof = log
        self.concluded = self.proof.concluded if self.proof else None


def read_events(journal: Journal) -> Iterator[tuple[JournalEntry, events.StudyEvent]]:
    for entry in journal.read():
        try:
            yield entry, _event_parser().validate_python(entry.event)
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
    """The runs that the journal names, in order and a few at a time, to bound memory."""
    unread = iter(results)
    while batch := list(islice(unread, _RUNS_READ_AT_ONCE)):
        yield from recorded_runs(store, batch).values()


@cache
def _event_parser() -> TypeAdapter[events.StudyEvent]:
    return TypeAdapter(events.StudyEvent)
