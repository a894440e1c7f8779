"""Finds a file and tells its kind, by its content first."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.readers.archives import read_archive
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.json_values import parse_json
from fairtrial.readers.table import Table
from fairtrial.readers.text import read_bytes, read_text

JSON_LINES = (".jsonl", ".ndjson", ".jsonlines")
UNTOLD = (".txt", "")
_TABLES = (".csv", ".tsv", ".tab")
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


def locate(source: str | os.PathLike[str], base: Path) -> tuple[Path, str | None]:
    """The file, in `base` or as it stands, and the sheet that `file.xlsx#sheet` names."""
    name = os.fspath(source)
    file, _, sheet = name.rpartition("#")
    path = Path(name).expanduser()
    places = list(dict.fromkeys([(base / path).absolute(), path.absolute()]))
    for place in places:
        if os.path.exists(place):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            if place.is_dir():
                raise InputError(f"{place} is a folder. Name a file in it.")
            return place, None
    if file.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")):
        return locate(file, base)[0], sheet
    raise InputError(
        f"The file {name!r:.200} does not exist: there is nothing at "
        f"{' or '.join(map(str, places)):.600}. Correct the path."
    )


def read_file(path: Path, sheet: str | None) -> Table | Iterator[tuple[int, Any]]:
    """A table, or JSON values with their lines."""
    if path.is_file() and read_bytes(path, 4) in _ARCHIVES:
        return read_archive(path, sheet)
    suffix = path.suffix.lower()
    if suffix not in (".json", *JSON_LINES, *_TABLES, *UNTOLD):
        raise InputError(
            f"{path} is no {suffix} file that fairtrial reads. Save it as CSV, TSV, Excel, JSON or "
            "JSON Lines."
        )
    text = read_text(path)
    if not re.search(r"\S", text):
        return iter(())
    if suffix in _TABLES and re.match(r'\s*\[?\s*\{\s*"', text):
        raise InputError(f"{path} holds JSON, not a table. Rename it to end in .jsonl or .json.")
    if suffix in _TABLES or (suffix in UNTOLD and not re.match(r"\s*[\[{]", text)):
        return parse_table(text, path)
    return parse_json(text, path)
