"""A quick check that the variables which some code reads still hold the same objects.

Taking an identity costs milliseconds, which is too much for every call of a step. So the walk
notes each variable and small container that it read, and the identity is taken again only when one
of them has changed. The check compares by `is`, and does not see an edit inside a large container.
"""

from operator import is_
from types import CellType
from typing import Any

from fairtrial.identity.objects import MISSING, cell_value

_MAX_ITEMS = 64
_MAX_CONTAINERS = 64


class Bindings:
    """Detects a global, an attribute or a cell that was rebound, and an edited small container."""

    def __init__(self) -> None:
        self._names: list[tuple[Any, str, object]] = []
        self._cells: list[tuple[CellType, object]] = []
        self._containers: list[tuple[Any, tuple[object, ...]]] = []

    def watch_name(self, holder: object, name: str) -> None:
        """Note the value of one variable in a closure's cell, a dict or an object."""
        if isinstance(holder, CellType):
            self._cells.append((holder, cell_value(holder)))
            return
        namespace = holder if type(holder) is dict else _instance_dict(holder)
        if namespace is not None:
            self._names.append((namespace, name, namespace.get(name, MISSING)))

    def watch_content(self, value: Any) -> None:
        """Note the items of a container or the attributes of an object, if there are few."""
        container = value if type(value) in (dict, list, set) else _instance_dict(value)
        if container is None:
            return
        if len(container) <= _MAX_ITEMS and len(self._containers) <= _MAX_CONTAINERS:
            live_items = container.values() if type(container) is dict else container
            self._containers.append((live_items, tuple(live_items)))

    def hold(self) -> bool:
        """Whether everything that is watched is as it was."""
        for namespace, name, value in self._names:
            if namespace.get(name, MISSING) is not value:
                return False
        for cell, value in self._cells:
            if cell_value(cell) is not value:
                return False
        for live_items, snapshot in self._containers:
            current = tuple(live_items)
            if len(current) != len(snapshot) or not all(map(is_, current, snapshot)):
                return False
        return True


def _instance_dict(value: object) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
