"""Derives a search's decisions and a proof's finding again, from the record alone."""

from collections.abc import Iterator, Mapping

from fairtrial.core.outcome import Run
from fairtrial.proof import Finding, Pair, Unit, judge
from fairtrial.search.panel import Offer
from fairtrial.search.racer import VERSIONS, Search
from fairtrial.search.rounds import Request, Round
from fairtrial.study import events
from fairtrial.study.history import ProofLog, SearchLog
from fairtrial.study.ledger import Ledger
from fairtrial.study.proving import pair_of


class Differs(Exception):
    """The record does not follow from what it rests on."""


class SearchReplay:
    """Plays a search's rounds, deciding each again if the policy that made it is installed."""

    def __init__(self, log: SearchLog, runs: Mapping[str, Run]) -> None:
        self._log, self._runs = log, runs
        self.search, self.ledger = Search(log.begun.problem), Ledger()
        for number, (decided, versions) in enumerate(zip(log.rounds, log.decided_by, strict=True)):
            self._tell(decided.told)
            if decided.offer is not None:
                self.ledger.consulted(decided.offer)
            if versions != VERSIONS:
                self.search.apply(decided)
            elif not _same_round(self._decide(decided), decided):
                raise Differs(f"round {number + 1} of the search is not what its outcomes lead to")

    def check(self, stopped: events.SearchStopped) -> None:
        self._tell(stopped.told)
        if stopped.decisions != self.search.decisions:
            raise Differs("the address of the decisions is not that of the rounds")
        if stopped.charged_usd != float(self.ledger.total.usd):
            raise Differs("search's ledger is not the sum of its runs")
        lanes = self.search.race.by_id
        for each in filter(None, (stopped.baseline, stopped.best)):
            lane = lanes.get(each.id)
            if lane is None or (lane.config, lane.largest) != (each.config, each.largest):
                raise Differs(f"the config {each.id[:12]} or its largest run is not the race's")
        if self._log.versions == VERSIONS:
            best = self.search.best(stopped.outlook)
            if (best and best.id) != (stopped.best and stopped.best.id):
                raise Differs("search's pick is not what its outcomes lead to")

    def _decide(self, decided: Round) -> Round | None:
        def recorded(_: Request) -> Offer:
            if decided.offer is None:
                raise Differs("a round did not hear the experts where the policy does")
            return decided.offer

        return self.search.ask(decided.outlook, recorded)

    def _tell(self, told: int) -> None:
        begun = self._log.begun
        while self.search.told < told:
            if not self.search.pending:
                raise Differs("a round was decided from runs that were never asked for")
            config, task, repetition = self.search.pending[0]
            run = _run(self._runs, begun.subject, "search", config, begun.tasks[task], repetition)
            self.search.tell(self.ledger.charge(config, run))


def proof_units(log: ProofLog, runs: Mapping[str, Run], count: int) -> Iterator[Unit]:
    """The first `count` units of a proof, as pairs."""
    proposal = log.frozen.proposal

    def pair(task: str, repetition: int) -> Pair:
        baseline, candidate = (
            _run(runs, proposal.subject, log.frozen.course, config, task, repetition)
            for config in (proposal.baseline_id, proposal.candidate_id)
        )
        return pair_of(baseline, candidate, log)

    for drawn in log.drawn[:count]:
        yield [[pair(task, each) for each in range(proposal.repetitions)] for task in drawn.tasks]


def check_finding(log: ProofLog, runs: Mapping[str, Run], recorded: Finding) -> None:
    derived = judge(log.frozen.proposal.terms, proof_units(log, runs, recorded.units))
    ours, theirs = (
        each.model_dump(exclude={"reasons", "units_needed"}) for each in (derived, recorded)
    )
    for name, value in ours.items():
        if not _close(value, theirs[name]):
            raise Differs(f"the proof's {name} is {theirs[name]}, but its runs give {value}")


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
