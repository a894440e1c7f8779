"""A store in a PostgreSQL database, reached directly or through a pooler such as PgBouncer.

A pooler in transaction mode gives each transaction any of its server connections. So nothing here
lasts longer than a transaction: no statement is prepared, every setting is local, and every lock
is a transaction's advisory lock. A study is held by a second connection, whose one transaction
stays open. It writes nothing and keeps no snapshot, so it does not hold back vacuuming.

A lost connection is never opened again here: the study's lock may have gone with it, and another
process may be writing. For the same reason, each write first checks that the lock is still held.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.connection_strings import without_password
from fairtrial.core.errors import InputError, StoreError, missing_extra
from fairtrial.store.seam import StudyLocked, holder_name

_SELECT_HOLDER = """SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = ? AND objid = ?
    AND datname = current_database()"""
_SELECT_READ_ONLY = """SELECT current_setting('transaction_read_only')::boolean
    OR NOT has_table_privilege('fairtrial_journal', 'INSERT')"""
# Keepalives free the locks of a process whose host has died, within about a minute.
_KEEP_ALIVE = "SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 5"
# Not every version has both settings.
_NO_TIME_LIMIT = """SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')"""
_HOW_TO_ESCAPE = (
    "Write it as postgresql://user:password@host:port/database, and percent-encode any of "
    "% @ : / ? & = and spaces in its parts, as urllib.parse.quote(password, safe='') does."
)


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
        self._psycopg = psycopg
        self._lock_connections: list[psycopg.Connection[Any]] = []
        self.errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __str__(self) -> str:
        return without_password(self._url)

    def open(self) -> None:
        # libpq's errors quote the parts of a URL. Where it has split the URL wrongly, those may be
        # parts of the password, so such an error is neither shown nor chained.
        parts = self._url_parts()
        if parts is None:
            raise InputError(f"The store's URL, {self}, cannot be read. {_HOW_TO_ESCAPE}")
        try:
            self._connection = self._connect()
        except self.errors:
            if not re.search("[@=]", parts.get("dbname", "")):
                raise
            raise StoreError(f"The store {self} cannot be reached. {_HOW_TO_ESCAPE}") from None

    def close(self) -> None:
        self._connection.close()

    def needs_reopening(self) -> bool:
        return False

    def is_read_only(self) -> bool:
        [(read_only,)] = self.execute(_SELECT_READ_ONLY)
        return bool(read_only)

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        cursor = self._connection.execute(_for_psycopg(sql), values)
        if not cursor.description:  # the statement returns no rows
            return []
        rows: list[Any] = cursor.fetchall()
        return rows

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
        for connection in self._lock_connections:
            connection.execute("SELECT 1")  # raises if the lock has gone
        with self._connection.transaction():
            self._connection.execute(_KEEP_ALIVE)
            if lock_name is not None:
                self.execute("SELECT pg_advisory_xact_lock(?::int, ?::int)", _lock_id(lock_name))
            yield

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        lock_id = _lock_id(study)
        with closing(self._connect()) as connection:
            connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_KEEP_ALIVE}")
            sql = "SELECT pg_try_advisory_xact_lock(%s::int, %s::int)"
            [(acquired,)] = connection.execute(sql, lock_id).fetchall()
            if not acquired:
                holders = connection.execute(_for_psycopg(_SELECT_HOLDER), lock_id).fetchall()
                raise StudyLocked(holders[0][0] if holders else "")
            # This comes last, since a statement with parameters keeps its snapshot until the next.
            connection.execute(_NO_TIME_LIMIT)
            self._lock_connections.append(connection)
            try:
                yield
            finally:
                self._lock_connections.remove(connection)
                # Closing frees the lock too, but may return before the next command asks for it.
                with suppress(*self.errors):
                    connection.execute("ROLLBACK")

    def _connect(self) -> Any:
        return self._psycopg.connect(
            self._url,
            autocommit=True,
            prepare_threshold=None,
            connect_timeout=10,
            application_name=holder_name(),
        )

    def _url_parts(self) -> dict[str, Any] | None:
        """The URL as libpq splits it, or None if that cannot be what its writer meant."""
        try:
            parts: dict[str, Any] = self._psycopg.conninfo.conninfo_to_dict(self._url)
        except (self._psycopg.Error, ValueError):
            return None
        hosts = parts.get("host", "").split(",")
        # A socket's folder may have any name, and an abstract socket's begins with @.
        names = [host.removeprefix("@") for host in hosts if not host.startswith("/")]
        if any(re.search("[@;= ]", name) for name in names):
            return None
        if not re.fullmatch(r"[\d,]*", parts.get("port", "")):
            return None
        return parts


def _for_psycopg(sql: str) -> bytes:
    return sql.replace("?", "%s").encode()


def _lock_id(name: str) -> list[int]:
    """Hashes a name to the two integers that identify an advisory lock. Each fits in 31 bits."""
    digits = address("lock", name)
    return [int(digits[:7], 16), int(digits[7:14], 16)]
