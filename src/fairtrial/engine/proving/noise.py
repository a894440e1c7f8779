"""Measures the agent's own noise before a freeze that is to choose its repetitions.

Search runs each task once, which cannot tell a real difference from a lucky run. So the baseline
and the candidate run twice more on a few search tasks: those on which they disagreed, since only
they show whether a disagreement comes back. No unseen task is touched.

The runs are journaled with the search and have a search run's key. They are paid for once, however
often this is called, and they change nothing that search decided.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from fairtrial.core.budget import Amount, exact
from fairtrial.core.outcome import Run
from fairtrial.engine.held_out import unseen_units
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.phase import Drive, SpendingCaps
from fairtrial.engine.progress import Progress
from fairtrial.engine.prospects import (
    ENOUGH_CHANCE,
    NOISE_REPETITIONS,
    Prospects,
    search_sample,
    unit_sizes,
)
from fairtrial.engine.proving.freezing import affordable_units
from fairtrial.engine.proving.nomination import Nomination
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.engine.watchdog import Watchdog
from fairtrial.execution.runner import Job
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.prospects.candidate import ENOUGH_TASKS
from fairtrial.proof.prospects.sample import Sample
from fairtrial.store.history import SearchLog, recorded_runs

_MOST_TASKS = 20
# Fewer than stall a study. The measurement then just ends, and the proof reports the fault.
_MOST_FAILURES_IN_A_ROW = 6


def with_noise_measured(
    setup: Setup, recorder: Recorder, nomination: Nomination, drive: Drive
) -> Nomination:
    """The nomination with the runs that measure noise, if repetitions could be worth them."""
    if not setup.auto_repetitions or nomination.search is None:
        return nomination
    log = recorder.history.searches[nomination.search.course]
    baseline, candidate = nomination.baseline, nomination.candidates[0]
    sample = search_sample(setup, recorder.store, log, candidate.id, repeated=())
    if sample.tasks < ENOUGH_TASKS:
        return nomination
    jobs = _jobs(setup, log, nomination, _tasks_to_repeat(setup, sample))

    units = unseen_units(setup, recorder.store, searched=())
    sizing = ProofSizing.of(setup, units)
    affordable = affordable_units(setup, nomination, sizing, recorder.seconds)
    affordable -= len(jobs) / 2 / sizing.runs_per_unit
    if not sizing.has_enough_units or affordable < 2 * sizing.units * len(nomination.candidates):
        return nomination
    prospects = Prospects(setup, sizing.method, unit_sizes(units), sample, (baseline, candidate))
    if prospects.simulated(1).chance(sizing.units) >= ENOUGH_CHANCE:
        return nomination

    phase = _NoisePhase(setup, recorder, log, nomination, jobs)
    drive(phase)
    if phase.decided:
        recorder.forget(phase.failures)  # so that no search takes them for a config's own
    return replace(
        nomination, used=nomination.used + phase.ledger.total, repeated=frozenset(phase.told)
    )


def _tasks_to_repeat(setup: Setup, sample: Sample) -> list[str]:
    """Those on which a claimed score differed, with others up to enough to measure a metric."""
    differences = [
        abs(scores[:, 1] - scores[:, 0]) > 0
        for scores in map(sample.scores, (QUALITY, *setup.goal.margins))
    ]
    differing, others = [], []
    for pair, *differs in zip(sample.pairs, *differences, strict=True):
        if any(differs):
            differing.append(pair.baseline.task)
        else:
            others.append(pair.baseline.task)
    return differing[:_MOST_TASKS] + others[: max(ENOUGH_TASKS - len(differing), 0)]


def _jobs(setup: Setup, log: SearchLog, nomination: Nomination, task_ids: list[str]) -> list[Job]:
    tasks = {task.id: task for task in setup.tasks.search}
    candidate = nomination.candidates[0]
    config = setup.space.load(candidate.config)
    arms = (
        (nomination.baseline.id, setup.space.baseline, setup.baseline_limits),
        (candidate.id, config, setup.limits_of(config)),
    )
    return [
        Job(
            key=log.begun.subject.run_key("search", config_id, task_id, repetition),
            config_id=config_id,
            config=arm_config,
            task=tasks[task_id],
            repetition=repetition,
            limits=limits,
        )
        for repetition, task_id in product(NOISE_REPETITIONS, task_ids)
        for config_id, arm_config, limits in arms
    ]


class _NoisePhase:
    """Asks for a fixed list of jobs. `told` has the keys of those that count."""

    speculative_cap = Amount()
    background = None

    def __init__(
        self,
        setup: Setup,
        recorder: Recorder,
        log: SearchLog,
        nomination: Nomination,
        jobs: list[Job],
    ) -> None:
        budget = setup.require_budget()
        self.id = log.begun.course
        self.asked = [job.key for job in jobs]
        self.caps = SpendingCaps(
            logical=budget.amount - nomination.used,
            real=budget.amount,
            seconds=budget.seconds or math.inf,
        )
        self.ledger = Ledger()
        for arm in (nomination.baseline, nomination.candidates[0]):
            self.ledger.expect(arm.id, exact(arm.bill.largest))
        self.watchdog = Watchdog(setup.real_failures)
        self.journaled = recorded_runs(
            recorder.store, [(key, log.results[key]) for key in self.asked if key in log.results]
        )
        self.told: list[str] = []
        self.failures: list[Run] = []  # since the last run that worked
        self._history = recorder.history
        self._unasked = jobs

    @property
    def decided(self) -> bool:
        return len(self.failures) >= _MOST_FAILURES_IN_A_ROW

    def ask(self) -> list[Job]:
        jobs, self._unasked = self._unasked, []
        return jobs

    def tell(self, job: Job, run: Run) -> None:
        self.ledger.charge(job.config_id, run)
        self.told.append(job.key)
        if run.status in ("completed", "stopped"):
            self.failures = []
        else:
            self.failures.append(run)

    def likely_jobs(self, untold: Mapping[str, Run]) -> Iterator[Job]:
        """It asks for all of its jobs at once."""
        return iter(())

    def progress(self) -> Progress:
        return Progress(stage="search", spent=self._history.spent, fraction=1)
