"""What a store needs of a database. The SQL is the same for all of them, with `?` for values."""

import os
import socket
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class StudyLocked(Exception):
    """Another command holds the study's lock. The message names it, or is empty if unknown."""


def holder_name() -> str:
    """Describes this process to whoever finds a study locked by it."""
    return f"process {os.getpid()} on {socket.gethostname()}"


class Database(Protocol):
    """One connection, used by one thread at a time. Its `str` holds no password."""

    errors: tuple[type[Exception], ...]  # those that mean that the database cannot be used
    remedy: str  # what a user should do about one of them

    def open(self) -> None: ...

    def close(self) -> None: ...

    def needs_reopening(self) -> bool:
        """Says whether the place may hold data that this connection would not see."""

    def is_read_only(self) -> bool:
        """Says whether this user may read the store's tables, but not write to them."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs one statement and returns its rows. Outside a transaction it commits at once."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def has_table(self, name: str) -> bool: ...

    def schema_transaction(self) -> AbstractContextManager[None]:
        """Opens the transaction in which the tables are created, for one process at a time."""

    def transaction(self, lock_name: str | None) -> AbstractContextManager[None]:
        """Opens a transaction. Those with the same `lock_name` run one at a time.

        It raises if what is written would not reach the store, or if a study's lock has been lost.
        """

    def hold(self, study: str) -> AbstractContextManager[None]:
        """Locks a study, or raises `StudyLocked`. The lock ends with this process at the latest."""
