"""The part of a rollout that runs inside a service. No failure of the store raises here."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Generic, Self

from fairtrial.core.checks import number, versions
from fairtrial.core.errors import InputError
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import Outcome
from fairtrial.core.records.options import Metering
from fairtrial.core.space import Space
from fairtrial.metering.context import Interceptor
from fairtrial.rollout import keys
from fairtrial.rollout.adoption_file import AdoptionFile
from fairtrial.rollout.link import StoreLink
from fairtrial.rollout.routing import Router, Routing, ServedConfig, ServiceSettings, logger
from fairtrial.rollout.turn import FlagTurn, ServedConfigT, Turn, report_turn, reported_outcome
from fairtrial.store import database_file


class Rollout(Generic[ServedConfigT]):
    """Serves a study's candidate to a share of users while its canary runs, and once adopted.

    Make one for each process, and keep it. It is safe across threads and forks.

    Args:
        store: The study's store: a folder, or a database URL. None serves only `adopted`.
        study: The study's name.
        scope: What this service is, such as a region. The approval must name it.
        trust: The public keys whose approvals count, as files or as text.
        fallback: The config in production, which is served in any doubt.
        fallback_limits: The limits that it has in production.
        adopted: A file that `fairtrial adopt --write` wrote. It is served until the store answers.
        opt_in: With False, this service takes no part in a canary.
        version: The service's versions, as a study takes them. One that differs from the proof's
            rolls the canary back.
        workload: The service's workload, which must be the proof's. By default the study's name.
        timeout: The most seconds that a request waits for the store.
        clock: Gives the time in seconds since the epoch.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None,
        *,
        study: str,
        scope: str,
        trust: keys.Trust,
        fallback: ServedConfigT,
        fallback_limits: Limits | None = None,
        adopted: str | os.PathLike[str] | None = None,
        opt_in: bool = True,
        version: str | Mapping[str, str] | None = None,
        workload: str | None = None,
        timeout: float = 0.5,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.study = study
        if store is None and adopted is None:
            raise InputError("The rollout has no store and no adopted= file. Give one, or both.")
        self._place = None if store is None else _absolute_place(os.fspath(store))
        self._timeout = number("timeout", timeout)
        self._clock = clock
        self._service = ServiceSettings(
            space=Space(fallback),
            fallback=ServedConfig.of(fallback.model_copy(deep=True), fallback_limits),
            scope=scope,
            trusted=_readable_keys(trust),
            opt_in=opt_in,
            workload=workload or study,
            versions=versions(version),
            interceptor_of=_interceptor_of,
        )
        self._routing_of_file = self._read_adoptions(adopted)
        self._link: StoreLink | None = None
        self._link_lock = threading.Lock()
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def assign(self, unit: object) -> Turn[ServedConfigT]:
        """Returns one run for the user whose id is `unit`.

        Use the turn in a `with` or `async with` block, to meter the run and enforce its limits.
        A request with no user, which is None or an empty id, takes no part in a canary.
        """
        user = "" if unit is None else str(unit)
        link = self._process_link()
        _, standby = link.standby.adopted_for(user)
        return Turn(link, standby, user)

    def report(
        self,
        id: str,
        *,
        quality: float | Outcome | None,
        scores: Mapping[str, float] | None = None,
    ) -> bool:
        """Reports a turn's outcome, from any process.

        `quality` is whatever a scorer returns: a number, or an `Outcome` with its further scores.
        Those may also be given as `scores`, and in a report of their own, with `quality=None`.
        A turn's first value of each score counts, and a NaN is no value.

        Returns True once the outcome is durable, or if the turn was in no canary. Returns False if
        it was reported before, or if the store did not answer, in which case it is tried again.
        """
        outcome = reported_outcome(quality, scores)
        return report_turn(self._process_link(), str(id), outcome)

    def close(self) -> None:
        """Writes what is waiting. Later turns are served as in an outage."""
        atexit.unregister(self.close)
        if self._link is not None:
            self._link.close()

    def _flag_turn(self, unit: str, *, for_report: bool = False) -> Turn[ServedConfigT]:
        """Returns a turn for the OpenFeature provider."""
        link = self._process_link()
        _, standby = link.standby.adopted_for(unit)
        if standby.limits not in (None, self._service.fallback.limits):
            standby = self._service.fallback  # a flag cannot enforce them
        return FlagTurn(link, standby, unit, for_report=for_report)

    def _read_adoptions(self, file: str | os.PathLike[str] | None) -> Routing:
        """Reads the file of adoptions. A bad one must not keep a service from starting."""
        if file is not None:
            try:
                content = AdoptionFile.read(file, study=self.study)
                return Router(self._service, self._clock).of_file(content)
            except InputError as error:
                logger.error("%s Its adoptions will not be served.", error)
        return Routing(self._service.fallback)

    def _process_link(self) -> StoreLink:
        """Returns this process's link. It starts on first use, so forked workers share none."""
        link = self._link
        if link is not None and link.pid == os.getpid():
            return link
        with self._link_lock:
            if self._link is None or self._link.pid != os.getpid():
                self._link = StoreLink(
                    self._place,
                    study=self.study,
                    router=Router(self._service, self._clock),
                    standby=self._link.standby if self._link else self._routing_of_file,
                    clock=self._clock,
                    timeout=self._timeout,
                )
            return self._link


def _interceptor_of(options: Metering) -> Interceptor:
    """Meters turns as the study metered its runs. Other services never load the HTTP patches."""
    from fairtrial.integrations.metering.interception import HttpInterceptor

    interceptor = HttpInterceptor.of(options)
    interceptor.install()
    return interceptor


def _absolute_place(place: str) -> str:
    """Names the store in a way that holds even if the service changes its working folder."""
    file = database_file(place)
    if file is None:
        return place
    return f"sqlite:///{file}"


def _readable_keys(trust: keys.Trust) -> frozenset[str]:
    """Reads the trusted keys. One that cannot be read must not keep a service from starting."""
    return keys.trusted(
        trust, on_error=lambda error: logger.error("%s Its approvals will not count.", error)
    )
