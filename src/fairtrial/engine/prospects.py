"""Sets up simulated proofs for a study, and chooses the repetitions that its budget is worth.

All that goes in comes from the options and from runs on tasks that are already spent. So a choice
that is made here cannot favor the results of the proof that follows it.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

from fairtrial.core.draws import generator
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import Run
from fairtrial.core.records.proposal import MOST_RUNS, Slot
from fairtrial.core.records.terms import Terms
from fairtrial.engine.held_out import TasksByUnit
from fairtrial.engine.proving.gathering import observed
from fairtrial.engine.proving.nomination import Nominee, claim_bounds
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import MOST_AUTO_REPETITIONS
from fairtrial.proof.methods.seam import Method
from fairtrial.proof.overruns import largest_overruns
from fairtrial.proof.prospects.candidate import ENOUGH_TASKS, SupposedCandidate, suppose
from fairtrial.proof.prospects.sample import RunPair, Sample
from fairtrial.proof.prospects.simulation import SimulatedProofs
from fairtrial.proof.prospects.strict import strict_thresholds
from fairtrial.store import Store, events
from fairtrial.store.history import SearchLog, recorded_runs

NOISE_REPETITIONS = (1, 2)  # of search tasks, which are made only to measure the agent's noise
ENOUGH_CHANCE = 0.9  # beyond which "auto" buys no more repetitions
_REPETITION_OPTIONS = (1, 2, 3, 4, 6, 8, MOST_AUTO_REPETITIONS)
_NEGLIGIBLE_CHANCE = 0.04
_LEAST_PASS_CHANCE = 0.1  # below which repetitions aim at a safe share instead
_MOST_PAIRS_READ = 2000


class Prospects:
    """The prospects of one candidate's proof, on units with these numbers of tasks.

    `arms` has the baseline and the candidate, if one is known. Without `sample`, or without runs in
    `baseline_metrics`, the usual suppositions take their place. `observed` replaces them all.
    """

    def __init__(
        self,
        setup: Setup,
        method: Method,
        unit_sizes: Sequence[int],
        sample: Sample,
        arms: tuple[Nominee, Nominee] | None = None,
        *,
        baseline_metrics: Mapping[str, Sequence[float]] = {},
        observed: SupposedCandidate | None = None,
    ) -> None:
        self.sample = sample
        self._setup = setup
        self._method = method
        self._unit_sizes = unit_sizes
        self._arms = arms
        self._observed = observed
        self._baseline_metrics = baseline_metrics
        self._simulations: dict[tuple[int, float | None], SimulatedProofs] = {}

    @cached_property
    def candidate(self) -> SupposedCandidate:
        if self._observed is not None:
            return self._observed
        setup = self._setup
        candidate = suppose(
            setup.goal,
            self.sample,
            generator(setup.stream, "candidate"),
            baseline_metrics=self._baseline_metrics,
            flawless=setup.thresholds.strict,
        )
        if not setup.thresholds.strict:
            return candidate
        contents = {task.id: task.content for task in setup.tasks.search}
        confidence = max(0.95, 1 - setup.goal.alpha)
        thresholds = strict_thresholds(
            setup.thresholds, self.sample, contents, confidence=confidence
        )
        return replace(candidate, thresholds=list(thresholds))

    def simulated(self, repetitions: int, *, noise: float | None = None) -> SimulatedProofs:
        """Proofs with that many repetitions. `noise` replaces the sample's share of noise."""
        if (repetitions, noise) not in self._simulations:
            setup = self._setup
            fewest_units = setup.thresholds.min_tasks
            if setup.thresholds.strict:
                pairs_per_unit = repetitions * self._tasks_per_unit
                fewest_units = max(
                    fewest_units, math.ceil(setup.thresholds.min_pairs / pairs_per_unit)
                )
            self._simulations[repetitions, noise] = SimulatedProofs(
                self._method,
                self._terms,
                self.candidate if noise is None else self.candidate.with_noise(noise),
                setup.stream,
                repetitions=repetitions,
                unit_sizes=self._unit_sizes,
                fewest_units=fewest_units,
            )
        return self._simulations[repetitions, noise]

    def best_repetitions(self, affordable: float) -> int:
        """The fewest that give nearly the best chance, if `affordable` units could be run once.

        A new task always shows more than a repetition, so every unit must still be paid for.
        """
        units = len(self._unit_sizes)
        runs_per_repetition = 3 * sum(self._unit_sizes)  # with a shadow arm
        options = [
            count
            for count in _REPETITION_OPTIONS
            if count * units <= affordable and count * runs_per_repetition <= MOST_RUNS
        ]
        if len(options) < 2 or self.simulated(1).chance(units) >= ENOUGH_CHANCE:
            return 1
        aims_at_pass = self.simulated(options[-1]).chance(units) >= _LEAST_PASS_CHANCE

        def chance(count: int) -> float:
            proofs = self.simulated(count)
            return proofs.chance(units) if aims_at_pass else proofs.share_chance(units)

        wanted = min(chance(options[-1]) - _NEGLIGIBLE_CHANCE, ENOUGH_CHANCE)
        return next(count for count in options if chance(count) >= wanted)

    @property
    def _tasks_per_unit(self) -> float:
        return sum(self._unit_sizes) / len(self._unit_sizes) if self._unit_sizes else 1

    @cached_property
    def _terms(self) -> Terms:
        """The goal, with the caps that a freeze would set."""
        goal = self._setup.goal
        baseline, candidate = self._nominees()
        bounds = claim_bounds(goal, self._method, baseline, candidate)
        baseline_bound, candidate_bound = bounds.get(goal.metric or "", (None, None))
        return Terms(
            goal=goal,
            baseline_bound=baseline_bound,
            candidate_bound=candidate_bound,
            baseline_enforced=baseline.bill.holds,
            candidate_enforced=candidate.bill.holds,
            guard_bounds=bounds,
            largest_overruns=self._largest_overruns(),
            planned=1,  # each simulation has its own
            grouped=self._setup.group_by is not None,
        )

    def _largest_overruns(self) -> dict[str, float]:
        metrics = self.candidate.metrics
        changes = {}
        for name in metrics:
            baseline, candidate = self.sample.metrics(name).T
            changes[name] = self.sample.task_means(candidate - baseline).values()
        supposed = {name: column.largest_overrun for name, column in metrics.items()}
        return supposed | largest_overruns(changes)

    def _nominees(self) -> tuple[Nominee, Nominee]:
        """The two arms, each with its largest runs, which are supposed where none was seen."""
        setup, metrics = self._setup, self.candidate.metrics
        if self._arms and all(column.is_measured for column in metrics.values()):
            return self._arms
        limit = None
        # A loose limit costs power, but it has no scale until the baseline has run.
        if isinstance(setup.limits, Limits) and self._baseline_metrics.get(setup.goal.metric or ""):
            limit = setup.limits.enforced(setup.goal.metric or "")

        def supposed(arm: int, limit: float | None) -> Nominee:
            largest = {name: float(column.largest[arm]) for name, column in metrics.items()}
            return Nominee("", {}, events.Bill(mean=0, largest=0, limit=limit), largest)

        return supposed(0, None), supposed(1, limit)


