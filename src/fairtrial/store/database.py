"""The tables of a store, and every statement that touches them."""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from fairtrial.core.address import address_of_text, canonical
from fairtrial.core.errors import InputError, StoreError
from fairtrial.store.postgres import Postgres
from fairtrial.store.seam import Database, Held
from fairtrial.store.sqlite import SQLite

FORMAT = 1
ROLLOUT = "\trollout"  # ends the name of a rollout's journal; no study's name has a tab
_FILE = "store.sqlite"
_KEYS_A_QUERY, _PAGE = 500, 5000

_SCHEMA = (
    "CREATE TABLE fairtrial_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE fairtrial_journal (study TEXT, number BIGINT, address TEXT NOT NULL,
        body TEXT NOT NULL, PRIMARY KEY (study, number))""",
    "CREATE TABLE fairtrial_results (address TEXT PRIMARY KEY, key TEXT, body TEXT NOT NULL)",
    "CREATE INDEX fairtrial_results_key ON fairtrial_results (key)",
    """CREATE TABLE fairtrial_looks (subject TEXT, kind TEXT, study TEXT NOT NULL,
        course TEXT NOT NULL, time DOUBLE PRECISION NOT NULL, PRIMARY KEY (subject, kind))""",
)
_PUT_NOTE = "INSERT INTO fairtrial_meta VALUES (?, ?)"
_PUT_ENTRY = "INSERT INTO fairtrial_journal VALUES (?, ?, ?, ?)"
# Writing a result again mends a damaged copy, and makes a forgotten one reusable.
_PUT_RESULT = """INSERT INTO fairtrial_results VALUES (?, ?, ?)
    ON CONFLICT (address) DO UPDATE SET key = excluded.key, body = excluded.body"""
_PUT_LOOK = "INSERT INTO fairtrial_looks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_ENTRIES = "SELECT * FROM fairtrial_journal WHERE study = ? AND number > ? ORDER BY number LIMIT ?"


class StoredResult(NamedTuple):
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


class StoredLook(NamedTuple):
    """A task or a group whose results someone could have seen."""

    subject: str
    kind: Literal["searched", "revealed"]
    study: str
    course: str  # the search's id, or the proposal's address
    time: float


class JournalRow(NamedTuple):
    """One journal entry as it is stored."""

    study: str
    number: int
    address: str
    body: str


class Store:
    """A folder, a file or a database URL. Safe to share between threads."""

    def __init__(self, place: str | Path) -> None:
        file = database_file(place)
        self._db: Database = SQLite(file) if file else Postgres(str(place))
        self._lock = threading.RLock()
        self._within = False
        with self._guarded():
            self._db.open()
        try:
            self._prepare()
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

    def moved(self) -> bool:
        """Whether it should be opened again, because its file may have been replaced."""
        with self._guarded():
            return self._db.moved()

    @contextmanager
    def hold(self, study: str) -> Iterator[None]:
        """Be the only writer of `study`. The lock frees itself if this process dies."""
        with ExitStack() as stack:
            try:
                with self._guarded():
                    stack.enter_context(self._db.hold(study))
            except Held as held:
                raise StoreError(
                    f"The study {study!r} is being run by {str(held) or 'another command'}. Wait "
                    "for that to end, or stop it."
                ) from None
            yield

    @contextmanager
    def transaction(self, alone_on: str | None = None) -> Iterator[None]:
        """What is written inside lands together. Those with the same `alone_on` take turns."""
        with self._lock:
            if self._within:
                yield
                return
            self._within = True
            try:
                with self._db.transaction(alone_on):
                    yield
            except self._db.errors as error:
                raise self._unusable(error) from error
            finally:
                self._within = False

    def write(
        self,
        rows: Sequence[JournalRow] = (),
        results: Sequence[StoredResult] = (),
        looks: Sequence[StoredLook] = (),
    ) -> None:
        """Write all of it or none. It survives a kill at once, and a power cut soon after."""
        with self.transaction():
            # In one order, so that two writers cannot each wait for the other.
            for sql, items in ((_PUT_ENTRY, rows), (_PUT_RESULT, results), (_PUT_LOOK, looks)):
                if items:
                    self._db.execute_many(sql, sorted(items, key=lambda item: item[0]))

    def rows(self, study: str, after: int = 0) -> Iterator[JournalRow]:
        """A study's journal, oldest entry first."""
        while page := self._read(_ENTRIES, [study, after, _PAGE]):
            yield from map(JournalRow._make, page)
            if len(page) < _PAGE:
                return
            after = page[-1][1]

    def find(self, keys: Iterable[str]) -> dict[str, tuple[str, dict[str, Any]]]:
        """The address and value stored for each key that has one. A damaged value is a miss."""
        return {
            value["key"]: (result.address, value)
            for result in self._select("key", keys)
            if (value := result.value()) is not None
        }

    def fetch(self, addresses: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The value at each address that is there and whole."""
        return {
            result.address: value
            for result in self.stored(addresses)
            if (value := result.value()) is not None
        }

    def stored(self, addresses: Iterable[str]) -> Iterator[StoredResult]:
        """The results at these addresses as they are stored, whole or not."""
        return self._select("address", addresses)

    def results(self) -> Iterator[StoredResult]:
        """Every result as it is stored, whole or not."""
        return self.stored(each for (each,) in self._read("SELECT address FROM fairtrial_results"))

    def studies(self) -> list[str]:
        names = self._read("SELECT study FROM fairtrial_journal WHERE number = 1")
        return sorted(name for (name,) in names if not name.endswith(ROLLOUT))

    def seal(self, study: str, head: str, file: Path) -> None:
        """Copy a SQLite store to one new file, noting where the study's journal ends."""
        self._read(_PUT_NOTE, [f"head of {study}", head])
        self._read("VACUUM INTO ?", [str(file)])

    def sealed_head(self, study: str) -> str | None:
        return self._noted(f"head of {study}")

    def forget(self, keys: Iterable[str]) -> None:
        """Stop reusing these results. They stay in the record."""
        with self.transaction():
            sql = "UPDATE fairtrial_results SET key = NULL WHERE key = ?"
            self._db.execute_many(sql, [(key,) for key in sorted(keys)])

    def looks(self) -> list[StoredLook]:
        """Every task and group that any study in this store has searched or revealed."""
        return [*map(StoredLook._make, self._read("SELECT * FROM fairtrial_looks"))]

    def _select(self, column: str, among: Iterable[str]) -> Iterator[StoredResult]:
        among = list(among)
        for start in range(0, len(among), _KEYS_A_QUERY):
            part = among[start : start + _KEYS_A_QUERY]
            marks = ",".join("?" * len(part))
            rows = self._read(f"SELECT * FROM fairtrial_results WHERE {column} IN ({marks})", part)
            yield from map(StoredResult._make, sorted(rows, key=lambda row: row[0]))

    def _prepare(self) -> None:
        if self._format() is None:
            with self._guarded(), self._db.creating():
                if self._format() is None:
                    for statement in _SCHEMA:
                        self._db.execute(statement)
                    self._db.execute(_PUT_NOTE, ["format", str(FORMAT)])
        if (found := self._format()) != str(FORMAT):
            raise StoreError(
                f"The store {self} has format {found}, and this fairtrial reads format {FORMAT}. "
                "Upgrade fairtrial to open it."
            )

    def _format(self) -> str | None:
        with self._guarded():
            return self._noted("format") if self._db.has_table("fairtrial_meta") else None

    def _noted(self, name: str) -> str | None:
        rows = self._read("SELECT value FROM fairtrial_meta WHERE name = ?", [name])
        return rows[0][0] if rows else None

    def _read(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(sql, values)
        except self._db.errors as error:
            raise self._unusable(error) from error

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except self._db.errors as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> StoreError:
        cause = " ".join(str(error).split()).rstrip(".")
        return StoreError(
            f"The store {self} cannot be used: {cause}. {self._db.remedy}; then run the command "
            "again."
        )


def store_exists(place: str | Path) -> bool:
    """A database server is taken to."""
    return (file := database_file(place)) is None or file.exists()


def existing_store(place: str | Path) -> Store:
    """The store at `place`, for a command that only reads."""
    if not store_exists(place):
        raise InputError(f"There is no store at {place}. Run the study first, or name its store.")
    return Store(place)


def database_file(place: str | Path) -> Path | None:
    """The file that a folder, an exported file or a URL names; None for PostgreSQL."""
    scheme, is_url, rest = str(place).partition("://")
    if not is_url:
        path = Path(place).expanduser().absolute()
        return path if path.is_file() else path / _FILE
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        return None
    if scheme != "sqlite" or not rest.startswith("/") or rest[1:] in ("", ":memory:"):
        raise InputError(
            f"A store at a {scheme!r} URL like this one is not supported. Give a folder, "
            "sqlite:///path/to/file or postgresql://user@host/database."
        )
    return Path(rest[1:]).absolute()
