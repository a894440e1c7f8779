"""From a file's bytes to its text."""

import codecs
import re
from pathlib import Path

from fairtrial.core.errors import InputError

MOST_BYTES = 2_000_000_000  # of a file, and of what an archive unpacks to
_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
}
_UTF8_CHARACTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}")
_HIGH_BYTES = re.compile(rb"[\x80-\xff]{4,}")


def error_at(path: Path, line: int, problem: str) -> InputError:
    """An error that says where in a file it lies."""
    return InputError(f"{path}, line {line}: {problem}")


def check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.1f} GB, and at most {MOST_BYTES / 1e9:g} GB are read. "
            "Keep only the columns that are needed, or split it."
        )


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16, UTF-32 or Windows-1252, with every line end as a line feed."""
    data = read_bytes(path)
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise InputError(
                f"{path} is {kind}, which fairtrial does not read. "
                "Save its rows as CSV or JSON Lines."
            )
    text = _unify(_decode(data, path)).lstrip("\ufeff").removesuffix("\x1a")  # DOS's end mark
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(path, line, "a zero byte, so this is not text. Save the file as UTF-8 text.")
    if text.startswith("```") and text.rstrip().endswith("\n```"):  # pasted from a chat
        return text[text.index("\n") :].rstrip().removesuffix("```")
    return text


def _decode(data: bytes, path: Path) -> str:
    declared = next((name for mark, name in _MARKS if data.startswith(mark)), _unmarked(data))
    encoding = declared or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        start = error.start
    if declared is None and (text := _western(data)) is not None:
        return text
    raise error_at(
        path,
        _unify(data[:start].decode(encoding, "replace")).count("\n") + 1,
        f"the bytes {data[start : start + 4]!r} are not {encoding.upper()}, so the file is damaged "
        "or in an encoding that cannot be told for sure. Save it as UTF-8.",
    )


def _unmarked(data: bytes) -> str | None:
    """UTF-16 without a mark, known by the zero half of each ASCII character."""
    even, odd = data[:64:2].count(0), data[1:64:2].count(0)
    if abs(odd - even) * 8 <= len(data[:64]):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _western(data: bytes) -> str | None:
    """`data` as Windows-1252. Nearly any bytes decode so, hence the checks for what they are not.

    Damaged UTF-8 still has whole characters, and other scripts have whole words of high bytes.
    """
    if _UTF8_CHARACTER.search(data) or any(len(set(run)) > 3 for run in _HIGH_BYTES.findall(data)):
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None


def _unify(text: str) -> str:
    # Two carriage returns are what Python's csv module writes on Windows without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
