"""Which of a study's tasks a check runs, and the slices among them."""

from collections import defaultdict
from collections.abc import Sequence

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.slice_fields import SliceReader, slices_in
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup


def suite_of(setup: Setup) -> tuple[tuple[Task, ...], list[Reason]]:
    """The tasks, and the remark that says so if some are left out.

    Held-out tasks are spared if the study can search, or if the user listed them. That does not
    depend on the store, since a check in CI has none and would see them without a record.
    """
    tasks = setup.tasks  # a study that cannot search has no experts here
    if setup.inputs is not None:
        if not tasks.search:
            raise InputError("A check needs labelled tasks. Give the study tasks=.")
        message = (
            f"The check kept to the {len(tasks.search):,} labelled tasks. Unlabelled inputs are "
            "only for a proof."
        )
        return tasks.search, [Reason.of("held_out_spared", message)]
    if not tasks.held_out or (setup.splits_by_share and not setup.experts):
        return (*tasks.search, *tasks.held_out), []
    remark = Reason.of(
        "held_out_spared",
        f"The check kept to the {len(tasks.search):,} search tasks, so that the "
        f"{len(tasks.held_out):,} held-out tasks stay unseen for a proof.",
        "To check on every task, give the study held_out=0.",
    )
    return tasks.search, [remark]


def slices_of(
    tasks: Sequence[Task], fields: Sequence[str]
) -> dict[str, dict[str, tuple[int, ...]]]:
    """By field and value, the positions of the tasks in each slice."""
    reader = SliceReader(fields)
    positions: dict[str, dict[str, list[int]]] = {field: defaultdict(list) for field in fields}
    for position, task in enumerate(tasks):
        for field, value in reader.values_of(task.content).items():
            for name in set(slices_in(value)):
                positions[field][name].append(position)
    return {
        field: {name: tuple(members) for name, members in slices.items()}
        for field, slices in positions.items()
    }
