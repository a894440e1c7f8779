"""Digests of large data, at the speed of C."""

import hashlib
import marshal
from itertools import chain
from typing import Any

import numpy as np

from fairtrial.identity.objects import SCALARS

# A small dict is usually written out, and its order may reach a prompt. A large one is usually
# computed, often from a set, whose order changes from one process to the next.
ORDERED = 32

_NESTED = frozenset({list, tuple, dict})


def sha(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def plain_bytes(items: list[Any], touched: set[int]) -> bytes | None:
    """`items` encoded, if they are only scalars in shallow lists, tuples and small dicts."""
    level = items
    for _ in range(8):
        kinds = set(map(type, level))
        if kinds <= SCALARS:
            return marshal.dumps(items, 2)  # later formats record which objects are shared
        if not kinds <= SCALARS | _NESTED:
            return None
        inner = {id(each): each for each in level if type(each) in _NESTED}
        tables = [each for each in inner.values() if type(each) is dict]
        if not touched.isdisjoint(inner) or max(map(len, tables), default=0) > ORDERED:
            return None
        level = [*chain(*inner.values()), *chain.from_iterable(map(dict.values, tables))]
    return None


def array_content(value: Any) -> list[object]:
    array = np.asarray(value)
    mask = np.ma.getmaskarray(value) if isinstance(value, np.ma.MaskedArray) else None
    if array.dtype.names:  # the padding between fields holds arbitrary bytes
        data: object = [(name, array[name]) for name in array.dtype.names]
    elif array.dtype.hasobject:
        data = array.ravel().tolist()
    else:
        data = sha(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return [str(array.dtype), array.shape, data, mask]


def table_content(value: Any) -> list[object] | None:
    """The content of a pandas or Polars frame or series, or of a SciPy sparse matrix."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if library == "scipy" and hasattr(kind, "tocoo"):
        matrix = value.tocoo()
        return [matrix.shape, matrix.coords, matrix.data]
    if library not in ("pandas", "polars") or not hasattr(kind, "to_numpy"):
        return None
    index = value.index if hasattr(kind, "index") else None
    if kind.__name__ != "DataFrame":
        return [value.name, str(value.dtype), value.to_numpy(), index]
    columns = value.get_columns() if library == "polars" else [each for _, each in value.items()]
    return [index, [(each.name, str(each.dtype), each.to_numpy()) for each in columns]]
