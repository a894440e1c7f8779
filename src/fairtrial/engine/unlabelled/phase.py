"""A proof on unlabelled inputs as a phase: both arms, then a judge or a pause for people.

Units enter the test in the protocol's order, so one that waits for its judge holds back those after
it. A log may never run out, so each command stops after as many units as a proof may plan. It
also stops once people have a batch to label. Stopping grants nothing, and needs no share of alpha.
"""

import math
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from fairtrial.core.budget import Amount, exact
from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.labels import JUDGE
from fairtrial.core.records.proposal import Candidate, Slot, Unit
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.proving.phase import ProofPhase, SharedRuns
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import most_planned
from fairtrial.engine.unlabelled.pairs import OutputPair, pairs_among
from fairtrial.engine.unlabelled.ties import OutputComparer
from fairtrial.execution.jobs import PairToJudge
from fairtrial.execution.runner import Job
from fairtrial.metering.context import Scope
from fairtrial.proof.unlabelled import LABELS_NEEDED
from fairtrial.store.history import ProofLog, recorded_runs

_JUDGE_FAILURES_IN_A_ROW = 5
_LATER_BATCHES = 0.5  # of the planned labels


class _RunUnit(NamedTuple):
    """A unit whose arms have run. `ties` has the ids of its tasks on which they tie."""

    unit: Unit
    slots: list[Slot]  # in the order of the schedule
    pairs: list[OutputPair]
    ties: set[str]


class UnlabelledPhase(ProofPhase):
    """With `new_inputs` false, it only takes the labels in, and stops where the proof last did."""

    def __init__(
        self,
        setup: Setup,
        recorder: Recorder,
        log: ProofLog,
        candidate: Candidate,
        shared: SharedRuns,
        *,
        new_inputs: bool,
    ) -> None:
        super().__init__(setup, recorder, log, candidate, shared)
        plan = log.frozen.proposal.protocol.unlabelled
        assert plan is not None and setup.inputs is not None
        self._log = log
        self._judge = setup.inputs.judge
        self._judged_scores = plan.judged_scores
        self._baseline_config = setup.space.baseline
        self._tasks = setup.proof_tasks(both_sides=False)
        self._comparer = OutputComparer(setup)
        self._waiting: deque[_RunUnit] = deque()
        self._judge_jobs: list[Job] = []
        self._judge_failures = 0

        self._batch = math.ceil(_LATER_BATCHES * plan.labels)
        self._batch_end = plan.labels  # as a count of differing pairs
        self._differing = 0
        self._awaiting = 0
        self._is_paused = False
        self._reached = _units_in_evidence(recorder, log)
        self._stretch = most_planned(setup)
        last_unit = self._reached
        if new_inputs:
            last_unit = (self._reached // self._stretch + 1) * self._stretch
        else:
            # Labels are taken in at no cost: no missing run is tried again, and every run that was
            # paid for counts, even if that was under a larger budget than this command has.
            self.journaled = recorded_runs(recorder.store, log.results.items())
            self.caps = self.caps._replace(logical=Amount(exact(math.inf), math.inf))
        self._last_unit = last_unit
        self._units = islice(self._units, last_unit)
        # If the last verdict did not ask for labels, more of them would not move the proof on.
        reasons = log.concluded.reasons if log.concluded else None
        self._asked_for_labels = reasons is None or any(
            reason.code == LABELS_NEEDED for reason in reasons
        )

    @property
    def decided(self) -> bool:
        return self._is_paused or super().decided

    def ask(self) -> list[Job]:
        judge_jobs, self._judge_jobs = self._judge_jobs, []
        self.asked += [job.key for job in judge_jobs]
        return [*judge_jobs, *super().ask()]

    def tell(self, job: Job, run: Run) -> None:
        if job.to_judge is None:
            super().tell(job, run)
            return
        self._charged[job.key] = run
        self.ledger.charge(JUDGE, run)
        self.harness.see(job, run.model_copy(update={"status": "missing"}))  # to keep its count
        self._judge_failures = self._judge_failures + 1 if run.status == "missing" else 0
        if self._judge_failures >= _JUDGE_FAILURES_IN_A_ROW:
            raise StudyError(
                f"The judge failed on {self._judge_failures} pairs in a row. The last said: "
                f"{run.error}. Mend the cause and run the same command."
            )
        self._test_ready_units()

    def _latest_stop(self) -> float:
        """It may stop sooner than its plan, at the end of a stretch or of a batch to label."""
        last_unit = min(super()._latest_stop(), self._last_unit)
        if self._log.is_judged:
            return last_unit
        units_per_pair = (self._proof.units + 1) / (self._differing + 1)
        pairs_left = self._batch_end - self._differing
        return min(last_unit, self._proof.units + pairs_left * units_per_pair)

    def _add_unit(self, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        pairs = pairs_among(self._log, runs.values())
        ties = set()
        for pair in pairs:
            if not pair.has_outputs:
                continue
            first, second = (self._charged[key] for key in pair.run_keys)
            if self._comparer.is_tie(first, second):
                ties.add(pair.task)
            elif self._log.is_judged:
                self._judge_jobs.append(self._judge_job(pair, first, second))
        self._waiting.append(_RunUnit(unit, list(runs), pairs, ties))
        self._test_ready_units()

    def _judge_job(self, pair: OutputPair, first: Run, second: Run) -> Job:
        assert self._judge and first.whole_output is not None and second.whole_output is not None
        return Job(
            key=pair.judge_key,
            config_id=JUDGE,
            config=self._baseline_config,  # which the judge is not given
            task=self._tasks[pair.task],
            repetition=0,
            scope=Scope(self.id, JUDGE, "nothing"),
            to_judge=PairToJudge(
                self._judge, first.whole_output, second.whole_output, self._judged_scores
            ),
        )

    def _test_ready_units(self) -> None:
        while self._waiting and not self.decided and self._is_ready(self._waiting[0]):
            unit, slots, pairs, ties = self._waiting.popleft()
            compared: dict[Slot, Observation] = {}
            for pair in pairs:
                baseline, candidate = pair.compared(is_tie=pair.task in ties, runs=self._charged)
                compared |= {baseline.slot: baseline, candidate.slot: candidate}
                self._differing += pair.has_outputs and pair.task not in ties
                self._awaiting += candidate.pair == "awaiting"
            super()._add_unit(unit, {slot: compared[slot] for slot in slots})
            self._pause_at_end_of_batch()

    def _is_ready(self, unit: _RunUnit) -> bool:
        if not self._log.is_judged:
            return True
        judged = (pair for pair in unit.pairs if pair.has_outputs and pair.task not in unit.ties)
        return all(pair.judge_key in self._charged for pair in judged)

    def _pause_at_end_of_batch(self) -> None:
        units = self._proof.units
        is_at_end = self._differing >= self._batch_end or units % self._stretch == 0
        # It never stops short of where it has been, or pairs that have labels would drop out.
        may_pause = units > self._reached or (units == self._reached and self._asked_for_labels)
        self._is_paused = is_at_end and may_pause and self._awaiting > 0
        while self._differing >= self._batch_end:
            self._batch_end += self._batch


def _units_in_evidence(recorder: Recorder, log: ProofLog) -> int:
    if log.evidence is None:
        return 0
    (part,) = stored_evidence(recorder.store, log.evidence).parts
    tasks = {run.task for run in part.observations if run.split == "held_out"}
    return sum(unit.tasks[0] in tasks for unit in log.units)
