"""Chooses a proof's slices at the freeze, from its held-out tasks and before any has been run."""

from collections import Counter
from collections.abc import Sequence

from fairtrial.core.records.proposal import Unit
from fairtrial.core.slice_fields import slices_in, slices_of_tasks
from fairtrial.engine.setup import Setup


def planned_slices(setup: Setup, units: Sequence[Unit], planned: int) -> dict[str, dict[str, int]]:
    """Gives `Protocol.slices` for a proof that takes `units` in this order."""
    contents = {task.id: task.content for task in setup.tasks.held_out}
    tasks = [contents[task] for unit in units for task in unit.tasks]
    unit_of_task = [number for number, unit in enumerate(units) for _ in unit.tasks]

    slices = {}
    for field, values in slices_of_tasks(tasks, setup.goal.slices, group_by=setup.group_by).items():
        memberships = {
            (name, unit)
            for value, unit in zip(values, unit_of_task, strict=True)
            for name in slices_in(value)
        }
        planned_units = Counter(name for name, unit in memberships if unit < planned)
        names = sorted({name for name, _ in memberships})
        slices[field] = {name: planned_units[name] for name in names}
    return slices
