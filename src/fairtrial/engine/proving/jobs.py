"""Draws a proof's held-out units in order, and turns each into the jobs of its schedule.

To draw a unit is to record, in the journal and in the store's ledger of looks, that its results are
seen. That happens before any of its jobs is asked for, and cannot be taken back. Otherwise a proof
that was killed after a bad result could leave its task to a later proof as unseen.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from fairtrial.core.limits import Limits
from fairtrial.core.records.proposal import Candidate, Proposal, Slot, Unit
from fairtrial.engine.held_out import in_proof_order, keep_fingerprints, unseen_units
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.execution.runner import Job
from fairtrial.metering.context import Scope, Sharing
from fairtrial.store import events
from fairtrial.store.history import ProofLog


class ScheduledJob(NamedTuple):
    job: Job
    slot: Slot
    unit: Unit


class _LoadedArm(NamedTuple):
    """What the jobs of one condition have in common."""

    config_id: str
    config: BaseModel
    limits: Limits | None
    run_scope: str
    step_scope: Scope


class ProofJobs:
    """Makes the jobs that test one candidate."""

    def __init__(self, setup: Setup, log: ProofLog, candidate: Candidate) -> None:
        frozen, proposal = log.frozen, log.frozen.proposal
        self._frozen = frozen
        self._tasks = setup.proof_tasks(both_sides=frozen.both_sides)
        self._arms: dict[str, _LoadedArm] = {}  # by condition
        sharing = _sharing(setup, proposal, candidate)
        for condition in proposal.protocol.conditions:
            arm = proposal.arm(candidate, condition)
            run_scope = frozen.run_scope(candidate, condition)
            # A stored config has no private attributes, and production's own object may.
            is_baseline = arm.id == setup.space.baseline_id
            self._arms[condition] = _LoadedArm(
                config_id=arm.id,
                config=setup.space.baseline if is_baseline else setup.space.load(arm.config),
                limits=arm.loaded_limits(),
                run_scope=run_scope,
                step_scope=Scope(frozen.course, run_scope + arm.id, sharing),
            )

    def of(self, unit: Unit) -> list[ScheduledJob]:
        """A unit's jobs, in the order of the schedule."""
        slots = self._frozen.proposal.protocol.schedule([unit])
        return [ScheduledJob(self._job_for(slot), slot, unit) for slot in slots]

    def _job_for(self, slot: Slot) -> Job:
        arm, subject = self._arms[slot.condition], self._frozen.subject
        return Job(
            key=subject.run_key(arm.run_scope, arm.config_id, slot.task, slot.repetition),
            config_id=arm.config_id,
            config=arm.config,
            task=self._tasks[slot.task],
            repetition=slot.repetition,
            limits=arm.limits,
            scope=arm.step_scope,
        )


def _sharing(setup: Setup, proposal: Proposal, candidate: Candidate) -> Sharing:
    """What the arms may share within one task and repetition."""
    if proposal.is_timed or not setup.proof_shares_steps:
        return "nothing"
    for condition in proposal.protocol.conditions:
        limits = proposal.arm(candidate, condition).limits
        # A step in which a limit denies a call runs again, which would be a second chance.
        if limits and limits["mode"] == "enforce":
            return "model_calls"
    return "steps"


def draw_units(setup: Setup, recorder: Recorder, log: ProofLog) -> Iterator[Unit]:
    """The proof's own units, and then any that have been added to the study since.

    Taking a unit from here spends it for good.
    """

    def reveal(unit: Unit) -> None:
        recorder.record(events.Drawn(course=log.frozen.course, unit=unit.id, tasks=unit.tasks))
        recorder.look((unit.id, *unit.tasks), "revealed", log.frozen.course)
        keep_fingerprints(setup, recorder, unit.tasks)

    for position, unit in enumerate(log.units):
        if position >= len(log.drawn):
            reveal(unit)
        yield unit
    # The latest looks may not be in the store yet.
    searched = () if log.frozen.both_sides else None
    added = unseen_units(setup, recorder.store, drawn=log.subjects, searched=searched)
    for unit in in_proof_order(setup, added):
        reveal(unit)
        yield unit
