"""Stops a study whose runs have all begun to fail, before they burn its budget."""

from collections import Counter
from collections.abc import Iterable

from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import Run

_MISSING_IN_A_ROW = 12
_FAILURES_IN_A_ROW = 25


class Stalled(StudyError):
    """Runs have failed since position `since`, for a cause that is not their config's."""

    def __init__(self, message: str, since: int = 0) -> None:
        super().__init__(message)
        self.since = since


class Watchdog:
    """Sees each run in the order asked. The configs in `working` are known to have worked."""

    def __init__(self, working: Iterable[str] = ()) -> None:
        self._position = 0
        self._since = 0
        self._missing = 0
        self._failures = 0
        self._balance: Counter[str] = Counter([*working] * 2)  # completed runs less failed streaks

    def see(self, config: str, run: Run, *, fresh: bool = True) -> None:
        self._position += 1
        if run.status == "completed":
            self._balance[config] += 1
        if run.status == "completed" or not fresh:
            self._since, self._missing, self._failures = self._position, 0, 0
        elif run.status == "missing":
            self._missing += 1
        elif self._balance[config] > 0:  # a config that never worked is only a bad config
            self._failures += 1
            self._balance[config] -= self._failures == 1
        if self._missing >= _MISSING_IN_A_ROW:
            raise Stalled(
                f"{self._missing} runs in a row met an outage on every try. The last said: "
                f"{run.error}. When the service is back, run the same command to try them again.",
                self._since,
            )
        if self._failures >= _FAILURES_IN_A_ROW:
            raise Stalled(
                f"{self._failures} runs in a row failed, with configs that worked before. The last "
                f"said: {run.error}. Mend the cause and run the same command. If this is an "
                "outage, name its exception in retry_on=.",
                self._since,
            )
