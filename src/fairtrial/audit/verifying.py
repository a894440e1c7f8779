"""Checks a study's record from end to end, without the study's code.

The hash chain and the addresses catch damage and plain edits. An edit whose hashes were made anew
is caught by what no longer follows: the journal is folded event by event, and each decision is
derived again from what came before it. Invented runs that are consistent throughout are not caught.

Entries and results are read a few at a time, and `run_index` finds a run again when a decision
needs it. Only the rounds, the ids of the tasks and one proof's evidence are in memory at once.
"""

from collections.abc import Iterable

from fairtrial.audit.checks import check_suite_verdict
from fairtrial.audit.replaying import Differs, SearchReplay, check_assessment, is_installed
from fairtrial.audit.run_index import IndexedHistory, indexed_history
from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.goal import Verdict
from fairtrial.core.record import Record
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.proving.nomination import Nominee, claim_bounds
from fairtrial.proof.methods import method_named
from fairtrial.search.policies import POLICIES, default_policy
from fairtrial.store import CHECK, ROLLOUT, Journal, Store, events
from fairtrial.store.history import SearchLog, each_run, read_events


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
    checks: dict[str, Verdict] = {}  # noqa: RUF012 (of each finished check, by its id)

    @property
    def ok(self) -> bool:
        return self.difference is None


def verify(store: Store, study: str) -> Verification:
    """Check the record of the study named `study`, and every result in its store."""
    journal = Journal(store, study)
    difference = None
    check_journals = store.check_journals(study + CHECK)
    checks: dict[str, Verdict] = {}
    with indexed_history(store) as history:
        audit = _Audit(store, history)
        try:
            audit.check_journal(journal)
            checks = _verdicts_of_checks(store, check_journals)
            audit.check_results()
        except (Differs, StoreError) as error:
            difference = str(error)
    if not (journal.head or check_journals):
        raise InputError(f"The store {store} has no study named {study!r}. Run the study first.")

    decided_by = [versions for log in history.searches.values() for versions in log.decided_by]
    not_derived = {
        _why_not_derived(versions) for versions in decided_by if not is_installed(versions)
    }
    return Verification(
        study=study,
        difference=difference,
        entries=journal.length,
        head=journal.head,
        results=audit.results_checked,
        rounds_derived=0 if difference else sum(map(is_installed, decided_by)),
        not_derived=tuple(sorted(not_derived)),
        verdict=history.concluded.verdict if history.concluded and not difference else None,
        checks={} if difference else checks,
    )


def _verdicts_of_checks(store: Store, journals: Iterable[str]) -> dict[str, Verdict]:
    verdicts = {}
    for name in journals:
        try:
            with indexed_history(store) as history:
                _Audit(store, history).check_journal(Journal(store, name))
        except Differs as error:
            raise Differs(f"In the check {name.partition(CHECK)[2]}: {error}") from None
        log = history.check
        if log is not None and log.concluded is not None:
            verdicts[log.begun.course] = log.concluded.assessment.verdict
    return verdicts


