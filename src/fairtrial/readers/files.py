"""Finds a file, and chooses its parser by its content first and by its name second."""

import os
import re
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.readers.archives import read_archive
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.json_values import JsonDocuments, parse_json
from fairtrial.readers.table import Table
from fairtrial.readers.text import read_bytes, read_text

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
GENERIC_SUFFIXES = (".txt", "")  # these say nothing of the format
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_TEXT_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *_TABLE_SUFFIXES, *GENERIC_SUFFIXES)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARCHIVE_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # ZIP, and the container of .xls

_STARTS_WITH_RECORD = re.compile(r'\s*\[?\s*\{\s*"')
_STARTS_WITH_BRACKET = re.compile(r"\s*[\[{]")


def locate(source: str | os.PathLike[str], base: Path) -> tuple[Path, str | None]:
    """Returns the file, and the sheet if `source` names one as `file.xlsx#sheet`.

    A relative path is tried in `base`, and then in the working folder.
    """
    name = os.fspath(source)
    path = Path(name).expanduser()
    candidates = list(dict.fromkeys([(base / path).absolute(), path.absolute()]))
    for candidate in candidates:
        if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises on a very long name)
            if candidate.is_dir():
                raise InputError(f"{candidate} is a folder. Name a file in it.")
            return candidate, None

    workbook_name, _, sheet = name.rpartition("#")
    if workbook_name.lower().endswith(_WORKBOOK_SUFFIXES):
        workbook, _ = locate(workbook_name, base)
        return workbook, sheet
    raise InputError(
        f"The file {name!r:.200} does not exist: there is nothing at "
        f"{' or '.join(map(str, candidates)):.600}. Correct the path."
    )


def read_file(path: Path, sheet: str | None) -> Table | JsonDocuments:
    """Parses a file as a table or as JSON. An empty file is JSON with no documents."""
    # Reading the signature of a pipe would use up its first bytes.
    if path.is_file() and read_bytes(path, limit=4) in _ARCHIVE_SIGNATURES:
        return read_archive(path, sheet)
    suffix = path.suffix.lower()
    if suffix not in _TEXT_SUFFIXES:
        raise InputError(
            f"{path} is no {suffix} file that fairtrial reads. Save it as CSV, TSV, Excel, JSON or "
            "JSON Lines."
        )
    text = read_text(path)
    if not re.search(r"\S", text):
        return iter(())
    if suffix in _TABLE_SUFFIXES:
        if _STARTS_WITH_RECORD.match(text):
            raise InputError(
                f"{path} holds JSON, not a table. Rename it to end in .jsonl or .json."
            )
        return parse_table(text, path)
    if suffix in GENERIC_SUFFIXES and not _STARTS_WITH_BRACKET.match(text):
        return parse_table(text, path)
    return parse_json(text, path)
