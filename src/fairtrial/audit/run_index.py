"""Finds the runs that a journal names, without holding them or their keys in memory.

A live study's `History` keeps the key and the address of every run, which takes about half a
kilobyte a run. `verify` must also work on a smaller machine than the one that made the store. So it
keeps them in a temporary SQLite database, and reads each run from the store when it is needed.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice

from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import Run
from fairtrial.store import Store, events
from fairtrial.store.history import CheckLog, History, PhaseLog, recorded_runs

_RUNS_READ_AT_ONCE = 50

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE runs (position INTEGER PRIMARY KEY, key TEXT, address TEXT, phase INTEGER);
    CREATE INDEX runs_by_key ON runs (key);
"""


class RunIndex(Mapping[str, Run]):
    """The latest run that the journal has named under each key, in any phase."""

    def __init__(self, store: Store, scratch: sqlite3.Connection) -> None:
        self._store = store
        self._scratch = scratch
        scratch.executescript(_SCHEMA)

    def add(self, phase: int, results: Iterable[tuple[str, str]]) -> None:
        """Note the key and the address of each run that a phase has gained."""
        rows = ((key, address, phase) for key, address in results)
        self._scratch.executemany("INSERT INTO runs VALUES (NULL, ?, ?, ?)", rows)

    def take_back(self, phase: int, key: str) -> None:
        """Remove a run from its phase, or raise KeyError. It can still be found by its key."""
        sql = "UPDATE runs SET phase = NULL WHERE key = ? AND phase = ?"
        if not self._scratch.execute(sql, (key, phase)).rowcount:
            raise KeyError(key)

    def each(self, keys: Iterable[str]) -> Iterator[Run | None]:
        """The run under each key, or None, with one query to the store for several."""
        unread = iter(keys)
        while batch := list(islice(unread, _RUNS_READ_AT_ONCE)):
            placeholders = ",".join("?" * len(batch))
            sql = f"SELECT key, address FROM runs WHERE key IN ({placeholders}) ORDER BY position"
            latest = dict(self._scratch.execute(sql, batch))
            yield from map(recorded_runs(self._store, latest.items()).get, batch)

    def __getitem__(self, key: str) -> Run:
        (run,) = self.each([key])
        if run is None:
            raise KeyError(key)
        return run

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._scratch.execute("SELECT DISTINCT key FROM runs"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class IndexedHistory(History):
    """A history whose searches and proofs have their runs in `runs`, and none in their logs."""

    def __init__(self, runs: RunIndex) -> None:
        super().__init__()
        self.runs = runs
        # A phase is known by its log's identity, since one that begins anew keeps its course.
        # Holding the logs keeps an identity from being used twice.
        self._logs: dict[int, PhaseLog] = {}

    def _add_runs(self, log: PhaseLog, event: events.Worked) -> None:
        self._logs[id(log)] = log
        self.runs.add(id(log), event.results)
        if isinstance(log, CheckLog):  # its verdict is derived from its log's results
            super()._add_runs(log, event)

    def _take_back(self, log: PhaseLog, key: str) -> None:
        self.runs.take_back(id(log), key)
        if isinstance(log, CheckLog):
            super()._take_back(log, key)


@contextmanager
def indexed_history(store: Store) -> Iterator[IndexedHistory]:
    """An empty history, whose temporary file is removed when the block ends."""
    try:
        # With no name, SQLite makes a file only once its cache is full, and unlinks it at once.
        with closing(sqlite3.connect("")) as scratch:
            yield IndexedHistory(RunIndex(store, scratch))
    except sqlite3.Error as error:
        # Not a `StoreError`, which `verify` would report as damage to the record.
        raise StudyError(
            f"The temporary index of the runs cannot be written: {error}. Set TMPDIR to a folder "
            "with room for 250 bytes a run."
        ) from error
