"""The part that runs inside a service. It is quick, and whatever befalls the store never raises."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, Self

from fairtrial.core.checks import names, number, versions
from fairtrial.core.errors import InputError
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import checked_quality
from fairtrial.core.space import Space
from fairtrial.rollout import keys
from fairtrial.rollout.link import Link, logger
from fairtrial.rollout.turn import ConfigT, Flagged, Turn, reported
from fairtrial.rollout.viewing import Served, View, Viewer
from fairtrial.store import database_file


class Rollout(Generic[ConfigT]):
    """Serves a study's candidate to a share of users while its canary runs, and once adopted.

    Make one for each process, and keep it. It is safe across threads and forks.

    Args:
        store: The study's store: a folder, or a database URL.
        study: The study's name.
        scope: What this service is, such as a region. The approval must name it.
        trust: The public keys whose approvals count, as files or as text.
        fallback: The config in production, which is served in any doubt.
        fallback_limits: The limits that it has in production.
        opt_in: With False, this service takes no part in a canary.
        version: As the study's. One that differs from the proof's rolls the canary back.
        workload: Likewise; by default the study's name.
        timeout: The most seconds that a request waits for the store.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        study: str,
        scope: str,
        trust: keys.Trust,
        fallback: ConfigT,
        fallback_limits: Limits | None = None,
        opt_in: bool = True,
        version: str | Mapping[str, str] | None = None,
        workload: str | None = None,
        timeout: float = 0.5,
        clock: Callable[[], float] = time.time,
    ) -> None:
        file = database_file(os.fspath(store))
        self.study, self._place = study, f"sqlite:///{file}" if file else os.fspath(store)
        self._timeout, self._clock = number("timeout", timeout), clock
        space = Space(fallback)
        self._fallback = Served.of(fallback.model_copy(deep=True), fallback_limits)
        self._viewer = partial(
            Viewer,
            *(space, self._fallback, scope, _trusted(trust), opt_in, workload or study),
            *(versions(version), clock),
        )
        self._lock = threading.Lock()
        self._current: Link[View] | None = None
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def assign(self, unit: object) -> Turn[ConfigT]:
        """One run for a user. `with` it, or `async with`, to meter it and enforce its limits."""
        return Turn(self._link, self._fallback, str(unit))

    def report(self, id: str, *, quality: float) -> bool:
        """Report a turn's outcome, from any process. True once it is durable, or if not needed.

        False if it was reported before, or the store did not answer; then it is tried again.
        """
        return reported(self._link, str(id), checked_quality(quality))

    def close(self) -> None:
        """Write what is waiting, and serve the fallback from now on."""
        atexit.unregister(self.close)
        if self._current is not None:
            self._current.close()

    def _flagged(self, unit: str, *, first: bool = False) -> Turn[ConfigT]:
        return Flagged(self._link, self._fallback, unit, first=first)

    @property
    def _link(self) -> Link[View]:
        # Begun on first use, so that a server which forks its workers shares no connection.
        if self._current is None or self._current.pid != os.getpid():
            with self._lock:
                if self._current is None or self._current.pid != os.getpid():
                    self._current = Link(
                        self._place, self.study, self._clock, self._timeout, self._viewer()
                    )
        return self._current


def _trusted(trust: keys.Trust) -> frozenset[str]:
    """A key that cannot be read must not keep a service from starting on its baseline."""
    found: set[str] = set()
    for each in names("trust", trust):
        try:
            found |= keys.trusted(each)
        except InputError as error:
            logger.error("%s Its approvals will not count.", error)
    return frozenset(found)
