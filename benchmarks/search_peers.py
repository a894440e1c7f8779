"""Score the peers, a JSON line for each cell. Cells that the file already has are skipped.

uv run benchmarks/search_peers.py
uv run --with smac benchmarks/search_peers.py --methods smac --seeds 2
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # read once, when NumPy loads

import argparse
import json
import time
from itertools import product
from pathlib import Path

from peers import PEERS
from problems import CASCADES, MULTIPLE_CHOICE, problem

BUDGETS = (1, 2, 3, 5, 8, 15)
FORMS = (
    *product(CASCADES, ("plain", "shared")),
    *product(("hotpot", *MULTIPLE_CHOICE), ("plain",)),
)
FIELDS = ("method", "problem", "form", "budget", "seed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("peers.jsonl"))
    fast = [name for name in PEERS if name != "smac"]
    parser.add_argument("--methods", nargs="+", choices=PEERS, default=fast)
    args = parser.parse_args()
    args.out.touch()
    rows = map(json.loads, args.out.read_text().splitlines())
    done = {tuple(row[field] for field in FIELDS) for row in rows}
    for seed in range(args.seeds):
        start = time.perf_counter()
        for (name, form), method in product(FORMS, args.methods):
            budgets = tuple(b for b in BUDGETS if (method, name, form, b, seed) not in done)
            if not budgets:
                continue
            configs = PEERS[method](problem(name), form == "shared", seed, budgets)
            with args.out.open("a") as out:
                for budget, config in zip(budgets, configs, strict=True):
                    if config is not None:  # too slow to reach this budget
                        row = dict(zip(FIELDS, (method, name, form, budget, seed), strict=True))
                        print(json.dumps(row | {"score": problem(name).score(config)}), file=out)
        print(f"seed {seed}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
