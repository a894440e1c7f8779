"""How often a whole study passes, when its 100 configs are cheaper but just beyond the margin.

uv run python benchmarks/whole_studies.py [STUDIES]
"""

import sys
import tempfile
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

CHEAP, MIDDLING, BASELINE = 7, 37, 101  # the second cheapest config, and the 64th


class Config(BaseModel):
    n: Literal[*range(102)] = BASELINE


def passes(seed, *, good=None):
    """By the bets alone, so that no other check can make a pass rare. The good one must win."""

    def agent(config, task):
        ft.charge(cost_usd=1.0 if config.n == BASELINE else 0.2 + config.n * 29 % 101 / 200)
        right = ft.draw("difficulty") < 0.8
        if ft.draw(f"slip {config.n}") < 0.1 and config.n != BASELINE:
            # Tried afresh on a tenth of the tasks: 80% - 0.1 * (80% - 29.9%) is 74.99%.
            right = ft.draw(f"again {config.n}") < (0.8 if config.n == good else 0.299)
        return float(right)

    with tempfile.TemporaryDirectory() as store:
        study = ft.Study(
            agent,
            baseline=Config(),
            tasks=range(1000 if good else 600),
            budget=ft.Budget(runs=16_000 if good else 2000),
            shortlist=3,
            seed=seed,
            store=store,
        )
        result = study.run()
    passed = result.finding is not None and result.finding.verdict == "pass"
    return passed and (not good or result.candidate.n == good)


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 60
    for good, count in ((CHEAP, most // 5), (MIDDLING, most // 5), (None, most)):
        passed = sum(passes(seed, good=good) for seed in range(count))
        print(f"With the good config {good}: {passed} of {count} pass", flush=True)
