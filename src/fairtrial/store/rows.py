"""The rows of a store's tables. Each class has its table's columns, in their order."""

import json
from typing import Any, Literal, NamedTuple, Self

from fairtrial.core.address import address_of_text, canonical


class JournalRow(NamedTuple):
    """One journal entry as it is stored. `address` is its link in the hash chain."""

    study: str
    number: int  # from 1, with no gaps
    address: str
    body: str


class StoredResult(NamedTuple):
    """A JSON value, such as a run's outcome, with the two hashes by which it is found."""

    address: str  # the hash of `body`
    key: str | None  # the hash of all that determined it; None if it may not be reused
    body: str

    @classmethod
    def of(cls, value: dict[str, Any], *, reusable: bool = True) -> Self:
        """Serializes `value`, which holds its own "key" so that the address covers the key too."""
        body = canonical(value)
        key = value["key"] if reusable else None
        return cls(address_of_text("result", body), key, body)

    def value(self) -> dict[str, Any] | None:
        """Returns the value, or None if the row is damaged."""
        # SQLite does not enforce a column's type, so a damaged body need not be text.
        if not isinstance(self.body, str) or address_of_text("result", self.body) != self.address:
            return None
        value: dict[str, Any] = json.loads(self.body)
        if self.key not in (None, value["key"]):
            return None
        return value


class StoredLook(NamedTuple):
    """Notes that someone could have seen results on a task, which is then no longer held out."""

    subject: str  # the id of a task, or of a group of tasks
    kind: Literal["searched", "revealed"]
    study: str
    course: str  # the search's id, or the proposal's address
    time: float
