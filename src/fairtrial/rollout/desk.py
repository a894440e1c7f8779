"""What people do to a rollout: approve, start, look, stop, adopt and undo."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from fairtrial.core.checks import names, number
from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.goal import Reason
from fairtrial.core.record import Record
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.options import DAY
from fairtrial.core.records.proposal import Proposal
from fairtrial.proof.assessment import assess
from fairtrial.rollout import events, keys
from fairtrial.rollout.bets import Side, chance
from fairtrial.rollout.decisions import Decision, Release, Signed
from fairtrial.rollout.log import RolloutLog, canary_id, objection
from fairtrial.rollout.machine import Canary, Stage
from fairtrial.store import Store, StoredLook, StoredResult, existing_store


class Users(Record):
    admitted: int
    reported: int
    quality: float | None


class Status(Record):
    """Where the latest canary stands. `chance` is that of an equally good candidate."""

    study: str
    stage: Stage
    reason: Reason | None
    release: Release
    scopes: tuple[str, ...]
    started_at: float
    ends_at: float
    candidate: Users
    control: Users
    runs: int
    unmeasured_runs: int
    spend_usd: float
    chance: float


class Desk:
    """The rollout of the study named `study` in `store`. What it refuses is an `InputError`."""

    def __init__(
        self, store: str | os.PathLike[str], *, study: str, clock: Callable[[], float] = time.time
    ) -> None:
        self._place, self.study, self._clock = os.fspath(store), study, clock

    def submit(self, proposal: Proposal, evidence: Evidence) -> Assessment:
        """Put evidence up for approval, and enter its tasks in the store's ledger of looks."""
        found, key = assess(proposal, evidence, now=self._clock()), proposal.address
        both = {"proposal": proposal.to_json(), "evidence": evidence.to_json()}
        result = StoredResult.of({"kind": "submission", "key": key, **both}, reusable=False)
        runs = [run for part in evidence.parts for run in part.observations]
        ran, first = {run.task for run in runs}, proposal.frozen_at
        units = [u for u in (*proposal.protocol.held_out, *evidence.added) if ran & {*u.tasks}]
        revealed = {subject for unit in units for subject in (unit.id, *unit.tasks)}
        with Store(self._place) as store, (log := RolloutLog(store, self.study)).writing():
            if log.submitted == result.address:
                return found
            others = (each for each in store.looks() if each.course != key and each.time < first)
            if reused := revealed.intersection(each.subject for each in others):
                raise InputError(
                    f"This store saw results on {len(reused):,} of the held-out tasks or groups "
                    "before the freeze (held_out_reused). Prove the candidate on other tasks."
                )
            for subject in revealed:
                log.journal.look(StoredLook(subject, "revealed", self.study, key, first))
            for subject in proposal.protocol.search_tasks:
                log.journal.look(StoredLook(subject, "searched", self.study, key, first))
            log.journal.keep(result)
            log.record(events.Submitted(result=result.address))
        return found

    def review(self) -> tuple[Release, Assessment]:
        """What was submitted, assessed anew. It must pass."""
        with self._log() as log:
            stored = log.journal.store.fetch(filter(None, [log.submitted]))
        if log.submitted is None:
            raise InputError(f"Nothing of {self.study!r} is approved. Run `fairtrial approve`.")
        if (value := stored.get(log.submitted)) is None:
            raise StoreError(
                "The evidence that was submitted is lost or damaged. Approve it again."
            )
        proposal, evidence = Proposal(**value["proposal"]), Evidence(**value["evidence"])
        found = assess(proposal, evidence, now=self._clock())
        if found.verdict != "pass":
            raise InputError(
                f"The verdict is {found.verdict}, so the baseline stays. {found.reasons[0]}"
            )
        return Release.of(self.study, proposal, evidence, found), found

    def approve(
        self,
        release: Release,
        *,
        yes: bool,
        key: keys.File,
        reviewer: str,
        reference: str,
        scopes: Iterable[str],
        days: float = 30,
        passphrase: str | None = None,
    ) -> Signed:
        """Record a signed yes or no to the `release` that was reviewed. A no stops its canary."""
        now = self._clock()
        decision = Decision(
            about="canary",
            yes=yes,
            release=release,
            reviewer=reviewer,
            reference=reference,
            scopes=tuple(dict.fromkeys(names("scopes", scopes))),
            valid_from=now,
            valid_until=now + DAY * number("days", days, low=1e-9, high=3650),
        )
        signed = Signed.by(key, passphrase, decision)
        with self._log() as log:
            log.record(events.Decided(signed=signed))
            if not yes and log.canary and log.canary.id == canary_id(release):
                log.roll_back(now, Reason.of("stopped", f"{reviewer} said no."))
        return signed

    def start(self, *, trust: keys.Trust) -> Status:
        """Start the canary, if the evidence still passes and a trusted key has said yes."""
        trusted, (release, _) = keys.trusted(trust), self.review()
        with self._log() as log:
            now, id = self._clock(), canary_id(release)
            own = [each for each in log.decisions if canary_id(each.decision.release) == id]
            signed = next((each for each in own[::-1] if each.counts(self.study, trusted)), None)
            if earlier := log.canaries.get(id):
                problem = f"this proposal has had its one canary, which is {earlier.stage}"
            elif log.canary and log.canary.stage == "running":
                problem = "another canary is running"
            elif signed is None:
                problem = "no trusted key has signed a decision on this proposal"
                problem += ", though another key has" * bool(own)
            elif signed.decision.release != release:
                problem = "the approval is of other evidence"
            elif not (problem := objection(signed, now) or ""):
                log.record(
                    events.Started(
                        canary=id, at=now, approval=signed, trusted=tuple(sorted(trusted))
                    )
                )
        if problem:
            raise InputError(f"Nothing was started: {problem}. See `fairtrial approve --help`.")
        return self._status(log)

    def status(self) -> Status | None:
        """None if no canary was ever started."""
        with self._log(writing=False) as log:
            return self._status(log) if log.canary else None

    def stop(self, *, why: str = "It was stopped by hand.") -> Status:
        """Roll the canary back, for good. One that has ended stays as it is."""
        with self._log() as log:
            log.roll_back(self._clock(), Reason.of("stopped", why))
        return self._status(log)

    def adopt(
        self, *, key: keys.File, reviewer: str, reference: str, passphrase: str | None = None
    ) -> Status:
        """Make a passed candidate the served config in its scopes, and the study's baseline."""
        with self._log() as log:
            canary, now = self._adoptable(log), self._clock()
            about = {"about": "adoption", "reviewer": reviewer, "reference": reference}
            window = {"valid_from": now, "valid_until": canary.release.expires_at}
            fields: dict[str, Any] = dict(canary.approval.decision) | about | window
            decision = Decision(**fields)
            if (signed := Signed.by(key, passphrase, decision)).key not in canary.trusted:
                raise InputError(
                    f"The canary was not started with trust in {key}, so services would ignore "
                    "this adoption. Sign with a key that it trusted."
                )
            log.record(
                events.Moved(
                    canary=canary.id,
                    at=now,
                    move="adopt",
                    reason=Reason.of("adopted", f"{reviewer} adopted it ({reference})."),
                    adoption=signed,
                )
            )
        return self._status(log)

    def adoptable(self) -> Status:
        """The canary that `adopt` would act on."""
        with self._log(writing=False) as log:
            return self._status(log, self._adoptable(log))

    def undo(self) -> Status:
        """Take back the latest adoption. Like a stop it needs no key, since it only goes back."""
        with self._log() as log:
            standing, now = (
                [c for c in log.canaries.values() if c.stage == "adopted"],
                self._clock(),
            )
            if not standing:
                raise InputError(f"No adoption stands for {self.study!r}, so none was undone.")
            undone = Reason.of("undone", "The adoption was undone.")
            log.record(events.Moved(canary=standing[-1].id, at=now, move="undo", reason=undone))
            log.roll_back(
                now, Reason.of("runtime_changed", "The adoption of its control was undone.")
            )
        return self._status(log, standing[-1])

    def _adoptable(self, log: RolloutLog) -> Canary:
        canary = self._latest(log)
        if canary.stage != "passed" or not canary.bets.won()[0]:
            raise InputError(f"The canary is {canary.stage}, and only one that passed is adopted.")
        if self._clock() > canary.release.expires_at:
            raise InputError("The evidence has expired. Run the study again, on new tasks.")
        return canary

    def _latest(self, log: RolloutLog) -> Canary:
        if log.canary is None:
            raise InputError(f"{self.study!r} has had no canary. Run `fairtrial canary start`.")
        return log.canary

    @contextmanager
    def _log(self, *, writing: bool = True) -> Iterator[RolloutLog]:
        with existing_store(self._place) as store:
            log = RolloutLog(store, self.study)
            log.read_on()  # the long read, without keeping services waiting
            if log.canary and log.canary.due(self._clock()):
                with log.writing():
                    log.settle(self._clock())
            if writing:
                with log.writing():
                    log.settle(self._clock())
                    yield log
            else:
                yield log

    def _status(self, log: RolloutLog, canary: Canary | None = None) -> Status:
        canary = canary or self._latest(log)

        def users(side: Side) -> Users:
            scores = [q for user, q in canary.scores.items() if canary.users[user][0] == side]
            quality = fmean(scores) if scores else None
            return Users(admitted=canary.admitted[side], reported=len(scores), quality=quality)

        return Status(
            study=self.study,
            stage=canary.stage,
            reason=canary.last.reason if canary.last else None,
            release=canary.release,
            scopes=canary.approval.decision.scopes,
            started_at=canary.started_at,
            ends_at=min(canary.deadline, canary.expiry),
            candidate=users("candidate"),
            control=users("control"),
            runs=canary.runs,
            unmeasured_runs=canary.unmeasured,
            spend_usd=float(canary.spend),
            chance=chance(canary.release),
        )
