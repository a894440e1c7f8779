"""The conditions on which a reviewer may say yes to a canary, and on which it then starts."""

from fairtrial.core.errors import InputError
from fairtrial.core.records.changes import InputChange, listed
from fairtrial.rollout import events
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.log import RolloutLog, canary_id


def unsigned_changes(changes: tuple[InputChange, ...]) -> InputError:
    """The refusal of a yes that does not vouch for these changes."""
    return InputError(
        f"The pass is in doubt, because this has changed since its proof: {listed(changes)}. Run "
        "the study again. Or, if you know that no result would differ, sign for that with "
        "--harmless; in Python, with harmless=desk.changes()."
    )


def try_to_start(
    log: RolloutLog, release: Release, trusted: frozenset[str], *, now: float
) -> str | None:
    """Records the start of the release's canary, or returns the reason for refusing to."""
    new_id = canary_id(release)
    if new_id in log.canaries:
        if log.canaries[new_id].showed_harm():
            return "this proposal has had its one canary, which showed harm"
        return f"this approval has had its one canary, which is {log.canaries[new_id].stage}"
    if log.latest_canary is not None and log.latest_canary.stage == "running":
        return "another canary is running"

    decisions = [signed for signed in log.decisions if canary_id(signed.decision.release) == new_id]
    trusted_decisions = [signed for signed in decisions if signed.is_valid(log.study, trusted)]
    if not trusted_decisions and release.attempt > 1:
        return "the last approval has had its one canary, and another needs a new, trusted one"
    if not trusted_decisions:
        refusal = "no trusted key has signed a decision on this proposal"
        if decisions:
            refusal += ", though another key has"
        return refusal

    latest = trusted_decisions[-1]
    if latest.decision.release != release:
        return "the approval is of other evidence"
    if latest.decision.yes and not set(latest.decision.harmless).issuperset(log.changes):
        return f"the approval does not cover the change to {listed(log.changes)}"
    objection = latest.decision.objection_to_start(now)
    if objection:
        return objection
    started = events.Started(canary=new_id, at=now, approval=latest, trusted=tuple(sorted(trusted)))
    log.record(started)
    return None
