"""fairtrial's search on the replayed problems, whole and with one part changed at a time.

    uv run --group bench python benchmarks/search.py --out scores.jsonl [--ablate] [--seeds 30]

It appends the same rows as search_peers.py, and search_tables.py prints them.
"""

import argparse
import json
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest.mock import patch

from problems import CASCADES, problem
from replay import BETTER, replay
from threadpoolctl import threadpool_limits

import fairtrial as ft
from fairtrial.search import ForestExpert, default_experts

BUDGETS = (1, 2, 3, 5, 8, 15)
# Each is the form that it is measured in, constants to change, and options of `replay`.
ABLATIONS = {
    "no twins": (
        "plain",
        {
            "belief._TWINS": 0,
            "belief._LOG_TWINS": 0,
            "acquisition._TWIN": 99,
            "acquisition._SAME": 1,
        },
        {},
    ),
    "no likeness of fields": ("plain", {"likeness._APART": 1e-12, "likeness._REACH": 1e-6}, {}),
    "no second chances": ("plain", {"acquisition._HUMILITY": 0}, {}),
    "no shares by rung": ("plain", {"acquisition._GREED": 9}, {}),
    "no correction for luck": (
        "plain",
        {"worth._MOST_GAIN": 9, "worth._PICK": 0, "worth._CAUTION": 0, "racer._UNSEEN": 0},
        {},
    ),
    "baseline on every task": ("plain", {"racer._BASELINE": 1}, {}),
    "no experts' records": ("plain", {"board._KIN": 0}, {}),
    "no protected share": ("plain", {"racer._PROTECTED": 0}, {}),
    "with the forest expert": ("plain", {}, {"experts": [*default_experts(), ForestExpert()]}),
    "with the Optuna expert": ("plain", {}, {"experts": [*default_experts(), ft.OptunaExpert()]}),
    "look-ahead 256": ("plain", {}, {"lookahead": 256}),
    "no learning of reuse": ("shared", {"reuse.Reuse.learn": lambda *_: None}, {}),
}


def whole(seed):
    for name, form in [*product(CASCADES, ("plain", "shared")), ("hotpot", "plain")]:
        yield from scored("fairtrial", name, form, seed, BUDGETS if name in CASCADES else (2,))
    (pick,), _ = replay(hotpot := problem("hotpot"), False, seed, (1400,), goal=BETTER)
    cell = {"problem": "hotpot", "form": "quality", "budget": 1400}
    yield {"method": "fairtrial", **cell, "seed": seed, "score": hotpot.outcomes(pick)[0].mean()}


def ablated(seed):
    for name, form in product(CASCADES, ("plain", "shared")):
        yield from scored("unchanged", name, form, seed, (2,))
    for method, (form, constants, options) in ABLATIONS.items():
        with ExitStack() as changes:
            for name, value in constants.items():
                changes.enter_context(patch(f"fairtrial.search.{name}", value))
            for name in CASCADES:
                yield from scored(method, name, form, seed, (2,), **options)


def scored(method, name, form, seed, budgets, **options):
    began = time.process_time()
    picks, search = replay(problem(name), form == "shared", seed, budgets, **options)
    pace = {"runs": search.state.told, "seconds": time.process_time() - began}
    for budget, pick in zip(budgets, picks, strict=True):
        cell = {"method": method, "problem": name, "form": form, "budget": budget, "seed": seed}
        yield cell | {"score": problem(name).score(pick)} | (pace if budget == budgets[-1] else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--ablate", action="store_true")
    given = parser.parse_args()
    with threadpool_limits(1), given.out.open("a") as out:
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            out.writelines(
                f"{json.dumps(row)}\n" for row in (ablated if given.ablate else whole)(seed)
            )
            out.flush()
