"""Keyed draws: uniforms that depend on a stream and a key, and on nothing else.

A draw is the first 53 bits of the SHA-256 of the stream and the key, written as JSON with each
coordinate tagged by its type. No generator has a position, so neither the number of workers nor an
interruption can change a decision.

`_prefix`, `_message` and `_bits` are the definition. The rest builds the same bytes faster for many
keys, from `%` templates. One byte of difference would change splits and searches that are already
stored, so tests/vectors/keyed_uniform.json pins the draws.
"""

import hashlib
import json
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALGORITHM = "sha256-u53-v1"

Stream = tuple[str, str, int, int]
Coordinate = bool | int | str | float | np.generic
DrawKey = tuple[Coordinate, ...]
KeyColumn = Coordinate | ArrayLike

_CHUNK = 16_384  # rows that are hashed at once
_MAX_TEMPLATES = 512
_MAX_INTEGER_LEVELS = 99
_MAX_STRING_LEVELS = 8
_SAMPLED_ROWS = 64
_ESCAPED = re.compile(r'["\\\x00-\x1f]')
_DOMAIN = "microcosm-graph/keyed-uniform/1"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Placeholder(NamedTuple):
    """One coordinate's piece of a `%` template, and the value that fills it in each row."""

    pattern: bytes
    values: Iterable[object]


class _Factor(NamedTuple):
    """A column with few distinct values: those values, and the index of each row's value."""

    levels: list[Any]
    codes: Any


def keyed_uniform(
    *,
    stream: Stream,
    keys: Iterable[DrawKey] | None = None,
    columns: Sequence[KeyColumn] | None = None,
) -> NDArray[np.float64]:
    """One uniform in [0, 1) for each key, as a read-only array.

    `stream` is `("sha256-u53-v1", experiment, replicate, seed)`. A key is a non-empty tuple of
    bools, ints, strings and finite floats. No generator is read or moved, so a key's draw is the
    same whatever else is drawn, in any order, on any machine.

    Give `keys`, or give the same keys as `columns`: arrays of one length, and scalars that stand
    in every row.
    """
    if (keys is None) == (columns is None):
        raise TypeError("Give either keys=, a list of tuples, or columns=, a list of arrays.")
    prefix = _prefix(stream)
    chunks = _by_rows(keys) if keys is not None else _by_columns(columns)
    hashed = [_hashed(prefix, messages) for messages in chunks]
    draws: NDArray[Any] = np.concatenate([np.empty(0), *hashed]) / 2**53
    draws.flags.writeable = False
    return draws


def uniform(stream: Stream, *key: Coordinate) -> float:
    """`keyed_uniform` for one key."""
    return _bits(_prefix(stream), key) / 2**53


def generator(stream: Stream, *key: Coordinate) -> np.random.Generator:
    """A NumPy generator seeded from the draw at `key`."""
    return np.random.default_rng(_bits(_prefix(stream), key))


def keyed_order(stream: Stream, purpose: str, ids: Iterable[str]) -> list[str]:
    """`ids` shuffled so that adding, removing or reordering some keeps the order of the rest."""
    ids = sorted(ids)  # which breaks any tie between draws
    draws = keyed_uniform(stream=stream, columns=[purpose, ids])
    return [ids[position] for position in draws.argsort(kind="stable").tolist()]


def study_stream(seed: int) -> Stream:
    """The stream of a study. Its name is left out, so that renaming a study changes no draw."""
    return (ALGORITHM, "fairtrial", 0, seed)


def _prefix(stream: Stream) -> bytes:
    if not isinstance(stream, tuple) or len(stream) != 4:
        raise TypeError(
            f"The stream {stream!r} must be a tuple: ({ALGORITHM!r}, experiment, replicate, seed)."
        )
    algorithm, experiment, replicate, seed = map(_from_numpy, stream)
    if algorithm != ALGORITHM:
        raise ValueError(f"The algorithm {algorithm!r} is unknown. Use {ALGORITHM!r}.")
    if not isinstance(experiment, str) or not experiment:
        raise ValueError(f"The stream's experiment {experiment!r} must be a non-empty string.")
    for name, value in (("replicate", replicate), ("seed", seed)):
        if isinstance(value, bool) or not isinstance(value, int) or value < 0:
            raise ValueError(f"The stream's {name} {value!r} must be an integer of at least 0.")
    return f"{_DOMAIN}\0{_json([algorithm, experiment, replicate, seed])}\0".encode()


def _bits(prefix: bytes, key: DrawKey) -> int:
    return int.from_bytes(hashlib.sha256(prefix + _message(key)).digest()[:8]) >> 11


def _hashed(prefix: bytes, messages: Iterable[bytes]) -> NDArray[np.uint64]:
    # Copying a hash that has taken the prefix is cheaper than starting one.
    new_hash = hashlib.sha256(prefix).copy
    digests = []
    for message in messages:
        hashing = new_hash()
        hashing.update(message)
        digests.append(hashing.digest())
    first_words = np.frombuffer(b"".join(digests), dtype=">u8")[::4]
    return np.asarray(first_words >> np.uint64(11))


def _message(key: DrawKey) -> bytes:
    if not isinstance(key, tuple) or not key:
        raise TypeError(f"The key {key!r} must be a non-empty tuple, such as (17, 'tie').")
    return _json([_tagged(part) for part in key]).encode()


