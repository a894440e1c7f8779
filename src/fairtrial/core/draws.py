"""Keyed draws: uniforms that depend on a stream and a key, and on nothing else."""

import hashlib
import json
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

ALGORITHM = "sha256-u53-v1"

Stream = tuple[str, str, int, int]
Coordinate = bool | int | str | float | np.generic
Key = tuple[Coordinate, ...]

_DOMAIN = "microcosm-graph/keyed-uniform/1"
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def keyed_uniform(*, stream: Stream, keys: Iterable[Key]) -> NDArray[np.float64]:
    """One uniform in [0, 1) for each key, as a read-only array.

    `stream` is `("sha256-u53-v1", experiment, replicate, seed)`. A key is a non-empty tuple of
    bools, ints, strings and finite floats. No generator is read or moved, so a key's draw is the
    same whatever else is drawn, in any order, on any machine.
    """
    prefix = _prefix(stream)
    draws = np.array([_bits(prefix, key) for key in keys], dtype=np.float64) / 2**53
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
    if not isinstance(key, tuple) or not key:
        raise TypeError(f"The key {key!r} must be a non-empty tuple, such as (17, 'tie').")
    digest = hashlib.sha256(prefix + _json([_tagged(part) for part in key]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 11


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
