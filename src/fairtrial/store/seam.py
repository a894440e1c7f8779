"""What a store needs of a database. The SQL is the same for all, with `?` for values."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Held(Exception):
    """Another command holds the study. Its text says which, if that is known."""


class Database(Protocol):
    """One connection, used by one thread at a time. Its `str` holds no password."""

    errors: tuple[type[Exception], ...]
    remedy: str

    def open(self) -> None: ...

    def close(self) -> None: ...

    def moved(self) -> bool:
        """Whether the place may now hold something that this connection would not see."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def has_table(self, name: str) -> bool: ...

    def creating(self) -> AbstractContextManager[None]:
        """The transaction in which the tables are made, by one opener at a time."""

    def transaction(self, alone_on: str | None) -> AbstractContextManager[None]:
        """All or nothing. Those with the same `alone_on` take turns."""

    def hold(self, study: str) -> AbstractContextManager[None]:
        """Be the only holder, or raise `Held`. It ends with this process at the latest."""
