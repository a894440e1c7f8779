"""Parses JSON and JSON Lines alike, as a series of documents, with errors that give the line.

Lines that each hold one valid value are parsed by jiter, which is several times faster than the
json module. From the first block with anything else, the json module takes over: it reads values
that span lines, and says where one is wrong.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import compress, count
from pathlib import Path
from typing import Any

import jiter

from fairtrial.readers.text import error_at, line_blocks

JsonDocuments = Iterator[tuple[int, Any]]  # each document's first line, and its value

_BETWEEN_DOCUMENTS = re.compile(r"[ \t\n\ufeff]*")  # joined files leave byte-order marks there
_BETWEEN_ITEMS = re.compile(r"[ \t\n,]*")
_EXCERPT_RADIUS = 30  # characters on each side of an error


class _RepeatedKey(Exception):
    """An object gives a key twice. The json module would silently keep the last value."""


def _dict_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(repeated_key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKey(repeated_key)
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_dict_without_repeats).raw_decode
_decode_line = partial(jiter.from_json, catch_duplicate_keys=True, cache_mode="keys")


def parse_json(text: str, path: Path) -> JsonDocuments:
    """Yields the line and value of each document. Each must start on a line of its own."""
    first_line = 1
    for start, end in line_blocks(text):
        try:
            lines = text[start:end].encode().splitlines()
            values = list(map(_decode_line, filter(None, lines)))
        except ValueError:
            yield from _parse_from(text, start, first_line, path)
            return
        numbers = compress(count(first_line), lines)  # of the lines that are not empty
        yield from zip(numbers, values, strict=True)
        first_line += len(lines)


def _parse_from(text: str, offset: int, line: int, path: Path) -> JsonDocuments:
    """Yields the documents from `offset` on, which is the start of `line`."""
    previous_start = offset
    previous_end = 0
    start = _skip(_BETWEEN_DOCUMENTS, text, offset)
    while start < len(text):
        line += text.count("\n", previous_start, start)
        if previous_end and "\n" not in text[previous_end:start]:
            extra = text[start : start + 40].partition("\n")[0]
            raise error_at(
                path,
                line,
                f"{extra!r} follows a complete JSON value. Put one value on each line with no "
                "comma after it, or all of them in one array.",
            )
        value, previous_end = _parse_document(text, start, path)
        yield line, value
        previous_start = start
        start = _skip(_BETWEEN_DOCUMENTS, text, previous_end)


def _parse_document(text: str, start: int, path: Path) -> tuple[Any, int]:
    """Returns the value that begins at `start`, and the position after it."""
    try:
        return _decode(text, start)
    except json.JSONDecodeError as error:
        position = _syntax_error_position(text, start, error)
        problem = _describe_syntax_error(text, position, error)
    except _RepeatedKey as error:
        position = _start_of_item_with_repeat(text, start)
        problem = (
            f"the value that starts here gives the key {error.args[0]!r} twice, so one would be "
            "lost. Rename or remove one."
        )
    except RecursionError:
        position = start
        problem = "this value is nested too deeply to read. Flatten it."
    except ValueError:  # Python's limit on the length of an integer
        position = start
        problem = "this value has a number of thousands of digits. Put it in quotes."
    raise error_at(path, text.count("\n", 0, position) + 1, problem)


def _syntax_error_position(text: str, start: int, error: json.JSONDecodeError) -> int:
    # The decoder notices a line that was cut short only at the start of a later one.
    parsed_part = text[start : error.pos].rstrip()
    if text[start] == "{" and "\n" not in parsed_part:
        return start + len(parsed_part)
    return error.pos


def _describe_syntax_error(text: str, position: int, error: json.JSONDecodeError) -> str:
    line_start = text.rfind("\n", 0, position) + 1
    column = position - line_start + 1
    excerpt_start = max(line_start, position - _EXCERPT_RADIUS)
    excerpt = text[excerpt_start : position + _EXCERPT_RADIUS].partition("\n")[0]
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return (
        f"not valid JSON at column {column}, near {excerpt!r} ({cause}). "
        "Mend the line, or write the file with a JSON library."
    )


def _start_of_item_with_repeat(text: str, start: int) -> int:
    """Finds the item that repeats a key, since the document may be an array of the whole file."""
    if text[start] != "[":
        return start
    item_end = start + 1
    while True:
        item_start = _skip(_BETWEEN_ITEMS, text, item_end)
        try:
            _, item_end = _decode(text, item_start)
        except _RepeatedKey:
            return item_start


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
