"""The time of a warm hit, beside joblib.Memory and diskcache.

uv run --group bench python benchmarks/steps.py
"""

import statistics
import tempfile
import time
from typing import Literal

import diskcache
import joblib
from pydantic import BaseModel

import fairtrial as ft

CALLS, ROUNDS = 500, 15
PASSAGES = [f"passage {n} " * 8 for n in range(5)]
TIMES = {}


def answer(model, question, passages):
    ft.charge(cost_usd=0.002, model_calls=1)
    return {"model": model, "text": question * 4, "sources": len(passages)}


def measure(name, function):
    began = time.perf_counter()
    for n in range(CALLS):
        function("large", f"question {n}", PASSAGES)
    TIMES.setdefault(name, []).append((time.perf_counter() - began) / CALLS * 1e6)


class Config(BaseModel):
    round: Literal[tuple(range(ROUNDS + 1))] = 0


STEPS = {f"ft.step, {s.name}": ft.step(seed=s)(answer) for s in list(ft.SeedSource)[:2]}


def agent(config, task):
    """Each config repeats the first one's calls, so all but the first round are hits."""
    for name, step in STEPS.items():
        measure(name, step)
    return 1.0


with tempfile.TemporaryDirectory() as folder:
    study = ft.Study(agent, baseline=Config(), tasks=[0], held_out=0, store=folder)
    reuse = study.search(budget=ft.Budget(runs=100)).summary.reuse
    assert (reuse.steps_run, reuse.steps) == (2 * CALLS, 2 * CALLS * ROUNDS)
    peers = {
        "joblib.Memory": joblib.Memory(f"{folder}/joblib", verbose=0).cache(answer),
        "diskcache": diskcache.Cache(f"{folder}/diskcache").memoize()(answer),
    }
    for _ in range(ROUNDS + 1):
        for name, function in peers.items():
            measure(name, function)

medians = {name: statistics.median(times[1:]) for name, times in TIMES.items()}
print("| cache | microseconds a hit | against diskcache |\n|---|---|---|")
for name, median in medians.items():
    print(f"| {name} | {median:.0f} | {median / medians['diskcache']:.2f} |")
