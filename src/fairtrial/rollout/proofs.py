"""What a study's own journal says of its proofs, for a desk that has none of the study's code."""

from fairtrial.core.errors import InputError
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.proposal import Proposal
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.store import Store
from fairtrial.store.history import History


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
