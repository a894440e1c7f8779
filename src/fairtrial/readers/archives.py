"""Workbooks, and Inspect AI's .eval logs."""

import csv
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fairtrial.core.errors import InputError
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.table import Table
from fairtrial.readers.text import check_size

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # newer logs are compressed with Zstandard

_HEADERS = ("header.json", "_journal/start.json")
_BULK = ("events", "messages", "attachments", "store")


def read_archive(path: Path, sheet: str | None) -> Table | Iterator[tuple[int, Any]]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(each.file_size for each in archive.infolist()))
                if header := next((n for n in _HEADERS if n in archive.namelist()), None):
                    return iter([(1, _log(archive, header))])
        return _workbook(path, sheet)
    except InputError:
        raise
    except (Exception, CalamineError) as error:  # each codec has errors of its own
        raise InputError(
            f"{path} is no whole Excel workbook or Inspect AI log ({error!s:.120}). "
            "Save it again, or as CSV."
        ) from None


def _log(archive: zipfile.ZipFile, header: str) -> dict[str, Any]:
    """As its .json form. Of two entries with one name, the later counts."""
    names = sorted({name for name in archive.namelist() if name.startswith("samples/")})
    samples = (json.loads(archive.read(name)) for name in names if name.endswith(".json"))
    slim = [{key: value for key, value in each.items() if key not in _BULK} for each in samples]
    return {**json.loads(archive.read(header)), "samples": slim}


def _workbook(path: Path, sheet: str | None) -> Table:
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    filled = [name for name in book.sheet_names if book.get_sheet_by_name(name).start]
    if sheet not in filled and (sheet or len(filled) != 1):
        raise InputError(
            f"{path} has data on the sheets {filled}. Name one, as in "
            f"'{path.name}#{next(iter(filled), 'Sheet1')}'."
        )
    text = io.StringIO()
    rows = book.get_sheet_by_name(sheet or filled[0]).to_python(skip_empty_area=False)
    csv.writer(text, lineterminator="\n").writerows(map(_text, row) for row in rows)
    return parse_table(text.getvalue(), path, ",")


def _text(cell: object) -> str:
    """A cell as a CSV file would have it."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).upper() if isinstance(cell, bool) else str(cell).replace("\r\n", "\n")
