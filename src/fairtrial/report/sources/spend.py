"""Where each arm's money goes: its mean cost of a run, by step and by model.

A step counts what it spends itself, which includes the model calls directly inside it and leaves
out the steps inside it. The parts therefore add up to the run's total. Every task has the same
weight, however often it was run, as in the claims.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from fairtrial.audit.traces import TraceLine
from fairtrial.core.outcome import COST, LATENCY, Run
from fairtrial.report.details.spend import SpendBreakdown, SpendShare
from fairtrial.report.sources.stored_pairs import StoredPairs

_MOST_TASKS = 2000  # which are a random sample, since a test takes its tasks in keyed order
_ROUNDING_ERROR = 1e-9  # as a share of the total
_UNNAMED_MODEL = "a model that its reply does not name"
_LOOSE_MODEL_CALLS = "model calls outside any step"

Amounts = Mapping[str | None, float]


class _RunSpend(NamedTuple):
    by_step: Amounts
    by_model: Amounts
    scorer: Amounts


# The baseline's and the candidate's runs, by task. One that lacks the metric is None.
_Arms = tuple[dict[int, list[_RunSpend | None]], dict[int, list[_RunSpend | None]]]


def spend_breakdown(pairs: StoredPairs, positions: Sequence[int]) -> SpendBreakdown | None:
    """In dollars; or if nothing has a price, in the goal's metric or in tokens."""
    metrics = dict.fromkeys([COST, pairs.goal.metric or COST, "tokens"])
    spends: dict[str, _Arms] = {
        metric: (defaultdict(list), defaultdict(list)) for metric in metrics if metric != LATENCY
    }
    positions = positions[:_MOST_TASKS]
    for position, is_candidate, run, trace in pairs.traced_runs(positions):
        for metric, arms in spends.items():
            arms[is_candidate][position].append(_run_spend(run, trace, metric))

    for metric, arms in spends.items():
        by_step, by_model = _shares(arms, "by_step"), _shares(arms, "by_model")
        if not any(share.name for share in (*by_step, *by_model)):
            continue
        return SpendBreakdown(
            metric=metric,
            by_step=by_step if _has_steps(by_step) else (),
            by_model=by_model if any(share.name for share in by_model) else (),
            scorer=next(iter(_shares(arms, "scorer")), None),
            tasks=len(positions),
            unknown_runs=sum(runs.count(None) for arm in arms for runs in arm.values()),
        )
    return None


def _has_steps(shares: Sequence[SpendShare]) -> bool:
    return any(share.name not in (None, _LOOSE_MODEL_CALLS) for share in shares)


def _run_spend(run: Run, trace: Sequence[TraceLine], metric: str) -> _RunSpend | None:
    if metric not in run.metrics:
        return None
    total = run.metrics[metric]
    by_step: dict[str | None, float] = defaultdict(float, {None: total})
    by_model: dict[str | None, float] = defaultdict(float, {None: total})
    enclosing: list[str] = []  # the steps around a line, outermost first
    for line in trace:
        if line.role != "agent" or line.kind == "call":  # a marked call is in its step's usage
            continue
        del enclosing[line.depth :]
        outer = enclosing[-1] if enclosing else None
        owner = line.name if line.kind == "step" else outer or _LOOSE_MODEL_CALLS
        amount = line.usage.get(metric, 0.0)
        by_step[outer] -= amount
        by_step[owner] += amount
        if line.kind == "model":
            by_model[None] -= amount
            by_model[line.model or _UNNAMED_MODEL] += amount
        enclosing.append(owner)
    scorer = run.charged_usd - total if metric == COST else 0.0
    return _RunSpend(by_step, by_model, {None: scorer if scorer > _ROUNDING_ERROR * total else 0.0})


def _shares(arms: _Arms, part: str) -> list[SpendShare]:
    """The largest first, and what has no name last. Empty if an arm has no known run."""
    means = []
    for arm in arms:
        tasks = [[getattr(run, part) for run in runs if run] for runs in arm.values()]
        if not any(tasks):
            return []
        means.append(_mean([_mean(runs) for runs in tasks if runs]))
    baseline, candidate = means
    least = _ROUNDING_ERROR * max(sum(baseline.values()), sum(candidate.values()))
    shares = []
    for name in {**baseline, **candidate}:
        amounts = [arm[name] if arm.get(name, 0) > least else 0.0 for arm in means]
        if any(amounts):
            shares.append(SpendShare(name, *amounts))
    return sorted(shares, key=lambda share: (not share.name, -max(share.baseline, share.candidate)))


def _mean(parts: Sequence[Amounts]) -> Amounts:
    names = dict.fromkeys(name for amounts in parts for name in amounts)
    return {name: fmean(amounts.get(name, 0.0) for amounts in parts) for name in names}
