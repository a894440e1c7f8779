"""What people do to a rollout: submit, approve, start, inspect, stop, adopt and undo.

A step towards the candidate needs a signature, and a step back to the baseline needs none. No
stored verdict is believed: `review` and `start` assess the evidence again.

The desk opens and locks the log, and has decisions signed. The rules are elsewhere: `proofs` says
what may be approved, `canary_terms` when a canary starts, and `share_terms` when a share is served.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from fairtrial.core.checks import names, number
from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.changes import InputChange
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.options import DAY
from fairtrial.core.records.proposal import Proposal
from fairtrial.engine.replay.reasons import carried_over_to_proof
from fairtrial.proof.assessment import assess
from fairtrial.rollout import events, keys, proofs
from fairtrial.rollout.adoption_file import AdoptionFile
from fairtrial.rollout.canary_terms import try_to_start, unsigned_changes
from fairtrial.rollout.decisions import Decision, Release, Signed
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.machine import CanaryState
from fairtrial.rollout.share_terms import approval_of_share, share_text
from fairtrial.rollout.shares import ShareStatus
from fairtrial.rollout.status import Status, status_of
from fairtrial.rollout.submissions import read_submission, record_looks, stored_submission
from fairtrial.rollout.track_record import CandidateInQuestion, track_record
from fairtrial.store import Journal, Store, existing_store
from fairtrial.store.history import History


class Desk:
    """Manages the rollout of the study named `study` in `store`. A refusal is an `InputError`.

    Only the study's code can tell what has changed since a proof, so `Study.desk` gives a desk
    that looks. One that is made directly goes by what was last recorded.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        study: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.study = study
        self._place = os.fspath(store)
        self._clock = clock
        # Set by `Study.desk`: what has changed since the proof of the proposal at an address.
        self._find_changes: Callable[[str], tuple[InputChange, ...]] | None = None

    @property
    def _sees_code(self) -> bool:
        """Whether the desk can tell what has changed since a proof."""
        return self._find_changes is not None

    def submit(self, proposal: Proposal, evidence: Evidence) -> Assessment:
        """Puts evidence up for approval, and notes in the store that its tasks have been seen."""
        assessment = assess(proposal, evidence, now=self._clock())
        submission = stored_submission(proposal, evidence)
        with Store(self._place) as store:
            changes = self._find_changes(proposal.address) if self._find_changes else None
            log = RolloutLog(store, self.study)
            with log.writing():
                if log.submitted != submission.address:
                    record_looks(log, proposal, evidence)
                    log.journal.keep(submission)
                    log.record(events.Submitted(result=submission.address, changes=changes or ()))
                elif changes not in (None, log.changes):
                    log.record(events.Submitted(result=submission.address, changes=changes))
        return assessment

    def submit_latest(self) -> None:
        """Submits the study's latest finished proof from the store, unless a later one is up.

        No code is loaded, so only the edits that the store has recorded can be noticed.
        """
        with self._reading() as log:
            has_submission = log.submitted is not None
            history = History.read(Journal(log.journal.store, self.study))
            latest = proofs.latest_proof(log.journal.store, history)
        if latest is None and not has_submission:
            raise InputError(f"{self.study!r} has no finished proof to approve. Run it first.")
        if latest is None:
            return
        proposal, evidence = latest
        if has_submission and self._submission()[1].sealed_at >= evidence.sealed_at:
            return
        assessment = assess(proposal, evidence, now=self._clock())
        if proofs.is_approvable(assessment):
            proofs.refuse_if_edited(history, proposal)
            self.submit(proposal, evidence)
        elif not has_submission:
            raise proofs.baseline_stays(assessment)

    def changes(self) -> tuple[InputChange, ...]:
        """What has changed since the submitted proof, among all that its runs depend on."""
        with self._reading() as log:
            has_submission = log.submitted is not None
        if has_submission and self._find_changes is not None:
            self.submit(*self._submission())
        with self._reading() as log:
            return log.changes

    def review(self) -> tuple[Release, Assessment]:
        """Assesses the submitted evidence again, and returns its release.

        It must pass, or have a safe share. The assessment's reasons end with the candidate's other
        verdicts and rollbacks in the store.
        """
        release, assessment = self._passed_submission()
        candidate = CandidateInQuestion(
            release.baseline.config, release.candidate.config, release.proposal, release.evidence
        )
        with existing_store(self._place) as store:
            earlier = track_record(store, candidate, now=self._clock()).reasons()
            edits = carried_over_to_proof(
                History.read(Journal(store, self.study)), release.proposal
            )
        return release, assessment.model_copy(
            update={"reasons": (*assessment.reasons, *edits, *earlier)}
        )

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
        harmless: Iterable[InputChange] = (),
    ) -> Signed:
        """Records a signed yes or no to the `release` that was reviewed. A no stops its canary.

        A yes is refused while there are `changes`, unless `harmless` has them all. They are then
        part of what is signed.
        """
        changes = self.changes() if yes else ()
        if not set(harmless).issuperset(changes):
            raise unsigned_changes(changes)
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
            harmless=changes,
        )
        signed = Signed.by(key, passphrase, decision)
        with self._writing() as log:
            log.record(events.Decided(signed=signed))
            canary = log.latest_canary
            if not yes and canary is not None and canary.release.proposal == release.proposal:
                log.roll_back(now, Reason.of("stopped", f"{reviewer} said no."))
        return signed

    def start(self, *, trust: keys.Trust) -> Status:
        """Starts the canary, if the evidence still passes and a trusted key has said yes."""
        trusted = keys.trusted(trust)
        release, _ = self._passed_submission()
        self.changes()  # which records any that were made after the approval
        with self._writing() as log:
            refusal = try_to_start(log, release, trusted, now=self._clock())
        # Raising inside the transaction would also undo a due move that it has recorded.
        if refusal:
            raise InputError(f"Nothing was started: {refusal}. See `fairtrial approve --help`.")
        return status_of(self.study, self._latest_canary(log), self._clock())

    def status(self) -> Status | None:
        """Returns the status of the latest canary, or None if none was ever started."""
        with self._reading() as log:
            if log.latest_canary is None:
                return None
            return status_of(self.study, log.latest_canary, self._clock())

    def stop(self, *, why: str = "It was stopped by hand.") -> Status:
        """Rolls the canary back. One that has ended stays as it is."""
        with self._writing() as log:
            log.roll_back(self._clock(), Reason.of("stopped", why))
        return status_of(self.study, self._latest_canary(log), self._clock())

    def adopt(
        self, *, key: keys.File, reviewer: str, reference: str, passphrase: str | None = None
    ) -> Status:
        """Makes a passed candidate the served config in its scopes, and the study's baseline."""
        with self._writing() as log:
            canary = self._adoptable_canary(log)
            now = self._clock()
            # The release and the scopes are those that were approved for the canary.
            fields: dict[str, Any] = dict(canary.approval.decision)
            fields.update(
                about="adoption",
                reviewer=reviewer,
                reference=reference,
                valid_from=now,
                valid_until=canary.release.expires_at,
            )
            signed = Signed.by(key, passphrase, Decision(**fields))
            if signed.key not in canary.trusted_keys:
                raise InputError(
                    f"The canary was not started with trust in {key}, so services would ignore "
                    "this adoption. Sign with a key that it trusted."
                )
            reason = Reason.of("adopted", f"{reviewer} adopted it ({reference}).")
            log.record(
                events.Moved(canary=canary.id, at=now, move="adopt", reason=reason, adoption=signed)
            )
        return status_of(self.study, canary, self._clock())

    def adoptable(self) -> Status:
        """Returns the status of the canary that `adopt` would act on."""
        with self._reading() as log:
            return status_of(self.study, self._adoptable_canary(log), self._clock())

    def adopt_share(
        self,
        share: float,
        *,
        key: keys.File,
        reviewer: str,
        reference: str,
        passphrase: str | None = None,
        trust: keys.Trust | None = None,
    ) -> ShareStatus:
        """Serves an approved candidate to at most its safe share of users, in place of any share.

        The approval must be by `key` itself, or by a key in `trust`.
        """
        approvers = {keys.public_key_of(key, passphrase), *(keys.trusted(trust) if trust else ())}
        release, _ = self._passed_submission()
        self.changes()  # which records any that were made after the approval
        with self._writing() as log:
            now = self._clock()
            fields: dict[str, Any] = dict(
                approval_of_share(log, release, number("share", share), approvers, now=now)
            )
            fields.update(about="share", share=share, reviewer=reviewer, reference=reference)
            fields.update(valid_from=now, valid_until=release.expires_at)
            log.record(events.Shared(adoption=Signed.by(key, passphrase, Decision(**fields))))
            return self._latest_share(log)

    def shareable(self, share: float) -> Decision:
        """Returns the latest approval for `adopt_share` to act on, whichever key signed it."""
        release, _ = self._passed_submission()
        with self._reading() as log:
            return approval_of_share(log, release, number("share", share), None, now=self._clock())

    def share(self) -> ShareStatus | None:
        """Returns the status of the latest adoption for a share, or None if there was none."""
        with self._reading() as log:
            return log.share.status()

    def write_adoptions(self, file: keys.File) -> None:
        """Writes the adoptions in force to a file, for `Rollout(adopted=)` or another language."""
        with self._reading() as log:
            AdoptionFile.of(log).write(file)

    def undo(self) -> Status | ShareStatus:
        """Takes back the latest adoption. Like a stop it needs no key, since it only goes back."""
        with self._writing() as log:
            now = self._clock()
            # A full adoption ends any share, so one that is in force is the latest.
            if log.share.in_force is not None:
                log.record(events.ShareUndone(reason=Reason.of("undone", "The share was undone.")))
                return self._latest_share(log)
            adopted = [canary for canary in log.canaries.values() if canary.stage == "adopted"]
            if not adopted:
                raise InputError(f"No adoption stands for {self.study!r}, so none was undone.")
            canary = adopted[-1]
            undone = Reason.of("undone", "The adoption was undone.")
            log.record(events.Moved(canary=canary.id, at=now, move="undo", reason=undone))
            # A later canary that is still running has been compared with the adopted config.
            lost_control = Reason.of("runtime_changed", "The adoption of its control was undone.")
            log.roll_back(now, lost_control)
        return status_of(self.study, canary, self._clock())

    def _passed_submission(self) -> tuple[Release, Assessment]:
        proposal, evidence = self._submission()
        assessment = assess(proposal, evidence, now=self._clock())
        release = proofs.release_of(self.study, proposal, evidence, assessment)
        with self._reading() as log:
            if release.safe_share is not None or proposal.protocol.unlabelled is not None:
                history = History.read(Journal(log.journal.store, self.study))
                proofs.refuse_if_relabelled(history, release)
                proofs.refuse_if_continued(history, release)
            return log.next_attempt(release), assessment

    def _submission(self) -> tuple[Proposal, Evidence]:
        with self._writing() as log:
            address = log.submitted
            stored = log.journal.store.fetch([address] if address else [])
        if address is None:
            raise InputError(f"Nothing of {self.study!r} is approved. Run `fairtrial approve`.")
        if address not in stored:
            raise StoreError(
                "The evidence that was submitted is lost or damaged. Approve it again."
            )
        return read_submission(stored[address])

    def _adoptable_canary(self, log: RolloutLog) -> CanaryState:
        canary = self._latest_canary(log)
        # The move to `passed` is not signed, so the scores must bear it out.
        if canary.stage != "passed" or not canary.is_proven():
            raise InputError(f"The canary is {canary.stage}, and only one that passed is adopted.")
        if self._clock() > canary.release.expires_at:
            raise InputError("The evidence has expired. Run the study again, on new tasks.")
        return canary

    def _latest_canary(self, log: RolloutLog) -> CanaryState:
        if log.latest_canary is None:
            message = f"{self.study!r} has had no canary. Run `fairtrial canary start`."
            if log.share.in_force is not None:
                message += " To end its share of users, run `fairtrial adopt --undo`."
            elif log.decisions and (release := log.decisions[-1].decision.release).safe_share:
                message += f" Or run `fairtrial adopt --share {share_text(release)}`."
            raise InputError(message)
        return log.latest_canary

    def _latest_share(self, log: RolloutLog) -> ShareStatus:
        status = log.share.status()
        assert status is not None
        return status

    @contextmanager
    def _reading(self) -> Iterator[RolloutLog]:
        """Opens the log as it stands at this time, which may mean recording a due move."""
        with existing_store(self._place) as store:
            log = RolloutLog(store, self.study)
            log.catch_up()  # the long read takes no lock, so that services do not wait for it
            if log.has_due_move(self._clock()):
                # On a read-only store the move is shown, and never committed.
                with nullcontext() if store.is_read_only() else log.writing():
                    log.record_due_move(self._clock())
            yield log

    @contextmanager
    def _writing(self) -> Iterator[RolloutLog]:
        """Opens the log as `_reading` does, and keeps it locked for the block."""
        with self._reading() as log, log.writing():
            log.record_due_move(self._clock())
            yield log
