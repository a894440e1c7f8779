"""Prints how often whole studies pass a candidate whose tries time out or are retried.

uv run python benchmarks/tries.py [STUDIES]
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from flaky_studies import flaky_agent, outcomes

SCENARIOS = {
    "The candidate times out on 5% of its tries": {"timeouts": 0.05},
    "The candidate alone loses 5% of its tries": {"retries": (0, 0.05)},
    "The candidate alone loses 8%": {"retries": (0, 0.08)},
    "Both arms lose 2%": {"retries": (0.02, 0.02)},
    "Both arms lose 20%": {"retries": (0.2, 0.2)},
}


def main(studies: int = 100) -> None:
    print("| 150 held-out tasks | pass | withheld for retries |\n|---|---|---|")
    for name, trouble in SCENARIOS.items():
        counts = outcomes(studies, flaky_agent(**trouble))
        passed, withheld = counts["pass"] / studies, counts["withheld"] / studies
        print(f"| {name} | {passed:.0%} | {withheld:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
