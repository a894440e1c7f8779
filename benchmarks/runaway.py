"""Real spend when a config runs away, and what holding new configs back costs in parallelism.

uv run python benchmarks/runaway.py

The agents sleep in place of working, and keep their own ledger of what they pay.
"""

import tempfile
import time
from contextlib import suppress
from typing import Literal
from unittest import mock

from pydantic import BaseModel, Field

import fairtrial as ft
from fairtrial.engine.new_configs import NewConfigs

BUDGET = 10
SEEDS = range(5)


class Config(BaseModel):
    model: Literal["usual", "other"] = "usual"
    top_k: int = Field(8, ge=1, le=40)


def searched(agent, workers, budget, seed):
    with tempfile.TemporaryDirectory() as store:
        options = {"workers": workers, "seed": seed, "store": store, "name": "runaway"}
        study = ft.Study(agent, baseline=Config(), tasks=range(400), **options)
        with suppress(ft.StudyError):
            study.search(budget=budget)


def paid_with(charges, workers, seed):
    """The dollars paid in a search whose other model makes these charges in each run."""
    paid = []

    def agent(config, task):
        for usd in charges if config.model == "other" else [0.002]:
            time.sleep(0.02 if len(charges) == 1 else 0.0005)
            paid.append(usd)
            ft.charge(cost_usd=usd)
        return float(ft.draw("difficulty") < (0.9 if config.model == "other" else 0.6))

    searched(agent, workers, ft.Budget(usd=BUDGET), seed)
    return sum(paid)


def busy_workers(workers):
    """The mean number of runs under way in a long search in which no config is dear."""
    runs = []

    def agent(config, task):
        time.sleep(0.2 * (0.5 + ft.draw("length")))
        runs.append(task)
        ft.charge(cost_usd=0.001 * (1 + config.top_k / 8))
        return float(ft.draw("difficulty") < 0.8 - 0.05 * max(6 - config.top_k, 0))

    began = time.perf_counter()
    searched(agent, workers, ft.Budget(usd=3), seed=0)
    return 0.2 * len(runs) / (time.perf_counter() - began)


if __name__ == "__main__":
    print(f"| the other model's run | workers | most paid of ${BUDGET} |\n|---|---|---|")
    for name, charges, workers in (
        ("loops on charges of $0.01", [0.01] * 3000, 1),
        ("loops on charges of $0.01", [0.01] * 3000, 64),
        ("costs $0.45", [0.45], 64),
        ("costs $2", [2.0], 64),
    ):
        most = max(paid_with(charges, workers, seed) for seed in SEEDS)
        print(f"| {name} | {workers} | ${most:.2f} |", flush=True)

    print("\n| workers | busy | busy if nothing were held back | ratio |\n|---|---|---|---|")
    for workers in (8, 64):
        held = busy_workers(workers)
        with mock.patch.object(NewConfigs, "_has_room", return_value=True):  # noqa: SIM117
            with mock.patch.object(NewConfigs, "may_start", return_value=True):
                free = busy_workers(workers)
        print(f"| {workers} | {held:.1f} | {free:.1f} | {held / free:.2f} |", flush=True)
