"""Checks the baseline's first runs, so that a broken study ends before its budget does."""

from collections import Counter
from collections.abc import Sequence

from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import COST, Run
from fairtrial.engine.harness import BrokenHarness

_ENOUGH_COMPLETED = 5  # runs that show what the agent reports, and its price
_ARGUMENTS_OF_CHARGE = (COST, "tokens", "model_calls", "tool_calls")
_CAUSE_AND_REMEDY = {
    "crashed": ("The agent crashed", "Mend the agent and run the command again."),
    "stopped": ("A limit stopped it", "Give baseline_limits as they are in production."),
    "unscored": (
        "The scorer raised an error or gave NaN",
        "Mend it and run the study again.",
    ),
    "missing": ("There was an outage", "When the service is back, run the command again."),
}


class _ScoreNeverReported(BrokenHarness, InputError):
    """Its name may be wrong. Or its judge gave only NaN, so the runs must not be reused."""


class Pilot:
    """The baseline's first `size` runs, in a search or in a proof that follows none."""

    def __init__(
        self, goal: Goal, baseline: str, budgets: Sequence[Budget | None], *, size: int
    ) -> None:
        self.runs: list[Run] = []
        self._goal = goal
        self._baseline = baseline
        self._size = size
        self._in_dollars = any(budget and budget.usd is not None for budget in budgets)

    def see(self, run: Run, *, position: int) -> None:
        if position < self._size and run.config == self._baseline:
            self.runs.append(run)

    def check(self, *, search_ended: bool) -> bool:
        """Refuse a study that cannot work. Returns whether there were enough runs to tell."""
        is_over = search_ended or len(self.runs) == self._size
        completed = [run for run in self.runs if run.status == "completed"]
        if not is_over and len(completed) < _ENOUGH_COMPLETED:
            return False
        if completed:
            self._check_measured(completed)
            self._check_scores_reported(completed)
        elif self.runs:
            counts = Counter(run.error_types for run in self.runs)
            typical = max(reversed(self.runs), key=lambda run: counts[run.error_types])
            cause, remedy = _CAUSE_AND_REMEDY[typical.status]
            raise BrokenHarness(
                f"None of the baseline's first {len(self.runs)} runs completed. "
                f"{cause}: {str(typical.error).rstrip('.')}. {remedy}"
            )
        return True

    def _check_measured(self, completed: list[Run]) -> None:
        """Refuse a goal or a budget that is stated in something which no run reports."""
        goal = self._goal
        reported = sorted({name for run in completed for name in run.metrics})
        for metric in goal.metrics:
            if metric in reported:
                continue
            verb = "minimizes" if metric == goal.minimize else "caps"
            argument = f"metrics={{{metric!r}: ...}}"
            if metric in _ARGUMENTS_OF_CHARGE:
                argument = f"{metric}=..."
            raise InputError(
                f"The study {verb} {metric!r}, but the baseline's first {len(completed)} runs "
                f"report only {', '.join(reported)}. Call ft.charge({argument}) in the agent, or "
                "set metered=True with a server that reports usage, or minimize one of those."
                f"{_cache_hint(completed, metric)}"
            )
        has_cost = COST in reported or any(run.charged_usd for run in completed)
        if self._in_dollars and not has_cost:
            raise InputError(
                f"The budget is in dollars, but the baseline's first {len(completed)} runs report "
                "no cost, so it could not be kept. Call ft.charge(cost_usd=...) in the agent, or "
                f"give the budget as ft.Budget(runs=...).{_cache_hint(completed, COST)}"
            )

    def _check_scores_reported(self, completed: list[Run]) -> None:
        """Refuse a margin on a score that no run reports, which no proof could then confirm."""
        reported = sorted({name for run in completed for name in run.scores})
        for score in self._goal.margins:
            if score in reported:
                continue
            found = "no further score"
            remedy = f"Return ft.Outcome(scores={{{score!r}: ...}}) from the scorer or the agent"
            if reported:
                found = f"only the scores {', '.join(map(repr, reported))}"
                remedy += ", or name one of those in margins"
            if any(score in run.metrics for run in completed):
                found += f". They report {score!r} under metrics, for which lower is better"
            raise _ScoreNeverReported(
                f"margins names the score {score!r}, but the baseline's first {len(completed)} "
                f"runs report {found}. {remedy}."
            )


def _cache_hint(runs: list[Run], metric: str) -> str:
    """Why runs that should have called a model may lack `metric`; empty if there is no sign."""
    if metric not in _ARGUMENTS_OF_CHARGE or any("model_calls" in run.metrics for run in runs):
        return ""
    if runs[0].warnings:
        return " " + " ".join(runs[0].warnings)
    return (
        " If the agent should have called a model, the likely cause is a framework's own reply "
        "cache, such as DSPy's, LiteLLM's or LangChain's: turn it off."
    )
