"""A fitted forest as a NumPy archive: a JSON header and plain arrays.

An array's key is "<the target's index>.<gate, -1 or 1>.<field>". Saved forests are step results and
are compared by their bytes, so neither the keys nor their order may change within a format.
"""

import io
import json
from typing import Any

import numpy as np

from fairtrial.forest.gate import SignGate
from fairtrial.forest.sizes import SizeForest
from fairtrial.forest.target import TargetModel
from fairtrial.forest.trees import Trees

FORMAT = 1

_TREE_FIELDS = ("roots", "feature", "threshold", "child", "leaf")


def pack(header: dict[str, Any], targets: list[TargetModel]) -> bytes:
    """The archive of these targets, with `header` as JSON."""
    header = header | {"format": FORMAT, "signs": [target.signs for target in targets]}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for index, target in enumerate(targets):
        if target.gate is not None:
            arrays |= _forest_arrays(f"{index}.gate", target.gate)
        for sign, sizes in target.sizes.items():
            arrays |= _forest_arrays(f"{index}.{sign}", sizes)
            arrays[f"{index}.{sign}.values"] = sizes.values
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def unpack(data: bytes) -> tuple[dict[str, Any], list[TargetModel]]:
    """The header and the targets of an archive, once its trees are known to be sound."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes())
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, which needs a later fairtrial")
        categories = header["categories"]
        features = sum(
            len(categories[name]) if name in categories else 1 for name in header["predictors"]
        )
        targets = []
        for index, signs in enumerate(header["signs"]):
            gate = None
            if len(signs) > 1:
                gate = SignGate(*_read_forest(arrays, f"{index}.gate", features))
            sizes = {}
            for sign in signs:
                if sign != 0:
                    trees, table = _read_forest(arrays, f"{index}.{sign}", features)
                    sizes[sign] = SizeForest(trees, table, arrays[f"{index}.{sign}.values"])
            targets.append(TargetModel(signs=tuple(signs), gate=gate, sizes=sizes))
            features += 1  # each target is a predictor of those after it
        return header, targets


def _forest_arrays(prefix: str, forest: SignGate | SizeForest) -> dict[str, Any]:
    arrays = {f"{prefix}.{name}": getattr(forest.trees, name) for name in _TREE_FIELDS}
    return arrays | {f"{prefix}.table": forest.table}


def _read_forest(arrays: Any, prefix: str, features: int) -> tuple[Trees, Any]:
    trees = Trees(**{name: arrays[f"{prefix}.{name}"] for name in _TREE_FIELDS})
    table = arrays[f"{prefix}.table"]
    trees.check(features=features, leaves=len(table))
    return trees, table
