"""A store in one SQLite file, in write-ahead mode so that readers never wait for the writer.

SQLite goes on writing to a file that has been removed or replaced, and reports no error. A study
would then pay for runs that nobody can read, so each transaction first checks the file.

To read in write-ahead mode, SQLite needs two more files beside the database, and creates them if
no other connection has. A read-only store without them is opened as immutable instead. That takes
no locks, so each read checks that no other user has written to the file since.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from fairtrial.core.address import address
from fairtrial.core.errors import StoreError
from fairtrial.store.seam import StudyLocked, holder_name

_LOCK_TIMEOUT_SECONDS = 30
_SYNC_INTERVAL_SECONDS = 0.1
# An entry's address covers its time, so the first one tells a store from any other.
_SELECT_FIRST_ENTRY = "SELECT address FROM fairtrial_journal ORDER BY rowid LIMIT 1"


class SQLite:
    """The `Database` protocol over sqlite3, with lock files beside the database."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    remedy = "Check the disk and the path, or restore the file from a backup"

    def __init__(self, file: Path) -> None:
        self._file = file
        self._log = Path(f"{file.resolve()}-wal")
        self._last_sync = 0.0
        self._read_only = False
        self._immutable = False
        self._first_entry: list[Any] = []

    def __str__(self) -> str:
        return str(self._file)

    def open(self) -> None:
        folder = self._file.parent
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        if self._file.exists():
            needed = (self._file, self._log.parent)
            self._read_only = not all(os.access(path, os.W_OK) for path in needed)
        self._immutable = self._read_only and not self._log.exists()
        self._connection = sqlite3.connect(
            self._path_or_uri(),
            uri=True,
            timeout=_LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self._version_at_open = self._file_version()
        self._last_status = self._file.stat()
        if self._has_log_without_index():
            self.execute("PRAGMA locking_mode = EXCLUSIVE")  # which keeps the index in memory

    def close(self) -> None:
        self._connection.close()

    def needs_reopening(self) -> bool:
        if self._immutable and self._log.exists():  # another user has begun to write
            return True
        return self._file_version() != self._version_at_open

    def is_read_only(self) -> bool:
        return self._read_only

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        rows = self._connection.execute(sql, values).fetchall()
        if self._immutable and self._file_version() != self._version_at_open:
            raise StoreError(f"The store {self} changed as it was read. Run the command again.")
        return rows

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    @contextmanager
    def schema_transaction(self) -> Iterator[None]:
        # A change of journal mode fails at once if another process is opening the file.
        with filelock.FileLock(f"{self._file}.lock", timeout=_LOCK_TIMEOUT_SECONDS):
            self.execute("PRAGMA journal_mode = WAL")
            with self.transaction(lock_name=None):
                yield

    @contextmanager
    def transaction(self, lock_name: str | None) -> Iterator[None]:
        self._check_in_place()
        # Waiting for the disk at every commit would cost more than a cheap run does. A commit
        # that does not wait still survives a kill, and the next one that waits covers it.
        wait_for_disk = time.monotonic() - self._last_sync > _SYNC_INTERVAL_SECONDS
        if wait_for_disk:
            self.execute("PRAGMA synchronous = FULL")
        # IMMEDIATE excludes every other writer, so `lock_name` needs no lock of its own.
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._connection.commit()
        except BaseException:
            self._connection.rollback()
            raise
        if wait_for_disk:
            self.execute("PRAGMA synchronous = NORMAL")
            self._last_sync = time.monotonic()

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        stem = self._file.with_name(f"{self._file.name}-{address('lock', study)[:16]}")
        lock = filelock.FileLock(f"{stem}.lock")
        holder_file = Path(f"{stem}.holder")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            holder = ""
            with suppress(OSError):
                holder = holder_file.read_text()
            raise StudyLocked(holder) from None
        try:
            holder_file.write_text(holder_name())
            yield
        finally:
            holder_file.unlink(missing_ok=True)
            lock.release()

    def _path_or_uri(self) -> str:
        if not self._read_only:
            return str(self._file)
        uri = self._file.as_uri()
        if self._immutable:
            return f"{uri}?immutable=1"
        if self._has_log_without_index():
            return f"{uri}?mode=ro&vfs=unix-none"  # a reader cannot take the exclusive lock
        return f"{uri}?mode=ro"

    def _has_log_without_index(self) -> bool:
        """Whether this is a read-only copy of a store in use, made without the `-shm` file."""
        has_index = Path(f"{self._file.resolve()}-shm").exists()
        return self._read_only and self._log.exists() and not has_index and os.name == "posix"

    def _check_in_place(self) -> None:
        """Raises unless the file at the store's path is still the one that is open."""
        try:
            status = self._file.stat()
        except FileNotFoundError:
            status = None
        if status is None or not os.path.samestat(status, self._last_status):
            # This empties the log into the file that it belongs to, wherever that is now. Left in
            # place, the log would be applied to the new file, and corrupt it.
            with suppress(sqlite3.Error):
                self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        elif not self._was_overwritten(status):
            self._last_status = status
            if not self._first_entry:
                with suppress(sqlite3.OperationalError):  # a new store has no tables yet
                    self._first_entry = self.execute(_SELECT_FIRST_ENTRY)
            return
        raise StoreError(
            f"The store {self} was removed or replaced while this command used it. Put it back if "
            "you can, and run the command again: it goes on from what is there."
        )

    def _was_overwritten(self, status: os.stat_result) -> bool:
        """Whether a backup or another store was copied over the file. Checkpoints only add."""
        last = self._last_status
        if (status.st_size, status.st_mtime_ns) == (last.st_size, last.st_mtime_ns):
            return False
        if status.st_size < last.st_size:
            return True
        # This reads the file without its log. That fails before the first checkpoint, and may
        # during one.
        uri = f"{self._file.as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as file_alone:
            first_entry = file_alone.execute(_SELECT_FIRST_ENTRY).fetchall()
            return bool(first_entry and self._first_entry and first_entry != self._first_entry)
        return False

    def _file_version(self) -> tuple[int, int]:
        """Returns values that change when the file is replaced or overwritten."""
        status = self._file.stat()
        return status.st_ino, status.st_mtime_ns