def _by_rows(keys: Iterable[DrawKey]) -> Iterator[Iterable[bytes]]:
    """The messages of `keys`, a chunk at a time."""
    remaining = iter(keys)
    while chunk := list(islice(remaining, _CHUNK // 4)):
        is_rectangular = set(map(type, chunk)) == {tuple} and len(set(map(len, chunk))) == 1
        if not is_rectangular or not chunk[0]:
            yield map(_message, chunk)
            continue
        placeholders = [
            _placeholder(list(map(operator.itemgetter(index), chunk)))
            for index in range(len(chunk[0]))
        ]
        template = b"[%b]" % b",".join(placeholder.pattern for placeholder in placeholders)
        rows = zip(*(placeholder.values for placeholder in placeholders), strict=True)
        yield map(template.__mod__, rows)


def _by_columns(columns: Any) -> Iterator[Iterable[bytes]]:
    """The messages of the rows of `columns`, a chunk at a time."""
    if not isinstance(columns, list | tuple) or not columns:
        raise TypeError(f"columns is {columns!r:.80}, but it must be a list, as in [ids, 'tie'].")
    arrays = [_array(column) for column in columns]
    lengths = sorted({len(array) for array in arrays if array is not None})
    if len(lengths) > 1:
        raise ValueError(f"The columns have the lengths {lengths}. Give arrays of one length.")
    if not lengths:
        yield [_message(tuple(columns))]
        return
    for start in range(0, lengths[0], _CHUNK):
        yield _chunk_messages(columns, arrays, start, min(start + _CHUNK, lengths[0]))


def _chunk_messages(
    columns: Sequence[Any], arrays: list[Any], start: int, stop: int
) -> Iterable[bytes]:
    # Columns with few values go into the templates, one for each combination of them.
    templates = [b""]
    template_of_row = np.zeros(stop - start, np.intp)
    fillers = []
    for column, array in zip(columns, arrays, strict=True):
        factor: _Factor | None = _Factor(levels=[column], codes=0)  # as for a scalar
        if array is not None:
            factor = _factorise(array[start:stop], _MAX_TEMPLATES // len(templates))
        if factor is None:
            placeholder = _placeholder(array[start:stop])
            pieces = [placeholder.pattern]
            fillers.append(placeholder.values)
        else:
            pieces = [
                _json(_tagged(level)).encode().replace(b"%", b"%%") for level in factor.levels
            ]
            template_of_row = template_of_row * len(pieces) + factor.codes
        templates = [template + b"," + piece for template in templates for piece in pieces]

    rows: Iterable[object]
    if not fillers:
        rows = repeat(())
    elif len(fillers) == 1:
        rows = fillers[0]
    else:
        rows = zip(*fillers, strict=True)
    table = np.array([b"[%b]" % template[1:] for template in templates], dtype=object)
    return map(operator.mod, table[template_of_row].tolist(), rows)


def _factorise(values: Any, max_levels: int) -> _Factor | None:
    """`values` as a factor, if they have few levels and those are quick to find."""
    if not isinstance(values, np.ndarray):
        return None
    if values.dtype.kind in "iu":
        low, high = int(values.min()), int(values.max())
        if high - low < min(max_levels, _MAX_INTEGER_LEVELS):
            return _Factor(list(range(low, high + 1)), (values - values.min()).astype(np.intp))
    elif values.dtype.kind == "U":
        levels = np.unique(values[:_SAMPLED_ROWS])
        if len(levels) <= min(max_levels, _MAX_STRING_LEVELS):
            codes = np.searchsorted(levels, values).clip(max=len(levels) - 1)
            if (levels[codes] == values).all():
                return _Factor(levels.tolist(), codes)
    return None


def _array(column: Any) -> Any:
    """The column as something to slice; None for a scalar."""
    if isinstance(column, list | tuple | range):
        return column  # NumPy would make one type of mixed values
    if isinstance(column, np.generic) or not hasattr(column, "__array__"):
        return None
    if np.ma.is_masked(column) or (array := np.asarray(column)).ndim != 1:
        raise ValueError(f"The column {column!r:.80} must have one dimension and no gaps.")
    return array


def _placeholder(values: Any) -> _Placeholder:
    dtype = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    if dtype in "biufUT":
        values = values.tolist()
    types: set[type]
    if dtype in "iu":
        types = {int}
    elif dtype == "U":
        types = {str}
    else:
        types = set(map(type, values))

    if types == {int}:
        return _Placeholder(b'["int",%d]', values)
    if types != {str}:
        return _Placeholder(b"%b", [_json(_tagged(value)).encode() for value in values])
    joined = " ".join(values)
    if _ESCAPED.search(joined):
        return _Placeholder(b'["str",%b]', [_json(value).encode() for value in values])
    if joined.count(" ") >= len(values):  # some value has a space of its own
        return _Placeholder(b'["str","%b"]', map(str.encode, values))
    return _Placeholder(b'["str","%b"]', joined.encode().split(b" "))  # one encoding for all


def _tagged(coordinate: object) -> tuple[str, object]:
    value = _from_numpy(coordinate)
    if isinstance(value, bool):
        return "bool", value
    if isinstance(value, int):
        return "int", value
    if isinstance(value, str):
        return "str", value
    if isinstance(value, float) and math.isfinite(value):
        return "float", value + 0.0  # -0.0 is 0.0
    raise TypeError(
        f"The coordinate {coordinate!r} is not a bool, an int, a string or a finite float. "
        "Convert it to one, such as a date to its ISO text."
    )


def _from_numpy(value: object) -> object:
    # A date or a duration would turn into a bare count of units, and collide with an integer.
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    return value
