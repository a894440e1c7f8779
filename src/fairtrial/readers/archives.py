"""Opens compressed files: gzip, and the ZIP archives that are workbooks or Inspect AI's logs."""

import gzip
import io
import json
import sys
import zlib
from pathlib import Path
from typing import Any

from python_calamine import CalamineError

from fairtrial.core.errors import InputError
from fairtrial.readers.json_values import JsonDocuments
from fairtrial.readers.table import Table
from fairtrial.readers.text import check_size
from fairtrial.readers.workbooks import read_workbook

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # newer logs are compressed with Zstandard

_ZIP_SIGNATURE = b"PK\3\4"
ARCHIVE_SIGNATURES = (_ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")  # the second is the container of .xls
_GZIP_SIGNATURE = b"\x1f\x8b"
_BYTES_PER_READ = 2**20

_LOG_HEADERS = ("header.json", "_journal/start.json")  # of a finished log, and of an unfinished one
_UNUSED_SAMPLE_FIELDS = ("messages", "attachments", "store")  # with the events, most of a log


def without_gzip(data: bytes, path: Path) -> bytes:
    """Returns what `data` unpacks to if it is compressed with gzip, and otherwise itself."""
    if not data.startswith(_GZIP_SIGNATURE):
        return data
    try:
        # A first pass only counts, so that what is too large is refused without filling memory.
        with gzip.open(io.BytesIO(data)) as file:
            while file.read(_BYTES_PER_READ):
                check_size(path, file.tell())
            file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error):
        raise InputError(
            f"{path} is compressed with gzip, but damaged or cut short. Copy or write it again."
        ) from None


def read_archive(data: bytes, path: Path, sheet: str | None) -> Table | JsonDocuments:
    """Reads a workbook as a table, or an Inspect AI log as one JSON document."""
    try:
        if not data.startswith(_ZIP_SIGNATURE):
            return read_workbook(data, path, sheet, sheets_xml=())
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(path, sum(entry.file_size for entry in archive.infolist()))
            names = archive.namelist()
            for header in _LOG_HEADERS:
                if header in names:
                    return iter([(1, _read_inspect_log(archive, header))])
            sheets = [name for name in names if name.startswith(("xl/worksheets/", "content.xml"))]
            return read_workbook(data, path, sheet, sheets_xml=map(archive.read, sheets))
    except InputError:
        raise
    except (Exception, CalamineError):  # each codec has errors of its own
        raise InputError(
            f"{path} is no whole Excel workbook or Inspect AI log. If it is a ZIP archive of other "
            "files, unpack it. Otherwise save it again, with no password, or as CSV."
        ) from None


def _read_inspect_log(archive: zipfile.ZipFile, header: str) -> dict[str, Any]:
    """Returns the log as its .json form has it. Of two entries of one name, the later wins."""
    names = sorted(set(archive.namelist()))
    log = {**json.loads(archive.read(header)), "samples": []}
    for name in names:
        if name.startswith("samples/") and name.endswith(".json"):
            sample = json.loads(archive.read(name))
            for key in _UNUSED_SAMPLE_FIELDS:
                sample.pop(key, None)
            events = sample.get("events") or ()
            sample["events"] = [{"cache": event["cache"]} for event in events if "cache" in event]
            log["samples"].append(sample)
    if "reductions.json" in names:
        log["reductions"] = json.loads(archive.read("reductions.json"))
    return log
