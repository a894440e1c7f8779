"""Passes by the bets, the percentile bootstrap and the t-test, and the time of an assessment.

uv run python benchmarks/other_tests.py [TRIALS]
"""

import sys
import time
from itertools import permutations
from pathlib import Path

import guarantees
import numpy as np
from guarantees import ALPHA, MARGIN, Runs, play, t_test, table
from problems import recorded

RESAMPLES = 400


def bootstrap(runs, rng):
    """Whether both one-sided bootstrap bounds pass, with missing runs dropped."""
    tasks = len(runs.old)
    weights = rng.multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES)
    known, passed = ~np.isnan(runs.old + runs.new), True
    for values in (runs.new - runs.old + MARGIN, runs.old_cost - runs.new_cost):
        means = weights @ np.where(known, values, 0) / np.maximum(weights @ known, 1)
        passed &= np.quantile(means, ALPHA, axis=0) > 0
    return passed


def resampled(file, low, high):
    """Tasks drawn from real pairs that save a fifth or more, at this change in quality."""
    systems, quality, cost = recorded(file, "quality", "cost_usd")
    cost = cost / cost.max()
    pairs = [
        (old, new)
        for old, new in permutations(range(len(systems)), 2)
        if low < round((quality[new] - quality[old]).mean(), 9) <= high
        and cost[new].mean() < 0.8 * cost[old].mean()
    ]

    def case(rng, shape):
        for old, new in pairs:
            tasks = rng.integers(quality.shape[1], size=(shape[0], -(-shape[1] // len(pairs))))
            columns = (each[system][tasks] for each in (quality, cost) for system in (old, new))
            yield Runs(*columns, 2 * cost[old].max(), 2 * cost[new].max())

    return len(pairs), case


def main(trials=4000):
    def rates(case, rng, shape):
        made = case(rng, shape)
        passes = [
            [play(runs)[0] == "pass", bootstrap(runs, rng), t_test(runs)]
            for runs in ([made] if isinstance(made, Runs) else made)
        ]
        return " / ".join(f"{100 * rate:.1f}" for rate in np.hstack(passes).mean(axis=1))

    wrong = {
        "At the margin, by rare total losses": guarantees.rare_losses,
        "At the margin, most losses missing": guarantees.losses_go_missing,
        "Equal cost, by rare spikes": guarantees.cost_spikes,
    }
    right = {
        "Equal, disagreeing on 10%": guarantees.equal,
        "30% cheaper, skewed costs": guarantees.skewed_saving,
    }
    for name, file in (
        ("SWE-bench", "swebench_verified_bash_only"),
        ("HotpotQA", "agentopt_hotpotqa"),
    ):
        count, case = resampled(file, -MARGIN - 0.01, -MARGIN)
        wrong[f"{name}, {count} pairs 5 to 6 points worse"] = case
        count, case = resampled(file, -0.01, 0.02)
        right[f"{name}, {count} pairs from -1 to +2 points"] = case
    table("Wrong passes, %", wrong, rates, trials)
    table("Right passes, %", right, rates, trials)

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from own_runner import NOW, Case

    from fairtrial.evidence import assess

    made = Case(strict=True, tasks=10_000)
    evidence, began = made.evidence(), time.perf_counter()
    verdict = assess(made.proposal, evidence, now=NOW).verdict
    print(f"10,000 tasks under strict: {verdict} in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
