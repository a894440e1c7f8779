"""JSON and JSON Lines, with the line on which each value starts."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.readers.text import error_at

_SPACE = re.compile(r"[ \t\n\ufeff]*")  # joined files leave byte-order marks between values
_SEPARATOR = re.compile(r"[ \t\n,]*")


class _RepeatedKey(Exception):
    """An object gives a key twice, and the json module would keep the last in silence."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


_decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode


def parse_json(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The line and value of each JSON document in `text`. Each must start on a line of its own."""
    line, end, previous = 1, 0, 0
    while (start := _skip(_SPACE, text, end)) < len(text):
        line += text.count("\n", previous, start)
        if end and "\n" not in text[end:start]:
            extra = text[start : start + 40].partition("\n")[0]
            raise error_at(
                path,
                line,
                f"{extra!r} follows a complete JSON value. Put one value on each line with no "
                "comma after it, or all of them in one array.",
            )
        value, end = _value(text, start, path)
        previous = start
        yield line, value


def _value(text: str, start: int, path: Path) -> tuple[Any, int]:
    try:
        return _decode(text, start)
    except json.JSONDecodeError as error:
        at, cause = error.pos, error.msg.removesuffix(" at").removesuffix(" starting")
        # A line that was cut short is noticed only at the start of a later one.
        if text[start] == "{" and text[start:at].rstrip().count("\n") == 0:
            at = min(at, start + len(text[start:at].rstrip()))
        column = at - text.rfind("\n", 0, at)
        near = text[max(at - column + 1, at - 30) : at + 30].partition("\n")[0]
        problem = (
            f"not valid JSON at column {column}, near {near!r} ({cause}). "
            "Mend the line, or write the file with a JSON library."
        )
    except _RepeatedKey as error:
        at = _item_with_repeat(text, start)
        problem = (
            f"the value that starts here gives the key {error.args[0]!r} twice, so one would be "
            "lost. Rename or remove one."
        )
    except RecursionError:
        at, problem = start, "this value is nested too deeply to read. Flatten it."
    except ValueError:
        at, problem = start, "this value has a number of thousands of digits. Put it in quotes."
    raise error_at(path, text.count("\n", 0, at) + 1, problem)


def _item_with_repeat(text: str, start: int) -> int:
    """Where the offending item starts, since an array may be the whole file."""
    if text[start] != "[":
        return start
    end = start + 1
    while True:
        start = _skip(_SEPARATOR, text, end)
        try:
            end = _decode(text, start)[1]
        except _RepeatedKey:
            return start


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start
