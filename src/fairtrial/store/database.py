"""The tables of a store, and every statement that touches them."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import filelock
import sqlalchemy as sa

from fairtrial.core.address import address, address_of_text, canonical
from fairtrial.core.errors import InputError, StoreError

FORMAT = 1
_FILE = "store.sqlite"
_SYNC_SECONDS = 0.1
_KEYS_A_QUERY = 500

_schema = sa.MetaData()
_meta = sa.Table(
    "fairtrial_meta",
    _schema,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)
_journal = sa.Table(
    "fairtrial_journal",
    _schema,
    sa.Column("study", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
)
_results = sa.Table(
    "fairtrial_results",
    _schema,
    sa.Column("address", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, index=True),
    sa.Column("body", sa.Text, nullable=False),
)
_looks = sa.Table(
    "fairtrial_looks",
    _schema,
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("study", sa.Text, nullable=False),
    sa.Column("course", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
)

# Writing a result again mends a damaged copy, and makes a forgotten one reusable.
_PUT_RESULT = sa.text(
    "INSERT INTO fairtrial_results (address, key, body) VALUES (:address, :key, :body) "
    "ON CONFLICT (address) DO UPDATE SET key = excluded.key, body = excluded.body"
)
_PUT_LOOK = sa.text(
    "INSERT INTO fairtrial_looks (subject, kind, study, course, time) "
    "VALUES (:subject, :kind, :study, :course, :time) "
    "ON CONFLICT DO NOTHING"
)
_PUT_FORMAT = sa.text(
    "INSERT INTO fairtrial_meta (name, value) VALUES ('format', :value) ON CONFLICT DO NOTHING"
)
_PUT_ENTRY = _journal.insert()
_among: sa.BindParameter[Any] = sa.bindparam("among", expanding=True)
_BY_KEY = sa.select(_results).where(_results.c.key.in_(_among)).order_by(_results.c.address)
_BY_ADDRESS = sa.select(_results).where(_results.c.address.in_(_among))


class Result(NamedTuple):
    """A stored value. `key` is the address of what determined it; None if it is not reusable."""

    address: str
    key: str | None
    body: str

    @classmethod
    def of(cls, value: dict[str, Any], *, reusable: bool = True) -> Self:
        """`value` holds its own key, so that its address vouches for that too."""
        body = canonical(value)
        return cls(address_of_text("result", body), value["key"] if reusable else None, body)

    def value(self) -> dict[str, Any] | None:
        """The value, or None if it is damaged."""
        if not isinstance(self.body, str) or address_of_text("result", self.body) != self.address:
            return None
        value: dict[str, Any] = json.loads(self.body)
        return value if self.key in (None, value["key"]) else None


class Look(NamedTuple):
    """A task or a group whose results someone could have seen."""

    subject: str
    kind: Literal["searched", "revealed"]
    study: str
    course: str  # the search's id, or the proposal's address
    time: float


class Row(NamedTuple):
    """One journal entry as it is stored."""

    study: str
    number: int
    address: str
    body: str


class Store:
    """A SQLite database in a folder, or at a `sqlite:///` URL. Safe to share between threads."""

    def __init__(self, place: str | Path) -> None:
        self.file = database_file(place)
        self._lock = threading.RLock()
        self._synced = 0.0
        with self._guarded():
            if not self.file.parent.exists():
                self.file.parent.mkdir(parents=True, exist_ok=True)
                (self.file.parent / ".gitignore").write_text("*\n")
            self._engine = sa.create_engine(
                sa.URL.create("sqlite", database=str(self.file)),
                connect_args={"timeout": 30, "check_same_thread": False},
            )
            self._connection = self._engine.connect()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        return str(self.file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._engine.dispose()

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        """Be the only writer of `study`. The system frees the lock if this process dies."""
        stem = self.file.with_name(f"{self.file.name}-{address('lock', study)[:16]}")
        lock, holder = filelock.FileLock(f"{stem}.lock"), Path(f"{stem}.holder")
        with self._guarded():
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                who = "another command"
                with suppress(OSError):
                    who = holder.read_text() or who
                raise StoreError(
                    f"The study {study!r} is being run by {who}. Wait for that to end, or stop it."
                ) from None
        try:
            with self._guarded():
                holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
            yield
        finally:
            holder.unlink(missing_ok=True)
            lock.release()

    def write(
        self, rows: Sequence[Row] = (), results: Sequence[Result] = (), looks: Sequence[Look] = ()
    ) -> None:
        """Write all of it or none. It survives a kill at once, and a power cut soon after."""
        with self._transaction() as db:
            # Waiting for the disk at every commit would cost more than a cheap run does.
            if sync := time.monotonic() - self._synced > _SYNC_SECONDS:
                db.exec_driver_sql("PRAGMA synchronous = FULL")
            for statement, items in (
                (_PUT_ENTRY, rows),
                (_PUT_RESULT, results),
                (_PUT_LOOK, looks),
            ):
                if items:
                    db.execute(statement, [item._asdict() for item in items])
            db.commit()
            if sync:
                db.exec_driver_sql("PRAGMA synchronous = NORMAL")
                self._synced = time.monotonic()

    def rows(self, study: str) -> list[Row]:
        """A study's journal, oldest entry first."""
        query = sa.select(_journal).where(_journal.c.study == study).order_by(_journal.c.number)
        with self._transaction() as db:
            return [Row(*row) for row in db.execute(query)]

    def find(self, keys: Iterable[str]) -> dict[str, tuple[str, dict[str, Any]]]:
        """The address and value stored for each key that has one. A damaged value is a miss."""
        return {
            value["key"]: (result.address, value)
            for result in self._select(_BY_KEY, keys)
            if (value := result.value()) is not None
        }

    def fetch(self, addresses: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The value at each address that is there and whole."""
        return {
            result.address: value
            for result in self._select(_BY_ADDRESS, addresses)
            if (value := result.value()) is not None
        }

    def stored(self, addresses: Iterable[str]) -> Iterator[Result]:
        """The results at these addresses as they are stored, whole or not."""
        return self._select(_BY_ADDRESS, addresses)

    def results(self) -> Iterator[Result]:
        """Every result as it is stored, whole or not."""
        with self._transaction() as db:
            addresses = db.scalars(sa.select(_results.c.address)).all()
        return self.stored(addresses)

    def studies(self) -> list[str]:
        with self._transaction() as db:
            return sorted(db.scalars(sa.select(_journal.c.study).distinct()))

    def seal(self, study: str, head: str, file: Path) -> None:
        """Copy the store to one new file, noting where the study's journal ends."""
        with self._transaction() as db:
            db.execute(_meta.insert().values(name=f"head of {study}", value=head))
        with self._transaction() as db:
            db.exec_driver_sql("VACUUM INTO ?", (str(file),))

    def sealed_head(self, study: str) -> str | None:
        with self._transaction() as db:
            return _noted(db, f"head of {study}")

    def forget(self, keys: Iterable[str]) -> None:
        """Stop reusing these results. They stay in the record."""
        with self._transaction() as db:
            db.execute(_results.update().where(_results.c.key.in_(list(keys))).values(key=None))

    def looks(self) -> list[Look]:
        """Every task and group that any study in this store has searched or revealed."""
        with self._transaction() as db:
            return [Look(*row) for row in db.execute(sa.select(_looks))]

    def _select(self, query: sa.Executable, among: Iterable[str]) -> Iterator[Result]:
        among = list(among)
        for start in range(0, len(among), _KEYS_A_QUERY):
            with self._transaction() as db:
                rows = db.execute(query, {"among": among[start : start + _KEYS_A_QUERY]}).all()
            yield from (Result(*row) for row in rows)

    def _prepare(self) -> None:
        with self._transaction() as db:
            if (found := _format(db)) is None:
                # Changing the journal mode does not wait for other openers, so take turns.
                with filelock.FileLock(f"{self.file}.lock", timeout=30):
                    db.exec_driver_sql("PRAGMA journal_mode = WAL")
                    _schema.create_all(db)
                    db.execute(_PUT_FORMAT, {"value": str(FORMAT)})
                    db.commit()
            elif found != str(FORMAT):
                raise StoreError(
                    f"The store {self.file} has format {found}, and this fairtrial reads format "
                    f"{FORMAT}. Upgrade fairtrial to open it."
                )

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._lock, self._guarded():
            try:
                yield self._connection
                self._connection.commit()
            except BaseException:
                self._connection.rollback()
                raise

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError) as error:
            raise StoreError(
                f"The store {self.file} cannot be used: {getattr(error, 'orig', error)}. Check the "
                "disk and the path, or restore the file from a backup; then run the command again."
            ) from error


def existing_store(place: str | Path) -> Store:
    """The store at `place`, for a command that only reads."""
    if not database_file(place).exists():
        raise InputError(f"There is no store at {place}. Run the study first, or name its store.")
    return Store(place)


def database_file(place: str | Path) -> Path:
    """The database that a folder, an exported file or a URL names."""
    if "://" not in str(place):
        path = Path(place).expanduser().absolute()
        return path if path.is_file() else path / _FILE
    scheme, _, file = str(place).partition(":///")
    if scheme != "sqlite" or file in ("", ":memory:"):
        raise InputError(
            f"A store at a {str(place).partition('://')[0]!r} URL like this one is not supported. "
            "Give a folder, or sqlite:///path/to/file."
        )
    return Path(file).absolute()


def _format(db: sa.Connection) -> str | None:
    return _noted(db, "format") if sa.inspect(db).has_table(_meta.name) else None


def _noted(db: sa.Connection, name: str) -> str | None:
    found: str | None = db.scalar(sa.select(_meta.c.value).where(_meta.c.name == name))
    return found
