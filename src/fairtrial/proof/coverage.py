"""Whether the limits saw all that each limited run did."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from fairtrial.core.goal import Reason
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import TRACED
from fairtrial.core.records.evidence import SLACK, Observation
from fairtrial.core.trace import CallRecord


def uncovered(runs: Iterable[Observation]) -> Iterator[Reason]:
    problems, owners = [], set()
    for run in (each for each in runs if each.limits and each.status != "missing"):
        marks = tuple((each.time, each.call, each.phase) for each in run.trace or ())
        problem = "has another run's trace" if marks and marks in owners else _problem(run)
        owners.add(marks)
        if problem:
            problems.append(f"the {run.condition}'s on task {run.task[:12]} {problem}")
    if problems:
        yield Reason.of(
            "decision_coverage_incomplete",
            f"The limits did not see all of {len(problems):,} runs: {problems[0]}.",
            "Report usage as it happens, with ft.metered, ft.model_call or ft.charge, and let "
            "every call end before the agent returns.",
        )


def _problem(run: Observation) -> str | None:
    if run.trace is None:
        return "has no trace"
    if run.capture_errors:
        return f"met an error while it was traced ({run.capture_errors[0]:.100})"
    limits = Limits(**run.limits or {})
    before, after = ([each for each in run.trace if each.phase == p] for p in ("before", "after"))
    numbers = [*range(1, len(before) + 1)]
    if any(sorted(each.call for each in side) != numbers for side in (before, after)):
        return "lacks a record before or after a call"
    for each in run.trace:
        if not run.began - SLACK <= each.time <= run.ended + SLACK:
            return "has a record from outside its time"
        if (each.limits, each.mode) != (limits.address, limits.mode):
            return "has a record of other limits"
    if limits.mode == "enforce" and (problem := _unenforced(limits, run.trace)):
        return problem
    for name in TRACED:
        traced = math.fsum(each.usage.get(name, 0) for each in after)
        # A cost may be unknown, and is then counted against the run. A count may not.
        reported = run.metrics.get(name, 0 if name.endswith("_calls") else traced)
        if not math.isclose(traced, reported, rel_tol=1e-9, abs_tol=1e-12):
            return f"reports {name}={reported:g}, and its calls add up to {traced:g}"
    return None


def _unenforced(limits: Limits, trace: Iterable[CallRecord]) -> str | None:
    used: Counter[str] = Counter()
    for each in trace:
        denied = each.decision == "denied"
        if denied and each.dispatched and each.boundary != "charge":
            return "made a call that was denied"
        asking = each.phase == "before"
        for name in each.usage.keys() & limits.caps.keys() if asking and not denied else ():
            if each.usage[name] and used[name] + each.usage[name] > float(limits.caps[name]) * (
                1 + 1e-9
            ):
                return f"was allowed a call past max_{name}"
        if each.phase == "after":
            used.update(each.usage)
    return None
