"""How near `plan` is to what real studies then do.

uv run python benchmarks/plan_accuracy.py [STUDIES] [SET-UP ...]

Each study searches, plans and proves, under a seed of its own. A line gives the mean of the plans'
figures beside what the proofs showed. The agent's truth is not of the form that `plan` simulates.
"""

import math
import random
import sys
import tempfile
from dataclasses import dataclass, field
from statistics import NormalDist, fmean, median, pstdev
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.search import Shortlist

SEARCH_TASKS = 60
PLAN_EVERY = 4  # seeds, since a plan varies less than a verdict


class Config(BaseModel):
    model: Literal["large", "medium", "small"] = "large"


@dataclass(frozen=True, kw_only=True)
class SetUp:
    """A study's options, and the truth about its agent.

    On a share `open_tasks` of the tasks, each config is right or wrong by a coin of its own. A coin
    is tossed anew in each run on a share `noise` of those, and otherwise once for the task, or
    with `group_size` once for the group on half of them.
    """

    units: int
    options: dict[str, Any] = field(default_factory=dict)
    open_tasks: float = 0.2
    noise: float = 0.0
    gain: float = 0.0
    saving: float = 0.6
    latency_ratio: float = 1.0
    group_size: int = 1
    slips: float = 0.0  # the share of the candidate's runs that fail besides


SET_UPS = {
    "plain": SetUp(units=100),
    "pure noise, 5 repetitions": SetUp(units=100, noise=1, options={"repetitions": 5}),
    "no noise, 3 repetitions": SetUp(units=100, options={"repetitions": 3}),
    "mostly noise, auto": SetUp(units=100, noise=0.75, options={"repetitions": "auto"}),
    "guardrail, unchanged": SetUp(
        units=120, open_tasks=0.02, options={"guardrails": {"latency_ms": 0.1}}
    ),
    "small saving": SetUp(units=100, open_tasks=0.02, saving=0.15),
    "further score": SetUp(units=100, open_tasks=0.1, options={"margins": {"faithful": 0.06}}),
    "ceiling": SetUp(
        units=120,
        gain=0.1,
        open_tasks=0.35,
        saving=0,
        options={"maximize": "quality", "ceiling": {"cost_usd": 0.015}},
    ),
    "groups": SetUp(units=80, group_size=3, options={"group_by": "group"}),
    "shortlist": SetUp(units=120, open_tasks=0.14, options={"shortlist": 2}),
    "strict": SetUp(units=100, open_tasks=0, latency_ratio=0.8, options={"thresholds": "strict"}),
    "strict, rare failures": SetUp(
        units=100, open_tasks=0, latency_ratio=0.5, slips=0.01, options={"thresholds": "strict"}
    ),
}


def lognormal(uniform, sigma):
    return math.exp(sigma * NormalDist().inv_cdf(uniform) - sigma**2 / 2)


def make_agent(set_up):
    open_tasks, noise, gain, slips = set_up.open_tasks, set_up.noise, set_up.gain, set_up.slips
    saving, latency_ratio = set_up.saving, set_up.latency_ratio

    def agent(config, task):
        arm = ("large", "medium", "small").index(config.model)
        is_open, is_noisy, size, *coins = task["draws"]
        # The small model is cheaper still, and disagrees three times as often.
        quality = 1.0
        if is_open < open_tasks:
            coin = ft.draw(f"coin {arm}") if is_noisy < noise else coins[arm]
            quality = float(coin < 0.5 + (gain / open_tasks if arm else 0))
        elif arm == 2 and is_open < 3 * open_tasks:
            quality = float(coins[2] < 0.5)
        elif is_open < 3 * open_tasks:
            quality = float(coins[0] < 0.5)
        if arm and slips and ft.draw("slip") < slips:
            quality = 0.0
        cost = 0.01 * (1 - saving) ** arm * lognormal(size, 0.5)
        latency = 100 * latency_ratio**arm * lognormal(size, 0.5)
        with ft.model_call(max_cost_usd=1) as call:
            cost *= lognormal(ft.draw(f"cost {arm}"), 0.25)
            call.report(cost_usd=cost, from_provider=True)
        return ft.Outcome(
            quality=quality,
            latency_ms=latency * lognormal(random.random(), 0.25),
            scores={"faithful": quality if is_noisy < 0.7 else float(coins[arm] < 0.97)},
        )

    return agent


def make_tasks(set_up, seed, first, groups):
    rng = np.random.default_rng([seed, first])
    tasks = []
    for group in range(first, first + groups):
        of_group = rng.random(6)
        for _ in range(set_up.group_size):
            draws = of_group if rng.random() < 0.7 else rng.random(6)
            tasks.append({"group": group, "n": rng.integers(10**9).item(), "draws": draws.tolist()})
    return tasks


def make_study(set_up, seed, store):
    random.seed(seed)  # for latency, which differs even between the baseline and its shadow
    models = ("medium", "small") if "shortlist" in set_up.options else ("medium",)
    return ft.Study(
        make_agent(set_up),
        baseline=Config(),
        tasks=make_tasks(set_up, seed, 0, SEARCH_TASKS // set_up.group_size),
        held_out=make_tasks(set_up, seed, 1000, set_up.units),
        experts=[Shortlist([Config(model=model) for model in models])],
        budget=ft.Budget(runs=2500),
        seed=seed,
        store=store,
        replay=False,
        limits=ft.Limits(max_model_calls=1) if "thresholds" in set_up.options else None,
        **set_up.options,
    )


def run_study(name, seed):
    """What was planned, if this seed makes a plan, and what was found, if there was a proof."""
    with tempfile.TemporaryDirectory() as store:
        study = make_study(SET_UPS[name], seed, store)
        study.search()
        plan = study.plan() if seed % PLAN_EVERY == 0 else None
        result = study.prove()
    # A plan's chance is that of a proof, and search may have put none forward.
    if result.finding is None:
        return None, None
    found = {
        "chance": result.verdict == "pass",
        "loss_bound": max(result.loss_bound, result.summary.goal.margin),
        "share_chance": result.safe_share > 0,
    }
    return plan and plan.power.to_json(), found


def report(name, studies):
    plans = [planned for planned, _ in studies if planned]
    proofs = [found for _, found in studies if found]
    line = f"{name:26} {len(plans):3} plans {len(proofs):3} proofs"
    for figure, average in (("chance", fmean), ("share_chance", fmean), ("loss_bound", median)):
        planned, found = (average(row[figure] or 0 for row in rows) for rows in (plans, proofs))
        line += f" | {figure} {planned:.3f} was {found:.3f}"
    print(f"{line} | one plan's sd {pstdev(row['chance'] for row in plans):.2f}", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    for set_up_name in sys.argv[2:] or SET_UPS:
        report(set_up_name, [run_study(set_up_name, seed) for seed in range(count)])
