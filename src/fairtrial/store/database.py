"""The tables of a store, and every SQL statement that touches them.

A store has four tables, which all of its studies share:

    fairtrial_journal   each study's append-only log; `journal.py` checks its hash chain
    fairtrial_results   runs, steps and evidence, found by their hash or by what determined them
    fairtrial_looks     the first time that each task was searched on, or revealed in a proof
    fairtrial_meta      the format's number, where an exported journal ends, and checkpoints

The statements are the same for SQLite and PostgreSQL. What differs between the two, which is
locking and durability, is behind the `Database` protocol in `seam.py`.

Three invariants make it safe to kill a process at any moment and to resume from the store:

- A journal entry is committed in one transaction with the results and looks that it refers to.
  Writing them apart could leave a run that was paid for and lost, or a held-out task that was
  seen and still counts as fresh.
- A result is checked against its hash when it is read. A damaged one is treated as absent, so
  it is computed again and never trusted.
- A look is never updated or deleted, so a task cannot become held out again.

Any error of the database leaves this module as a `StoreError` that gives a remedy.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self

from fairtrial.core.errors import InputError, StoreError
from fairtrial.store.location import database_file, store_exists
from fairtrial.store.postgres import Postgres
from fairtrial.store.rows import JournalRow, StoredLook, StoredResult
from fairtrial.store.seam import Database, StudyLocked
from fairtrial.store.sqlite import SQLite

FORMAT = 1
# A rollout's journal is named after its study, with this suffix. No study's name has a tab.
ROLLOUT = "\trollout"
CHECK = "\tcheck "  # between a study's name and the rest of the name of one of its checks

_VALUES_PER_QUERY = 500  # databases limit the number of a statement's parameters
_ENTRIES_PER_PAGE = 250
_RESULT_BYTES_PER_PAGE = 4_000_000

_SCHEMA = (
    "CREATE TABLE fairtrial_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE fairtrial_journal (study TEXT, number BIGINT, address TEXT NOT NULL,
        body TEXT NOT NULL, PRIMARY KEY (study, number))""",
    "CREATE TABLE fairtrial_results (address TEXT PRIMARY KEY, key TEXT, body TEXT NOT NULL)",
    "CREATE INDEX fairtrial_results_key ON fairtrial_results (key)",
    """CREATE TABLE fairtrial_looks (subject TEXT, kind TEXT, study TEXT NOT NULL,
        course TEXT NOT NULL, time DOUBLE PRECISION NOT NULL, PRIMARY KEY (subject, kind))""",
)
_INSERT_META = "INSERT INTO fairtrial_meta VALUES (?, ?)"
_UPSERT_META = f"{_INSERT_META} ON CONFLICT (name) DO UPDATE SET value = excluded.value"
_INSERT_ENTRY = "INSERT INTO fairtrial_journal VALUES (?, ?, ?, ?)"
# Writing a result again repairs a damaged copy, and makes a forgotten one reusable.
_UPSERT_RESULT = """INSERT INTO fairtrial_results VALUES (?, ?, ?)
    ON CONFLICT (address) DO UPDATE SET key = excluded.key, body = excluded.body"""
_INSERT_LOOK = "INSERT INTO fairtrial_looks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_SELECT_ENTRIES = (
    "SELECT * FROM fairtrial_journal WHERE study = ? AND number > ? ORDER BY number LIMIT ?"
)
_SELECT_RESULTS = "SELECT * FROM fairtrial_results WHERE address {} ? ORDER BY address LIMIT ?"


