"""A store in one SQLite file, in write-ahead mode so that readers never wait for the writer."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from fairtrial.core.address import address
from fairtrial.store.seam import StudyLocked, holder_name

_LOCK_TIMEOUT_SECONDS = 30
_SYNC_INTERVAL_SECONDS = 0.1


class SQLite:
    """The `Database` protocol over sqlite3, with lock files beside the database."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    remedy = "Check the disk and the path, or restore the file from a backup"

    def __init__(self, file: Path) -> None:
        self._file = file
        self._last_sync = 0.0

    def __str__(self) -> str:
        return str(self._file)

    def open(self) -> None:
        folder = self._file.parent
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        self._connection = sqlite3.connect(
            self._file,
            timeout=_LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self._version_at_open = self._file_version()

    def close(self) -> None:
        self._connection.close()

    def needs_reopening(self) -> bool:
        return self._file_version() != self._version_at_open

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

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

    def _file_version(self) -> tuple[int, int]:
        """Returns values that change when the file is replaced or overwritten."""
        status = self._file.stat()
        return status.st_ino, status.st_mtime_ns
