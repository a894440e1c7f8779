"""The proof of one candidate as a phase: it runs held-out units until the test is decided.

A proof that goes on starts again from its first unit. Runs that the journal holds are told again
at no cost, and missing ones get another try.
"""

import copy
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice

from fairtrial.core.budget import Amount, exact
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Candidate, Proposal, Slot, Unit
from fairtrial.core.slice_fields import SliceReader, SliceValue
from fairtrial.engine.harness import HarnessCheck
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.phase import SpendingCaps
from fairtrial.engine.progress import Progress
from fairtrial.engine.proving.gathering import observed
from fairtrial.engine.proving.interim import InterimEffects
from fairtrial.engine.proving.jobs import ProofJobs, ScheduledJob, draw_units
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.searching.pilot import Pilot
from fairtrial.engine.setup import Setup
from fairtrial.engine.watchdog import CandidatePilot, Watchdog
from fairtrial.execution.runner import Job
from fairtrial.proof.live import LiveProof, LiveProofWithoutCaps
from fairtrial.search.trials import PILOT_TASKS
from fairtrial.store.history import ProofLog, recorded_runs

# A task is spent once it is drawn, so few runs are asked for ahead, whatever the workers.
_MOST_RUNS_AHEAD = 32
_RUNS_AHEAD_IN_PILOT = 10
_SPECULATIVE_RUNS_PER_WORKER = 16  # enough to outlast all but the slowest runs
_LEAST_GROWTH = 1.5  # times the units so far: the likely length of a proof that is overdue


@dataclass
class SharedRuns:
    """What the candidates on a shortlist share: one ledger, the baseline's runs, and the tasks."""

    ledger: Ledger = field(default_factory=Ledger)
    charged: dict[str, Run] = field(default_factory=dict)  # by key
    slices: dict[str, dict[str, SliceValue]] = field(default_factory=dict)  # by task


