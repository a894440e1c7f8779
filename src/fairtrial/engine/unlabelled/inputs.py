"""The inputs that a command works with, and what a claim on them weights."""

from dataclasses import replace

from fairtrial.core.goal import Reason
from fairtrial.core.records.proposal import Proposal
from fairtrial.core.unlabelled import POOL, InputLog
from fairtrial.engine.setup import Setup
from fairtrial.store import Journal, Store


def with_inputs_in_use(setup: Setup, store: Store | None) -> Setup:
    """The setup with every input that the store has seen or a proof lists, and a pool of others.

    So the pool moves on as inputs are spent, and a log that grows pushes out none that is needed.
    """
    if setup.inputs is None or store is None or len(setup.inputs.contents) <= POOL:
        return setup
    in_use = {look.subject for look in store.looks()}
    for entry in Journal(store, setup.name).read():
        if entry.event["kind"] == "frozen":
            listed = Proposal.model_validate(entry.event["proposal"]).protocol.held_out
            in_use.update(task for unit in listed for task in unit.tasks)
    held_out = setup.inputs.pool(frozenset(in_use))
    return replace(setup, tasks=replace(setup.tasks, held_out=held_out))


def describe_inputs(inputs: InputLog, *, grouped: bool, could_go_on: bool) -> Reason:
    weighted = f"{len(inputs.contents):,} distinct inputs"
    if grouped:
        weighted = f"the groups of {weighted}"
    message = f"The claim weights {weighted} equally, however often each was logged."
    left_out = []
    if inputs.repeats:
        left_out.append(f"{inputs.repeats:,} repeats")
    if inputs.in_search:
        shared = "labelled tasks, or share a group with one" if grouped else "labelled tasks"
        left_out.append(f"{inputs.in_search:,} that are also {shared}")
    if left_out:
        message += f" Left out: {', and '.join(left_out)}."
    remedy = "`fairtrial run` goes on with any inputs that are left." if could_go_on else ""
    return Reason.of("inputs_weighted_equally", message, remedy)
