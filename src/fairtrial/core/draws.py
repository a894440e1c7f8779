"""Keyed draws: uniforms that depend on a stream and a key, and on nothing else."""

import hashlib
import json
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALGORITHM = "sha256-u53-v1"

Stream = tuple[str, str, int, int]
Coordinate = bool | int | str | float | np.generic
Key = tuple[Coordinate, ...]
Column = Coordinate | ArrayLike
_Field = tuple[bytes, Iterable[object]]

_CHUNK, _TEMPLATES = 16_384, 512
_ESCAPED = re.compile(r'["\\\x00-\x1f]')
_DOMAIN = "microcosm-graph/keyed-uniform/1"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def keyed_uniform(
    *, stream: Stream, keys: Iterable[Key] | None = None, columns: Sequence[Column] | None = None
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
    ids = list(ids)
    draws = keyed_uniform(stream=stream, keys=[(purpose, each) for each in ids])
    return [each for _, each in sorted(zip(draws.tolist(), ids, strict=True))]


def study_stream(seed: int) -> Stream:
    """The stream of a study. Its name is left out, so that renaming a study changes no draw."""
    return (ALGORITHM, "fairtrial", 0, seed)


def _prefix(stream: Stream) -> bytes:
    if not isinstance(stream, tuple) or len(stream) != 4:
        raise TypeError(
            f"The stream {stream!r} must be a tuple: ({ALGORITHM!r}, experiment, replicate, seed)."
        )
    algorithm, experiment, replicate, seed = map(_python, stream)
    if algorithm != ALGORITHM:
        raise ValueError(f"The algorithm {algorithm!r} is unknown. Use {ALGORITHM!r}.")
    if not isinstance(experiment, str) or not experiment:
        raise ValueError(f"The stream's experiment {experiment!r} must be a non-empty string.")
    for name, value in (("replicate", replicate), ("seed", seed)):
        if isinstance(value, bool) or not isinstance(value, int) or value < 0:
            raise ValueError(f"The stream's {name} {value!r} must be an integer of at least 0.")
    return f"{_DOMAIN}\0{_json([algorithm, experiment, replicate, seed])}\0".encode()


def _bits(prefix: bytes, key: Key) -> int:
    return int.from_bytes(hashlib.sha256(prefix + _message(key)).digest()[:8]) >> 11


def _hashed(prefix: bytes, messages: Iterable[bytes]) -> NDArray[np.uint64]:
    # Copying a hash that has taken the prefix is cheaper than starting one.
    begun, digests = hashlib.sha256(prefix).copy, []
    for message in messages:
        hashing = begun()
        hashing.update(message)
        digests.append(hashing.digest())
    return np.asarray(np.frombuffer(b"".join(digests), dtype=">u8")[::4] >> np.uint64(11))


def _message(key: Key) -> bytes:
    if not isinstance(key, tuple) or not key:
        raise TypeError(f"The key {key!r} must be a non-empty tuple, such as (17, 'tie').")
    return _json([_tagged(part) for part in key]).encode()


def _by_rows(keys: Iterable[Key]) -> Iterator[Iterable[bytes]]:
    rest = iter(keys)
    while chunk := list(islice(rest, _CHUNK // 4)):
        if set(map(type, chunk)) == {tuple} and len(set(map(len, chunk))) == 1 and chunk[0]:
            parts = (list(map(operator.itemgetter(i), chunk)) for i in range(len(chunk[0])))
            yield _filled(list(map(_field, parts)))
        else:
            yield map(_message, chunk)


def _by_columns(columns: Any) -> Iterator[Iterable[bytes]]:
    if not isinstance(columns, list | tuple) or not columns:
        raise TypeError(f"columns is {columns!r:.80}, but it must be a list, as in [ids, 'tie'].")
    arrays = [_array(each) for each in columns]
    lengths = sorted({len(each) for each in arrays if each is not None})
    if len(lengths) > 1:
        raise ValueError(f"The columns have the lengths {lengths}. Give arrays of one length.")
    if not lengths:
        yield [_message(tuple(columns))]
        return
    for start in range(0, lengths[0], _CHUNK):
        count = min(_CHUNK, lengths[0] - start)
        # Columns with few values go into the templates, one for each combination of them.
        templates, chosen, filling = [b""], np.zeros(count, np.intp), []
        for column, array in zip(columns, arrays, strict=True):
            part = None if array is None else array[start : start + count]
            few = ([column], 0) if part is None else _few(part, _TEMPLATES // len(templates))
            if few is None:
                piece, values = _field(part)
                pieces = [piece]
                filling.append(values)
            else:
                pieces = [_json(_tagged(each)).encode().replace(b"%", b"%%") for each in few[0]]
                chosen = chosen * len(pieces) + few[1]
            templates = [begun + b"," + piece for begun in templates for piece in pieces]
        table = np.array([b"[%b]" % each[1:] for each in templates], dtype=object)
        rows = (
            filling[0]
            if len(filling) == 1
            else zip(*filling, strict=True)
            if filling
            else repeat(())
        )
        yield map(operator.mod, table[chosen].tolist(), rows)


def _few(values: Any, most: int) -> tuple[list[Any], Any] | None:
    """The values that an array takes, and which each row has, if that is quick to find."""
    kind = values.dtype.kind if isinstance(values, np.ndarray) else ""
    if kind in ("i", "u") and (high := int(values.max())) - (low := int(values.min())) < min(
        most, 99
    ):
        return list(range(low, high + 1)), (values - values.min()).astype(np.intp)
    if kind == "U" and len(seen := np.unique(values[:64])) <= min(most, 8):
        places = np.searchsorted(seen, values).clip(max=len(seen) - 1)
        return (seen.tolist(), places) if (seen[places] == values).all() else None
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


def _field(values: Any) -> _Field:
    """A piece of the message's template, and the values that fill it."""
    dtype = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    values = values.tolist() if dtype in "biufUT" else values
    kinds = {int} if dtype in "iu" else {str} if dtype == "U" else set(map(type, values))
    if kinds == {int}:
        return b'["int",%d]', values
    if kinds == {str}:
        if _ESCAPED.search(joined := " ".join(values)) is None:
            spaced = joined.count(" ") >= len(values)
            return b'["str","%b"]', map(str.encode, values) if spaced else joined.encode().split(
                b" "
            )
        return b'["str",%b]', [_json(each).encode() for each in values]
    return b"%b", [_json(_tagged(each)).encode() for each in values]


def _filled(fields: list[_Field]) -> Iterable[bytes]:
    template = b"[%b]" % b",".join(piece for piece, _ in fields)
    return map(template.__mod__, zip(*(values for _, values in fields), strict=True))


def _tagged(coordinate: object) -> tuple[str, object]:
    value = _python(coordinate)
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


def _python(value: object) -> object:
    # A date or a duration would turn into a bare count of units, and collide with an integer.
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    return value
