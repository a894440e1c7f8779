"""The content of large data: long lists, arrays and tables.

A corpus or an embedding matrix may be a constant of the agent. Giving each of its items a token
would take far too long, so these functions hand whole blocks to `marshal` and `hashlib`.
"""

import hashlib
import marshal
from itertools import chain
from typing import Any

import numpy as np

from fairtrial.identity.objects import SCALARS

# The size of the largest dict whose order counts. A small dict is usually written out, and its
# order may reach a prompt. A large one is usually computed, often from a set, whose order changes
# from one process to the next.
MAX_ORDERED = 32

_MAX_NESTING = 8
_MARSHAL_FORMAT = 2  # later formats record which objects are shared
_CONTAINERS = frozenset({list, tuple, dict})


def sha256(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def marshalled(items: list[Any], touched: set[int]) -> bytes | None:
    """`items` as bytes, if they are only scalars in shallow lists, tuples and small dicts.

    `touched` has the ids of the containers that the code writes to, which rule this shortcut out.
    """
    level = items
    for _ in range(_MAX_NESTING):
        types = set(map(type, level))
        if types <= SCALARS:
            return marshal.dumps(items, _MARSHAL_FORMAT)
        if not types <= SCALARS | _CONTAINERS:
            return None
        containers = {id(item): item for item in level if type(item) in _CONTAINERS}
        dicts = [container for container in containers.values() if type(container) is dict]
        if not touched.isdisjoint(containers) or max(map(len, dicts), default=0) > MAX_ORDERED:
            return None
        items_and_keys = chain.from_iterable(containers.values())
        dict_values = chain.from_iterable(map(dict.values, dicts))
        level = [*items_and_keys, *dict_values]
    return None


def array_content(value: Any) -> list[object]:
    """The type, shape, data and mask of a NumPy array or scalar."""
    array = np.asarray(value)
    mask = np.ma.getmaskarray(value) if isinstance(value, np.ma.MaskedArray) else None
    if array.dtype.names:  # the padding between fields holds arbitrary bytes
        data: object = [(name, array[name]) for name in array.dtype.names]
    elif array.dtype.hasobject:
        data = array.ravel().tolist()
    else:
        data = sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return [str(array.dtype), array.shape, data, mask]


def table_content(value: Any) -> list[object] | None:
    """The content of a pandas or Polars frame or series, or of a SciPy sparse matrix."""
    cls = type(value)
    library = cls.__module__.partition(".")[0]
    if library == "scipy" and hasattr(cls, "tocoo"):
        matrix = value.tocoo()
        return [matrix.shape, matrix.coords, matrix.data]
    if library not in ("pandas", "polars") or not hasattr(cls, "to_numpy"):
        return None
    index = value.index if hasattr(cls, "index") else None
    if cls.__name__ != "DataFrame":
        return [value.name, str(value.dtype), value.to_numpy(), index]
    columns = value.get_columns() if library == "polars" else [item for _, item in value.items()]
    return [index, [(column.name, str(column.dtype), column.to_numpy()) for column in columns]]
