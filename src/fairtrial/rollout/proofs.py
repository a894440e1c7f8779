"""Which proofs may be approved, by their assessment and by what the study's journal says."""

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.proposal import Proposal
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.rollout import events
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.log import RolloutLog
from fairtrial.store import Journal, Store
from fairtrial.store.history import History


def is_approvable(assessment: Assessment) -> bool:
    """Says whether the candidate passed, or else earned a share of users."""
    if assessment.verdict == "pass":
        return True
    finding = assessment.finding
    return (
        assessment.verdict == "inconclusive" and finding is not None and 0 < finding.safe_share < 1
    )


def baseline_stays(assessment: Assessment) -> InputError:
    return InputError(
        f"The verdict is {assessment.verdict}, so the baseline stays. {assessment.reasons[0]}"
    )


def release_of(
    study: str, proposal: Proposal, evidence: Evidence, assessment: Assessment
) -> Release:
    """Returns what a reviewer would sign for this assessment, or refuses."""
    if not is_approvable(assessment):
        raise baseline_stays(assessment)
    release = Release.of(study, proposal, evidence, assessment)
    if assessment.verdict == "pass":
        return release
    finding = assessment.finding
    assert finding is not None and finding.loss_bound is not None
    return release.within_share(
        safe_share=finding.safe_share, loss_bound=finding.loss_bound, margin=proposal.goal.margin
    )


def stop_serving_refuted(store: Store, study: str, proposal: str, *, now: float) -> None:
    """Ends the share and the canary that a proof had earned before it went on and failed."""
    reason = Reason.of("proof_failed", "Its proof went on with more tasks or labels, and failed.")
    _stop_serving(store, study, proposal, reason, still_earned=0.0, now=now)


def stop_serving_relabelled(
    store: Store, study: str, proposal: str, *, still_earned: float, now: float
) -> None:
    """Ends a share or a canary that a proof no longer earns, since a label has been changed."""
    if not History.read(Journal(store, study)).proofs[proposal].labels.changed:
        return
    reason = Reason.of("proof_failed", "A label was changed, and its proof no longer supports it.")
    _stop_serving(store, study, proposal, reason, still_earned=still_earned, now=now)


def _stop_serving(
    store: Store, study: str, proposal: str, reason: Reason, *, still_earned: float, now: float
) -> None:
    log = RolloutLog(store, study)
    with log.writing():
        shared, canary = log.share.in_force, log.latest_canary
        if (
            shared is not None
            and shared.decision.release.proposal == proposal
            and (shared.decision.share or 1.0) > still_earned
        ):
            log.record(events.ShareUndone(reason=reason))
        if (
            canary is not None
            and canary.release.proposal == proposal
            and (canary.release.safe_share or 1.0) > still_earned
        ):
            log.roll_back(now, reason)


def refuse_if_continued(history: History, release: Release) -> None:
    """Refuses a share that a later verdict of the same proof has replaced, perhaps with a fail."""
    proof = history.proofs.get(release.proposal)
    latest = proof.concluded.assessment if proof and proof.concluded else None
    if latest is not None and latest.evidence != release.evidence:
        raise InputError(
            f"The proof has gone on since this share was put up, and is now {latest.verdict}. "
            "Run `fairtrial approve` again."
        )


def refuse_if_relabelled(history: History, release: Release) -> None:
    """Refuses evidence that counts a label which has been changed since."""
    proof = history.proofs.get(release.proposal)
    if proof is None or not proof.labels.changed or proof.is_judged:
        return
    if proof.concluded is None or proof.concluded.evidence != release.evidence:
        raise InputError(
            "A label has been changed since this evidence was put up, so it no longer counts. "
            "`fairtrial status` says where the proof stands; approve it again once it passes."
        )


def latest_proof(store: Store, history: History) -> tuple[Proposal, Evidence] | None:
    """Returns the study's latest proposal and its evidence, if that proof has finished."""
    concluded = history.concluded
    if history.proof is None or concluded is None or concluded.evidence is None:
        return None
    return history.proof.frozen.proposal, stored_evidence(store, concluded.evidence)


def refuse_if_edited(history: History, proposal: Proposal) -> None:
    """Refuses if the store knows of a change to the agent that the proof has not survived."""
    proof = history.proofs[proposal.address]
    replays = [event for event in history.replays if event.check.at >= proposal.frozen_at]
    was_changed = bool(replays) and replays[-1].system != proof.system
    if was_changed or proposal.address in history.unreplayed_proofs(proof.system):
        raise InputError(
            "The agent has been edited since its proof, and only its code can show whether that "
            "matters. Name the study's file instead of its name."
        )
