"""Derives a search's decisions and a proof's finding again, from the record alone.

The record names the policy and the method that decided it, and those names select the code here.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product, tee
from typing import Any

from fairtrial.audit.run_index import RunIndex
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Evidence, Observation
from fairtrial.core.records.proposal import Candidate
from fairtrial.core.records.search import Estimate, Round
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.proving.gathering import observed
from fairtrial.engine.unlabelled.pairs import pairs_among
from fairtrial.proof.assessment import assess
from fairtrial.proof.methods import method_named
from fairtrial.search.policies import POLICIES
from fairtrial.search.search import Search
from fairtrial.search.state import SearchState
from fairtrial.search.trials import ExpertRequest, Trial
from fairtrial.store import events
from fairtrial.store.history import ProofLog, SearchLog


class Differs(Exception):
    """The record does not follow from what it rests on."""


def is_installed(versions: dict[str, str]) -> bool:
    """Whether this policy is installed, with the same version of each library that it uses."""
    policy = POLICIES.get(versions.get("policy", ""))
    return policy is not None and policy.versions == versions


class SearchReplay:
    """Plays a search's rounds against its runs.

    A round is decided again if the policy that decided it is installed. The order of the runs, the
    address of the decisions, the ledger and the largest runs are checked either way.
    """

    def __init__(self, log: SearchLog, runs: RunIndex) -> None:
        problem = log.begun.problem
        self._log = log
        self._runs = runs
        self._ledger = Ledger()
        self._search: Search | None = None
        self._state = SearchState(problem)
        if log.policy in POLICIES:
            self._search = Search(problem, POLICIES[log.policy], method_named(problem.method))
            self._state = self._search.state

    def play_rounds(self) -> None:
        rounds = zip(self._log.rounds, self._log.decided_by, strict=True)
        for number, (recorded, versions) in enumerate(rounds, 1):
            self._tell_up_to(recorded.told)
            if recorded.offer is not None:
                self._ledger.charge_experts(recorded.offer)
            if self._search is None:
                self._state.add_round(recorded)
                continue
            if is_installed(versions) and not _decides_the_same(self._search, recorded):
                raise Differs(f"round {number} of the search is not what its outcomes lead to")
            self._search.apply(recorded)

    def check_end(self, stopped: events.SearchStopped) -> None:
        """Check how the search is said to have ended, once its rounds have been played."""
        self._tell_up_to(stopped.told)
        if stopped.decisions != self._state.decisions:
            raise Differs("the address of the decisions is not that of the rounds")
        if stopped.charged_usd != float(self._ledger.total.usd):
            raise Differs("search's ledger is not the sum of its runs")
        configs = self._log.configs
        for estimate in filter(None, (stopped.baseline, stopped.best, *stopped.leaders)):
            if configs.get(estimate.id) != estimate.config or not self._has_its_largest(estimate):
                raise Differs(
                    f"the config {estimate.id[:12]} or its largest run is not the search's"
                )
        if self._search is not None and is_installed(self._log.versions):
            derived = self._search.policy.best(stopped.outlook)
            if _id_and_tasks(derived) != _id_and_tasks(stopped.best):
                raise Differs("search's pick is not what its outcomes lead to")

    def _has_its_largest(self, estimate: Estimate) -> bool:
        """Whether it has the true largest run of each claimed metric, which sets the bounds."""
        problem = self._log.begun.problem
        told = self._state.runs_told[estimate.id] // problem.repetitions
        for decided in self._log.rounds:
            # It must cover every batch that has ended, or it could leave a dear run out.
            for config, _, stop in decided.legs:
                if config == estimate.id and estimate.tasks < stop <= told:
                    return False
        trials = product(range(estimate.tasks), range(problem.repetitions))
        largest = dict.fromkeys(problem.goal.metrics, 0.0)
        for run in self._runs_of(Trial(estimate.id, *trial) for trial in trials):
            if run.quality is not None:
                for metric in largest:
                    largest[metric] = max(largest[metric], run.metrics.get(metric, 0.0))
        return all(estimate.largest.get(metric, 0.0) == largest[metric] for metric in largest)

    def _tell_up_to(self, told: int) -> None:
        trials = list(islice(self._state.pending, max(told - self._state.told, 0)))
        for run in self._runs_of(trials):
            result = self._ledger.charge(run.config, run)
            if self._search is None:
                self._state.answer_oldest()
            else:
                self._search.tell(result)
        if self._state.told < told:
            raise Differs("a round was decided from runs that were never asked for")

    def _runs_of(self, trials: Iterable[Trial]) -> Iterator[Run]:
        begun = self._log.begun
        trials, ahead = tee(trials)
        keys = (begun.run_key(trial.config, trial.task, trial.repetition) for trial in ahead)
        for trial, run in zip(trials, self._runs.each(keys), strict=True):
            yield _as_expected(run, trial.config, begun.tasks[trial.task], trial.repetition)


def check_assessment(
    log: ProofLog, runs: RunIndex, evidence: Evidence, recorded: Assessment
) -> None:
    """Check that the evidence is made of the journal's runs, and leads to the recorded verdict."""
    frozen = log.frozen
    for candidate, part in zip(frozen.proposal.candidates, evidence.parts, strict=False):
        held_out = [run for run in part.observations if run.split == "held_out"]
        expected: Iterable[Observation] = _observed_again(log, runs, candidate, held_out)
        if frozen.proposal.protocol.unlabelled is not None:
            expected = _with_labels(log, runs, list(expected), held_out)
        for observation, derived_run in zip(held_out, expected, strict=True):
            if observation != derived_run:
                task = observation.task
                raise Differs(f"the evidence on task {task[:12]} is not what its run gave")
    if list(evidence.added) != log.added_units:
        raise Differs("the evidence does not have the tasks that were drawn")
    derived = assess(frozen.proposal, evidence, now=recorded.assessed_at)
    recorded_figures = _figures(recorded)
    derived_finding = _as_far_as_recorded(derived.finding, recorded.finding)
    for name, value in _figures(derived.model_copy(update={"finding": derived_finding})).items():
        recorded_value = recorded_figures.get(name)
        if not _close(value, recorded_value):
            raise Differs(f"the proof's {name} is {recorded_value}, but its runs give {value}")


