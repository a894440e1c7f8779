"""A store in a PostgreSQL database.

Locks are advisory locks, which belong to the connection. So a lost connection is never opened
again here: the study's lock went with it, and another process may be writing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.errors import missing_extra
from fairtrial.store.seam import StudyLocked, holder_name

_SELECT_HOLDER = """SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = ? AND objid = ?"""


class Postgres:
    """The `Database` protocol over psycopg."""

    remedy = "Check that the database is up, has room and can be reached"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise missing_extra("A store in PostgreSQL", "postgres") from None
        # libpq does not know schemes that name a driver, such as postgresql+psycopg.
        self._url = re.sub(r"^postgres(ql)?(\+\w+)?:", "postgresql:", url)
        self._connect = psycopg.connect
        self.errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __str__(self) -> str:
        # A password may follow the user's name, or be a query parameter.
        masked = re.sub(r"(//[^:/@]*:).*@", r"\1***@", self._url)
        return re.sub(r"(?<=password=)[^&]*", "***", masked)

    def open(self) -> None:
        self._connection = self._connect(
            self._url, autocommit=True, connect_timeout=10, application_name=holder_name()
        )
        # Keepalives free the lock of a holder whose host has died, within about a minute.
        self._connection.execute("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")

    def close(self) -> None:
        self._connection.close()

    def needs_reopening(self) -> bool:
        return False

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        cursor = self._connection.execute(_for_psycopg(sql), values)
        if not cursor.description:  # the statement returns no rows
            return []
        return cursor.fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.cursor().executemany(_for_psycopg(sql), rows)

    def has_table(self, name: str) -> bool:
        # Not to_regclass, whose cache may miss a table that another process has just created.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        return bool(self.execute(sql, [name]))

    def schema_transaction(self) -> AbstractContextManager[None]:
        return self.transaction(lock_name="")

    @contextmanager
    def transaction(self, lock_name: str | None) -> Iterator[None]:
        with self._connection.transaction():
            if lock_name is not None:
                self.execute("SELECT pg_advisory_xact_lock(?::int, ?::int)", _lock_id(lock_name))
            yield

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        lock_id = _lock_id(study)
        [(acquired,)] = self.execute("SELECT pg_try_advisory_lock(?::int, ?::int)", lock_id)
        if not acquired:
            holders = [name for (name,) in self.execute(_SELECT_HOLDER, lock_id)]
            raise StudyLocked(holders[0] if holders else "")
        try:
            yield
        finally:
            with suppress(*self.errors):  # a lost connection has freed the lock already
                self.execute("SELECT pg_advisory_unlock(?::int, ?::int)", lock_id)


def _for_psycopg(sql: str) -> bytes:
    return sql.replace("?", "%s").encode()


def _lock_id(name: str) -> list[int]:
    """Hashes a name to the two integers that identify an advisory lock. Each fits in 31 bits."""
    digits = address("lock", name)
    return [int(digits[:7], 16), int(digits[7:14], 16)]
