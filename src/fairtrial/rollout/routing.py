"""Works out which configs one service may serve, from the journal and the keys that it trusts.

Every service can write to the store, so the store's word is not enough. A config is served only
if a key that this service trusts has signed it, for this service's scope. In any doubt the
service keeps its baseline, and logs why.
"""

import logging
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from fairtrial.core.goal import Reason
from fairtrial.core.limits import Limits
from fairtrial.core.records.options import Metering
from fairtrial.core.records.proposal import UNSPECIFIED
from fairtrial.core.space import Rejected, Space
from fairtrial.core.version import VERSION
from fairtrial.metering.context import Interceptor
from fairtrial.rollout import events
from fairtrial.rollout.adoption_file import AdoptionFile
from fairtrial.rollout.assignment import side_of
from fairtrial.rollout.decisions import Release, Signed
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.machine import CanaryStage, CanaryState
from fairtrial.rollout.shares import share_beside, share_draw, signed_share

logger = logging.getLogger("fairtrial.rollout")


class ServedConfig(NamedTuple):
    """A config and its limits. Each request gets a `copy`, which it is free to change."""

    copy: Callable[[], Any]
    limits: Limits | None = None
    interceptor: Interceptor | None = None  # if its study set `metered` or `prices`

    @classmethod
    def of(cls, config: BaseModel, limits: Limits | None) -> Self:
        # A deep copy is slow, and is needed only if a field could be changed in place.
        only_scalars = all(isinstance(value, str | int | float | None) for _, value in config)
        return cls(partial(config.model_copy, deep=not only_scalars), limits)


class ServedShare(NamedTuple):
    """A config that is adopted for a share of users, beside the `canary` of its scope if any."""

    config: ServedConfig
    proposal: str
    share: float  # of the users who are on neither side of the canary
    canary: CanaryState | None

    def includes(self, unit: str) -> bool:
        if not unit or share_draw(self.proposal, unit) >= self.share:
            return False
        return self.canary is None or side_of(self.canary, unit) is None


class Routing(NamedTuple):
    """What a service may serve. `canary` and `candidate` are set while it takes part in one."""

    baseline: ServedConfig  # the adopted config if there is one, or else the service's own
    canary: CanaryState | None = None
    candidate: ServedConfig | None = None
    share: ServedShare | None = None

    def adopted_for(self, unit: str) -> tuple[Literal["share", "baseline"], ServedConfig]:
        """Returns the arm and the config of a user who takes no part in a canary."""
        if self.share is not None and self.share.includes(unit):
            return "share", self.share.config
        return "baseline", self.baseline

    def without_store(self) -> "Routing":
        """Returns what may still be served while the store does not answer."""
        # A running canary could withdraw the share at any moment, and this process would not hear.
        if self.share is not None and self.share.canary is None:
            return Routing(self.baseline, share=self.share)
        return Routing(self.baseline)


@dataclass(frozen=True, kw_only=True)
class ServiceSettings:
    """What a service has said of itself. The fields are those of `Rollout`, checked."""

    space: Space
    fallback: ServedConfig
    scope: str
    trusted: frozenset[str]
    opt_in: bool
    workload: str
    versions: dict[str, str]
    interceptor_of: Callable[[Metering], Interceptor]


