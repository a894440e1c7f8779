"""What a user gets from a whole study on N tasks: the proven saving, and how often it is wrong.

    uv run --group bench python benchmarks/whole_job.py --out rows.jsonl [--methods ...]

N tasks are drawn with replacement from a problem's recorded table, so the table is the truth. A
study has default settings, shared steps, and a budget of six passes of the baseline or 8,000 runs.
For the method "fairtrial", `job_driver.py` stands in for the study; "real" runs `ft.Study` itself,
more slowly. `job_peers.py` has the others. Studies that the file already has are not run again.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from job_driver import Answer, driven
from job_peers import optuna_alone, optuna_then_proof
from problems import CASCADES, MARGIN, MULTIPLE_CHOICE, Cascade, problem
from threadpoolctl import threadpool_limits

import fairtrial as ft

SIZES = (200, 400, 1000)
PASSES, MOST_RUNS = 6, 8000
FIGURES = ("passes", "proven saving", "with shares", "wrong")
GROUPS = {"cascades": CASCADES, "hotpot": ("hotpot",), "multiple choice": MULTIPLE_CHOICE}


def resampled(table, size, seed):
    """A problem with `size` tasks drawn from the table's."""
    return table.on_tasks(np.random.default_rng([seed, size]).integers(table.tasks, size=size))


def cascade_agent(sample):
    """An attempt is a chain of steps from one cap to the next, which configs share."""
    edges = (0, *(cap for cap in sample.choices["cap"] if cap), np.inf)
    names = sample.choices["first"]
    quality, cost, amount = (
        table.tolist() for table in (sample.quality, sample.cost, sample.amount)
    )

    @ft.step
    def leg(task, system, start, stop):
        used = amount[system][task]
        share = (min(used, stop) - start) / used if used else 1
        ft.charge(cost_usd=cost[system][task] * share)
        return quality[system][task] if used <= stop else None

    def attempt(task, name, cap):
        for start, stop in pairwise(edges):
            result = leg(task, names.index(name), start, stop)
            if result is not None or stop == cap:
                break
        return result

    def agent(config, task):
        result = attempt(task["index"], config.first, config.cap)
        if result is None and config.fallback is not None:
            result = attempt(task["index"], config.fallback, None)
        return result or 0.0

    return agent


def table_agent(sample):
    def agent(config, task):
        quality, cost = (float(column[task["index"]]) for column in sample.outcomes(dict(config)))
        return ft.Outcome(quality=quality, cost_usd=cost)

    return agent


def study_of(sample, seed, store, *, most_runs=MOST_RUNS):
    # The split is keyed by a task's content, so the seed is part of that.
    return ft.Study(
        cascade_agent(sample) if isinstance(sample, Cascade) else table_agent(sample),
        baseline=sample.model()(),
        tasks=[{"index": index, "sample": seed} for index in range(sample.tasks)],
        margin=MARGIN,
        budget=ft.Budget(usd=PASSES * float(sample.one_pass), runs=most_runs),
        seed=seed,
        name="job",
        store=store,
    )


def really_run(study, sample):
    summary = study.run().summary
    return Answer(summary.candidate, summary.verdict, summary.safe_share)


def figures(table, answer):
    """One study's part in each figure, by the truth about its pick."""
    if answer.candidate is None:
        return dict.fromkeys(FIGURES, 0.0)
    quality, cost = table.outcomes(answer.candidate)
    saving = float(1 - cost.sum() / table.one_pass)
    loss = (table.outcomes(table.baseline)[0] - quality).mean()
    passed = float(answer.verdict == "pass")
    wrong = float(loss * answer.safe_share > MARGIN + 1e-12)
    return dict(
        zip(FIGURES, (passed, passed * saving, answer.safe_share * saving, wrong), strict=True)
    )


METHODS = {
    "fairtrial": driven,
    "real": really_run,
    "optuna-30": partial(optuna_then_proof, share=0.3),
    "optuna-50": partial(optuna_then_proof, share=0.5),
    "optuna-alone": optuna_alone,
}
CELL = ("method", "problem", "tasks", "seed")


def measure(method, name, size, seed):
    table = problem(name)
    sample = resampled(table, size, seed)
    with tempfile.TemporaryDirectory() as store:
        return figures(table, METHODS[method](study_of(sample, seed, store), sample))


def print_table(rows, title):
    """Means over a group of problems, with standard errors over the seeds."""
    by_seed = defaultdict(list)
    for row in rows:
        by_seed[row["tasks"], row["seed"]].append(row)
    print(f"| {title} | {' | '.join(f'N={size:,}' for size in SIZES)} |")
    print(f"{'|---' * (len(SIZES) + 1)}|")
    for figure in FIGURES:
        cells = []
        for size in SIZES:
            means = [
                fmean(row[figure] for row in problems)
                for (tasks, _), problems in by_seed.items()
                if tasks == size
            ]
            cells.append(f"{fmean(means):.3f} ± {stdev(means) / len(means) ** 0.5:.3f}")
        print(f"| {figure} | {' | '.join(cells)} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["fairtrial"])
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    given = parser.parse_args()
    given.out.touch()
    rows = [json.loads(line) for line in given.out.read_text().splitlines()]
    done = {tuple(row[field] for field in CELL) for row in rows}
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    names = [name for group in given.groups for name in GROUPS[group]]
    with threadpool_limits(1):
        for seed, method, name, size in product(seeds, given.methods, names, SIZES):
            cell = (method, name, size, seed)
            if cell not in done:
                rows.append(dict(zip(CELL, cell, strict=True)) | measure(*cell))
                with given.out.open("a") as out:
                    print(json.dumps(rows[-1]), file=out)
    for group, method in product(given.groups, given.methods):
        own = [row for row in rows if row["method"] == method and row["problem"] in GROUPS[group]]
        print_table([row for row in own if row["seed"] in seeds], f"{group}, {method}")


if __name__ == "__main__":
    main()
