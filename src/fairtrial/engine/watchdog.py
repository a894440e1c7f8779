"""Stops a study whose runs have all begun to fail, before they burn its budget.

One failure is a result. A long streak of them, over many tasks and with configs that worked
before, points to a cause outside the configs, such as an expired key. Scoring such runs would
mislead the search and spoil the proof, so the study stops, and the streak is taken back.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import Run
from fairtrial.execution.runner import Job

_MISSING_IN_A_ROW = 12
_FAILURES_IN_A_ROW = 25
_LEAST_UNITS = 8  # failures on fewer may come from bad tasks
_FIRST_UNITS = 5  # on all of which a named candidate must fail to stop its proof
_LEAST_UNTESTED_CONFIGS = 8  # fewer may share one unreachable model


class Stalled(StudyError):
    """Runs have failed since position `since`, for a cause that is not their config's."""

    def __init__(self, message: str, since: int = 0) -> None:
        super().__init__(message)
        self.since = since


@dataclass(slots=True)
class _Streak:
    """The runs since the last one that worked."""

    start: int
    missing: int = 0
    failures: int = 0
    units: set[str] = field(default_factory=set)
    untested_configs: set[str] = field(default_factory=set)  # that met an outage


class Watchdog:
    """Sees each run in the order asked. The configs in `working` are known to have worked."""

    def __init__(self, real_failures: Iterable[str], working: Iterable[str] = ()) -> None:
        self._real_failures = frozenset(real_failures)
        # A config's runs that worked, less the streaks of failures that it began. At 0, its
        # failures are taken to be its own.
        self._trust = Counter(dict.fromkeys(working, 2))
        self._position = 0
        self._streak = _Streak(start=0)

    def see(self, job: Job, run: Run, *, fresh: bool = True) -> None:
        """Raises `Stalled`. A run that is not `fresh` came from the store, and ends any streak."""
        self._position += 1
        worked = run.status in ("completed", "stopped")
        if worked:
            self._trust[job.config_id] += 1
        if worked or not fresh:
            self._streak = _Streak(start=self._position)
        else:
            self._extend_streak(job, run)
            self._check_streak(run)

    def _extend_streak(self, job: Job, run: Run) -> None:
        streak = self._streak
        if self._trust[job.config_id] <= 0:
            if run.status == "missing":
                streak.untested_configs.add(job.config_id)
        elif run.status == "missing":
            streak.missing += 1
            streak.units.add(job.task.unit)
        elif self._real_failures.isdisjoint(run.error_types):
            if streak.failures == 0:
                self._trust[job.config_id] -= 1
            streak.failures += 1
            streak.units.add(job.task.unit)

    def _check_streak(self, last: Run) -> None:
        streak = self._streak
        length = self._position - streak.start
        widespread = len(streak.units) >= _LEAST_UNITS
        many_configs = len(streak.untested_configs) >= _LEAST_UNTESTED_CONFIGS
        if many_configs or (widespread and streak.missing >= _MISSING_IN_A_ROW):
            raise Stalled(
                f"{length} runs in a row met an outage on every try. The last said: {last.error}. "
                "When the service is back, run the same command to try them again.",
                streak.start,
            )
        if widespread and streak.failures >= _FAILURES_IN_A_ROW:
            raise Stalled(
                f"{length} runs in a row failed, with configs that worked before. The last said: "
                f"{last.error}. Mend the cause and run the same command. If this is an outage, "
                "name its exception in retry_on=; if it is a real failure, in fail_on=.",
                streak.start,
            )


class CandidatePilot:
    """Stops a proof whose candidate, which no search has tried, does not run at all.

    The likely cause is a wrong model name or key, and a fail on those grounds would be final. The
    runs are made again on resuming. That is no second chance for a candidate near the margin, which
    all but never fails on each of its first tasks.
    """

    def __init__(self, candidate: str, real_failures: Iterable[str]) -> None:
        self._candidate = candidate
        self._real_failures = frozenset(real_failures)
        self._failed_units: set[str] = set()

    def works(self, job: Job, run: Run) -> bool:
        """Whether this run is a result of the candidate's own. Raises `Stalled`."""
        if job.config_id != self._candidate:
            return False
        is_accident = run.status == "crashed" and self._real_failures.isdisjoint(run.error_types)
        if not is_accident and run.status != "missing":
            return True
        self._failed_units.add(job.task.unit)
        if len(self._failed_units) >= _FIRST_UNITS:
            raise Stalled(
                f"The candidate completed no run on its first {_FIRST_UNITS} tasks, so the proof "
                f"has stopped to save the others. The last said: {run.error}. Mend the cause and "
                "run the same command, or name another candidate."
            )
        return False
