"""An adoption for a share of users, in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairtrial.report.changes import arm_changes
from fairtrial.report.wording.bound import loss_phrase, share_percent
from fairtrial.report.wording.changes import change_facts
from fairtrial.report.wording.facts import Fact, FactKind

if TYPE_CHECKING:
    from fairtrial.rollout import ShareStatus
    from fairtrial.rollout.decisions import Release


def share_stage(share: ShareStatus) -> str:
    """What is being served, beginning in lower case."""
    users = f"{100 * share.share:g}% of users"
    if share.stage == "withdrawn":
        return f"the adoption for {users} has ended."
    return f"the candidate is adopted for {users}. `fairtrial adopt --undo` takes that back."


def share_facts(share: ShareStatus) -> Iterator[Fact]:
    if share.reason is not None:
        yield Fact(FactKind.WHY, share.reason.message)
        yield Fact(FactKind.NEXT, "If services load a file of adoptions, write and ship it again.")
        return
    yield from change_facts(arm_changes(share.release.baseline, share.release.candidate))
    yield from signed_bound(share.release)
    yield Fact(FactKind.SCOPES, ", ".join(share.scopes))


def signed_bound(release: Release) -> Iterator[Fact]:
    """The bound and the share that a signature of the release covers, if it has them."""
    if release.loss_bound is None or release.safe_share is None:
        return
    yield Fact(
        FactKind.BOUND,
        f"With {100 * (1 - release.alpha):g}% confidence, the candidate "
        f"{loss_phrase(release.loss_bound)}. Served to at most {share_percent(release.safe_share)} "
        "of users, it keeps the margin overall. The users in that share may lose all of the bound.",
    )