class Store:
    """An open store: a folder, a file or a database URL. Threads may share it.

    Opening a place that has no store creates one. `existing_store` refuses instead.
    """

    def __init__(self, place: str | Path) -> None:
        file = database_file(place)
        self._db: Database = SQLite(file) if file else Postgres(str(place))
        self._lock = threading.RLock()
        self._in_transaction = False
        self._studies_held = 0
        self._last_entry: JournalRow | None = None  # that was committed while a study was held
        with self._using_connection():
            self._db.open()
        try:
            self._create_tables_if_absent()
            self._check_format()
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        return str(self._db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def needs_reopening(self) -> bool:
        """Says whether the store's file may have been replaced since it was opened."""
        with self._using_connection():
            return self._db.needs_reopening()

    def is_read_only(self) -> bool:
        with self._using_connection():
            return self._db.is_read_only()

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        """Locks `study` against other writers. The lock is freed if this process dies."""
        if self.is_read_only():
            raise StoreError(
                f"The store {self} is read-only, and this command has to write to it. Make it "
                "writable, or name a copy of it."
            )
        with ExitStack() as stack:
            # The connection is used only to take the lock, since the block may last for hours.
            try:
                with self._using_connection():
                    stack.enter_context(self._db.hold(study))
            except StudyLocked as locked:
                holder = str(locked) or "another command"
                raise StoreError(
                    f"The study {study!r} is being run by {holder}. Wait for that to end, or "
                    "stop it."
                ) from None
            self._studies_held += 1
            try:
                yield
            finally:
                self._studies_held -= 1
                self._last_entry = None

    @contextmanager
    def transaction(self, lock_name: str | None = None) -> Iterator[None]:
        """Commits all that the block writes, or none of it. A nested one joins the outer one.

        Transactions with the same `lock_name` run one at a time, across processes.
        """
        with self._lock:
            if self._in_transaction:
                yield
                return
            self._in_transaction = True
            try:
                with self._db.transaction(lock_name):
                    yield
            except self._db.errors as error:
                raise self._store_error(error) from error
            finally:
                self._in_transaction = False

    def write(
        self,
        rows: Sequence[JournalRow] = (),
        results: Sequence[StoredResult] = (),
        looks: Sequence[StoredLook] = (),
    ) -> None:
        """Writes all of it or none. It survives a kill at once, and a power cut soon after."""
        # Every writer takes its row locks in the same order, so that two cannot deadlock.
        commits_here = not self._in_transaction
        with self.transaction():
            self._check_last_entry()
            if rows:
                self._db.execute_many(_INSERT_ENTRY, sorted(rows, key=attrgetter("study")))
            if results:
                self._db.execute_many(_UPSERT_RESULT, sorted(results, key=attrgetter("address")))
            if looks:
                self._db.execute_many(_INSERT_LOOK, sorted(looks, key=attrgetter("subject")))
        if rows and commits_here and self._studies_held:
            self._last_entry = rows[-1]

    def rows(self, study: str, after: int = 0) -> Iterator[JournalRow]:
        """Yields a study's journal entries with a number above `after`, oldest first."""
        while True:
            page = self._execute(_SELECT_ENTRIES, [study, after, _ENTRIES_PER_PAGE])
            entries = [JournalRow._make(row) for row in page]
            yield from entries
            if len(entries) < _ENTRIES_PER_PAGE:
                return
            after = entries[-1].number

    def find(self, keys: Iterable[str]) -> dict[str, tuple[str, dict[str, Any]]]:
        """Returns the address and value stored for each key. A damaged value is a miss."""
        hits = {}
        for result in self._results_where("key", keys):
            value = result.value()
            if value is not None:
                hits[value["key"]] = (result.address, value)
        return hits

    def fetch(self, addresses: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Returns the value at each address. One that is absent or damaged is left out."""
        values = {}
        for result in self.stored(addresses):
            value = result.value()
            if value is not None:
                values[result.address] = value
        return values

    def stored(self, addresses: Iterable[str]) -> Iterator[StoredResult]:
        """Yields the results at these addresses as they are stored, damaged or not."""
        return self._results_where("address", addresses)

    def results(self) -> Iterator[StoredResult]:
        """Yields every result as it is stored, damaged or not, a few megabytes at a time."""
        page = self._execute(_SELECT_RESULTS.format(">="), ["", 1])
        largest = 1
        while page:
            results = [StoredResult._make(row) for row in page]
            yield from results
            # Addresses are hashes, so the sizes so far are a random sample of those to come.
            largest = max(largest, *(len(result.body or "") for result in results))
            limit = min(2 * len(page), _VALUES_PER_QUERY, _RESULT_BYTES_PER_PAGE // largest + 1)
            page = self._execute(_SELECT_RESULTS.format(">"), [results[-1].address, limit])

    def studies(self) -> list[str]:
        """Returns the names of the studies that have a journal here, sorted."""
        return [name for name in self.journals() if not name.endswith(ROLLOUT)]

    def journals(self) -> list[str]:
        """Returns the names of all the journals, those of rollouts included, sorted.

        Those of checks are left out, since a check bears on no search, proof or rollout.
        """
        return [name for name in self._journal_names() if CHECK not in name]

    def check_journals(self, prefix: str = "") -> list[str]:
        """Returns the names of the checks' journals that begin with `prefix`, sorted."""
        return [name for name in self._journal_names() if CHECK in name and name.startswith(prefix)]

    def _journal_names(self) -> list[str]:
        rows = self._execute("SELECT study FROM fairtrial_journal WHERE number = 1")
        return sorted(name for (name,) in rows)

    def seal(self, study: str, head: str, file: Path) -> None:
        """Copies a SQLite store to one new file, with a note of where the study's journal ends.

        A hash chain that has lost its last entries is still a valid chain. The note shows the loss.
        """
        self._execute(_INSERT_META, [f"head of {study}", head])
        self._execute("VACUUM INTO ?", [str(file)])

    def sealed_head(self, study: str) -> str | None:
        """Returns the address of the last entry as `seal` noted it, if this is a sealed copy."""
        return self._meta(f"head of {study}")

    def keep_checkpoint(self, journal: str, text: str) -> None:
        """Replaces the journal's checkpoint, which is a cache of its fold and may be lost."""
        with self.transaction():
            self._db.execute(_UPSERT_META, [f"checkpoint of {journal}", text])

    def checkpoint(self, journal: str) -> str | None:
        return self._meta(f"checkpoint of {journal}")

    def entry_address(self, study: str, number: int) -> str | None:
        """Returns the address of one entry of a journal, or None if it has no such entry."""
        rows = self._execute(_SELECT_ENTRIES, [study, number - 1, 1])
        return JournalRow._make(rows[0]).address if rows else None

    def forget(self, keys: Iterable[str]) -> None:
        """Stops the reuse of these results. They can still be read by address."""
        with self.transaction():
            sql = "UPDATE fairtrial_results SET key = NULL WHERE key = ?"
            self._db.execute_many(sql, [(key,) for key in sorted(keys)])

    def looks(self) -> list[StoredLook]:
        """Returns every task and group that any study in this store has searched or revealed."""
        return [StoredLook._make(row) for row in self._execute("SELECT * FROM fairtrial_looks")]

    def _results_where(
        self, column: Literal["key", "address"], wanted: Iterable[str]
    ) -> Iterator[StoredResult]:
        wanted = list(wanted)
        for start in range(0, len(wanted), _VALUES_PER_QUERY):
            batch = wanted[start : start + _VALUES_PER_QUERY]
            placeholders = ",".join("?" * len(batch))
            sql = f"SELECT * FROM fairtrial_results WHERE {column} IN ({placeholders})"
            results = map(StoredResult._make, self._execute(sql, batch))
            # One key may have several results. Sorting makes every database choose the same one.
            yield from sorted(results, key=attrgetter("address"))

    def _check_last_entry(self) -> None:
        """Refuses to go on in tables that were emptied, or restored from a backup, during a run."""
        last = self._last_entry
        if last is not None and self.entry_address(last.study, last.number) != last.address:
            raise StoreError(
                f"The store {self} has lost what this command wrote to it: it was emptied or "
                "replaced. Run the command again to go on from what it holds now."
            )

    def _create_tables_if_absent(self) -> None:
        if self._stored_format() is not None:
            return
        with self._using_connection(), self._db.schema_transaction():
            # Another process may have created them while this one waited for the lock.
            if self._stored_format() is None:
                for statement in _SCHEMA:
                    self._db.execute(statement)
                self._db.execute(_INSERT_META, ["format", str(FORMAT)])

    def _check_format(self) -> None:
        stored_format = self._stored_format()
        if stored_format != str(FORMAT):
            raise StoreError(
                f"The store {self} has format {stored_format}, and this fairtrial reads format "
                f"{FORMAT}. Upgrade fairtrial to open it."
            )

    def _stored_format(self) -> str | None:
        with self._using_connection():
            if not self._db.has_table("fairtrial_meta"):
                return None
            return self._meta("format")

    def _meta(self, name: str) -> str | None:
        rows = self._execute("SELECT value FROM fairtrial_meta WHERE name = ?", [name])
        if not rows:
            return None
        value: str = rows[0][0]
        return value

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        # Every lookup of a step comes through here, so it avoids `_using_connection`'s generator.
        try:
            with self._lock:
                return self._db.execute(sql, values)
        except self._db.errors as error:
            raise self._store_error(error) from error

    @contextmanager
    def _using_connection(self) -> Iterator[None]:
        """Keeps other threads off the connection, and turns its errors into `StoreError`."""
        try:
            with self._lock:
                yield
        except self._db.errors as error:
            raise self._store_error(error) from error

    def _store_error(self, error: Exception) -> StoreError:
        cause = " ".join(str(error).split()).rstrip(".")
        return StoreError(
            f"The store {self} cannot be used: {cause}. {self._db.remedy}; then run the command "
            "again."
        )


def existing_store(place: str | Path) -> Store:
    """Opens the store at `place` for a command that must not create one."""
    if not store_exists(place):
        raise InputError(f"There is no store at {place}. Run the study first, or name its store.")
    return Store(place)
