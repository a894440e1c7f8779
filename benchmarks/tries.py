"""Prints how often whole studies pass a candidate whose tries time out or are retried.

uv run python benchmarks/tries.py [STUDIES]
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from flaky_studies import flaky_agent, outcomes

SCENARIOS = {
    "The candidate times out on 5% of its tries": (flaky_agent(timeouts=0.05), False),
    "It alone loses 8% of its tries": (flaky_agent(retries=(0, 0.08)), False),
    "It alone loses 5%": (flaky_agent(retries=(0, 0.05)), False),
    "Its lost tries make it as dear as the baseline, with `production_retries`": (
        flaky_agent(retries=(0, 0.2), lost_usd=0.02),
        True,
    ),
    "Both arms lose 2%": (flaky_agent(retries=(0.02, 0.02)), False),
    "Both arms lose 20%": (flaky_agent(retries=(0.2, 0.2)), False),
}


def main(studies: int = 50) -> None:
    print("| 150 held-out tasks | pass | withheld for retries |\n|---|---|---|")
    for name, (agent, production_retries) in SCENARIOS.items():
        counts = outcomes(studies, agent, production_retries=production_retries)
        passed, withheld = counts["pass"] / studies, counts["withheld"] / studies
        print(f"| {name} | {passed:.0%} | {withheld:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