def repetitions_for(setup: Setup, first: Prospects, affordable: float, candidates: int) -> int:
    """The proof's repetitions. `affordable` counts units on which one candidate is tested once."""
    if not setup.auto_repetitions:
        return setup.repetitions
    # Later candidates on a shortlist must be paid for too, and may need baseline runs of their own.
    return first.best_repetitions(affordable / candidates)


def unit_sizes(units: TasksByUnit) -> list[int]:
    return sorted(len(tasks) for tasks in units.values())


def search_sample(
    setup: Setup,
    store: Store,
    log: SearchLog | None,
    candidate: str,
    repeated: Container[str] | None = None,
) -> Sample:
    """The runs that the baseline and a candidate both have in a search that has stopped.

    Only runs that search was told count, so that the worker count changes nothing. Of those that
    were made to measure noise, `repeated` has the keys that count; by default all do.
    """
    if log is None or log.stopped is None:
        return Sample()
    begun, stopped = log.begun, log.stopped
    told = {arm.id: arm.tasks for arm in (*stopped.leaders, stopped.best) if arm is not None}
    regular = begun.problem.repetitions
    most_tasks = max(_MOST_PAIRS_READ // regular, ENOUGH_TASKS)
    tasks = min(told.get(candidate, 0), stopped.baseline.tasks, most_tasks)
    repetitions = range(regular) if regular > 1 else (0, *NOISE_REPETITIONS)

    pair_keys = []
    for task, repetition in product(range(tasks), repetitions):
        keys = [begun.run_key(arm, task, repetition) for arm in (stopped.baseline.id, candidate)]
        counts = repetition < regular or repeated is None or all(key in repeated for key in keys)
        if counts and all(key in log.results for key in keys):
            pair_keys.append(keys)
    runs = recorded_runs(store, [(key, log.results[key]) for keys in pair_keys for key in keys])
    pairs = [_pair(runs[first], runs[second]) for first, second in pair_keys]
    # A fault that began after search would look like noise.
    pairs = [
        pair
        for pair in pairs
        if pair.baseline.repetition < regular or all(run.status != "crashed" for run in pair)
    ]
    return Sample(pairs, regular, _groups(setup, pairs))


def _pair(baseline: Run, candidate: Run) -> RunPair:
    slot = Slot(baseline.task, baseline.repetition, "", "baseline")
    return RunPair(
        observed(baseline, slot, split="search"),
        observed(candidate, slot._replace(condition="candidate"), split="search"),
    )


def _groups(setup: Setup, pairs: Iterable[RunPair]) -> dict[str, str]:
    if setup.group_by is None:
        return {}
    sampled = {pair.baseline.task for pair in pairs}
    return {task.id: task.unit for task in setup.tasks.search if task.id in sampled}
