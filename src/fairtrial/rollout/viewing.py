"""What one service may serve, worked out from the record and from the keys that it trusts."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from fairtrial.core.goal import Reason
from fairtrial.core.limits import Limits
from fairtrial.core.records.proposal import UNSPECIFIED, Arm
from fairtrial.core.space import Rejected, Space
from fairtrial.core.version import VERSION
from fairtrial.rollout import events
from fairtrial.rollout.link import logger
from fairtrial.rollout.log import RolloutLog, objection
from fairtrial.rollout.machine import Canary


class Served(NamedTuple):
    """`copy` gives a config that its caller may change."""

    copy: Callable[[], Any]
    limits: Limits | None = None

    @classmethod
    def of(cls, config: BaseModel, limits: Limits | None) -> "Served":
        flat = all(isinstance(value, str | int | float | None) for _, value in config)
        return cls(partial(config.model_copy, deep=not flat), limits)


class View(NamedTuple):
    usual: Served
    canary: Canary | None = None
    candidate: Served | None = None


@dataclass
class Viewer:
    space: Space
    fallback: Served
    scope: str
    trusted: frozenset[str]
    opt_in: bool
    workload: str
    versions: dict[str, str]
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._seen: object = None
        self._view = View(self.fallback)

    def __call__(self, log: RolloutLog) -> View:
        """Signatures are checked again only when a canary has moved."""
        if (seen := [(each, each.stage) for each in log.canaries.values()]) != self._seen:
            self._view, self._seen = self._fresh(log), seen
        return self._view

    def _fresh(self, log: RolloutLog) -> View:
        usual, control = self.fallback, self.space.baseline_id
        if not log.journal.length and log.study not in (names := log.journal.store.studies()):
            logger.warning("The store has no study %r. It has %s.", log.study, names)
        if len(log.adoptions(self.trusted)) < len(log.adoptions(None)):
            logger.warning("An adoption of %r is not signed by a trusted key.", log.study)
        for decision in (each.decision for each in log.adoptions(self.trusted)):
            if self.scope in decision.scopes and (loaded := self._load(decision.release.candidate)):
                usual, control = loaded, decision.release.candidate.id
        if (canary := log.canary) is None or canary.stage != "running" or not self.opt_in:
            return View(usual)
        if self.scope not in (scopes := canary.approval.decision.scopes):
            logger.warning("The canary of %r covers %s, not %r.", log.study, scopes, self.scope)
            return View(usual)
        if not canary.approval.counts(log.study, self.trusted) or objection(
            canary.approval, canary.started_at
        ):
            logger.warning("The canary of %r has no approval by a trusted key.", log.study)
            return View(usual)
        if control != canary.release.baseline.id:
            logger.warning(
                "The controls of %r get this service's config, not the proof's.", log.study
            )
        candidate = self._load(canary.release.candidate)
        runtime = self.versions | {
            "runtime": f"fairtrial {VERSION} on Python {platform.python_version()}",
            "control": control,
        }
        with log.writing():
            now = self.clock()
            if self.scope not in canary.runtimes:
                log.record(
                    events.Joined(canary=canary.id, at=now, scope=self.scope, runtime=runtime)
                )
            changed = self._changed(canary, runtime) if candidate else ["class of configs"]
            if changed and log.canary is canary:
                log.roll_back(
                    now,
                    Reason.of("runtime_changed", f"A service has another {' and '.join(changed)}."),
                )
        return View(usual, canary, candidate) if not changed else View(usual)

    def _changed(self, canary: Canary, runtime: dict[str, str]) -> list[str]:
        """Against the proof, where both name it, and against the scope's first process."""
        proven, first = canary.release.versions, canary.runtimes[self.scope]
        names = {n for n, v in self.versions.items() if proven.get(n, v) not in (v, UNSPECIFIED)}
        names |= {name for name, _ in first.items() ^ runtime.items()}
        return sorted(names) + ["workload"] * (self.workload != canary.release.workload)

    def _load(self, arm: Arm) -> Served | None:
        try:
            config = self.space.load(arm.config)
            dump = self.space.dump(config)
            if lost := [name for name, value in arm.config.items() if dump.get(name, ...) != value]:
                raise Rejected(f"{lost[0]} does not keep its value")
        except Rejected as error:
            logger.warning(
                "An approved config does not fit %s: %s", self.space.model.__name__, error
            )
            return None
        return Served.of(config, arm.loaded_limits())
