"""Chooses a proof's slices at the freeze, and remembers the harm that earlier proofs found.

Setting or removing `slices=` asks a new question, whose proof gets only the tasks that are still
unseen. Those may be too few to show again what the first proof showed. So harm that has been proven
of a candidate holds, like a fail, for as long as the code, the baseline and those tasks do.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.finding import SliceEffect
from fairtrial.core.records.proposal import Protocol, Unit
from fairtrial.core.slice_fields import SliceReader, slices_in, slices_of_tasks
from fairtrial.engine.proving.nomination import Nomination
from fairtrial.engine.setup import Setup
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.slice_reasons import harmed_earlier
from fairtrial.proof.slice_stopping import stands_out
from fairtrial.proof.slices import score_margins
from fairtrial.store.events import Subject
from fairtrial.store.history import History


def slice_sizes(setup: Setup, units: Sequence[Unit]) -> dict[str, dict[str, int]]:
    """Gives `Protocol.slices` for a proof that lists `units`.

    On unlabelled inputs only the named fields are sliced, since slices take labels of their own.
    """
    by_id = setup.proof_tasks(both_sides=True)
    tasks = [by_id[task].content for unit in units for task in unit.tasks]
    unit_of_task = [number for number, unit in enumerate(units) for _ in unit.tasks]

    sizes = {}
    for field, values in slices_of_tasks(tasks, setup.goal.slices, group_by=setup.group_by).items():
        if setup.inputs is not None and field not in setup.goal.slices:
            continue
        units_with_value = defaultdict(list)
        for value, unit in zip(values, unit_of_task, strict=True):
            units_with_value[value].append(unit)
        members = defaultdict(set)
        for value, its_units in units_with_value.items():
            for name in slices_in(value):
                members[name].update(its_units)
        sizes[field] = {name: len(members[name]) for name in sorted(members)}
    return sizes


def suspect_slices(
    goal: Goal, protocol: Protocol, tasks: Mapping[str, object], paired_runs: Sequence[Observation]
) -> tuple[tuple[str, str], ...]:
    """The slices that look harmed in search runs, which alternate, the baseline's first.

    These runs prove nothing, since search chose the candidate by them. But they are paid for, and
    tell the proof where to look before it stops.
    """
    reader = SliceReader(list(protocol.slices))
    slice_count = sum(map(len, protocol.slices.values()))
    suspects = set()
    for score, margin in score_margins(goal).items():
        gains_by_task = _gains_by_task(paired_runs, score)
        gains = np.array([fmean(task_gains) for task_gains in gains_by_task.values()])
        members = defaultdict(list)
        for number, task in enumerate(gains_by_task):
            for field, value in reader.values_of(tasks.get(task)).items():
                for name in slices_in(value):
                    members[field, name].append(number)
        for (field, name), numbers in members.items():
            inside, outside = gains[numbers], np.delete(gains, numbers)
            if stands_out(inside, outside, margin=margin, prior_odds=1 / slice_count):
                suspects.add((field, name))
    return tuple(sorted(suspects))


def _gains_by_task(paired_runs: Sequence[Observation], score: str) -> dict[str, list[float]]:
    gains = defaultdict(list)
    for pair in zip(paired_runs[::2], paired_runs[1::2], strict=True):
        before, after = (run.quality if score == QUALITY else run.scores.get(score) for run in pair)
        if before is not None and after is not None:
            gains[pair[0].task].append(after - before)
    return gains


def without_harmed(
    setup: Setup, subject: Subject, history: History, nomination: Nomination
) -> Nomination | Reason:
    """Drops the candidates that are proven to harm a named slice. No proof lacks its pick."""
    kept = []
    for nominee in nomination.candidates:
        harms = _proven_harms(setup, subject, history, nominee.id)
        blocking = [effect for effect in harms if effect.field in setup.goal.slices]
        if not blocking:
            kept.append(nominee)
        elif nominee.id == nomination.pick:
            return harmed_earlier(blocking)
    return replace(nomination, candidates=kept)


def harm_found_before(
    setup: Setup, subject: Subject, history: History, assessment: Assessment | None
) -> list[Reason]:
    """Names the slices that an earlier proof showed to be harmed, and this one does not."""
    if assessment is None or assessment.finding is None:
        return []
    shown = {_name(effect) for effect in assessment.finding.slices if effect.status == "harmed"}
    harms = _proven_harms(setup, subject, history, assessment.candidate)
    unshown = [effect for effect in harms if _name(effect) not in shown]
    return [harmed_earlier(unshown)] if unshown else []


def _proven_harms(
    setup: Setup, subject: Subject, history: History, candidate: str
) -> Iterator[SliceEffect]:
    """The slices in which the candidate is proven to lose more than today's margins allow."""
    margins = score_margins(setup.goal)
    for log in history.proofs.values():
        assessment = log.concluded.assessment if log.concluded else None
        if assessment is None or assessment.finding is None or assessment.candidate != candidate:
            continue
        if _arms(log.frozen.subject) != _arms(subject):
            continue
        held_out = set(setup.proof_tasks(both_sides=log.frozen.both_sides))
        if not all(held_out.issuperset(drawn.tasks) for drawn in log.drawn):
            continue  # its tasks have been corrected or withdrawn
        margins_then = score_margins(log.frozen.proposal.goal)
        for effect in assessment.finding.slices:
            if effect.status != "harmed" or effect.score not in margins:
                continue
            if margins[effect.score] <= margins_then[effect.score]:
                yield effect


def _arms(subject: Subject) -> tuple[object, ...]:
    return subject.system, subject.baseline, subject.limits


def _name(effect: SliceEffect) -> tuple[str, str, str]:
    return effect.field, effect.value, effect.score
