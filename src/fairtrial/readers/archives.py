"""Opens the two kinds of binary file that are read: workbooks, and Inspect AI's .eval logs."""

import csv
import io
import json
import sys
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fairtrial.core.errors import InputError
from fairtrial.readers.delimited import parse_table
from fairtrial.readers.json_values import JsonDocuments
from fairtrial.readers.table import Table
from fairtrial.readers.text import check_size

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # newer logs are compressed with Zstandard

_LOG_HEADERS = ("header.json", "_journal/start.json")  # of a finished log, and of an unfinished one
_UNUSED_SAMPLE_FIELDS = ("events", "messages", "attachments", "store")  # most of a log's size


def read_archive(path: Path, sheet: str | None) -> Table | JsonDocuments:
    """Reads a workbook as a table, or an Inspect AI log as one JSON document."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(entry.file_size for entry in archive.infolist()))
                for header in _LOG_HEADERS:
                    if header in archive.namelist():
                        return iter([(1, _read_inspect_log(archive, header))])
        return _read_workbook(path, sheet)
    except InputError:
        raise
    except (Exception, CalamineError) as error:  # each codec has errors of its own
        raise InputError(
            f"{path} is no whole Excel workbook or Inspect AI log ({error!s:.120}). "
            "Save it again, or as CSV."
        ) from None


def _read_inspect_log(archive: zipfile.ZipFile, header: str) -> dict[str, Any]:
    """Returns the log as its .json form has it. Of two entries of one name, the later wins."""
    samples = []
    for name in sorted(set(archive.namelist())):
        if name.startswith("samples/") and name.endswith(".json"):
            sample = json.loads(archive.read(name))
            samples.append(
                {key: value for key, value in sample.items() if key not in _UNUSED_SAMPLE_FIELDS}
            )
    return {**json.loads(archive.read(header)), "samples": samples}


def _read_workbook(path: Path, sheet: str | None) -> Table:
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    sheet = _choose_sheet(workbook, path, sheet)
    rows = workbook.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    # Going through CSV gives a sheet the same treatment of titles, blank rows and totals.
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    return parse_table(text.getvalue(), path, delimiter=",")


def _choose_sheet(workbook: CalamineWorkbook, path: Path, requested: str | None) -> str:
    """Returns the requested sheet, or with none requested the only one that has data."""
    with_data = [name for name in workbook.sheet_names if workbook.get_sheet_by_name(name).start]
    if requested and requested in with_data:
        return requested
    if not requested and len(with_data) == 1:
        return with_data[0]
    example = with_data[0] if with_data else "Sheet1"
    raise InputError(
        f"{path} has data on the sheets {with_data}. Name one, as in '{path.name}#{example}'."
    )


def _cell_text(cell: object) -> str:
    """Writes a cell as Excel would in a CSV file."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).replace("\r\n", "\n")
