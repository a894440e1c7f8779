"""Errors. Each message gives the value, why it cannot work, and a way forward."""

import subprocess


class FairtrialError(Exception):
    """The base of fairtrial's errors. Inside a run, one stops the study and is never a crash."""


class InputError(FairtrialError, ValueError):
    """The study, a file or an option is wrong. The command exits with status 2."""


class StudyError(FairtrialError):
    """The study cannot go on for now; all that finished is kept. The command exits with 4."""


class StoreError(StudyError):
    """The store is damaged, in use, of a newer format, or cannot be written."""


class Retry(Exception):
    """Raise this from an agent or a scorer for an outage: the run is tried again, not scored.

    `after` is the number of seconds to wait first, when the service named one. The study then gives
    that service fewer runs at once. `provider` is any name for it, if you call more than one.
    """

    from_service = False  # a busy service needs longer waits, and fewer runs at once

    def __init__(self, *args: object, after: float | None = None, provider: str = "") -> None:
        super().__init__(*args)
        self.after = after
        self.provider = provider


class WorkerLost(Exception):
    """A run's worker process died. It is a crash, unless the study names it in `retry_on`."""


class CommandFailed(subprocess.SubprocessError):
    """An `ft.Command` exited badly, or printed something other than JSON. It is a crash."""

    returncode = 0  # the program's exit status, as `subprocess` gives it


class Overtime(TimeoutError):
    """A run was ended at its time limit."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"It was ended at its time limit of {seconds:g} s.")


class NoScore(ValueError):
    """The quality that a scorer or an agent gave is NaN, so the run is unscored."""


class LimitReached(Exception):
    """A run's limit denied a call. The agent may catch it; uncaught, the run is `stopped`.

    `limit` names it, such as "max_cost_usd".
    """

    def __init__(self, limit: str) -> None:
        Exception.__init__(self, limit)
        self.limit = limit

    def __str__(self) -> str:
        return f"The run has reached its {self.limit}."


def missing_extra(what: str, extra: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(
        f"{what} needs fairtrial's `{extra}` extra. Install it again with that, as in "
        f"`pip install 'path/to/fairtrial[{extra}]'`."
    )
