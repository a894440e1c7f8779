"""A study's held-out units, and which of them nobody has seen. A unit is a task or a group."""

from collections import defaultdict

from fairtrial.core.draws import keyed_order
from fairtrial.core.records.proposal import Unit
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.store import Store

TasksByUnit = dict[str, list[Task]]


def held_out_units(setup: Setup) -> TasksByUnit:
    units: TasksByUnit = defaultdict(list)
    for task in setup.tasks.held_out:
        units[task.unit].append(task)
    return units


def unseen_units(setup: Setup, store: Store | None) -> TasksByUnit:
    """The held-out units of which no study in the store has seen a result."""
    seen = {look.subject for look in store.looks()} if store else set()
    return {
        unit: tasks
        for unit, tasks in held_out_units(setup).items()
        if unit not in seen and not any(task.id in seen for task in tasks)
    }


def in_proof_order(setup: Setup, units: TasksByUnit) -> list[Unit]:
    """The units in the keyed order in which a proof takes them."""
    return [
        Unit(unit, tuple(task.id for task in units[unit]))
        for unit in keyed_order(setup.stream, "proof", units)
    ]
