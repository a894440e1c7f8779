"""One study's append-only, hash-chained journal."""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from fairtrial.core.address import address_of_text, canonical
from fairtrial.core.errors import StoreError
from fairtrial.store.database import JournalRow, Store, StoredLook, StoredResult


class JournalEntry(NamedTuple):
    number: int
    time: float
    event: dict[str, Any]


class Journal:
    """Reads a study's entries, then adds to them. Additions wait in memory until `commit`."""

    def __init__(self, store: Store, study: str) -> None:
        self.store = store
        self.study = study
        self.head = ""
        self.length = 0
        self._rows: list[JournalRow] = []
        self._results: list[StoredResult] = []
        self._looks: list[StoredLook] = []

    def read(self) -> Iterator[JournalEntry]:
        """Every entry, each checked against the chain. Read to the end before appending."""
        self.head, self.length = "", 0
        return self.read_on()

    def read_on(self) -> Iterator[JournalEntry]:
        """The entries that others have added since."""
        rows = self.store.rows(self.study, max(self.length - 1, 0))
        if self.length and next((row.address for row in rows), None) != self.head:
            raise StoreError(f"The journal of {self.study!r} in {self.store} has lost entries.")
        for row in rows:
            if row != self._next(row.body):
                raise StoreError(
                    f"Entry {self.length} of the journal of {self.study!r} in {self.store} "
                    "was changed, damaged or follows a lost entry. Restore the store from a "
                    "backup, or give the study a new name=, which reuses every intact result."
                )
            body = json.loads(row.body)
            yield JournalEntry(row.number, body["time"], body["event"])

    def append(self, event: dict[str, Any]) -> None:
        self._rows.append(self._next(canonical({"time": time.time(), "event": event})))

    def keep(self, result: StoredResult) -> None:
        self._results.append(result)

    def look(self, look: StoredLook) -> None:
        self._looks.append(look)

    @property
    def has_looks(self) -> bool:
        return bool(self._looks)

    def commit(self) -> None:
        """Write all that was added, in one transaction."""
        if self._rows or self._results or self._looks:
            self.store.write(self._rows, self._results, self._looks)
            self._rows, self._results, self._looks = [], [], []

    def _next(self, body: str) -> JournalRow:
        self.length += 1
        link = f"[{canonical(self.study)},{self.length},{canonical(self.head)},{body}]"
        self.head = address_of_text("entry", link)
        return JournalRow(self.study, self.length, self.head, body)
