"""A quick check that the names some code reads still mean what they did."""

from operator import is_
from types import CellType
from typing import Any

from fairtrial.identity.objects import MISSING, contents

_SMALL = 64


class Bindings:
    """Catches a global or a closure that was bound anew, and an edit to a small container."""

    def __init__(self) -> None:
        self._names: list[tuple[Any, str, object]] = []
        self._cells: list[tuple[CellType, object]] = []
        self._containers: list[tuple[Any, tuple[object, ...]]] = []

    def watch_name(self, holder: object, name: str) -> None:
        if isinstance(holder, CellType):
            self._cells.append((holder, contents(holder)))
        elif (names := holder if type(holder) is dict else _namespace(holder)) is not None:
            self._names.append((names, name, names.get(name, MISSING)))

    def watch_content(self, value: Any) -> None:
        inside = value if type(value) in (dict, list, set) else _namespace(value)
        if inside is not None and max(len(inside), len(self._containers)) <= _SMALL:
            items = inside.values() if type(inside) is dict else inside
            self._containers.append((items, tuple(items)))

    def hold(self) -> bool:
        for names, name, value in self._names:
            if names.get(name, MISSING) is not value:
                return False
        for cell, value in self._cells:
            if contents(cell) is not value:
                return False
        for items, then in self._containers:
            if len(now := tuple(items)) != len(then) or not all(map(is_, now, then)):
                return False
        return True


def _namespace(value: object) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
