"""Which of a proof's tasks a view may show.

A held-out task is seen once the journal has it as drawn, and no sooner. The store may hold runs of
others, which workers made ahead of need. Whoever saw one of those could tune a candidate on a task
that a later proof still counts as unseen. So views take their tasks from here, and never from the
runs that exist.
"""

from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.unlabelled.agreement import hidden_tasks
from fairtrial.store import Store
from fairtrial.store.history import ProofLog


def drawn_tasks(proof: ProofLog) -> list[str]:
    """The ids of the tasks that have been seen. Views number them from 1 in this order."""
    return [task for drawn in proof.drawn for task in drawn.tasks]


def blind_tasks(store: Store, proof: ProofLog) -> set[str]:
    """The drawn inputs whose arms stay hidden, because their pair awaits a label or may get one."""
    blind = hidden_tasks(store, proof)
    if proof.frozen.proposal.protocol.unlabelled is not None and proof.evidence is not None:
        (part,) = stored_evidence(store, proof.evidence).parts
        # An input that was drawn after the deciding one is in no evidence, and may lack a label.
        settled = {run.task for run in part.observations if run.pair != "awaiting"}
        blind |= set(drawn_tasks(proof)) - settled
    return blind
