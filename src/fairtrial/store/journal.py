"""One study's append-only, hash-chained journal.

The journal is the truth about a study: its status, its resumption and its verification are all
computed from the entries. So a changed or missing entry must be noticed, and the chain does that.
Each entry's address is the hash of

    [the study's name, the entry's number, the previous entry's address, the entry's body]

and reading computes every address again. An entry that was edited, removed, reordered or copied
from another study gives another hash, and the read stops there with an error.

The chain has no secret. It shows damage and careless edits, not a forger who computes all later
hashes again; approvals are signed for that reason. Nor can a chain show that its last entries were
cut off. Only a reader that saw the old head can tell, which `read_new` and `Store.seal` rely on.

The hashed text is part of the stored format: any change to it makes every released store
unreadable. The body is hashed as it is stored, and is never parsed and serialized again first.

To append, a writer must have read to the end and be the only writer, through `Store.hold` or a
named `Store.transaction`. If two do append at once, the table's primary key refuses the second.
"""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from fairtrial.core.address import address_of_text, canonical
from fairtrial.core.errors import StoreError
from fairtrial.store.database import Store
from fairtrial.store.rows import JournalRow, StoredLook, StoredResult


class JournalEntry(NamedTuple):
    """An entry that has been checked against the chain."""

    number: int
    time: float
    event: dict[str, Any]


class Journal:
    """Reads a study's entries, then adds to them. Additions wait in memory until `commit`."""

    def __init__(self, store: Store, study: str) -> None:
        self.store = store
        self.study = study
        self.head = ""  # the address of the last entry that was read or appended
        self.length = 0
        self._pending_rows: list[JournalRow] = []
        self._pending_results: list[StoredResult] = []
        self._pending_looks: list[StoredLook] = []

    def read(self) -> Iterator[JournalEntry]:
        """Yields every entry from the first. Read to the end before appending."""
        self.head = ""
        self.length = 0
        return self.read_new()

    def resume_after(self, length: int, head: str) -> bool:
        """Skips, unchecked, to where an earlier reader stood. False if that entry is not here."""
        if self.store.entry_address(self.study, length) != head:
            return False
        self.length = length
        self.head = head
        return True

    def read_new(self) -> Iterator[JournalEntry]:
        """Yields the entries that others have added since the last read or commit."""
        # The last known entry is fetched again, to notice a store that was put back to a backup.
        rows = self.store.rows(self.study, after=max(self.length - 1, 0))
        if self.length:
            last_known = next(rows, None)
            if last_known is None or last_known.address != self.head:
                raise StoreError(f"The journal of {self.study!r} in {self.store} has lost entries.")
        for row in rows:
            expected_row = self._extend_chain(row.body)
            if row != expected_row:
                raise StoreError(
                    f"Entry {self.length} of the journal of {self.study!r} in {self.store} "
                    "was changed, damaged or follows a lost entry. Restore the store from a "
                    "backup, or give the study a new name=, which reuses every intact result."
                )
            body = json.loads(row.body)
            yield JournalEntry(row.number, body["time"], body["event"])

    def append(self, event: dict[str, Any]) -> None:
        """Adds an event to the next commit."""
        body = canonical({"time": time.time(), "event": event})
        self._pending_rows.append(self._extend_chain(body))

    def keep(self, result: StoredResult) -> None:
        """Adds a result to the next commit."""
        self._pending_results.append(result)

    def look(self, look: StoredLook) -> None:
        """Adds a look at a task to the next commit."""
        self._pending_looks.append(look)

    @property
    def has_looks(self) -> bool:
        """Whether a look is waiting to be committed."""
        return bool(self._pending_looks)

    def commit(self) -> None:
        """Writes all that was added, in one transaction."""
        if not (self._pending_rows or self._pending_results or self._pending_looks):
            return
        self.store.write(self._pending_rows, self._pending_results, self._pending_looks)
        self._pending_rows = []
        self._pending_results = []
        self._pending_looks = []

    def _extend_chain(self, body: str) -> JournalRow:
        """Moves the head past an entry with this body, and returns the row that it must have."""
        self.length += 1
        hashed_text = f"[{canonical(self.study)},{self.length},{canonical(self.head)},{body}]"
        self.head = address_of_text("entry", hashed_text)
        return JournalRow(self.study, self.length, self.head, body)
