"""Finds a file, and chooses its parser by its content first and by its name second."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.readers.archives import ARCHIVE_SIGNATURES, read_archive, without_gzip
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.extras import is_parquet, parse_parquet, parse_yaml
from fairtrial.readers.json_values import JsonDocuments, parse_json
from fairtrial.readers.table import Table, unzipped
from fairtrial.readers.text import decode, read_bytes

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
GENERIC_SUFFIXES = (".txt", "")  # these say nothing of the format
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_YAML_SUFFIXES = (".yaml", ".yml")
_DOCUMENT_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *_YAML_SUFFIXES)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUFFIXES_WITH_PARTS = (*_WORKBOOK_SUFFIXES, *_DOCUMENT_SUFFIXES, ".txt")

_STARTS_WITH_RECORD = re.compile(r'\s*\[?\s*\{\s*"')
_STARTS_WITH_BRACKET = re.compile(r"\s*[\[{]")
_CODE_FENCE = "```"


class ParsedFile(NamedTuple):
    content: Table | JsonDocuments
    notes: list[str]  # for the user, on what was assumed or skipped


def locate(source: str | os.PathLike[str], base: Path) -> tuple[Path, str | None]:
    """Returns the file, and the part of it that `book.xlsx#sheet` or `data.json#key` names.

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

    file_name, _, part = name.rpartition("#")
    if file_name.lower().removesuffix(".gz").endswith(_SUFFIXES_WITH_PARTS):
        file, _ = locate(file_name, base)
        return file, part
    raise InputError(
        f"The file {name!r:.200} does not exist: there is nothing at "
        f"{' or '.join(map(str, candidates)):.600}. Correct the path."
    )


def suffix_of(path: Path) -> str:
    """Returns the suffix that names a file's format, which for `runs.CSV.gz` is `.csv`."""
    return unzipped(path).suffix.lower()


def read_file(path: Path, sheet: str | None, encoding: str | None = None) -> ParsedFile:
    """Parses a file as a table or as documents. An empty file has no documents."""
    data = without_gzip(read_bytes(path), path)
    if data.startswith(ARCHIVE_SIGNATURES):
        return _with_notes(read_archive(data, path, sheet), [])
    if is_parquet(data):
        return ParsedFile(parse_parquet(data, path), [])
    if suffix_of(path) not in (*_DOCUMENT_SUFFIXES, *_TABLE_SUFFIXES, *GENERIC_SUFFIXES):
        raise InputError(
            f"{path} is no {suffix_of(path)} file that fairtrial reads. Save it as CSV, TSV, "
            "Excel, Parquet, YAML, JSON or JSON Lines, under a name that ends accordingly."
        )
    text, notes = decode(data, path, encoding)
    del data  # as large as the text, which is about to be parsed
    if text.startswith(_CODE_FENCE) and text.rstrip().endswith(f"\n{_CODE_FENCE}"):
        text = text[text.index("\n") :].rstrip().removesuffix(_CODE_FENCE)
        notes.append(f"The first and last lines were skipped, as a code fence ({_CODE_FENCE}).")
    return _with_notes(_parse_text(text, path), notes)


def _parse_text(text: str, path: Path) -> Table | JsonDocuments:
    suffix = suffix_of(path)
    if not re.search(r"\S", text):
        return iter(())
    if suffix in _YAML_SUFFIXES:
        return parse_yaml(text, path)
    if suffix in _TABLE_SUFFIXES:
        if _STARTS_WITH_RECORD.match(text):
            raise InputError(
                f"{path} holds JSON, not a table. Rename it to end in .jsonl or .json."
            )
        return parse_table(text, path)
    if suffix in GENERIC_SUFFIXES and not _STARTS_WITH_BRACKET.match(text):
        return parse_table(text, path)
    return parse_json(text, path)


def _with_notes(content: Table | JsonDocuments, notes: list[str]) -> ParsedFile:
    """Moves a table's notes to the file's, since the table may yet be rebuilt in another shape."""
    if isinstance(content, Table):
        notes.extend(content.notes)
        content.notes.clear()
    return ParsedFile(content, notes)
