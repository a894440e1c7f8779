"""Lowers the number of runs at once for a provider that is busy, and lets it recover.

The rule is TCP's additive increase and multiplicative decrease (Chiu and Jain, 1989). A provider's
limit is halved when it turns a run away, and grows a little with each run that ends. One overload
turns many runs away at once, so only a run that began after the last cut can cause another.

Which providers a run will call is not known before it starts. So a limit applies to the configs
that the provider has turned away, and runs of other configs go on at full speed. A scorer's
provider limits every config.

Runs wait before an attempt and never inside one, where the wait would count as the config's latency
and against its timeout. All this depends on timing, and decides only when a run starts.
"""

import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.execution.abandoning import Deadline

_CUT = 0.5
_LEAST_GROWTH = 1.0  # in runs, each time that as many runs as the limit have ended
_GROWTH_SHARE = 0.1  # of the limit, if that is more
_POLL_SECONDS = 0.05  # between looks at the request to stop


class TurnedAway(NamedTuple):
    """A provider's request that a run wait."""

    provider: str
    seconds: float
    by_scorer: bool


class _ActiveRun(NamedTuple):
    config: str
    began: float


@dataclass
class _Provider:
    limit: float
    cut_at: float
    resume_at: float = 0.0
    configs: set[str] = field(default_factory=set)  # that it has turned away
    serves_scorer: bool = False

    def serves(self, config: str) -> bool:
        return self.serves_scorer or config in self.configs


class RateLimits:
    """The limits of one command. Runs are named by key. Any thread may use it."""

    def __init__(self, stopping: threading.Event, deadline: Deadline) -> None:
        """Every wait ends once `stopping` is set, and a run's wait also ends at the `deadline`."""
        self._stopping = stopping
        self._deadline = deadline
        self._providers: dict[str, _Provider] = {}
        self._active: dict[str, _ActiveRun] = {}
        self._waiting: dict[str, str] = {}  # the configs of runs that were turned away
        self._changed = threading.Condition()

    @property
    def waiting(self) -> int:
        """How many runs wait for their turn."""
        return len(self._waiting)

    def may_start(self, config: str) -> bool:
        """Whether a new run of the config would be within its limits. Waiting runs go first."""
        if not self._providers:
            return True
        with self._changed:
            configs = [*(run.config for run in self._active.values()), *self._waiting.values()]
            return self._has_room(config, beside=configs)

    def began(self, key: str, config: str) -> None:
        with self._changed:
            self._active[key] = _ActiveRun(config, time.monotonic())

    def ended(self, key: str) -> None:
        with self._changed:
            self._waiting.pop(key, None)
            run = self._active.pop(key, None)
            if run is None or not self._providers:
                return
            for provider in self._providers_of(run.config):
                if run.began >= provider.cut_at:
                    growth = max(_LEAST_GROWTH, _GROWTH_SHARE * provider.limit)
                    provider.limit += growth / provider.limit
            self._changed.notify_all()

    def wait_before_start(self, config: str) -> None:
        """Wait for as long as the config's providers have asked."""
        if self._providers:
            with self._changed:
                times = [provider.resume_at for provider in self._providers_of(config)]
            seconds = max(times, default=0) - time.monotonic()
            self._stopping.wait(self._deadline.shorten(seconds))

    def wait_for_turn(self, key: str, refusal: TurnedAway) -> None:
        """Lower the provider's limit, and wait until the run may try again within it."""
        with self._changed:
            run = self._active.pop(key, None)
            if run is not None:
                self._waiting[key] = run.config
                self._lower_limit(run, refusal)
                self._changed.notify_all()
                while key in self._waiting and not self._is_turn_of(run.config):
                    self._changed.wait(_POLL_SECONDS)
                if self._waiting.pop(key, None) is not None:
                    self._active[key] = _ActiveRun(run.config, time.monotonic())
                return
        self._stopping.wait(refusal.seconds)  # such as an expert's call, which is no run

    def _lower_limit(self, run: _ActiveRun, refusal: TurnedAway) -> None:
        now = time.monotonic()
        provider = self._providers.get(refusal.provider)
        if provider is None:
            # It is not yet known which of the other runs call it, so all are taken to.
            limit = max(_CUT * (len(self._active) + len(self._waiting)), 1)
            provider = self._providers[refusal.provider] = _Provider(limit, cut_at=now)
        elif run.began >= provider.cut_at and (refusal.by_scorer or provider.serves(run.config)):
            at_once = 1 + sum(provider.serves(other.config) for other in self._active.values())
            provider.limit = max(_CUT * min(provider.limit, at_once), 1)
            provider.cut_at = now
        provider.resume_at = max(provider.resume_at, now + refusal.seconds)
        provider.serves_scorer |= refusal.by_scorer
        provider.configs.add(run.config)

    def _is_turn_of(self, config: str) -> bool:
        if self._stopping.is_set() or self._deadline.has_passed:
            return True
        active = [run.config for run in self._active.values()]
        return self._has_room(config, beside=active)

    def _has_room(self, config: str, *, beside: list[str]) -> bool:
        """`beside` has the config of each other run that counts against the limits."""
        now = time.monotonic()
        return all(
            now >= provider.resume_at and sum(map(provider.serves, beside)) < int(provider.limit)
            for provider in self._providers_of(config)
        )

    def _providers_of(self, config: str) -> list[_Provider]:
        return [provider for provider in self._providers.values() if provider.serves(config)]
