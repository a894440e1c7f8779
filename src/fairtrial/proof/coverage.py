"""Checks that the limits saw everything that each limited run did.

A limit binds only the calls that it is asked about. So a run under limits carries a trace, with a
record before and after each call. The trace must be the run's own, be complete, show that the
limits were obeyed, and add up to the usage that the run reports.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from fairtrial.core.goal import Reason
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import TRACED
from fairtrial.core.records.evidence import SLACK, Observation
from fairtrial.core.trace import CallRecord

_RELATIVE_TOLERANCE = 1e-9


def check_coverage(runs: Iterable[Observation]) -> list[Reason]:
    """Gives one reason for all the limited runs whose traces fall short."""
    problems = []
    fingerprints = set()
    for run in runs:
        if not run.limits or run.status == "missing":
            continue
        fingerprint = tuple((record.time, record.call, record.phase) for record in run.trace or ())
        problem: str | None
        if fingerprint and fingerprint in fingerprints:
            problem = "has another run's trace"
        else:
            problem = _trace_problem(run)
        fingerprints.add(fingerprint)
        if problem:
            problems.append(f"the {run.condition}'s on task {run.task[:12]} {problem}")
    if not problems:
        return []
    reason = Reason.of(
        "decision_coverage_incomplete",
        f"The limits did not see all of {len(problems):,} runs: {problems[0]}.",
        "Report usage as it happens, with ft.metered, ft.model_call or ft.charge, and let "
        "every call end before the agent returns.",
    )
    return [reason]


def _trace_problem(run: Observation) -> str | None:
    """The first thing that is wrong with a run's trace, as the end of a sentence about the run."""
    if run.trace is None:
        return "has no trace"
    if run.capture_errors:
        return f"met an error while it was traced ({run.capture_errors[0]:.100})"
    limits = Limits(**run.limits or {})
    if not _has_both_phases(run.trace):
        return "lacks a record before or after a call"
    for record in run.trace:
        if not run.began - SLACK <= record.time <= run.ended + SLACK:
            return "has a record from outside its time"
        if record.limits != limits.address or record.mode != limits.mode:
            return "has a record of other limits"
    if limits.mode == "enforce":
        problem = _enforcement_problem(limits, run.trace)
        if problem:
            return problem
    return _usage_problem(run, run.trace)


def _has_both_phases(trace: Sequence[CallRecord]) -> bool:
    """Whether the calls are numbered from 1, with one record before and one after each."""
    calls_before = sorted(record.call for record in trace if record.phase == "before")
    calls_after = sorted(record.call for record in trace if record.phase == "after")
    return calls_before == calls_after == list(range(1, len(calls_before) + 1))


def _enforcement_problem(limits: Limits, trace: Iterable[CallRecord]) -> str | None:
    used: Counter[str] = Counter()
    for record in trace:
        denied = record.decision == "denied"
        # A charge reports usage that has already happened, so a denial cannot prevent it.
        if denied and record.dispatched and record.boundary != "charge":
            return "made a call that was denied"
        if record.phase == "after":
            used.update(record.usage)
        elif not denied:
            for name, cap in limits.caps.items():
                requested = record.usage.get(name, 0)
                if requested and used[name] + requested > float(cap) * (1 + _RELATIVE_TOLERANCE):
                    return f"was allowed a call past max_{name}"
    return None


def _usage_problem(run: Observation, trace: Sequence[CallRecord]) -> str | None:
    finished_calls = [record for record in trace if record.phase == "after"]
    for name in TRACED:
        # A cost may be unknown, and is then counted against the run. A count of calls may not.
        if name not in run.metrics and not name.endswith("_calls"):
            continue
        reported = run.metrics.get(name, 0)
        traced = math.fsum(record.usage.get(name, 0) for record in finished_calls)
        if not math.isclose(traced, reported, rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-12):
            return f"reports {name}={reported:g}, and its calls add up to {traced:g}"
    return None
