"""False passes of whole studies in which every question is written under five ids.

The candidate is cheaper, and loses exactly the margin: it fails one question in twenty, and every
copy of it. Its losses on the search tasks are patched, so that search always picks it.

    uv run python benchmarks/near_copies.py [STUDIES]
"""

import random
import sys
import tempfile
from collections import Counter
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

MARGIN = 0.05
COPIES = 5
QUESTIONS = 100  # held out
SEARCH_QUESTIONS = 20


class Config(BaseModel):
    model: Literal["large", "small"] = "large"


def agent(config, task):
    is_small = config.model == "small"
    is_hard = not task["q"].startswith("Search") and random.Random(task["q"]).random() < MARGIN
    quality = 0.0 if is_small and is_hard else 1.0
    return ft.Outcome(quality=quality, cost_usd=0.004 if is_small else 0.01)


def verdict(seed: int) -> str:
    """The verdict of one study with questions of its own."""
    search = [{"id": -n, "q": f"Search {n} of set {seed}?"} for n in range(SEARCH_QUESTIONS)]
    held_out = [
        {"id": n + 1, "q": f"What does clause {n // COPIES} of contract {seed} allow?"}
        for n in range(QUESTIONS * COPIES)
    ]
    with tempfile.TemporaryDirectory() as store:
        study = ft.Study(
            agent,
            baseline=Config(),
            tasks=search,
            held_out=held_out,
            margin=MARGIN,
            budget=ft.Budget(runs=5000),
            store=store,
            seed=seed,
        )
        return study.run().verdict


if __name__ == "__main__":
    studies = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    verdicts = Counter(map(verdict, range(studies)))
    print(f"{verdicts['pass'] / studies:.1%} of {studies} studies pass:", dict(verdicts))
