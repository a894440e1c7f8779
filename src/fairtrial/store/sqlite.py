"""A store in one SQLite file."""

import os
import socket
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from fairtrial.core.address import address
from fairtrial.store.seam import Held

_SYNC_SECONDS = 0.1


class SQLite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    remedy = "Check the disk and the path, or restore the file from a backup"

    def __init__(self, file: Path) -> None:
        self._file, self._synced = file, 0.0

    def __str__(self) -> str:
        return str(self._file)

    def open(self) -> None:
        if not self._file.parent.exists():
            self._file.parent.mkdir(parents=True, exist_ok=True)
            (self._file.parent / ".gitignore").write_text("*\n")
        self._db = sqlite3.connect(self._file, 30, isolation_level=None, check_same_thread=False)
        self._stamp = self._stat()

    def close(self) -> None:
        self._db.close()

    def moved(self) -> bool:
        return self._stat() != self._stamp

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    @contextmanager
    def creating(self) -> Iterator[None]:
        # Changing the journal mode does not wait for other openers, so take turns.
        with filelock.FileLock(f"{self._file}.lock", timeout=30):
            self.execute("PRAGMA journal_mode = WAL")
            with self.transaction(None):
                yield

    @contextmanager
    def transaction(self, alone_on: str | None) -> Iterator[None]:
        # Waiting for the disk at every commit would cost more than a cheap run does.
        if sync := time.monotonic() - self._synced > _SYNC_SECONDS:
            self.execute("PRAGMA synchronous = FULL")
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._db.commit()
        except BaseException:
            self._db.rollback()
            raise
        if sync:
            self.execute("PRAGMA synchronous = NORMAL")
            self._synced = time.monotonic()

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        stem = self._file.with_name(f"{self._file.name}-{address('lock', study)[:16]}")
        lock, holder = filelock.FileLock(f"{stem}.lock"), Path(f"{stem}.holder")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            who = ""
            with suppress(OSError):
                who = holder.read_text()
            raise Held(who) from None
        try:
            holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
            yield
        finally:
            holder.unlink(missing_ok=True)
            lock.release()

    def _stat(self) -> tuple[int, int]:
        found = self._file.stat()
        return found.st_ino, found.st_mtime_ns
