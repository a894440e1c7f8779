"""Decodes a file's bytes to text, in the encodings that editors, shells and spreadsheets write."""

import codecs
import re
from pathlib import Path

from fairtrial.core.errors import InputError

MOST_BYTES = 2_000_000_000  # of a file, and of what an archive unpacks to

_BYTE_ORDER_MARKS = (  # UTF-32 comes first, because its little-endian mark starts with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BINARY_SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
}
_DOS_END_OF_FILE = "\x1a"
_CODE_FENCE = "```"
_COMMON_UTF8_CHARACTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}")
_HIGH_BYTE_RUN = re.compile(rb"[\x80-\xff]{4,}")


def error_at(path: Path, line: int, problem: str) -> InputError:
    """Returns an error that says on which line of a file the problem is."""
    return InputError(f"{path}, line {line}: {problem}")


def check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.1f} GB, and at most {MOST_BYTES / 1e9:g} GB are read. "
            "Keep only the columns that are needed, or split it."
        )


def read_bytes(path: Path, limit: int = -1) -> bytes:
    """Reads a file, or its first `limit` bytes. Any failure is an `InputError`."""
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


def read_text(path: Path) -> str:
    """Reads a file in UTF-8, UTF-16, UTF-32 or Windows-1252. Every line ends in a line feed."""
    data = read_bytes(path)
    for signature, description in _BINARY_SIGNATURES.items():
        if data.startswith(signature):
            raise InputError(
                f"{path} is {description}, which fairtrial does not read. "
                "Save its rows as CSV or JSON Lines."
            )
    text = _normalize_newlines(_decode(data, path))
    text = text.lstrip("\ufeff").removesuffix(_DOS_END_OF_FILE)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(path, line, "a zero byte, so this is not text. Save the file as UTF-8 text.")
    return _without_code_fence(text)


def _without_code_fence(text: str) -> str:
    """Removes the fence around text that was pasted from a chat, and keeps the line numbers."""
    if text.startswith(_CODE_FENCE) and text.rstrip().endswith(f"\n{_CODE_FENCE}"):
        return text[text.index("\n") :].rstrip().removesuffix(_CODE_FENCE)
    return text


def _decode(data: bytes, path: Path) -> str:
    detected = _detect_encoding(data)
    encoding = detected or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        position = error.start
    if detected is None:
        text = _decode_windows_1252(data)
        if text is not None:
            return text
    text_before = _normalize_newlines(data[:position].decode(encoding, "replace"))
    raise error_at(
        path,
        text_before.count("\n") + 1,
        f"the bytes {data[position : position + 4]!r} are not {encoding.upper()}, so the file is "
        "damaged or in an encoding that cannot be told for sure. Save it as UTF-8.",
    )


def _detect_encoding(data: bytes) -> str | None:
    """Returns the encoding that the first bytes show, or None if they show none."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # In UTF-16 without a mark, the same half of every ASCII character is zero.
    sample = data[:64]
    even_zeros = sample[0::2].count(0)
    odd_zeros = sample[1::2].count(0)
    if abs(odd_zeros - even_zeros) <= len(sample) / 8:
        return None
    return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"


def _decode_windows_1252(data: bytes) -> str | None:
    """Decodes `data` as Windows-1252, or returns None if it looks like something else.

    Nearly any bytes decode without an error, so success alone shows nothing. Damaged UTF-8 still
    has some whole characters, and other scripts have whole words of high bytes.
    """
    if _COMMON_UTF8_CHARACTER.search(data):
        return None
    if any(len(set(run)) > 3 for run in _HIGH_BYTE_RUN.findall(data)):
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None


def _normalize_newlines(text: str) -> str:
    # Two carriage returns are what Python's csv module writes on Windows without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
