"""fairtrial's search on the replayed problems, whole and with one part changed at a time.

    uv run --group bench python benchmarks/search.py --out scores.jsonl [--ablate] [--seeds 30]

It appends the same rows as search_peers.py, and search_tables.py prints them.
"""

import argparse
import json
import time
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from problems import CASCADES, MULTIPLE_CHOICE, problem
from replay import BETTER, replay
from threadpoolctl import threadpool_limits

import fairtrial as ft
from fairtrial.search import ForestExpert, default_experts

BUDGETS = (1, 2, 3, 5, 8, 15)


class Ablation(NamedTuple):
    """A change to search: new values for names in the policy race/1, or options of `replay`."""

    patches: dict = {}  # noqa: RUF012
    options: dict = {}  # noqa: RUF012

    @contextmanager
    def applied(self):
        with ExitStack() as stack:
            for name, value in self.patches.items():
                stack.enter_context(patch(f"fairtrial.search.policies.race.{name}", value))
            yield


def no_similarity(newcomers, waiting, rows):
    return np.zeros((len(waiting), len(rows)))


ABLATIONS = {
    "no similarity of behaviour": Ablation({"references._CLOSE_SCORES": -1}),
    "no correction for the winner's curse": Ablation(
        {"worth._CAUTION": 0, "snapshot._HALF_TRUSTED_TASKS": 1e-9}
    ),
    "no optimism": Ablation({"snapshot._OPTIMISM": 0}),
    "no ranking of newcomers": Ablation({"newcomers.Newcomers._similarity": no_similarity}),
    "with the forest expert": Ablation(options={"experts": [*default_experts(), ForestExpert()]}),
    "with the Optuna expert": Ablation(
        options={"experts": [*default_experts(), ft.OptunaExpert()]}
    ),
    "look-ahead 256": Ablation(options={"lookahead": 256}),
}


def whole(seed):
    for name, form in [*product(CASCADES, ("plain", "shared")), ("hotpot", "plain")]:
        yield from scored("fairtrial", name, form, seed, BUDGETS if name in CASCADES else (2,))
    for name in MULTIPLE_CHOICE:
        yield from scored("fairtrial", name, "plain", seed, (2,))
    (pick,), _ = replay(hotpot := problem("hotpot"), False, seed, (1400,), goal=BETTER)
    cell = {"problem": "hotpot", "form": "quality", "budget": 1400}
    yield {"method": "fairtrial", **cell, "seed": seed, "score": hotpot.outcomes(pick)[0].mean()}


def ablated(seed):
    for name in CASCADES:
        yield from scored("unchanged", name, "plain", seed, (2,))
    for method, ablation in ABLATIONS.items():
        with ablation.applied():
            for name in CASCADES:
                yield from scored(method, name, "plain", seed, (2,), **ablation.options)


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
