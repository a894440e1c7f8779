"""Stops a check that claims a score which no run reports, as when its name is misspelt.

Such a claim is never decided, so the check would go on until its whole budget was spent.
"""

from collections.abc import Iterable

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.outcome import Run

_ENOUGH_RUNS = 10


class ReportedScores:
    """The further scores among the baseline's completed runs."""

    def __init__(self, goal: Goal, runs: Iterable[Run]) -> None:
        self._claimed = goal.margins.keys()
        self._reported: set[str] = set()
        self._keys: set[str] = set()
        for run in runs:
            self.see(run)

    def see(self, run: Run) -> None:
        if run.config == "baseline" and run.status == "completed":
            self._keys.add(run.key)
            self._reported.update(run.scores)

    @property
    def lacking(self) -> list[str]:
        """The claimed scores that none has reported, once there are enough runs to tell."""
        if len(self._keys) < _ENOUGH_RUNS:
            return []
        return sorted(self._claimed - self._reported)

    def check(self) -> None:
        if not self.lacking:
            return
        score = self.lacking[0]
        found = "no further score"
        if self._reported:
            found = f"only the scores {', '.join(map(repr, sorted(self._reported)))}"
        raise InputError(
            f"margins names the score {score!r}, but the baseline's first {len(self._keys)} runs "
            f"report {found}. Correct the name, or return ft.Outcome(scores={{{score!r}: ...}}) "
            "from the scorer."
        )