class ProofPhase:
    """`observations` has the runs of every whole unit so far."""

    background = None

    def __init__(
        self,
        setup: Setup,
        recorder: Recorder,
        log: ProofLog,
        candidate: Candidate,
        shared: SharedRuns,
    ) -> None:
        frozen, budget = log.frozen, setup.require_budget()
        self.id = frozen.course
        self.ledger = shared.ledger
        for config, bill in frozen.bills.items():
            self.ledger.expect(config, exact(bill.largest))
        self.watchdog = Watchdog(
            setup.real_failures, working=[frozen.subject.baseline, *frozen.bills]
        )
        goal = _goal_of_runs(frozen.proposal)
        self.harness = HarnessCheck(
            "proof",
            baseline=frozen.proposal.baseline.id,
            real_failures=frozen.proposal.protocol.real_failures,
            claimed_scores=goal.margins,
        )
        runs = recorded_runs(recorder.store, log.results.items())
        self.journaled = {key: run for key, run in runs.items() if run.status != "missing"}
        self.journaled.update(shared.charged)
        self.asked: list[str] = []
        self.caps = SpendingCaps(
            logical=budget.amount - Amount(exact(frozen.used_usd), frozen.used_runs),
            real=budget.amount,
            seconds=budget.seconds or math.inf,
        )
        # Runs wasted on one candidate could leave the next short of what one worker would have.
        is_last = candidate.id == frozen.proposal.candidates[-1].id
        self.speculative_cap = setup.speculative_part(budget.amount) if is_last else Amount()
        self.observations: list[Observation] = []
        self._history = recorder.history
        self._charged = shared.charged
        self._slices = shared.slices
        self._slice_reader = SliceReader(frozen.proposal.sliced_fields)
        self._lookahead = min(setup.lookahead, _MOST_RUNS_AHEAD)
        self._workers = setup.workers
        self._protocol = frozen.proposal.protocol
        self._jobs = ProofJobs(setup, log, candidate)
        self._units = draw_units(setup, recorder, log)
        self._units_asked = 0
        self._jobs_of_units: dict[str, list[ScheduledJob]] = {}  # of those not yet asked for
        self._interim = InterimEffects(frozen.proposal.goal)
        self._pending: deque[ScheduledJob] = deque()
        self._unit_runs: dict[Slot, Observation] = {}  # of the oldest unit that is not whole
        live = LiveProofWithoutCaps if frozen.proposal.protocol.bounding_units else LiveProof
        self._proof = live(frozen.proposal, candidate, production_retries=setup.production_retries)
        self._pilot: Pilot | None = None  # until the baseline has shown that the study works
        self._candidate_pilot: CandidatePilot | None = None
        if frozen.search is None:
            self._candidate_pilot = CandidatePilot(candidate.id, setup.real_failures)
            size = PILOT_TASKS * setup.repetitions
            self._pilot = Pilot(goal, frozen.subject.baseline, [budget], size=size)

    @property
    def decided(self) -> bool:
        return self._proof.decided

    def ask(self) -> list[Job]:
        lookahead = self._lookahead
        if self._pilot is not None or self._candidate_pilot is not None:
            # Fewer still are drawn until the study is known to work.
            lookahead = 0 if self._pending else min(lookahead, _RUNS_AHEAD_IN_PILOT)
        jobs = []
        while len(self._pending) < lookahead and (unit := next(self._units, None)):
            unit_jobs = self._jobs_of_units.pop(unit.id, None) or self._jobs.of(unit)
            self._units_asked += 1
            self._pending.extend(unit_jobs)
            jobs += [scheduled.job for scheduled in unit_jobs]
        self.asked += [job.key for job in jobs]
        # Slices are read before a task is run, since an agent may change its task.
        for job in jobs:
            if job.task.id not in self._slices:
                self._slices[job.task.id] = self._slice_reader.values_of(job.task.content)
        return jobs

    def tell(self, job: Job, run: Run) -> None:
        if job.key not in self._charged:
            self._charged[job.key] = run
            self.ledger.charge(job.config_id, run)
        _, slot, unit = self._pending.popleft()
        late = self._history.proofs[self.id].was_missing(run)
        self._unit_runs[slot] = observed(run, slot, late=late, slices=self._slices[slot.task])
        unit_is_whole = not self._pending or self._pending[0].unit is not unit
        if unit_is_whole:
            self._add_unit(unit, self._unit_runs)
            self._unit_runs = {}
        self.harness.see(job, run)
        if not self.decided:
            self._check_pilots(job, run)
            self.harness.check()

    def likely_jobs(self, untold: Mapping[str, Run]) -> Iterator[Job]:
        """The jobs of the next units, as far as the proof is likely to go."""
        if self._pilot is not None or self._candidate_pilot is not None:
            return
        # The runs that are ahead of a slow one say the most about when the proof will stop.
        interim = copy.deepcopy(self._interim)
        ahead = self._jobs_ahead()
        for _, scheduled in groupby((*self._pending, *ahead), key=lambda job: job.unit):
            runs = [(untold.get(job.key), slot) for job, slot, _ in scheduled]
            if all(run is not None for run, _ in runs):
                interim.add(observed(run, slot) for run, slot in runs if run is not None)
        length = max(interim.likely_length(), _LEAST_GROWTH * self._proof.units)
        length = min(length, self._latest_stop())
        units = self._protocol.held_out[self._units_asked : math.ceil(length)]
        likely = {unit.id for unit in units}
        yield from (job for job, _, unit in ahead if unit.id in likely)

    def _jobs_ahead(self) -> list[ScheduledJob]:
        """The jobs that come after those asked for, as many as the workers could want."""
        wanted = _SPECULATIVE_RUNS_PER_WORKER * self._workers
        jobs: list[ScheduledJob] = []
        for unit in islice(self._protocol.held_out, self._units_asked, None):
            if len(jobs) >= wanted:
                break
            if unit.id not in self._jobs_of_units:
                self._jobs_of_units[unit.id] = self._jobs.of(unit)
            jobs += self._jobs_of_units[unit.id]
        return jobs

    def _latest_stop(self) -> float:
        """The number of units beyond which no run is made before it is asked for."""
        return self._protocol.planned

    def _add_unit(self, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        self.observations += runs.values()
        self._proof.add(unit, runs)
        self._interim.add(runs.values())

    def _check_pilots(self, job: Job, run: Run) -> None:
        if self._candidate_pilot is not None and self._candidate_pilot.works(job, run):
            self._candidate_pilot = None
        if self._pilot is None:
            return
        self._pilot.see(run, position=len(self._pilot.runs))
        if self._pilot.check(search_ended=False):
            self._pilot = None

    def progress(self) -> Progress:
        return Progress(
            stage="proof",
            spent=self._history.spent,
            fraction=min(self._proof.units / self._protocol.planned, 1),
            units=self._proof.units,
            # On unlabelled inputs it would tell whoever labels a pair which arm is ahead.
            quality_change=None if self._protocol.unlabelled else self._interim.quality_change,
            metric=self._interim.metric,
            metric_change=self._interim.metric_change,
        )


def _goal_of_runs(proposal: Proposal) -> Goal:
    """The goal without the scores that a judge gives, and that no run is expected to report."""
    goal, plan = proposal.goal, proposal.protocol.unlabelled
    judged = plan.judged_scores if plan else ()
    margins = {score: margin for score, margin in goal.margins.items() if score not in judged}
    return goal.model_copy(update={"margins": margins})
