"""How much of many workers' time is useful, when runs vary in length as a real agent's do.

    uv run python benchmarks/workers.py [--seeds 3] [--workers 8 32 64 200] [--speculation 0.2]

Each study has 800 tasks, a budget of 2,500 runs and default settings. A run sleeps for a log-normal
time, with a sigma of 1 and a median of 0.3 s. Only the runs that one worker would have made count
as useful. That worker's study, which does not sleep, also gives the decisions that all must share.

The agents are two recorded cascades, and a smooth space of two real numbers, in which search's next
configs are hardest to predict. `--rate-limit` measures a provider that takes 8 runs at once.
"""

import argparse
import math
import random
import tempfile
import threading
import time
from collections import Counter
from contextvars import ContextVar
from functools import cache
from statistics import NormalDist

from problems import problem
from pydantic import BaseModel, Field
from whole_job import resampled

import fairtrial as ft

TASKS, RUNS, MEDIAN_SECONDS = 800, 2500, 0.3
AGENTS = ("swe-sonnet", "openhands", "smooth")
STAGES = ("search", "proof")


class World:
    """What a run meets. It is opaque, so that it is no part of the agent's identity."""

    def __init__(self):
        self.sleeps = False
        self.seconds = 0.0  # that the runs so far took, or would have

    def take_time(self, seed, config, task):
        share = random.Random(f"{seed} {config} {task}").random()
        seconds = MEDIAN_SECONDS * math.exp(NormalDist().inv_cdf(share))
        if self.sleeps:
            time.sleep(seconds)
        else:
            self.seconds += seconds


WORLD = ContextVar("world", default=World())  # noqa: B039


class Smooth(BaseModel):
    x: float = Field(1.0, ge=0, le=1)
    y: float = Field(1.0, ge=0, le=1)


def smooth_outcome(config, task):
    """Most of a run's luck is its task's, and a tenth of it the config's own."""
    difficulty, length = (random.Random(f"{name} {task}").random() for name in "ab")
    own = random.Random(f"{config} {task}")
    if own.random() < 0.1:
        difficulty = own.random()
    accuracy = 0.8 - 0.3 * (1 - config.x) ** 3 - 0.1 * (1 - config.y) ** 2
    return float(difficulty < accuracy), (0.2 + config.x + config.y) * (0.5 + length)


def study_of(name, seed, store, **options):
    baseline, outcome = Smooth(), smooth_outcome
    if name != "smooth":
        sample = resampled(problem(name), TASKS, seed)
        baseline = sample.model()()
        columns = cache(lambda *values: sample.outcomes(dict(values)))

        def outcome(config, task):
            return [float(column[task]) for column in columns(*config)]

    def agent(config, task):
        WORLD.get().take_time(seed, config, task)
        quality, cost = outcome(config, task)
        return ft.Outcome(quality=quality, cost_usd=cost)

    budget = ft.Budget(runs=RUNS)
    options |= {"seed": seed, "store": store, "replay": False}
    return ft.Study(agent, baseline=baseline, tasks=range(TASKS), budget=budget, **options)


def measured(name, seed, workers, speculation):
    """A study's decisions, and for each stage its runs and its seconds."""
    world = WORLD.get()
    world.sleeps = workers > 1
    figures, spent = Counter(), 0
    with tempfile.TemporaryDirectory() as store:
        study = study_of(name, seed, store, workers=workers, speculation=speculation)
        for stage, command in zip(STAGES, (study.search, study.prove), strict=True):
            world.seconds, began = 0.0, time.perf_counter()
            summary = command().summary
            elapsed = time.perf_counter() - began
            figures[stage, "seconds"] = elapsed * workers if world.sleeps else world.seconds
            figures[stage, "runs"] = summary.spent.runs - spent
            spent = summary.spent.runs
    return (summary.decisions, summary.candidate, summary.verdict, summary.safe_share), figures


def describe(useful, real):
    parts = []
    for label, stages in (("search", STAGES[:1]), ("proof", STAGES[1:]), ("both", STAGES)):
        seconds, runs, useful_seconds, useful_runs = (
            sum(figures[stage, figure] for stage in stages)
            for figures in (real, useful)
            for figure in ("seconds", "runs")
        )
        if useful_runs:
            more = runs / useful_runs - 1
            parts.append(f"{label} {useful_seconds / seconds:.0%} useful, {more:+.0%} runs")
    return "; ".join(parts)


def busy(seeds, counts, speculation):
    studies = [(name, seed) for seed in range(seeds) for name in AGENTS]
    alone = {study: measured(*study, 1, speculation) for study in studies}
    for workers in counts:
        useful, real = Counter(), Counter()
        for study in studies:
            decisions, figures = measured(*study, workers, speculation)
            assert decisions == alone[study][0], f"{study} decides otherwise on {workers} workers"
            print(f"  {study}: {describe(alone[study][1], figures)}", flush=True)
            useful.update(alone[study][1])
            real.update(figures)
        print(f"{workers} workers: {describe(useful, real)}", flush=True)


def rate_limited(capacity=8, workers=32):
    """A named candidate's proof, on a provider that turns away the runs beyond its capacity."""
    slots, counts = threading.Semaphore(capacity), Counter()

    class Provider(World):
        def take_time(self, *run):
            if not slots.acquire(blocking=False):
                counts["turned away"] += 1
                raise ft.Retry("Too many requests.", after=1)
            began = time.perf_counter()
            super().take_time(*run)
            counts["seconds"] += time.perf_counter() - began
            slots.release()

    world = WORLD.get()
    world.__class__, world.sleeps = Provider, True
    with tempfile.TemporaryDirectory() as store:
        study = study_of("smooth", 0, store, workers=workers)
        began = time.perf_counter()
        result = study.prove(Smooth(x=0.6, y=0.6))
        used = counts["seconds"] / capacity / (time.perf_counter() - began)
        missing = sum(study.to_frame().status == "missing")
    print(f"{result.spent.runs} runs, {counts['turned away']} tries turned away, {missing} missing")
    print(f"{used:.0%} of the provider's capacity used")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 32, 64, 200])
    parser.add_argument("--speculation", type=float, default=0.2)
    parser.add_argument("--rate-limit", action="store_true")
    arguments = parser.parse_args()
    if arguments.rate_limit:
        rate_limited()
    else:
        busy(arguments.seeds, arguments.workers, arguments.speculation)