def _observed_again(
    log: ProofLog, runs: RunIndex, candidate: Candidate, recorded: list[Observation]
) -> Iterator[Observation]:
    """What each recorded observation should be, going by the journal's run in its slot."""
    keys = (
        log.frozen.run_key(
            candidate, observation.condition, observation.task, observation.repetition
        )
        for observation in recorded
    )
    for observation, found in zip(recorded, runs.each(keys), strict=True):
        run = _as_expected(found, observation.config, observation.task, observation.repetition)
        # The store has no tasks, so their slices can only be taken from the evidence.
        yield observed(run, observation.slot, late=log.was_missing(run), slices=observation.slices)


def _with_labels(
    log: ProofLog, runs: Mapping[str, Run], derived: list[Observation], recorded: list[Observation]
) -> list[Observation]:
    """`derived` with the journal's labels. What `same` said can only be taken from the evidence."""
    plan = log.frozen.proposal.protocol.unlabelled
    joined = {run.task for run in recorded if run.pair == "tie"} if plan and plan.same else set()
    compared = {
        run.slot: run
        for pair in pairs_among(log, derived)
        for run in pair.compared(is_tie=pair.is_equal or pair.task in joined, runs=runs)
    }
    return [compared[run.slot] for run in derived]


def _decides_the_same(search: Search, recorded: Round) -> bool:
    derived = search.ask(recorded.outlook)
    if isinstance(derived, ExpertRequest):
        if recorded.offer is None:
            raise Differs("a round did not hear the experts where the policy does")
        derived = search.answer(recorded.offer)
    return derived is not None and _close(derived.to_json(), recorded.to_json())


def _id_and_tasks(estimate: Estimate | None) -> tuple[str, int] | None:
    return None if estimate is None else (estimate.id, estimate.tasks)


def _as_far_as_recorded(derived: Any, recorded: Any) -> Any:
    """`derived`, without the figures that the release which wrote `recorded` did not yet have."""
    if isinstance(derived, Record) and isinstance(recorded, Record):
        fields = dict(recorded)
        for name in recorded.model_fields_set:
            fields[name] = _as_far_as_recorded(getattr(derived, name), fields[name])
        return derived.model_copy(update=fields)
    if isinstance(derived, dict) and isinstance(recorded, dict):
        return {key: _as_far_as_recorded(item, recorded.get(key)) for key, item in derived.items()}
    if isinstance(derived, tuple) and isinstance(recorded, tuple) and len(derived) == len(recorded):
        return tuple(map(_as_far_as_recorded, derived, recorded))
    return derived


def _figures(assessment: Assessment) -> dict[str, object]:
    """All but the wording, and the bootstrap, whose draws belong to a version of NumPy."""
    figures = {}
    if assessment.finding is not None:
        figures = assessment.finding.model_dump(exclude={"reasons", "units_needed"})
    return figures | assessment.model_dump(exclude={"reasons", "finding", "diagnostics"})


def _as_expected(run: Run | None, config: str, task: str, repetition: int) -> Run:
    if run is None or (run.config, run.task, run.repetition) != (config, task, repetition):
        raise Differs(f"the run of config {config[:12]} on task {task[:12]} is not in the record")
    return run


def _close(first: object, second: object) -> bool:
    """Whether two JSON values are equal but for the last digits, in which processors differ."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            _close(first[key], second[key]) for key in first
        )
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second) <= 1e-7 + 1e-6 * max(abs(first), abs(second))
    return first == second
