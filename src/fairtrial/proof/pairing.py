"""Matches observations to the protocol's schedule, and names those that do not fit it.

The schedule, and not the evidence, says which runs there should be. A planned run that was not
submitted is therefore missing, and a second run for one slot is never used. Otherwise whoever
gathers the evidence could drop a bad run, or repeat it until it goes well.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product

from fairtrial.core.records.evidence import SLACK, Observation
from fairtrial.core.records.proposal import Condition, Proposal, Protocol, Slot, Unit

# The baseline's run and the matching run of another condition. None was not submitted.
ObservedPair = tuple[Observation | None, Observation | None]

# A resume may restart a few runs late, whereas running the arms in batches reverses half of all
# pairs. Reversed starts are an anomaly once they exceed both of these.
_REVERSED_STARTS_ALLOWED = 8
_REVERSED_SHARE_ALLOWED = 1 / 8  # of the runs


class ScheduledRuns:
    """One candidate's observations, each in its slot of the schedule.

    Attributes:
        units: The held-out units up to the last one that was begun. Under `strict` they go at
            least to the end of the plan.
        by_slot: The runs that may be used, from search and from the held-out tasks.
        held_out: The held-out ones among them, in the order of the schedule.
        anomalies: The slots of the runs that do not fit, by the kind of problem.
    """

    def __init__(
        self,
        proposal: Proposal,
        observations: Iterable[Observation],
        added: Sequence[Unit] = (),
        *,
        check_start_times: bool = True,
    ) -> None:
        observations = list(observations)
        self.protocol = proposal.protocol
        self.units = _units_reached(proposal, observations, added)
        self.by_slot: dict[Slot, Observation] = {}
        self.anomalies: dict[str, list[Slot]] = defaultdict(list)

        schedule = self.protocol.schedule(self.units)
        self._place(observations, schedule, frozen_at=proposal.frozen_at)
        self.held_out = [self.by_slot[slot] for slot in schedule if slot in self.by_slot]
        missing = [slot for slot in schedule if _is_missing(self.by_slot.get(slot))]
        if missing:
            self.anomalies["missing"] = missing
        if check_start_times:
            self._check_start_times()

    def pairs(
        self, task: str, condition: Condition = "candidate", cache: str | None = None
    ) -> Iterator[ObservedPair]:
        """Yields the baseline's runs on a task, each with the matching run of `condition`."""
        return pairs_on_task(self.protocol, self.by_slot, task, condition, cache)

    def held_out_pairs(self) -> Iterator[ObservedPair]:
        """Yields the pairs of the baseline and the candidate on every held-out task."""
        for unit in self.units:
            for task in unit.tasks:
                yield from self.pairs(task)

    def units_to_test(self) -> list[list[list[ObservedPair]]]:
        """Lists `pairs_to_test` of every held-out unit."""
        return [pairs_to_test(self.protocol, self.by_slot, unit) for unit in self.units]

    def _place(
        self, observations: Iterable[Observation], schedule: Sequence[Slot], *, frozen_at: float
    ) -> None:
        position_of = {slot: position for position, slot in enumerate(schedule)}
        search_tasks = set(self.protocol.search_tasks)
        previous_position = -1
        for run in observations:
            slot = run.slot
            if slot in self.by_slot:
                self.anomalies["duplicate"].append(slot)
            elif run.split == "search" and run.task in search_tasks and slot not in position_of:
                self.by_slot[slot] = run
            elif run.split == "search" or slot not in position_of:
                self.anomalies["unplanned"].append(slot)
            elif run.began < frozen_at:
                self.anomalies["pre_freeze"].append(slot)
            else:
                if position_of[slot] < previous_position:
                    self.anomalies["out_of_order"].append(slot)
                self.by_slot[slot] = run
                previous_position = position_of[slot]

    def _check_start_times(self) -> None:
        """Notes runs that began before the run of their pair that was scheduled first."""
        reversed_starts = []
        for first, second in pairwise(self.held_out):
            if first.late or second.late or not _in_same_pair(first, second):
                continue
            if second.began < first.began - SLACK:
                reversed_starts.append(second.slot)
        allowed = max(len(self.held_out) * _REVERSED_SHARE_ALLOWED, _REVERSED_STARTS_ALLOWED)
        if len(reversed_starts) > allowed:
            self.anomalies["out_of_order"] += reversed_starts


def pairs_on_task(
    protocol: Protocol,
    runs: Mapping[Slot, Observation],
    task: str,
    condition: Condition = "candidate",
    cache: str | None = None,
) -> Iterator[ObservedPair]:
    """Yields a pair for each repetition, in one cache condition or by default in all."""
    caches = protocol.cache_conditions if cache is None else (cache,)
    for repetition, cache_condition in product(range(protocol.repetitions), caches):
        yield (
            runs.get(Slot(task, repetition, cache_condition, "baseline")),
            runs.get(Slot(task, repetition, cache_condition, condition)),
        )


def pairs_to_test(
    protocol: Protocol, runs: Mapping[Slot, Observation], unit: Unit
) -> list[list[ObservedPair]]:
    """Lists the pairs of each of a unit's tasks, as the test of the claims may use them.

    A crash of the baseline is no credit to the candidate. It counts as a missing run, unless the
    protocol names its error as a real failure.
    """
    tasks = []
    for task in unit.tasks:
        pairs: list[ObservedPair] = []
        for baseline, candidate in pairs_on_task(protocol, runs, task):
            if baseline is not None and _crashed_by_accident(baseline, protocol):
                baseline = None
            pairs.append((baseline, candidate))
        tasks.append(pairs)
    return tasks


def _crashed_by_accident(run: Observation, protocol: Protocol) -> bool:
    return run.status == "crashed" and set(protocol.real_failures).isdisjoint(run.error_types)


def _units_reached(
    proposal: Proposal, observations: Iterable[Observation], added: Sequence[Unit]
) -> tuple[Unit, ...]:
    units = (*proposal.protocol.held_out, *added)
    units_up_to = {task: count for count, unit in enumerate(units, 1) for task in unit.tasks}
    reached = max((units_up_to.get(run.task, 0) for run in observations), default=0)
    if proposal.thresholds.strict:
        reached = max(reached, proposal.protocol.planned)
    return units[:reached]


def _in_same_pair(first: Observation, second: Observation) -> bool:
    return (
        first.task == second.task
        and first.repetition == second.repetition
        and first.cache == second.cache
    )


def _is_missing(run: Observation | None) -> bool:
    if run is None:
        return True
    if run.condition == "shadow":
        # A shadow run that failed shows nothing of the overhead.
        return run.status != "completed"
    return not run.has_result
