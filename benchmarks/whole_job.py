"""What a user gets from a whole study on N tasks: the proven saving, and how often it is wrong.

    uv run --group bench python benchmarks/whole_job.py [--seeds 30] [--real] [--out rows.jsonl]

N tasks are drawn with replacement from a problem's recorded table, so the table is the truth. A
study has default settings, shared steps, and a budget of six passes of the baseline or 8,000 runs.
By default `job_driver.py` stands in for the study. `--real` runs `ft.Study` itself, more slowly.
"""

import argparse
import copy
import json
import tempfile
from collections import defaultdict
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from job_driver import Answer, driven
from problems import CASCADES, MARGIN, problem
from threadpoolctl import threadpool_limits

import fairtrial as ft

SIZES = (200, 400, 1000)
PASSES, MOST_RUNS = 6, 8000
FIGURES = ("passes", "proven saving", "with shares", "wrong")


def resampled(table, size, seed):
    """A problem with `size` tasks drawn from the table's."""
    rows = np.random.default_rng([seed, size]).integers(table.tasks, size=size)
    sample = copy.copy(table)
    sample.tasks = size
    for column in ("quality", "cost", "amount"):
        setattr(sample, column, getattr(table, column)[:, rows])
    return sample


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


def study_of(sample, seed, store, *, most_runs=MOST_RUNS):
    # The split is keyed by a task's content, so the seed is part of that.
    return ft.Study(
        cascade_agent(sample),
        baseline=sample.model()(),
        tasks=[{"index": index, "sample": seed} for index in range(sample.tasks)],
        margin=MARGIN,
        budget=ft.Budget(usd=PASSES * float(sample.one_pass), runs=most_runs),
        seed=seed,
        name="job",
        store=store,
    )


def really_run(study):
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


def studies(seeds, *, real):
    for seed, size, name in product(seeds, SIZES, CASCADES):
        table = problem(name)
        sample = resampled(table, size, seed)
        with tempfile.TemporaryDirectory() as store:
            study = study_of(sample, seed, store)
            answer = really_run(study) if real else driven(study, sample)
        yield {"problem": name, "tasks": size, "seed": seed, **figures(table, answer)}


def print_table(rows):
    """Means over the cascades, with standard errors over the seeds."""
    by_seed = defaultdict(list)
    for row in rows:
        by_seed[row["tasks"], row["seed"]].append(row)
    print(f"| | {' | '.join(f'N={size:,}' for size in SIZES)} |\n{'|---' * (len(SIZES) + 1)}|")
    for figure in FIGURES:
        cells = []
        for size in SIZES:
            means = [
                fmean(row[figure] for row in cascades)
                for (tasks, _), cascades in by_seed.items()
                if tasks == size
            ]
            cells.append(f"{fmean(means):.3f} ± {stdev(means) / len(means) ** 0.5:.3f}")
        print(f"| {figure} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--out", type=Path, help="A file to append each study's figures to.")
    given = parser.parse_args()
    rows = []
    with threadpool_limits(1):
        for row in studies(
            range(given.first_seed, given.first_seed + given.seeds), real=given.real
        ):
            rows.append(row)
            if given.out:
                with given.out.open("a") as out:
                    out.write(f"{json.dumps(row)}\n")
    print_table(rows)


if __name__ == "__main__":
    main()
