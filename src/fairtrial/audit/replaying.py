"""Derives a search's decisions and a proof's finding again, from the record alone."""

from collections.abc import Mapping

from fairtrial.core.outcome import Run
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.offers import Offer
from fairtrial.core.records.search import Round
from fairtrial.engine.gathering import observed
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.proving import run_scope
from fairtrial.proof.assessment import assess
from fairtrial.proof.methods import default_method
from fairtrial.search.policies import default_policy
from fairtrial.search.search import Search
from fairtrial.search.trials import ExpertRequest
from fairtrial.store import events
from fairtrial.store.history import ProofLog, SearchLog


class Differs(Exception):
    """The record does not follow from what it rests on."""


class SearchReplay:
    """Plays a search's rounds, deciding each again if the policy that made it is installed."""

    def __init__(self, log: SearchLog, runs: Mapping[str, Run]) -> None:
        self._log, self._runs = log, runs
        self.search, self.ledger = (
            Search(log.begun.problem, default_policy(), default_method()),
            Ledger(),
        )
        for number, (decided, versions) in enumerate(zip(log.rounds, log.decided_by, strict=True)):
            self._tell(decided.told)
            if decided.offer is not None:
                self.ledger.consulted(decided.offer)
            if versions != default_policy().versions:
                self.search.apply(decided)
            elif not _same_round(self._decide(decided), decided):
                raise Differs(f"round {number + 1} of the search is not what its outcomes lead to")

    def check(self, stopped: events.SearchStopped) -> None:
        self._tell(stopped.told)
        if stopped.decisions != self.search.state.decisions:
            raise Differs("the address of the decisions is not that of the rounds")
        if stopped.charged_usd != float(self.ledger.total.usd):
            raise Differs("search's ledger is not the sum of its runs")
        lanes = self.search.policy.race.by_id
        for each in filter(None, (stopped.baseline, stopped.best)):
            lane = lanes.get(each.id)
            if lane is None or (lane.config, lane.largest) != (each.config, each.largest):
                raise Differs(f"the config {each.id[:12]} or its largest run is not the race's")
        if self._log.versions == default_policy().versions:
            best = self.search.policy.best(stopped.outlook)
            if (best and best.id) != (stopped.best and stopped.best.id):
                raise Differs("search's pick is not what its outcomes lead to")

    def _decide(self, decided: Round) -> Round | None:
        def recorded(_: ExpertRequest) -> Offer:
            if decided.offer is None:
                raise Differs("a round did not hear the experts where the policy does")
            return decided.offer

        derived = self.search.ask(decided.outlook)
        if isinstance(derived, ExpertRequest):
            derived = self.search.answer(recorded(derived))
        if derived:
            self.search.apply(derived)
        return derived

    def _tell(self, told: int) -> None:
        begun = self._log.begun
        while self.search.state.told < told:
            if not self.search.state.pending:
                raise Differs("a round was decided from runs that were never asked for")
            config, task, repetition = self.search.state.pending[0]
            run = _run(self._runs, begun.subject, "search", config, begun.tasks[task], repetition)
            self.search.tell(self.ledger.charge(config, run))


def check_assessment(
    log: ProofLog, runs: Mapping[str, Run], evidence: Evidence, recorded: Assessment
) -> None:
    """That the evidence is made of the journal's runs, and leads to the recorded assessment."""
    frozen = log.frozen
    for candidate, part in zip(frozen.proposal.candidates, evidence.parts, strict=False):
        for each in (each for each in part.observations if each.split == "held_out"):
            scope = run_scope(frozen, candidate, each.condition)
            run = _run(runs, frozen.subject, scope, each.config, each.task, each.repetition)
            if each != observed(run, each.slot, late=log.was_missing(run)):
                raise Differs(f"the evidence on task {each.task[:12]} is not what its run gave")
    if [*evidence.added] != log.units[len(frozen.proposal.protocol.held_out) :]:
        raise Differs("the evidence does not have the tasks that were drawn")
    derived = assess(frozen.proposal, evidence, now=recorded.assessed_at)
    ours, theirs = _figures(derived), _figures(recorded)
    for name, value in ours.items():
        if not _close(value, theirs.get(name)):
            raise Differs(f"the proof's {name} is {theirs.get(name)}, but its runs give {value}")


def _figures(found: Assessment) -> dict[str, object]:
    """All but the wording, and the bootstrap, whose draws belong to a version of NumPy."""
    bets = found.finding.model_dump(exclude={"reasons", "units_needed"}) if found.finding else {}
    return bets | found.model_dump(exclude={"reasons", "finding", "diagnostics"})


def _run(
    runs: Mapping[str, Run],
    subject: events.Subject,
    scope: str,
    config: str,
    task: str,
    repetition: int,
) -> Run:
    run = runs.get(subject.run_key(scope, config, task, repetition))
    if run is None or (run.config, run.task, run.repetition) != (config, task, repetition):
        raise Differs(f"the run of config {config[:12]} on task {task[:12]} is not in the record")
    return run


def _same_round(derived: Round | None, recorded: Round) -> bool:
    return derived is not None and _close(derived.to_json(), recorded.to_json())


def _close(a: object, b: object) -> bool:
    """Equal, but for the last digits, in which processors differ."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b) <= 1e-7 + 1e-6 * max(abs(a), abs(b))
    return a == b
