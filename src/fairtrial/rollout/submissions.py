"""A proposal and its evidence as they are stored when they are put up for approval.

Evidence may come from a user's own runner, of which the store knows nothing. So a submission also
enters its tasks in the store's ledger of looks, and no later proof can take them as unseen.
"""

from collections.abc import Mapping
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.proposal import Proposal
from fairtrial.rollout.log import RolloutLog
from fairtrial.store import StoredLook, StoredResult


def stored_submission(proposal: Proposal, evidence: Evidence) -> StoredResult:
    value = {
        "kind": "submission",
        "key": proposal.address,
        # Without the added fields that are unset, so that an older release can read them.
        "proposal": proposal.addressed_content(keep_none=True),
        "evidence": evidence.addressed_content(keep_none=True),
    }
    return StoredResult.of(value, reusable=False)


def read_submission(value: Mapping[str, Any]) -> tuple[Proposal, Evidence]:
    return Proposal(**value["proposal"]), Evidence(**value["evidence"])


def record_looks(log: RolloutLog, proposal: Proposal, evidence: Evidence) -> None:
    """Notes the tasks that the proposal used up. Refuses if its held-out ones were not fresh."""
    revealed = _revealed_subjects(proposal, evidence)
    address = proposal.address
    frozen_at = proposal.frozen_at
    seen_before = {
        look.subject
        for look in log.journal.store.looks()
        if look.course != address and look.time < frozen_at
    }
    reused = revealed & seen_before
    if reused:
        raise InputError(
            f"This store saw results on {len(reused):,} of the held-out tasks or groups "
            "before the freeze (held_out_reused). Prove the candidate on other tasks."
        )
    for subject in revealed:
        log.journal.look(StoredLook(subject, "revealed", log.study, address, frozen_at))
    for subject in proposal.protocol.search_tasks:
        log.journal.look(StoredLook(subject, "searched", log.study, address, frozen_at))


def _revealed_subjects(proposal: Proposal, evidence: Evidence) -> set[str]:
    """Returns the ids of each held-out unit that had a run, and of all the tasks in it."""
    tasks_run = {run.task for part in evidence.parts for run in part.observations}
    subjects: set[str] = set()
    for unit in (*proposal.protocol.held_out, *evidence.added):
        if tasks_run.intersection(unit.tasks):
            subjects.add(unit.id)
            subjects.update(unit.tasks)
    return subjects
