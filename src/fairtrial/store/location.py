"""Works out which database a user's `store=` names: a folder, a file or a URL."""

from pathlib import Path

from fairtrial.core.errors import InputError

_FILE_IN_FOLDER = "store.sqlite"


def database_file(place: str | Path) -> Path | None:
    """Returns the SQLite file that `place` names, or None if it is a PostgreSQL URL."""
    scheme, separator, after_scheme = str(place).partition("://")
    if not separator:
        path = Path(place).expanduser().absolute()
        if path.is_file():
            return path
        return path / _FILE_IN_FOLDER

    # URLs may name a driver, as SQLAlchemy's do: postgresql+psycopg://.
    dialect = scheme.partition("+")[0]
    if dialect in ("postgres", "postgresql"):
        return None

    file = after_scheme[1:]
    if scheme != "sqlite" or not after_scheme.startswith("/") or file in ("", ":memory:"):
        raise InputError(
            f"A store at a {scheme!r} URL like this one is not supported. Give a folder, "
            "sqlite:///path/to/file or postgresql://user@host/database."
        )
    return Path(file).absolute()


def store_exists(place: str | Path) -> bool:
    """Says whether there is a store at `place`. A database server is assumed to hold one."""
    file = database_file(place)
    return file is None or file.exists()
