"""Tells an outage from a crash, and waits one out."""

import threading
import time
from collections.abc import Iterable, Iterator

from fairtrial.core.errors import LimitReached, Retry

# By name, so that no SDK has to be imported to recognise its errors.
SDK_OUTAGES = frozenset(
    f"{sdk}.{name}"
    for sdk in ("openai", "anthropic", "litellm")
    for name in (
        "APIConnectionError",
        "InternalServerError",
        "OverloadedError",
        "RateLimitError",
        "ServiceUnavailableError",
    )
)
_FIRST_WAIT, _FIRST_SDK_WAIT, _GROWTH, _LONGEST_WAIT = 0.05, 1.0, 4, 120.0


def type_name(kind: type) -> str:
    """An exception class's name, the same however the user's file was loaded."""
    package = kind.__module__.partition(".")[0]
    known = package in ("openai", "anthropic", "litellm")
    return f"{package}.{kind.__name__}" if known else kind.__name__


def type_names(error: BaseException) -> tuple[str, ...]:
    """The names under which `error` could be caught."""
    return tuple(type_name(kind) for kind in type(error).__mro__[:-2])


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, then whatever it was raised from."""
    for _ in range(20):  # chains of causes can loop
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__


class Outages:
    """The retry rule of one study. A wait that a service asks for holds back every worker."""

    def __init__(self, retry_on: Iterable[type[BaseException]], retries: int) -> None:
        self.retries = retries
        self.stopping = threading.Event()
        self._kinds: tuple[type[BaseException], ...] = (Retry, *retry_on)
        self._resume_at = 0.0

    def cause(self, error: BaseException | None) -> BaseException | None:
        """The outage that `error` is, or was raised from; None for a crash."""
        if any(isinstance(each, LimitReached) for each in causes(error)):
            return None  # which a library took for a broken connection
        for each in causes(error):
            if isinstance(each, self._kinds) or SDK_OUTAGES.intersection(type_names(each)):
                return each
        return None

    def covers(self, error_types: Iterable[str]) -> bool:
        """Whether a recorded error would now count as an outage."""
        return not SDK_OUTAGES.union(map(type_name, self._kinds)).isdisjoint(error_types)

    def back_off(self, outage: BaseException, tries: int) -> None:
        """Wait before try number `tries + 1`."""
        from_sdk = not SDK_OUTAGES.isdisjoint(type_names(outage))
        from_sdk |= isinstance(outage, Retry) and outage.from_service
        wait = (_FIRST_SDK_WAIT if from_sdk else _FIRST_WAIT) * _GROWTH ** min(tries - 1, 10)
        asked = outage.after if isinstance(outage, Retry) else None
        wait = min(wait if asked is None else asked, _LONGEST_WAIT)
        if from_sdk or asked is not None:
            self.hold_back(wait)
        self.stopping.wait(wait)

    def hold_back(self, seconds: float) -> None:
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def wait_turn(self) -> None:
        """Wait while a service has asked the study to slow down."""
        if (left := self._resume_at - time.monotonic()) > 0:
            self.stopping.wait(left)
