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

from problems import CASCADES, problem
from replay import BETTER, replay
from threadpoolctl import threadpool_limits

import fairtrial as ft
from fairtrial.search import ForestExpert, default_experts

BUDGETS = (1, 2, 3, 5, 8, 15)


class Ablation(NamedTuple):
    """A change to search: new values for names in the policy worth/1, or options of `replay`."""

    patches: dict = {}  # noqa: RUF012
    options: dict = {}  # noqa: RUF012
    form: str = "plain"  # of the problems on which it is measured

    @contextmanager
    def applied(self):
        with ExitStack() as stack:
            for name, value in self.patches.items():
                stack.enter_context(patch(f"fairtrial.search.policies.worth.{name}", value))
            yield


ABLATIONS = {
    "no similarity of behaviour": Ablation(
        {
            "posterior._QUALITY_BEHAVIOUR_WEIGHT": 0,
            "posterior._COST_BEHAVIOUR_WEIGHT": 0,
            "acquisition._MIN_NOVELTY": 99,
            "acquisition._DUPLICATE_WEIGHT": 1,
        }
    ),
    "no kernel on fields": Ablation(
        {"kernel._MIN_CORRELATION": 1e-12, "kernel._LENGTH_SCALE": 1e-6}
    ),
    "no second chances": Ablation({"acquisition._MODEL_ERROR_CHANCE": 0}),
    "no shares by rung": Ablation({"acquisition._VALUE_EXPONENT": 9}),
    "no correction for the winner's curse": Ablation(
        {
            "value._MAX_CHANGE": 9,
            "value._PICK_CAUTION": 0,
            "value._LEADER_CAUTION": 0,
            "policy._FEW_TASKS_PENALTY": 0,
        }
    ),
    "baseline on every task": Ablation({"policy._BASELINE_SHARE": 1}),
    "no experts' records": Ablation({"snapshot._SOURCE_WEIGHT": 0}),
    "no protected share": Ablation({"policy._PROTECTED_SHARE": 0}),
    "with the forest expert": Ablation(options={"experts": [*default_experts(), ForestExpert()]}),
    "with the Optuna expert": Ablation(
        options={"experts": [*default_experts(), ft.OptunaExpert()]}
    ),
    "look-ahead 256": Ablation(options={"lookahead": 256}),
    "no learning of reuse": Ablation(
        {"reuse.ReuseModel.learn": lambda *_, **__: None}, form="shared"
    ),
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
    for method, ablation in ABLATIONS.items():
        with ablation.applied():
            for name in CASCADES:
                yield from scored(method, name, ablation.form, seed, (2,), **ablation.options)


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
