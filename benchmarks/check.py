"""How often a check passes and fails, and on how many pairs, beside the usual "score fell" gate.

    FAIRTRIAL_DATA=FOLDER python benchmarks/check.py [--suites 1000] [--through-study]

Each suite is 50 tasks of one recorded system, both drawn at random. A run succeeds with the share
of that task's recorded runs that did, so the two arms share nothing. The margin is 5 points, and
the budget 500 pairs. Pairs include those that are run after the verdict to name changed tasks.

By default the method is played directly. `--through-study` calls `Study.check` instead, which is
about ten times slower.
"""

import argparse
import csv
import json
import os
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.core.goal import Goal
from fairtrial.core.records.check import CheckTerms
from fairtrial.proof.suite.assessment import play
from fairtrial.proof.suite.method import METHOD
from fairtrial.proof.suite.pairs import SuiteRun

TASKS, MARGIN, MOST_PAIRS = 50, 0.05, 500
FILES = {"mcq_grid": "mcq_grid.csv", "humaneval": "humaneval_agents_5runs.csv"}
RUNS = (SuiteRun(0.0), SuiteRun(1.0))


def recorded_systems(file):
    """For each system with enough tasks, its chance of success on each."""
    qualities = defaultdict(lambda: defaultdict(list))
    with file.open(newline="") as rows:
        for row in csv.DictReader(rows):
            if row["quality"]:
                qualities[row["system"]][row["task"]].append(float(row["quality"]))
    systems = [np.array([np.mean(runs) for runs in tasks.values()]) for tasks in qualities.values()]
    return [chances for chances in systems if len(chances) >= TASKS]


def spread(chances, loss):
    """Every task loses the same share of its chance."""
    return chances * (1 - loss / chances.mean())


def concentrated(chances, loss):
    """The most reliable tasks break outright, and the last of them in part."""
    candidate, left = chances.copy(), loss * len(chances)
    for task in np.argsort(-chances, kind="stable"):
        taken = min(left, chances[task])
        candidate[task] -= taken
        left -= taken
    return candidate


CHANGES = {
    "unchanged": lambda chances: chances,
    "15 points, spread": lambda chances: spread(chances, 0.15),
    "15 points, in 8 tasks": lambda chances: concentrated(chances, 0.15),
    "the margin, spread": lambda chances: spread(chances, MARGIN),
    "the margin, in 3 tasks": lambda chances: concentrated(chances, MARGIN),
}


def played(baseline, candidate, seed):
    """The verdict, the pairs used, and the tasks that are named as worse."""
    generator = np.random.default_rng([1, seed])
    terms = CheckTerms(
        method=METHOD,
        goal=Goal(minimize=None, margin=MARGIN, alpha=0.05),
        tasks=tuple(map(str, range(len(baseline)))),
        seed=seed,
        pairs_ahead=16,
    )

    def runs_of(pair):
        return tuple(
            RUNS[int(generator.random() < arm[pair.task])] for arm in (baseline, candidate)
        )

    test, follow_up = play(terms, runs_of, tested_pairs=MOST_PAIRS, follow_up_pairs=0)
    wanted = []
    while not follow_up.done and len(test.pairs) + len(follow_up.pairs) < MOST_PAIRS:
        wanted += follow_up.ask()
        follow_up.tell(*runs_of(wanted[len(follow_up.pairs)]))
    worse = [int(task.id) for task in follow_up.findings() if task.status == "worse"]
    return test.verdict, len(test.pairs) + len(follow_up.pairs), worse


def plain_bets(baseline, candidate, seed):
    """A peer: a Kelly stake of at most a half on each pair, on tasks drawn evenly. It never fails.

    The tasks are drawn with replacement, which lets it stop after any pair.
    """
    generator = np.random.default_rng([1, seed])
    tasks = generator.integers(TASKS, size=MOST_PAIRS)
    before, after = (generator.random(MOST_PAIRS) < arm[tasks] for arm in (baseline, candidate))
    gains = after.astype(float) - before + MARGIN
    earlier_squares = np.cumsum(gains**2) - gains**2
    stakes = np.minimum(MARGIN * (np.arange(MOST_PAIRS) + 6) / (earlier_squares + 1), 0.5)
    is_won = np.cumsum(np.log1p(stakes * gains)) >= np.log(20)
    if is_won.any():
        return "pass", int(is_won.argmax()) + 1, []
    return "inconclusive", MOST_PAIRS, []


class Config(BaseModel):
    changed: bool = False


def agent(config, task):
    return float(ft.draw("luck", config.changed) < task["chances"][config.changed])


def through_study(baseline, candidate, seed):
    tasks = [
        {"number": number, "chances": chances}
        for number, chances in enumerate(zip(baseline.tolist(), candidate.tolist(), strict=True))
    ]
    with tempfile.TemporaryDirectory() as store:
        study = ft.Study(agent, baseline=Config(), tasks=tasks, held_out=0, seed=seed, store=store)
        result = study.check(candidate={"changed": True}, budget=ft.Budget(runs=2 * MOST_PAIRS))
    numbers = [json.loads(task.task)["number"] for task in result.worse]
    return result.verdict, result.pairs, numbers


def measure(systems, change, suites, check=played):
    counts = Counter()
    for seed in range(suites):
        generator = np.random.default_rng([0, seed])
        baseline = np.zeros(TASKS)
        while baseline.mean() < 0.15:  # or it could not lose 15 points
            system = systems[generator.integers(len(systems))]
            baseline = generator.choice(system, TASKS, replace=False)
        candidate = change(baseline)
        verdict, pairs, worse = check(baseline, candidate, seed)
        counts[verdict] += 1
        counts["pairs"] += pairs
        counts["named"] += len(worse)
        counts["misnamed"] += any(candidate[task] >= baseline[task] for task in worse)
        before, after = ((generator.random(TASKS) < arm).sum() for arm in (baseline, candidate))
        counts["fell"] += after < before
    return {name: total / suites for name, total in counts.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=1000)
    parser.add_argument("--through-study", action="store_true")
    parser.add_argument("--only", choices=list(CHANGES))
    arguments = parser.parse_args()
    check = through_study if arguments.through_study else played
    print("| tasks | change | pass | fail | pairs | named worse | any misnamed | score fell |")
    for name, file in FILES.items():
        systems = recorded_systems(Path(os.environ["FAIRTRIAL_DATA"]) / file)
        peer = measure(systems, CHANGES["unchanged"], arguments.suites, plain_bets)
        print(f"| {name} | unchanged, plain bets | {peer['pass']:.1%} | | {peer['pairs']:.0f} |")
        for label, change in CHANGES.items():
            if arguments.only not in (None, label):
                continue
            found = defaultdict(float, measure(systems, change, arguments.suites, check))
            print(
                f"| {name} | {label} | {found['pass']:.1%} | {found['fail']:.1%} | "
                f"{found['pairs']:.0f} | {found['named']:.1f} | {found['misnamed']:.1%} | "
                f"{found['fell']:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
