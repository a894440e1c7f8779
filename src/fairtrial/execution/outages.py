"""Tells an outage from a crash, and waits one out.

An outage is `Retry`, an exception in `retry_on`, or an SDK's error for a service that is busy or
cannot be reached. A timeout is none, although the SDKs derive theirs from a connection error: a
config that is too slow for its agent's timeout is too slow in production too, and trying again
until it is quick would hide that. Only `retry_on` makes an agent's timeout an outage. A judge's or
an expert's model call that times out says nothing of the config, and is one.
"""

import threading
import time
from collections.abc import Iterable

from fairtrial.core.errors import LimitReached, Retry
from fairtrial.core.timeouts import causes, names_timeout, timeout_behind
from fairtrial.metering.context import AttemptRole

_SDKS = ("openai", "anthropic", "litellm")
# By name, so that no SDK has to be imported to recognise its errors.
_SDK_OUTAGES = frozenset(
    f"{sdk}.{name}"
    for sdk in _SDKS
    for name in (
        "APIConnectionError",
        "InternalServerError",
        "OverloadedError",
        "RateLimitError",
        "ServiceUnavailableError",
    )
)

# Exponential backoff, in seconds.
_FIRST_WAIT = 0.05
_FIRST_SERVICE_WAIT = 1.0
_WAIT_GROWTH = 4
_LONGEST_WAIT = 120.0


def type_name(cls: type) -> str:
    """An exception class's name, the same however the user's file was loaded."""
    package = cls.__module__.partition(".")[0]
    if package in _SDKS:
        return f"{package}.{cls.__name__}"
    return cls.__name__


def type_names(error: BaseException) -> tuple[str, ...]:
    """The names under which `error` could be caught, apart from `BaseException`."""
    return tuple(type_name(cls) for cls in type(error).__mro__[:-2])


def recorded_types(error: BaseException) -> tuple[str, ...]:
    """What a run records of its error: its names, then those of a timeout that caused it.

    Every timeout is recorded as a `TimeoutError` too, so that `fail_on` can name them all.
    """
    names = type_names(error)
    if (timeout := timeout_behind(error)) is not None:
        names += (*type_names(timeout), type_name(TimeoutError))
    return tuple(dict.fromkeys(names))


def reached_limit(error: BaseException) -> bool:
    """Whether `error` is a denial by the run's limits, or was raised from one."""
    return any(isinstance(cause, LimitReached) for cause in causes(error))


class Outages:
    """The retry rule of one study. A wait that a service asks for holds back every worker."""

    def __init__(self, retry_on: Iterable[type[BaseException]], retries: int) -> None:
        self.retries = retries
        self.stopping = threading.Event()  # set when the study is asked to stop; ends every wait
        self._outage_types: tuple[type[BaseException], ...] = (Retry, *retry_on)
        # The libraries' timeouts share no base class, so the built-in one stands for them all.
        self._retries_timeouts = TimeoutError in self._outage_types
        self._resume_at = 0.0

    def cause(
        self, error: BaseException | None, role: AttemptRole = "agent"
    ) -> BaseException | None:
        """The outage that `error` is, or was raised from; None for a crash."""
        # A library may take a denial for a broken connection, and raise its own error from it.
        if error is None or reached_limit(error):
            return None
        timeout = timeout_behind(error)
        for cause in causes(error):
            if isinstance(cause, self._outage_types):
                return cause
            if _is_sdk_outage(cause) and (timeout is None or role != "agent"):
                return cause
        return timeout if self._retries_timeouts else None

    def covers(self, error_types: Iterable[str]) -> bool:
        """Whether a recorded error counts as an outage under this rule."""
        names = set(error_types)
        if not names.isdisjoint(map(type_name, self._outage_types)):
            return True
        if names_timeout(names):
            return self._retries_timeouts
        return not names.isdisjoint(_SDK_OUTAGES)

    def back_off(self, outage: BaseException, outages_in_a_row: int) -> None:
        """Wait before the next attempt, longer after each outage."""
        from_service = _is_sdk_outage(outage)
        requested_wait = None
        if isinstance(outage, Retry):
            from_service = from_service or outage.from_service
            requested_wait = outage.after

        if requested_wait is not None:
            wait = requested_wait
        else:
            first_wait = _FIRST_SERVICE_WAIT if from_service else _FIRST_WAIT
            wait = first_wait * _WAIT_GROWTH ** min(outages_in_a_row - 1, 10)
        wait = min(wait, _LONGEST_WAIT)

        if from_service or requested_wait is not None:
            self.hold_back(wait)
        self.stopping.wait(wait)

    def hold_back(self, seconds: float) -> None:
        """Keep every worker from beginning an attempt for this long."""
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def wait_if_held_back(self) -> None:
        """Wait while a service has asked the study to slow down."""
        remaining = self._resume_at - time.monotonic()
        if remaining > 0:
            self.stopping.wait(remaining)


def _is_sdk_outage(error: BaseException) -> bool:
    return not _SDK_OUTAGES.isdisjoint(type_names(error))
