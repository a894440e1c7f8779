"""Lays observations against the schedule, and names those that do not fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product

from fairtrial.core.goal import Goal
from fairtrial.core.records.evidence import SLACK, Observation
from fairtrial.core.records.proposal import Condition, Proposal, Protocol, Slot, Unit
from fairtrial.proof.units import Pair, Reading

Runs = Mapping[Slot, Observation]
Twins = tuple[Observation | None, Observation | None]


class Paired:
    """`units` go up to the last one that was begun, or to the end of the plan under strict."""

    def __init__(
        self,
        proposal: Proposal,
        observations: Iterable[Observation],
        added: Sequence[Unit] = (),
        *,
        timed: bool = True,
    ) -> None:
        self.protocol = protocol = proposal.protocol
        self.runs: dict[Slot, Observation] = {}
        self.anomalies: dict[str, list[Slot]] = defaultdict(list)
        observations, units = list(observations), (*protocol.held_out, *added)
        places = {task: place for place, unit in enumerate(units, 1) for task in unit.tasks}
        reached = max((places.get(each.task, 0) for each in observations), default=0)
        self.units = units[: max(reached, protocol.planned * proposal.thresholds.strict)]
        order = {slot: place for place, slot in enumerate(protocol.schedule(self.units))}
        searched, last = set(protocol.search_tasks), -1
        for each in observations:
            slot = each.slot
            if slot in self.runs:
                self.anomalies["duplicate"].append(slot)
            elif each.split == "search" and each.task in searched and slot not in order:
                self.runs[slot] = each
            elif each.split == "search" or slot not in order:
                self.anomalies["unplanned"].append(slot)
            elif each.began < proposal.frozen_at:
                self.anomalies["pre_freeze"].append(slot)
            else:
                if order[slot] < last:
                    self.anomalies["out_of_order"].append(slot)
                self.runs[slot], last = each, order[slot]
        self.held_out = [self.runs[slot] for slot in order if slot in self.runs]
        if absent := [slot for slot in order if not _seen(self.runs.get(slot))]:
            self.anomalies["missing"] = absent
        # A resume may restart a few runs late. Running the arms in batches turns half of them.
        turned = [
            second.slot
            for first, second in pairwise(self.held_out)
            if first.slot[:3] == second.slot[:3] and not (first.late or second.late)
            if second.began < first.began - SLACK
        ]
        if timed and len(turned) > max(len(self.held_out) / 8, 8):
            self.anomalies["out_of_order"] += turned

    def twins(
        self, task: str, other: Condition = "candidate", cache: str | None = None
    ) -> Iterator[Twins]:
        """The baseline's runs on a task, each with the matching one of `other`."""
        return twins(self.protocol, self.runs, task, other, cache)

    def all_twins(self) -> list[Twins]:
        return [pair for unit in self.units for task in unit.tasks for pair in self.twins(task)]


def twins(
    protocol: Protocol,
    runs: Runs,
    task: str,
    other: Condition = "candidate",
    cache: str | None = None,
) -> Iterator[Twins]:
    caches = protocol.cache_conditions if cache is None else (cache,)
    for repetition, label in product(range(protocol.repetitions), caches):
        yield (
            runs.get(Slot(task, repetition, label, "baseline")),
            runs.get(Slot(task, repetition, label, other)),
        )


def pairs_of(proposal: Proposal, runs: Runs, unit: Unit) -> list[list[Pair]]:
    """What the bets may take from a unit's runs."""
    protocol = proposal.protocol

    def pair(old: Observation | None, new: Observation | None) -> Pair:
        late = any(each is not None and each.late for each in (old, new))
        # A crash of the baseline is no credit to its rival.
        if old and old.status == "crashed" and not {*protocol.real_failures} & {*old.error_types}:
            old = None
        return Pair(_reading(old, proposal.goal), _reading(new, proposal.goal), late)

    return [[pair(*each) for each in twins(protocol, runs, task)] for task in unit.tasks]


def whole_pairs(pairs: list[list[Pair]]) -> int:
    """How many of a unit's pairs have both runs."""
    return sum(None not in (old.quality, new.quality) for task in pairs for old, new, _ in task)


def _reading(run: Observation | None, goal: Goal) -> Reading:
    if run is None:
        return Reading(None)
    return Reading(run.score, run.metrics.get(goal.metric or ""), run.metrics)


def _seen(run: Observation | None) -> bool:
    """A shadow that failed shows nothing of its overhead."""
    if run is not None and run.condition == "shadow":
        return run.status == "completed"
    return run is not None and run.score is not None
