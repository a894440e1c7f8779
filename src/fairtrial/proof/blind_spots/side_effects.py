"""Names what a passing candidate does in production that no claim covers.

These are remarks. The claims are true, and whether the price is acceptable is the user's choice.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.evidence import Observation
from fairtrial.proof.blind_spots.estimates import SampleMean
from fairtrial.proof.pairing import ScheduledRuns

_CLEAR_ERRORS = 2
_NOTABLE_RISE = 0.1  # of the baseline's mean
_RETRIED_COST_FACTOR = 1.5  # a run whose lost tries were counted costs about twice, or more
_LEAST_RISE = {COST: 0.0, LATENCY: 50.0}  # a user does not notice less

_Pair = tuple[Observation, Observation]


def side_effects(goal: Goal, runs: ScheduledRuns) -> list[Reason]:
    pairs: list[_Pair] = []
    units = []
    for number, unit in enumerate(runs.units):
        for task in unit.tasks:
            for baseline, candidate in runs.pairs(task):
                if baseline is not None and candidate is not None:
                    pairs.append((baseline, candidate))
                    units.append(number)
    return [
        *_failed_runs(goal, pairs),
        *_free_retries(goal, pairs),
        *_limits_that_bound(pairs),
        *_unclaimed_rises(goal, pairs, units),
    ]


def _failed_runs(goal: Goal, pairs: Sequence[_Pair]) -> Iterator[Reason]:
    """A crash costs no quality where the baseline's answer was wrong, and it saves money."""
    baseline_failures = sum(_failed(baseline) for baseline, _ in pairs)
    failures = [candidate for _, candidate in pairs if _failed(candidate)]
    if len(failures) <= baseline_failures:
        return
    message = (
        f"The candidate crashed or was stopped in {len(failures):,} of {len(pairs):,} runs, and "
        f"the baseline in {baseline_failures:,}."
    )
    errors = Counter(error for run in failures for error in run.error_types[:1])
    if errors:
        [(commonest, _)] = errors.most_common(1)
        message += f" The commonest error is {commonest}."
    message += " Each counts as quality 0, no worse than a wrong answer."

    if goal.metric:
        completed = [pair for pair in pairs if not _failed(pair[0]) and not _failed(pair[1])]
        values = _values(completed, goal.metric)
        known = values[~np.isnan(values).any(axis=1)]
        if len(known):
            baseline, candidate = known.mean(axis=0)
            message += (
                f" Where both arms answered, its mean {goal.metric} is {candidate:.3g} against "
                f"{baseline:.3g}."
            )
    remedy = "If an error is worse than a wrong answer, give a wrong answer a quality above 0."
    yield Reason.of("candidate_runs_failed", message, remedy)


def _free_retries(goal: Goal, pairs: Sequence[_Pair]) -> Iterator[Reason]:
    """A try that raises returns no `Outcome`, so a cost that is only reported there is lost.

    A refused request really is free, and the record cannot tell the two apart.
    """
    if goal.minimize != COST:
        return
    costs = _values(pairs, COST)
    known = ~np.isnan(costs).any(axis=1)
    costs = costs[known]
    retries = np.array([[run.retries for run in pair] for pair in pairs]).reshape(-1, 2)[known]
    was_retried = retries[:, 1] > 0
    if was_retried.all() or not was_retried.any():
        return
    if costs[was_retried, 1].mean() > _RETRIED_COST_FACTOR * costs[~was_retried, 1].mean():
        return
    baseline, candidate = (costs * (1 + retries)).mean(axis=0)
    if candidate >= baseline:
        yield Reason.of(
            "retries_look_free",
            f"The candidate's retried runs cost little more than its others. If each lost try was "
            f"paid for, its mean {COST} is {candidate:.3g} against {baseline:.3g}, with no saving.",
            "Report each cost with ft.charge as it arises: a try that raises returns no Outcome.",
        )


def _limits_that_bound(pairs: Sequence[_Pair]) -> Iterator[Reason]:
    """Whoever copies the config into production without its limits gets another agent."""
    denying_limits = [
        {call.limit for call in candidate.trace or () if call.limit and call.decision == "denied"}
        for baseline, candidate in pairs
        if candidate.limits != baseline.limits
    ]
    limited_runs = sum(map(bool, denying_limits))
    if limited_runs:
        names = " and ".join(sorted(set().union(*denying_limits)))
        yield Reason.of(
            "limits_shaped_runs",
            f"The candidate was held to {names} in {limited_runs:,} of {len(pairs):,} runs, so "
            "the verdict is about its config under those limits, and not the config alone.",
            "Serve it through ft.Rollout, which enforces them, or enforce them yourself.",
        )


def _unclaimed_rises(goal: Goal, pairs: Sequence[_Pair], units: list[int]) -> Iterator[Reason]:
    unit_of_pair = np.array(units, dtype=np.intp)
    for metric, least_rise in _LEAST_RISE.items():
        if metric in goal.metrics:
            continue
        values = _values(pairs, metric)
        values[np.isnan(values).any(axis=1)] = np.nan
        baseline = SampleMean.of(values[:, 0], unit_of_pair).value
        rise = SampleMean.of(values[:, 1] - values[:, 0], unit_of_pair)
        if rise.is_above(max(_NOTABLE_RISE * baseline, least_rise), errors=_CLEAR_ERRORS):
            yield Reason.of(
                "unclaimed_metric_rose",
                f"The candidate's mean {metric} rose from {baseline:.4g} to "
                f"{baseline + rise.value:.4g}. The verdict does not cover it.",
                f"If that matters, set guardrails={{{metric!r}: 0.1}}.",
            )


def _failed(run: Observation) -> bool:
    return run.status in ("crashed", "stopped")


def _values(pairs: Sequence[_Pair], metric: str) -> Floats:
    """A row for each pair, with the baseline's value first and NaN for an unknown one."""
    values = [[run.metrics.get(metric, np.nan) for run in pair] for pair in pairs]
    return np.array(values, dtype=np.float64).reshape(-1, 2)
