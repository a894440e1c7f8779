"""Checks the baseline's first runs, so that a broken study ends before its budget does."""

from collections.abc import Iterable

from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST, Run
from fairtrial.engine.watchdog import Stalled

ENOUGH = 5  # completed runs that show what the agent reports, and its price


def check_working(runs: list[Run]) -> None:
    """Refuse a baseline that has completed none of `runs`."""
    if not runs or any(run.status == "completed" for run in runs):
        return
    last = runs[-1]
    problem, remedy = {
        "crashed": ("The agent crashed", "Mend the agent and run the command again."),
        "stopped": ("A limit stopped it", "Give baseline_limits as they are in production."),
        "unscored": ("The scorer raised an error", "Mend the scorer and run the command again."),
        "missing": ("There was an outage", "When the service is back, run the command again."),
    }[last.status]
    raise Stalled(
        f"None of the baseline's first {len(runs)} runs completed. {problem}: {last.error}. "
        + remedy
    )


def check_measured(completed: list[Run], goal: Goal, budgets: Iterable[Budget | None]) -> None:
    """Refuse a goal or a budget that is stated in something which no run reports."""
    if not completed:
        return
    reported = sorted({name for run in completed for name in run.metrics})
    for metric in (each for each in goal.metrics if each not in reported):
        known = metric in (COST, "tokens", "model_calls", "tool_calls")
        argument = f"{metric}=..." if known else f"metrics={{{metric!r}: ...}}"
        raise InputError(
            f"The study {'minimizes' if metric == goal.minimize else 'caps'} {metric!r}, but "
            f"the baseline's first {len(completed)} runs "
            f"report only {', '.join(reported)}. Call ft.charge({argument}) in the agent, or "
            "use ft.metered on a server that reports usage, or minimize one of those."
        )
    dollars = any(budget and budget.usd is not None for budget in budgets)
    if dollars and COST not in reported and not any(run.charged_usd for run in completed):
        raise InputError(
            f"The budget is in dollars, but the baseline's first {len(completed)} runs report no "
            "cost, so it could not be kept. Call ft.charge(cost_usd=...) in the agent, or give "
            "the budget as ft.Budget(runs=...)."
        )
