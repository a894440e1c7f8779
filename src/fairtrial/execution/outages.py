"""Tells an outage from a crash, and waits one out.

An outage is `Retry`, an exception in `retry_on`, or an SDK's error for a service that is busy or
cannot be reached. A timeout is none, although the SDKs derive theirs from a connection error: a
config that is too slow for its agent's timeout is too slow in production too, and trying again
until it is quick would hide that. Only `retry_on` makes an agent's timeout an outage. A judge's or
an expert's model call that times out says nothing of the config, and is one.

One rule decides for an error that has just been raised and for one in a stored run: `covers`, which
reads only what a run records. Were there two, a resumed study could pay again for a run that it had
counted, or keep a crash that it would now retry.
"""

import threading
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from fairtrial.core.errors import LimitReached, Retry
from fairtrial.core.service_errors import ServiceError
from fairtrial.core.timeouts import causes, names_timeout, timeout_behind
from fairtrial.execution.abandoning import Deadline
from fairtrial.execution.rate_limits import RateLimits, TurnedAway
from fairtrial.metering.context import AttemptRole

_SDKS = ("openai", "anthropic", "litellm")
# Errors are recognised by name, so that no SDK has to be imported. LiteLLM's derive from OpenAI's.
_CONNECTION_ERRORS = frozenset({"openai.APIConnectionError", "anthropic.APIConnectionError"})
_STATUS_ERRORS = frozenset({"openai.APIStatusError", "anthropic.APIStatusError"})

# What a run's `error_types` hold besides the names of its error's classes.
_OUTAGE = "outage"
_CAUSE_PREFIX = "from "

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


def recorded_types(error: BaseException, role: AttemptRole = "agent") -> tuple[str, ...]:
    """What a run records of its error: its names, its causes' names, and whether it is an outage.

    Every timeout is recorded as a `TimeoutError` too, so that `fail_on` can name them all. Other
    causes have a prefix, since `retry_on` applies to them and `fail_on` does not.
    """
    names = list(type_names(error))
    if (timeout := timeout_behind(error)) is not None:
        names += (*type_names(timeout), type_name(TimeoutError))
    for cause in causes(error):
        names += [_CAUSE_PREFIX + name for name in type_names(cause) if name not in names]
    if _built_in_outage(error, role) is not None:
        names.append(_OUTAGE)
    return tuple(dict.fromkeys(names))


def reached_limit(error: BaseException) -> bool:
    """Whether `error` is a denial by the run's limits, or was raised from one."""
    return any(isinstance(cause, LimitReached) for cause in causes(error))


class Outages:
    """The retry rule of one study. A busy service also gets fewer runs: see `rate_limits`."""

    def __init__(self, retry_on: Iterable[type[BaseException]], retries: int) -> None:
        self.retries = retries
        self.stopping = threading.Event()  # set when the study is asked to stop; ends every wait
        self.deadline = Deadline()  # of the budget's seconds; ends the waits of runs
        self._retry_on = frozenset(map(type_name, retry_on))
        self.rate_limits = RateLimits(self.stopping, self.deadline)

    def cause(
        self, error: BaseException | None, role: AttemptRole = "agent"
    ) -> BaseException | None:
        """The outage that `error` is, or was raised from; None for a crash."""
        if error is None or not self.covers(recorded_types(error, role)):
            return None
        named = (cause for cause in causes(error) if self._retry_on.intersection(type_names(cause)))
        return _built_in_outage(error, role) or next(named, None) or timeout_behind(error) or error

    def covers(self, error_types: Iterable[str]) -> bool:
        """Whether an error is an outage, by its `recorded_types`."""
        names = {name.removeprefix(_CAUSE_PREFIX) for name in error_types}
        # A library may take a denial for a broken connection, and raise its own error from it.
        if not names or type_name(LimitReached) in names:
            return False
        names.add(type_name(BaseException))
        if names_timeout(names):  # they share no base class, so the built-in one stands for all
            names.add(type_name(TimeoutError))
        return _OUTAGE in names or not names.isdisjoint(self._retry_on)

    def back_off(
        self, outage: BaseException, outages_in_a_row: int, *, run: str, role: AttemptRole
    ) -> None:
        """Wait before the next attempt of the run with this key, longer after each outage."""
        from_service = _is_sdk_outage(outage)
        requested_wait = None
        if isinstance(outage, Retry):
            from_service = from_service or outage.from_service
            requested_wait = outage.after
        elif (reply := _service_error(outage)) is not None:
            requested_wait = reply.retry_after

        if requested_wait is not None:
            wait = requested_wait
        else:
            first_wait = _FIRST_SERVICE_WAIT if from_service else _FIRST_WAIT
            wait = first_wait * _WAIT_GROWTH ** min(outages_in_a_row - 1, 10)
        wait = min(wait, _LONGEST_WAIT)

        if from_service or requested_wait is not None:
            self.wait_for_turn(run, TurnedAway(_provider_of(outage), wait, role == "scorer"))
        elif role == "expert":  # the deadline would not keep it from trying again at once
            self.stopping.wait(wait)
        else:
            self.stopping.wait(self.deadline.shorten(wait))

    def wait_for_turn(self, run: str, refusal: TurnedAway) -> None:
        """A worker process overrides this, since the limits are the whole study's."""
        self.rate_limits.wait_for_turn(run, refusal)


def _provider_of(outage: Any) -> str:
    """Whose limit was met. All that do not say share one name."""
    if isinstance(outage, Retry):
        return outage.provider
    # The SDKs' errors carry the request, or a response that does.
    request = getattr(outage, "request", None) or getattr(outage, "response", None)
    return urlsplit(str(getattr(request, "url", ""))).netloc


def _built_in_outage(error: BaseException, role: AttemptRole) -> BaseException | None:
    """The cause of `error` that is an outage in every study."""
    is_own_timeout = role == "agent" and timeout_behind(error) is not None
    for cause in causes(error):
        if isinstance(cause, Retry) or (_is_sdk_outage(cause) and not is_own_timeout):
            return cause
    return None


def _is_sdk_outage(error: BaseException) -> bool:
    if not _CONNECTION_ERRORS.isdisjoint(type_names(error)):
        return True
    reply = _service_error(error)
    if reply is None:
        return False
    # A 429 for a spent quota does not pass by waiting, but nor is the config to blame for it.
    return reply.meaning == "outage" or (reply.meaning == "dead key" and reply.status == 429)


def _service_error(error: Any) -> ServiceError | None:
    """The provider's reply that an SDK's exception stands for, if it stands for one."""
    names = type_names(error)
    if type(error).__module__ == "google.genai.errors" and "APIError" in names:
        status, body = error.code, error.details
    elif not _STATUS_ERRORS.isdisjoint(names) or "litellm.APIError" in names:
        status, body = error.status_code, getattr(error, "body", None)
    elif names[:1] == ("openai.APIError",):  # raised for an error in the middle of a stream
        status, body = 200, error.body
    else:
        return None
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    return ServiceError(status if isinstance(status, int) else 200, headers, body)
