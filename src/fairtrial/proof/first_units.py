"""Sets the caps of a proof that no search came before, from the proof's own first units.

A claim on a metric needs a cap that was fixed before the runs that test it. Search's runs usually
give one. A named candidate has none, and a pilot would use up tasks. So the protocol says how many
of its first units set the caps. They count in full for every claim on a score, which needs no cap.

The invariant is that a unit which sets a cap never tests a claim on a metric: `Proposal.terms`
has the method skip exactly those units.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Arm, Candidate, Proposal, Slot
from fairtrial.core.trace import is_reserved, is_traced
from fairtrial.proof.methods import method_named
from fairtrial.proof.overruns import largest_overruns


def with_caps(
    proposal: Proposal, candidate: Candidate, runs: Mapping[Slot, Observation]
) -> Candidate:
    """The candidate with the bounds that its first units give, unless they were frozen."""
    protocol, goal = proposal.protocol, proposal.goal
    if not protocol.bounding_units:
        return candidate
    method = method_named(protocol.method)
    slots = protocol.schedule(protocol.held_out[: protocol.bounding_units])
    first_runs = [runs[slot] for slot in slots if slot in runs]

    bounds: dict[str, list[float]] = {metric: [] for metric in goal.metrics}
    enforced = []
    for condition, arm in (("baseline", proposal.baseline), ("candidate", candidate)):
        own_runs = _settled([run for run in first_runs if run.condition == condition])
        limit = _limit_that_held(arm, own_runs, goal.metric or "")
        for metric, both in bounds.items():
            largest = max((run.metrics.get(metric, 0.0) for run in own_runs), default=0.0)
            both.append(
                method.bound(largest=largest, limit=limit if metric == goal.metric else None)
            )
        reserved = all(is_reserved(run.trace or (), goal.metric or "") for run in own_runs)
        enforced.append(limit is not None and reserved)
    return candidate.model_copy(
        update={
            "bounds": {metric: tuple(both) for metric, both in bounds.items()},
            "enforced": tuple(enforced),
            "largest_overruns": largest_overruns(
                {metric: _changes(_settled(first_runs), metric) for metric in goal.metrics}
            ),
        }
    )


def _changes(runs: Sequence[Observation], metric: str) -> list[float]:
    """The candidate's mean change in a metric, on each task for which both arms have it."""
    by_arm: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if metric in run.metrics:
            by_arm[run.condition][run.task].append(run.metrics[metric])
    baseline = by_arm["baseline"]
    return [
        fmean(values) - fmean(baseline[task])
        for task, values in by_arm["candidate"].items()
        if task in baseline
    ]


def _settled(runs: Sequence[Observation]) -> list[Observation]:
    """The scored runs, without those that were tried again, so that resuming moves no cap.

    After an outage that spoilt most of them, the rest would be too few, and all count.
    """
    scored = [run for run in runs if run.has_result]
    first_tries = [run for run in scored if not run.late]
    return first_tries if 2 * len(first_tries) >= len(runs) else scored


def _limit_that_held(arm: Arm, runs: Sequence[Observation], metric: str) -> float | None:
    """The arm's limit on the metric, if it saw all that these runs used and none passed it."""
    limits = arm.loaded_limits()
    limit = limits.enforced(metric) if limits else None
    if limit is None:
        return None
    for run in runs:
        if not is_traced(run.trace or (), run.metrics, metric):
            return None
        if run.metrics.get(metric, 0.0) > limit:
            return None
    return limit
