"""Checks a study's record from end to end, without its code, and exports it as one file."""

import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from fairtrial.audit.replaying import Differs, SearchReplay, check_assessment
from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.goal import Verdict
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.engine.freezing import bounds_of
from fairtrial.engine.gathering import stored_evidence
from fairtrial.search.policies import default_policy
from fairtrial.store import ROLLOUT, Journal, Store, StoredResult, events
from fairtrial.store.history import History, read_events, recorded_runs


class Verification(Record):
    """What was checked, and the first thing that differs, if anything does."""

    study: str
    difference: str | None = None
    entries: int = 0
    head: str = ""  # the last entry's address, which covers the whole journal
    results: int = 0
    rounds_derived: int = 0
    not_derived: tuple[str, ...] = ()  # why other rounds could not be
    verdict: Verdict | None = None

    @property
    def ok(self) -> bool:
        return self.difference is None


def verify(store: Store, study: str) -> Verification:
    journal, audit = Journal(store, study), _Audit(store)
    results, difference = 0, None
    try:
        for entry, event in read_events(journal):
            try:
                audit.take(event)
            except (Differs, KeyError, IndexError) as error:
                why = error if isinstance(error, Differs) else "it does not fit the entries before"
                raise Differs(f"Entry {entry.number} ({event.kind}): {why}.") from None
        list(Journal(store, study + ROLLOUT).read())
        if store.sealed_head(study) not in (None, journal.head):
            raise Differs("The journal does not end where it did when it was exported.")
        for log in audit.history.searches.values():
            if log.stopped is None:
                SearchReplay(log, audit.runs)
        for result in store.results():
            if result.value() is None:
                raise Differs(f"The result {result.address[:12]} does not match its address.")
            results += 1
    except (Differs, StoreError) as error:
        difference = str(error)
    if not journal.head:
        raise InputError(f"The store {store} has no study named {study!r}. Run the study first.")
    concluded = audit.history.concluded
    versions = [each for log in audit.history.searches.values() for each in log.decided_by]
    others = {_named(each) for each in versions if each != default_policy().versions}
    return Verification(
        study=study,
        difference=difference,
        entries=journal.length,
        head=journal.head,
        results=results,
        rounds_derived=0 if difference else versions.count(default_policy().versions),
        not_derived=tuple(
            f"Some rounds were decided by {each}, "
            f"and {_named(default_policy().versions)} is installed."
            for each in sorted(others)
        ),
        verdict=concluded.verdict if concluded and not difference else None,
    )


def export(store: Store, study: str, file: Path) -> None:
    """Write the study's journal, runs and steps to `file`, which is a store of its own."""
    if file.exists() or not file.absolute().parent.is_dir():
        raise InputError(f"{file} exists already, or its folder does not. Name a new file.")
    journal = Journal(store, study)
    every = [event for _, event in read_events(journal)]
    evidence = [e.evidence for e in every if isinstance(e, events.Concluded) and e.evidence]
    if not journal.head:
        raise InputError(f"The store {store} has no study named {study!r}. Run the study first.")
    with tempfile.TemporaryDirectory() as folder, Store(folder) as copy:
        for event in (each for each in every if isinstance(each, events.Worked)):
            runs = recorded_runs(store, event.results).values()
            steps = store.find(step.key for run in runs for step in (*run.steps, *run.scorer_steps))
            code = store.find(value["origin"]["implementation"] for _, value in steps.values())
            found = [StoredResult.of(value) for _, value in (*steps.values(), *code.values())]
            copy.write(results=[*store.stored(address for _, address in event.results), *found])
        copy.write(
            [*islice(store.rows(study), journal.length), *store.rows(study + ROLLOUT)],
            [*store.stored(evidence)],
            store.looks(),
        )
        copy.seal(study, journal.head, file)


class _Audit:
    """Folds the journal, checking each conclusion against what came before it."""

    def __init__(self, store: Store) -> None:
        self.history = History()
        self.runs: dict[str, Run] = {}
        self._store = store
        self._seen: set[str] = set()

    def take(self, event: events.StudyEvent) -> None:
        if isinstance(event, events.Worked):
            self.runs |= recorded_runs(self._store, event.results)
        self.history.apply(event)
        match event:
            case events.RoundDecided():
                tasks = self.history.searches[event.course].begun.tasks
                for _, start, stop in event.round.legs:
                    self._seen.update(tasks[start:stop])
            case events.SearchStopped():
                SearchReplay(self.history.searches[event.course], self.runs).check(event)
            case events.Frozen():
                self._check_proposal(event)
            case events.Drawn():
                log = self.history.proofs[event.course]
                if log.units[len(log.drawn) - 1] != (event.unit, event.tasks):
                    raise Differs("a held-out task was drawn out of the protocol's order")
                if len(log.drawn) > len(log.frozen.proposal.protocol.held_out):
                    self._check_unseen(event.tasks)
                self._seen.update(event.tasks)
            case events.Concluded():
                found = event.assessment
                if event.verdict != (found.verdict if found else "inconclusive"):
                    raise Differs(f"the verdict {event.verdict!r} is not that of its assessment")
                if found is not None:
                    evidence = stored_evidence(self._store, event.evidence or "")
                    log = self.history.proofs[event.course or ""]
                    check_assessment(log, self.runs, evidence, found)

    def _check_unseen(self, tasks: Iterable[str]) -> None:
        if not self._seen.isdisjoint(tasks):
            raise Differs("a held-out task had been searched or revealed before")

    def _check_proposal(self, event: events.Frozen) -> None:
        proposal, search = event.proposal, self.history.searches[event.search]
        if proposal.address != event.course:
            raise Differs("the proposal does not match its address")
        found = search.stopped
        if found is None or found.best is None or found.decisions != event.decisions:
            raise Differs("the proposal does not follow from a finished search")
        leaders = {each.id: each for each in (*found.leaders, found.best)}
        ids = {each.id for each in proposal.candidates}
        if proposal.baseline.id != found.baseline.id or not {found.best.id} <= ids <= {*leaders}:
            raise Differs("the proposal is not of the baseline and search's pick")
        if proposal.goal != search.begun.problem.goal:
            raise Differs("the proposal's goal is not that of the search")
        if any(
            c.bounds != bounds_of(proposal.goal, found, leaders[c.id]) for c in proposal.candidates
        ):
            raise Differs("the proposal's bounds do not follow from its limits and search runs")
        self._check_unseen(task for unit in proposal.protocol.held_out for task in unit.tasks)


def _named(versions: dict[str, str]) -> str:
    return " with ".join(
        f"{name} {version}" for name, version in sorted(versions.items(), reverse=True)
    )
