"""Stops a study whose runs have all begun to fail, before they burn its budget."""

from collections import Counter
from collections.abc import Iterable

from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import Run
from fairtrial.execution.runner import Job

_MISSING_IN_A_ROW = 12
_FAILURES_IN_A_ROW = 25
_UNITS = 8  # fewer may be bad tasks
_NEWCOMERS = 8  # fewer may share one unreachable model


class Stalled(StudyError):
    """Runs have failed since position `since`, for a cause that is not their config's."""

    def __init__(self, message: str, since: int = 0) -> None:
        super().__init__(message)
        self.since = since


class Watchdog:
    """Sees each run in the order asked. The configs in `working` are known to have worked."""

    def __init__(self, real_failures: Iterable[str], working: Iterable[str] = ()) -> None:
        self._real_failures = frozenset(real_failures)
        self._balance = Counter([*working] * 2)  # completed runs, less streaks begun
        self._position = 0
        self._restart()

    def see(self, job: Job, run: Run, *, fresh: bool = True) -> None:
        self._position += 1
        if worked := run.status in ("completed", "stopped"):
            self._balance[job.config_id] += 1
        if worked or not fresh:
            self._restart()
        elif self._balance[job.config_id] <= 0:  # one that never worked may be only a bad config
            if run.status == "missing":
                self._newcomers.add(job.config_id)
        elif run.status == "missing":
            self._missing += 1
            self._units.add(job.task.unit)
        elif self._real_failures.isdisjoint(run.error_types):
            self._failures += 1
            self._balance[job.config_id] -= self._failures == 1
            self._units.add(job.task.unit)
        widespread = len(self._units) >= _UNITS
        count = self._position - self._since
        if len(self._newcomers) >= _NEWCOMERS or (
            widespread and self._missing >= _MISSING_IN_A_ROW
        ):
            raise Stalled(
                f"{count} runs in a row met an outage on every try. The last said: {run.error}. "
                "When the service is back, run the same command to try them again.",
                self._since,
            )
        if widespread and self._failures >= _FAILURES_IN_A_ROW:
            raise Stalled(
                f"{count} runs in a row failed, with configs that worked before. The last said: "
                f"{run.error}. Mend the cause and run the same command. If this is an outage, "
                "name its exception in retry_on=; if it is a real failure, in fail_on=.",
                self._since,
            )

    def _restart(self) -> None:
        self._since, self._missing, self._failures = self._position, 0, 0
        self._units: set[str] = set()
        self._newcomers: set[str] = set()