class _Audit:
    """Folds the journal, checking each conclusion against what came before it."""

    def __init__(self, store: Store, history: IndexedHistory) -> None:
        self.history = history
        self.results_checked = 0
        self._store = store
        self._runs = history.runs
        self._seen_tasks: set[str] = set()

    def check_journal(self, journal: Journal) -> None:
        for entry, event in read_events(journal):
            where = f"Entry {entry.number} ({event.kind})"
            try:
                self._take(event)
            except Differs as error:
                raise Differs(f"{where}: {error}.") from None
            except (KeyError, IndexError):
                raise Differs(f"{where}: it does not fit the entries before.") from None
        list(Journal(self._store, journal.study + ROLLOUT).read())  # which checks its chain
        if self._store.sealed_head(journal.study) not in (None, journal.head):
            raise Differs("The journal does not end where it did when it was exported.")
        for log in self.history.searches.values():
            if log.stopped is None:
                SearchReplay(log, self._runs).play_rounds()

    def check_results(self) -> None:
        for result in self._store.results():
            if result.value() is None:
                raise Differs(f"The result {result.address[:12]} does not match its address.")
            self.results_checked += 1

    def _take(self, event: events.StudyEvent) -> None:
        if isinstance(event, events.Worked):
            for _ in each_run(self._store, event.results):
                pass  # reading a run checks it, whether or not a decision rests on it
        self.history.apply(event)
        match event:
            case events.RoundDecided():
                tasks = self.history.searches[event.course].begun.tasks
                for _, start, stop in event.round.legs:
                    self._seen_tasks.update(tasks[start:stop])
            case events.SearchStopped():
                replay = SearchReplay(self.history.searches[event.course], self._runs)
                replay.play_rounds()
                replay.check_end(event)
            case events.Frozen():
                self._check_frozen(event)
            case events.Drawn():
                self._check_drawn(event)
            case events.Concluded():
                self._check_concluded(event)
            case events.CheckConcluded():
                if self.history.check is None:
                    raise Differs("no check had begun")
                check_suite_verdict(self.history.check, self._runs, event)

    def _check_frozen(self, event: events.Frozen) -> None:
        proposal = event.proposal
        if proposal.address != event.course:
            raise Differs("the proposal does not match its address")
        if event.search is not None:
            _check_follows_from_search(event, self.history.searches[event.search])
        elif [candidate.id for candidate in proposal.candidates] != [event.pick]:
            raise Differs("the proposal is not of the one candidate that was named")
        elif proposal.goal.metrics and not proposal.protocol.bounding_units:
            raise Differs("the proposal's bounds follow from no runs")
        self._check_unseen(task for unit in proposal.protocol.held_out for task in unit.tasks)

    def _check_drawn(self, event: events.Drawn) -> None:
        log = self.history.proofs[event.course]
        listed = log.frozen.proposal.protocol.held_out
        position = len(log.drawn) - 1
        if position >= len(listed):
            self._check_unseen(event.tasks)
        elif listed[position] != (event.unit, event.tasks):
            raise Differs("a held-out task was drawn out of the protocol's order")
        self._seen_tasks.update(event.tasks)

    def _check_concluded(self, event: events.Concluded) -> None:
        assessment = event.assessment
        if event.verdict != (assessment.verdict if assessment else "inconclusive"):
            raise Differs(f"the verdict {event.verdict!r} is not that of its assessment")
        if assessment is not None:
            log = self.history.proofs[event.course or ""]
            method_named(log.frozen.proposal.protocol.method)  # or it cannot be checked here
            evidence = stored_evidence(self._store, event.evidence or "")
            check_assessment(log, self._runs, evidence, assessment)

    def _check_unseen(self, tasks: Iterable[str]) -> None:
        if not self._seen_tasks.isdisjoint(tasks):
            raise Differs("a held-out task had been searched or revealed before")


def _check_follows_from_search(frozen: events.Frozen, search: SearchLog) -> None:
    proposal, stopped = frozen.proposal, search.stopped
    if stopped is None or stopped.best is None or stopped.decisions != frozen.decisions:
        raise Differs("the proposal does not follow from a finished search")
    leaders = {estimate.id: estimate for estimate in (*stopped.leaders, stopped.best)}
    proposed = {candidate.id for candidate in proposal.candidates}
    has_pick = stopped.best.id in proposed and proposed <= leaders.keys()
    if proposal.baseline.id != stopped.baseline.id or not has_pick:
        raise Differs("the proposal is not of the baseline and search's pick")
    if proposal.goal != search.begun.problem.goal:
        raise Differs("the proposal's goal is not that of the search")
    method = method_named(proposal.protocol.method)
    baseline = Nominee.from_search(stopped.baseline, stopped)
    for candidate in proposal.candidates:
        nominee = Nominee.from_search(leaders[candidate.id], stopped)
        if candidate.bounds != claim_bounds(proposal.goal, method, baseline, nominee):
            raise Differs("the proposal's bounds do not follow from its limits and search runs")


def _why_not_derived(versions: dict[str, str]) -> str:
    installed = POLICIES.get(versions.get("policy", ""), default_policy()).versions
    return (
        f"Some rounds were decided by {_listed(versions)}, and {_listed(installed)} is installed."
    )


def _listed(versions: dict[str, str]) -> str:
    """As in "policy race/1 (numpy 2.4.6, scipy 1.17.1)"."""
    libraries = [
        f"{name} {version}" for name, version in sorted(versions.items()) if name != "policy"
    ]
    policy = f"policy {versions.get('policy', 'unknown')}"
    return f"{policy} ({', '.join(libraries)})" if libraries else policy
