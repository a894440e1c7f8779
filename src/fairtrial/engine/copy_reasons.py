"""Tells of near-copies among a study's tasks, and of tasks that were seen before an edit."""

from collections.abc import Sequence

from fairtrial.core.goal import Reason
from fairtrial.core.tasks import Task
from fairtrial.core.text import stored_text
from fairtrial.engine import reasons
from fairtrial.engine.held_out import seen_before_an_edit
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.store import Store
from fairtrial.store.history import ProofLog


def too_few_unseen(setup: Setup, store: Store, sizing: ProofSizing) -> Reason:
    """`held_out_reused`, which also says why tasks that look new are not."""
    reason = reasons.held_out_reused(sizing)
    message, remedy = reason.message, reason.remedy
    if edited := seen_before_an_edit(setup, store) & setup.proof_tasks(both_sides=False).keys():
        message += (
            f" This store has seen {len(edited):,} of the held-out tasks with other columns. A new "
            "id, tag, label or note, or a renamed column, does not make a new task."
        )
        remedy = (
            f"Add {sizing.noun} with new inputs and run the study again. If these belong to an "
            "unrelated agent, give the study its own store=."
        )
    if _across_units(setup.task_index.copies):
        message += " Near-copies count once, and not at all if one of them is a search task."
        if not edited:
            remedy = "Keep the near-copies together with group_by=, or add different tasks."
    return Reason(code=reason.code, message=message, remedy=remedy)


def near_copies(setup: Setup, proof: ProofLog | None) -> Reason | None:
    """Reports the near-copies that no group holds together, if there are any."""
    index = setup.task_index
    sets = _across_units(index.copies or index.declared_different)
    if not sets:
        return None
    quotable = _quotable_tasks(setup, proof)
    example = max(sets, key=lambda copies: (any(t.id in quotable for t in copies), len(copies)))
    quoted = [stored_text(repr(task.content)) for task in example if task.id in quotable]
    original = f"{quoted[0]!s:.100}" if quoted else "each other"
    differing = index.differing_columns(example)
    difference = ", ".join(map(repr, differing)) if any(differing) else "spelling"
    message = (
        f"{sum(map(len, sets)):,} tasks are near-copies, and would be {len(sets):,} without the "
        f"repeats. For example, {len(example):,} differ only in {difference:.80} from "
        f"{original}. "
    )
    remedy = (
        "Set group_by= to a field that the copies share, such as the question, so that they stay "
        "on one side of the split and count as one."
    )
    if index.declared_different:
        message += (
            f"They count separately because group_by={setup.group_by!r} tells them apart. That "
            "overstates the evidence, unless the agent does different work for each."
        )
    elif proof is not None and _counts_separately(proof, sets):
        message += (
            "This proof was frozen with them as separate tasks, so it overstates the evidence."
        )
    else:
        message += "A proof uses one of each set, and none that has a copy which search ran."
        if len(differing) == 1 and differing[0] and setup.group_by is None:
            remedy += (
                f" If the agent looks up a different input by each {differing[0]!r}, and no two "
                f"tasks share one, set group_by={differing[0]!r}."
            )
    return Reason(code="near_copies", message=message, remedy=remedy)


def _quotable_tasks(setup: Setup, proof: ProofLog | None) -> set[str]:
    """The ids of the tasks whose text a message may hold: none that a proof may yet draw."""
    if setup.keep_text == 0:
        return set()
    quotable = {task.id for task in setup.tasks.search}
    if proof is not None:
        quotable -= proof.subjects
        quotable.update(task for drawn in proof.drawn for task in drawn.tasks)
    return quotable


def _across_units(sets: Sequence[list[Task]]) -> list[list[Task]]:
    return [copies for copies in sets if len({task.unit for task in copies}) > 1]


def _counts_separately(proof: ProofLog, sets: Sequence[list[Task]]) -> bool:
    """Whether a proof lists a task that has a copy in another unit, or among its search tasks."""
    listed = {task for unit in proof.units for task in unit.tasks}
    used = listed.union(proof.frozen.proposal.protocol.search_tasks)
    for copies in sets:
        units = {task.unit for task in copies if task.id in used}
        if len(units) > 1 and any(task.id in listed for task in copies):
            return True
    return False
