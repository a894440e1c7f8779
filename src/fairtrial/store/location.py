"""Works out which database a user's `store=` names: a folder, a file or a URL."""

import os
from pathlib import Path

from fairtrial.core.connection_strings import is_connection_string, url_scheme
from fairtrial.core.errors import InputError

_FILE_IN_FOLDER = "store.sqlite"


def database_file(place: str | Path) -> Path | None:
    """Returns the SQLite file that `place` names, or None if it is a PostgreSQL URL."""
    scheme = url_scheme(str(place))
    if scheme is None:
        path = local_path(place, Path()).absolute()
        if path.is_file():
            return path
        return path / _FILE_IN_FOLDER

    # URLs may name a driver, as SQLAlchemy's do: postgresql+psycopg://.
    dialect = scheme.partition("+")[0]
    if dialect in ("postgres", "postgresql"):
        return None

    after_scheme = str(place).partition("://")[2]
    file = after_scheme[1:]
    if scheme != "sqlite" or not after_scheme.startswith("/") or file in ("", ":memory:"):
        raise InputError(
            f"A store at a {scheme!r} URL like this one is not supported. Give a folder, "
            "sqlite:///path/to/file or postgresql://user@host/database."
        )
    return Path(file).absolute()


def local_path(place: str | Path, folder: Path) -> Path:
    """Returns the path that `place` names from `folder`. No connection string makes a new one."""
    path = folder / Path(place).expanduser()
    if is_connection_string(str(place)) and not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise InputError(
            "The store looks like a database's connection string, which is not repeated here since "
            "it may hold a password. Give it as text, in the form postgresql://user@host/database. "
            "If it is meant as a folder, create that first."
        )
    return path


def store_exists(place: str | Path) -> bool:
    """Says whether there is a store at `place`. A database server is assumed to hold one."""
    file = database_file(place)
    return file is None or file.exists()
