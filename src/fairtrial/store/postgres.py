"""A store in a PostgreSQL database. A lost connection is never remade: its lock went with it."""

import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from fairtrial.core.address import address
from fairtrial.core.errors import missing_extra
from fairtrial.store.seam import Held

_HOLDER = """SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = ? AND objid = ?"""


class Postgres:
    remedy = "Check that the database is up, has room and can be reached"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise missing_extra("A store in PostgreSQL", "postgres") from None
        self._url = re.sub(r"^postgres(ql)?(\+\w+)?:", "postgresql:", url)
        self._connect = psycopg.connect
        self.errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __str__(self) -> str:
        return re.sub(
            r"(?<=password=)[^&]*", "***", re.sub(r"(//[^:/@]*:).*@", r"\1***@", self._url)
        )

    def open(self) -> None:
        who = f"process {os.getpid()} on {socket.gethostname()}"
        self._db = self._connect(
            self._url, autocommit=True, connect_timeout=10, application_name=who
        )
        # So that the lock of a holder whose host has died is freed within about a minute.
        self._db.execute("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")

    def close(self) -> None:
        self._db.close()

    def moved(self) -> bool:
        return False

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        cursor = self._db.execute(sql.replace("?", "%s").encode(), values)
        return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.cursor().executemany(sql.replace("?", "%s").encode(), rows)

    def has_table(self, name: str) -> bool:
        # Not to_regclass, whose cache may miss a table that another opener has just made.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        return bool(self.execute(sql, [name]))

    def creating(self) -> AbstractContextManager[None]:
        return self.transaction("")

    @contextmanager
    def transaction(self, alone_on: str | None) -> Iterator[None]:
        with self._db.transaction():
            if alone_on is not None:
                self.execute("SELECT pg_advisory_xact_lock(?::int, ?::int)", _lock(alone_on))
            yield

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        lock = _lock(study)
        if not self.execute("SELECT pg_try_advisory_lock(?::int, ?::int)", lock)[0][0]:
            raise Held(next((who for (who,) in self.execute(_HOLDER, lock)), ""))
        try:
            yield
        finally:
            with suppress(*self.errors):
                self.execute("SELECT pg_advisory_unlock(?::int, ?::int)", lock)


def _lock(name: str) -> list[int]:
    digits = address("lock", name)
    return [int(digits[:7], 16), int(digits[7:14], 16)]