class Router:
    """Keeps one process's `Routing` in step with the log."""

    def __init__(self, service: ServiceSettings, clock: Callable[[], float]) -> None:
        self._service = service
        self._clock = clock
        self._routing = Routing(service.fallback)
        self._stages_seen: list[tuple[CanaryState, CanaryStage]] | None = None
        self._share_seen: Signed | None = None

    def update(self, log: RolloutLog) -> Routing:
        """Returns the routing for this log. It may write, to join a canary or to roll it back."""
        # Signatures are slow to check, so it is done only when a canary has moved. States compare
        # by identity, so a log that was read again after an error counts as a move too.
        stages = [(canary, canary.stage) for canary in log.canaries.values()]
        share = log.share.in_force
        if stages != self._stages_seen or share is not self._share_seen:
            routing = self._route(log)
            # Routing may have read further, or rolled the canary back.
            served_share = self._share(log.share.in_force, log.study, log.latest_canary)
            self._routing = routing._replace(share=served_share)
            self._stages_seen = stages
            self._share_seen = share
        return self._routing

    def of_file(self, file: AdoptionFile) -> Routing:
        """Returns the routing of the file's adoptions, which are checked as the journal's are."""
        adoptions = [
            signed
            for signed in file.adoptions
            if signed.decision.about == "adoption"
            and signed.decision.yes
            and signed.is_valid(file.study, self._service.trusted)
        ]
        if len(adoptions) < len(file.adoptions):
            logger.error(
                "An adoption in the file of %r was edited, or is not signed by a trusted key.",
                file.study,
            )
        baseline, _ = self._latest_adopted(adoptions)
        return Routing(baseline, share=self._share(file.share, file.study, canary=None))

    def _share(
        self, signed: Signed | None, study: str, canary: CanaryState | None
    ) -> ServedShare | None:
        scope = self._service.scope
        if signed is None or scope not in signed.decision.scopes:
            return None
        share = signed_share(signed, study, self._service.trusted)
        if not share:
            logger.warning("The share of %r is not signed by a trusted key.", study)
            return None
        release = signed.decision.release
        config = self._load(release)
        if config is None:
            return None
        # This holds even if this service takes no part, since its users may be another's controls.
        if canary and canary.stage == "running" and scope in canary.approval.decision.scopes:
            return ServedShare(config, release.proposal, share_beside(canary.bounds, share), canary)
        return ServedShare(config, release.proposal, share, canary=None)

    def _route(self, log: RolloutLog) -> Routing:
        _warn_of_unknown_study(log)
        baseline, baseline_id = self._baseline(log)
        canary = log.latest_canary
        if canary is None or not self._takes_part(canary, log.study):
            return Routing(baseline)
        if baseline_id != canary.release.baseline.id:
            logger.warning(
                "The controls of %r get this service's config, not the proof's.", log.study
            )

        candidate = self._load(canary.release)
        runtime = self._service.versions | {
            "runtime": f"fairtrial {VERSION} on Python {platform.python_version()}",
            "control": baseline_id,
        }
        scope = self._service.scope
        with log.writing():
            now = self._clock()
            if scope not in canary.runtimes:
                log.record(events.Joined(canary=canary.id, at=now, scope=scope, runtime=runtime))
            if candidate is None:
                differences = ["class of configs"]
            else:
                differences = self._differences(canary, runtime)
            # Taking the lock has read further, and another canary may have started since.
            if differences and log.latest_canary is canary:
                message = f"A service has another {' and '.join(differences)}."
                log.roll_back(now, Reason.of("runtime_changed", message))
        if differences:
            return Routing(baseline)
        return Routing(baseline, canary, candidate)

    def _baseline(self, log: RolloutLog) -> tuple[ServedConfig, str]:
        adoptions = log.adoptions(self._service.trusted)
        if len(adoptions) < len(log.adoptions(trusted=None)):
            logger.warning("An adoption of %r is not signed by a trusted key.", log.study)
        return self._latest_adopted(adoptions)

    def _latest_adopted(self, adoptions: Iterable[Signed]) -> tuple[ServedConfig, str]:
        """Returns the latest adopted config that can be served, or the fallback, and its id."""
        service = self._service
        baseline = service.fallback
        baseline_id = service.space.baseline_id
        for adoption in adoptions:
            if service.scope not in adoption.decision.scopes:
                continue
            release = adoption.decision.release
            adopted = self._load(release)
            if adopted is not None:
                baseline = adopted
                baseline_id = release.candidate.id
        return baseline, baseline_id

    def _takes_part(self, canary: CanaryState, study: str) -> bool:
        service = self._service
        if canary.stage != "running" or not service.opt_in:
            return False
        decision = canary.approval.decision
        if service.scope not in decision.scopes:
            logger.warning(
                "The canary of %r covers %s, not %r.", study, decision.scopes, service.scope
            )
            return False
        is_signed = canary.approval.is_valid(study, service.trusted)
        if not is_signed or decision.objection_to_start(canary.started_at):
            logger.warning("The canary of %r has no approval by a trusted key.", study)
            return False
        return True

    def _differences(self, canary: CanaryState, runtime: dict[str, str]) -> list[str]:
        """Names what differs from the proof, or from the first process of this scope."""
        service = self._service
        differing = set()
        for name, version in service.versions.items():
            proven_version = canary.release.versions.get(name, UNSPECIFIED)
            if proven_version not in (version, UNSPECIFIED):
                differing.add(name)
        first_runtime = canary.runtimes[service.scope]
        differing.update(name for name, _ in first_runtime.items() ^ runtime.items())

        differences = sorted(differing)
        if service.workload != canary.release.workload:
            differences.append("workload")
        return differences

    def _load(self, release: Release) -> ServedConfig | None:
        """Loads a signed config into the service's own class. Returns None if it does not fit."""
        space = self._service.space
        arm = release.candidate
        try:
            config = space.load(arm.config)
            # A class that drops or coerces a field would serve something that was never approved.
            loaded = space.dump(config)
            for name, signed_value in arm.config.items():
                if name not in loaded or loaded[name] != signed_value:
                    raise Rejected(f"{name} does not keep its value")
        except Rejected as error:
            logger.warning("An approved config does not fit %s: %s", space.model.__name__, error)
            return None
        served = ServedConfig.of(config, arm.loaded_limits())
        if release.metering is None:
            return served
        # Metered in any other way, its limits would not hold and its cost would be too low.
        return served._replace(interceptor=self._service.interceptor_of(release.metering))


def _warn_of_unknown_study(log: RolloutLog) -> None:
    """Warns of a misspelt name, which would otherwise look like a study with no rollout yet."""
    if log.journal.length:
        return
    studies = log.journal.store.studies()
    if log.study not in studies:
        logger.warning("The store has no study %r. It has %s.", log.study, studies)
