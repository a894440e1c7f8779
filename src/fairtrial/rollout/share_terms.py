"""The conditions on which a reviewer may sign for a share of users."""

import math
from collections.abc import Container

from fairtrial.core.errors import InputError
from fairtrial.core.records.changes import listed
from fairtrial.rollout.decisions import Decision, Release
from fairtrial.rollout.log import RolloutLog


def share_text(release: Release) -> str:
    """The release's safe share as `--share` takes it, rounded down."""
    return f"{math.floor(100 * (release.safe_share or 0)) / 100:g}"


def approval_of_share(
    log: RolloutLog, release: Release, share: float, trusted: Container[str] | None, *, now: float
) -> Decision:
    """Returns the approval under which `share` of users may get the release, or refuses."""
    if release.safe_share is None:
        raise InputError(
            "This candidate passed, so it is adopted for all users once its canary has passed. "
            "Run `fairtrial canary start`, and then `fairtrial adopt` with no share."
        )
    if not 0 < share <= release.safe_share:
        raise InputError(
            f"The share is {share:g}, and the proof allows more than 0 and at most "
            f"{share_text(release)} of users. A canary that passes allows all of them."
        )
    _check_canaries(log, release)

    decisions = [
        signed
        for signed in log.decisions
        if signed.decision.release.proposal == release.proposal
        and signed.is_valid(log.study, trusted)
    ]
    if not decisions:
        raise _refusal(
            "no trusted key has approved this proposal. If another key than yours did, name it "
            "with --trust"
        )
    approval = decisions[-1].decision
    if approval.release.attempt != release.attempt:
        raise _refusal("its canary has ended since the approval, so it needs a new one")
    if approval.release != release:
        raise _refusal("the approval is of other evidence")
    if objection := approval.objection_to_start(now):
        raise _refusal(objection)
    if not set(approval.harmless).issuperset(log.changes):
        raise _refusal(f"the approval does not cover the change to {listed(log.changes)}")
    return approval


def _check_canaries(log: RolloutLog, release: Release) -> None:
    for canary in log.canaries.values():
        if canary.release.proposal != release.proposal:
            continue
        if canary.stage == "adopted":
            raise InputError("It is adopted for all users. First run `fairtrial adopt --undo`.")
        if canary.showed_harm():
            raise InputError("Nothing was adopted: its canary showed harm, so the baseline stays.")


def _refusal(why: str) -> InputError:
    return InputError(f"Nothing was adopted: {why}. See `fairtrial approve --help`.")
