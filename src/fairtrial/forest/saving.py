"""A fitted forest as a NumPy archive: a JSON header and plain arrays."""

import dataclasses
import io
import json
from typing import Any

import numpy as np

from fairtrial.forest.gate import Gate
from fairtrial.forest.sizes import Sizes
from fairtrial.forest.target import Target
from fairtrial.forest.trees import Trees

FORMAT = 1


def pack(header: dict[str, Any], targets: list[Target]) -> bytes:
    header = header | {"format": FORMAT, "signs": [target.signs for target in targets]}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for place, target in enumerate(targets):
        for label, part in (("gate", target.gate), *target.sizes.items()):
            if part is not None:
                own = vars(part.trees) | {k: v for k, v in vars(part).items() if k != "trees"}
                arrays |= {f"{place}.{label}.{name}": array for name, array in own.items()}
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def unpack(data: bytes) -> tuple[dict[str, Any], list[Target]]:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes())
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, which needs a later fairtrial")
        categories = header["categories"]
        width = sum(len(categories.get(name, [0])) for name in header["predictors"])

        def part(place: int, label: object, *more: str) -> list[Any]:
            def read(name: str) -> Any:
                return arrays[f"{place}.{label}.{name}"]

            trees = Trees(*(read(each.name) for each in dataclasses.fields(Trees)))
            trees.check(width + place, len(table := read("table")))
            return [trees, table, *map(read, more)]

        return header, [
            Target(
                tuple(signs),
                Gate(*part(place, "gate")) if len(signs) > 1 else None,
                {sign: Sizes(*part(place, sign, "values")) for sign in signs if sign},
            )
            for place, signs in enumerate(header["signs"])
        ]
