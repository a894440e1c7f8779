"""Turns a file's bytes into text. The chardet library tells the encoding, unless the user has.

Unicode encodings can be told for certain, and code pages cannot: nearly any bytes are valid in any
of them. So a code page is always named to the user, who can overrule it. A wrong one would change
the tasks and their ids, so a file is refused if the library has next to no evidence for its guess.
"""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.encoding import detect_encoding
from fairtrial.core.errors import InputError

MOST_BYTES = 2_000_000_000  # of a file, and of what an archive unpacks to

_NAME_THE_ENCODING = (
    'name its encoding, as in encoding="cp1252" (for `compare`, --encoding), or save it as UTF-8'
)
# Windows-1252 is the library's answer for plain English, and needs no evidence. When it took such
# a file for another code page, its confidence was below this.
_LEAST_CONFIDENCE = 0.1
_BLOCK_CHARACTERS = 20_000
_DOS_END_OF_FILE = "\x1a"
_LINE_END = re.compile(r"\r\r\n|\r\n?")  # the first is from Python's csv module on Windows


class Decoded(NamedTuple):
    text: str  # every line ends in a line feed
    notes: list[str]


def error_at(path: Path, line: int, problem: str) -> InputError:
    """Returns an error that says on which line of a file the problem is."""
    return InputError(f"{path}, line {line}: {problem}")


def check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.1f} GB or more, and at most {MOST_BYTES / 1e9:g} GB are "
            "read. Keep only the columns that are needed, or split it."
        )


def checked_encoding(encoding: object) -> str | None:
    """Checks the user's `encoding` option."""
    if encoding is None:
        return None
    try:
        "a".encode(str(encoding))
    except (LookupError, ValueError):
        raise InputError(
            f'encoding is {encoding!r}, which names no encoding. Give one such as "utf-8" or '
            '"cp1252".'
        ) from None
    return codecs.lookup(str(encoding)).name


def read_bytes(path: Path) -> bytes:
    """Reads a file. Any failure is an `InputError`."""
    try:
        check_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path).text


def line_blocks(text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each block of whole lines, to be parsed one at a time."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
        yield start, end
        start = end


def decode(data: bytes, path: Path, encoding: str | None = None) -> Decoded:
    """Returns the text of the file at `path`, whose bytes are `data`."""
    codec, confidence = (encoding, 1.0) if encoding else detect_encoding(data)
    try:
        text = data.decode(codec)
    except UnicodeDecodeError as error:
        raise error_at(
            path,
            data[: error.start].decode(codec, "replace").count("\n") + 1,
            f"the bytes {data[error.start : error.start + 4]!r} are not {codec}. If the file is "
            f"not damaged, {_NAME_THE_ENCODING}.",
        ) from None
    if "\r" in text:
        text = _LINE_END.sub("\n", text)
    text = text.lstrip("\ufeff").removesuffix(_DOS_END_OF_FILE)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(path, line, "a zero byte, so this is not text. Save the file as UTF-8 text.")

    notes = []
    if encoding is None and not codec.startswith("utf") and not text.isascii():
        if codec != "cp1252" and confidence < _LEAST_CONFIDENCE:
            raise InputError(
                f"{path} is not Unicode, and its encoding cannot be told: in {codec}, it would "
                f"have {_first_accented_words(text)!r}. Either {_NAME_THE_ENCODING}."
            )
        notes.append(
            f"It is not Unicode, and was read in the encoding {codec}. If "
            f"{_first_accented_words(text)!r} is garbled, {_NAME_THE_ENCODING}."
        )
    return Decoded(text, notes)


def _first_accented_words(text: str) -> str:
    """Returns a few characters around the first that depends on the encoding."""
    match = re.search(r"[^\x00-\x7f]", text)
    position = match.start() if match else 0
    line_start = text.rfind("\n", 0, position) + 1
    return text[max(line_start, position - 15) : position + 25].partition("\n")[0]
