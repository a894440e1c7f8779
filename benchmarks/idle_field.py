"""What a search spends on a space that has a field with no effect.

    uv run python benchmarks/idle_field.py [--seeds 10]

One integer decides cost and quality, and the baseline's is a little above the best. A float does
nothing, so the experts never run out of configs. The budget is far more than the search needs.
"""

import argparse
import tempfile
from statistics import fmean

from pydantic import BaseModel, Field

import fairtrial as ft

BEST_TOP_K = 5


class Config(BaseModel):
    top_k: int = Field(7, ge=1, le=12)
    idle: float = Field(0.5, ge=0, le=1)


def steady_agent(config, task):
    accuracy = 0.8 - 0.12 * max(BEST_TOP_K - config.top_k, 0)
    cost = 0.001 * config.top_k * (0.5 + ft.draw("length"))
    return ft.Outcome(quality=float(ft.draw("difficulty") < accuracy), cost_usd=cost)


def noisy_agent(config, task):
    """Each config draws anew, so no two are exactly alike, as with a sampled model."""
    outcome = steady_agent(config, task)
    quality = outcome.quality
    if ft.draw("slip", config.top_k, config.idle) < 0.05:
        quality = 1 - quality
    cost = outcome.cost_usd * (0.85 + 0.3 * ft.draw("jitter", config.top_k, config.idle))
    return ft.Outcome(quality=quality, cost_usd=cost)


def searched(agent, seed):
    with tempfile.TemporaryDirectory() as store:
        tasks = [{"task": task, "seed": seed} for task in range(300)]
        study = ft.Study(agent, baseline=Config(), tasks=tasks, seed=seed, store=store)
        return study.search(budget=ft.Budget(usd=100))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    print("| agent | spend | runs | configs | picks the best |\n|---|---|---|---|---|")
    for agent in (steady_agent, noisy_agent):
        searches = [searched(agent, seed) for seed in seeds]
        dollars = fmean(found.spent.usd for found in searches)
        runs = fmean(found.spent.runs for found in searches)
        configs = fmean(found.summary.tried for found in searches)
        right = sum(bool(found.best) and found.best.top_k == BEST_TOP_K for found in searches)
        print(f"| {agent.__name__} | ${dollars:.2f} | {runs:,.0f} | {configs:,.0f} | {right} |")


if __name__ == "__main__":
    main()
