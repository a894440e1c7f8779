"""Whole studies of a cheap candidate whose tries time out or are lost, at known rates.

Both arms answer every task equally well when they do answer. The trouble begins on the held-out
tasks, so that every study reaches its proof.
"""

import tempfile
from collections import Counter
from contextvars import ContextVar
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

SEARCH_TASKS = 30
# Held in an opaque object, so that it is no part of the agent's identity.
TRIES = ContextVar("tries", default=Counter())  # noqa: B039


class Choice(BaseModel):
    model: Literal["large", "small"] = "large"


def flaky_agent(*, timeouts=0.0, retries=(0.0, 0.0), lost_usd=0.0):
    """`timeouts` is the candidate's chance in each try, and `retries` each arm's, baseline first.

    `lost_usd` is what a try has cost by the time that it is lost.
    """

    def agent(config, task):
        is_candidate = config.model == "small"
        tries = TRIES.get()
        tries[config.model, task["n"]] += 1
        luck = ft.draw(f"{config.model} {tries[config.model, task['n']]}")
        is_held_out = task["n"] >= SEARCH_TASKS
        if is_held_out and luck < retries[is_candidate]:
            ft.charge(cost_usd=lost_usd)
            raise ft.Retry("429", after=0)
        ft.charge(cost_usd=0.005 if is_candidate else 0.01)
        if is_held_out and is_candidate and luck < timeouts:
            raise TimeoutError
        return 1.0

    return agent


def flaky_study(store, agent, held_out=150, **options):
    return ft.Study(
        agent,
        baseline=Choice(),
        tasks=[{"n": n} for n in range(SEARCH_TASKS)],
        held_out=[{"n": SEARCH_TASKS + n} for n in range(held_out)],
        store=store,
        **{"budget": ft.Budget(runs=5000), "retries": 9, "name": "flaky"} | options,
    )


def outcomes(studies, agent, **options):
    """How many seeded studies passed, and how many had a pass "withheld" for their retries."""
    counts = Counter()
    for seed in range(studies):
        TRIES.get().clear()
        with tempfile.TemporaryDirectory() as store:
            result = flaky_study(store, agent, seed=seed, **options).run()
        assert result.finding is not None, result.reasons
        counts[result.verdict] += 1
        counts["withheld"] += result.finding.verdict == "pass" and result.verdict != "pass"
    return counts
