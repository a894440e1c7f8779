"""How busy the workers stay while a costly expert thinks.

    uv run python benchmarks/slow_expert.py [--seeds 2] [--thinking 0 2 5 15]

Each search has 8 workers, a budget of 1,200 runs, the default experts and a scripted costly one,
which sleeps and then moves its parent a little. Runs are those of `workers.py`, in its smooth
space, with a median of 0.3 s. The busy share is the seconds of the runs that one worker would have
made, over the workers' seconds. That worker does not sleep, and gives the decisions to share.
"""

import argparse
import tempfile
import time

from workers import WORLD, Smooth, smooth_outcome

import fairtrial as ft
from fairtrial.search import Idea, default_experts

WORKERS, RUNS = 8, 1200


class Thinker:
    name = "thinker"
    costly = True

    def __init__(self, seconds):
        self.seconds = seconds
        self.answers = 0

    def suggest(self, brief):
        time.sleep(self.seconds)
        ft.charge(cost_usd=0.1)
        self.answers += 1
        parent = brief.parent
        x, y = (value * brief.rng.uniform(0.7, 1) for _, value in parent.config)
        return [Idea(Smooth(x=x, y=y), parent=parent.id)]


def searched(seed, workers, thinking):
    """A search's decisions, its wall time, and how often the expert answered."""

    def agent(config, task):
        WORLD.get().take_time(seed, config, task)
        quality, cost = smooth_outcome(config, task)
        return ft.Outcome(quality=quality, cost_usd=cost)

    thinker = Thinker(thinking)
    with tempfile.TemporaryDirectory() as store:
        study = ft.Study(
            agent,
            baseline=Smooth(),
            tasks=range(800),
            experts=[*default_experts(), thinker],
            workers=workers,
            seed=seed,
            store=store,
            replay=False,
        )
        began = time.perf_counter()
        found = study.search(budget=ft.Budget(runs=RUNS))
        return found.summary.decisions, time.perf_counter() - began, thinker.answers


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--thinking", type=float, nargs="+", default=[0, 2, 5, 15])
    options = parser.parse_args()
    world = WORLD.get()
    alone = [searched(seed, 1, 0)[0] for seed in range(options.seeds)]
    world.sleeps = True
    for thinking in options.thinking:
        decisions, seconds, answers = zip(
            *(searched(seed, WORKERS, thinking) for seed in range(options.seeds)), strict=True
        )
        assert list(decisions) == alone, "timing has changed a decision"
        busy = world.seconds / (WORKERS * sum(seconds))
        print(f"{thinking:g} s an answer: {busy:.0%} busy, {sum(answers)} answers", flush=True)


if __name__ == "__main__":
    main()
