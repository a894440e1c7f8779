"""How often `ft.compare` errs on simulated results, as a Markdown table.

    uv run python benchmarks/compare_errors.py [TRIALS]

In every case the baseline is always right, and the candidate loses each task with a chance of just
the margin. So every pass is wrong, and so is every slice that is called harmed.
"""

import sys

import numpy as np

import fairtrial as ft

MARGIN = 0.05
LOOKS = range(100, 301, 20)


def results(qualities, **columns):
    """Rows of both systems, task by task. Each of `columns` has a value for every task."""
    return [
        {"system": system, "task": task, "quality": quality}
        | {name: values[task] for name, values in columns.items()}
        for task, of_candidate in enumerate(qualities)
        for system, quality in (("old", 1), ("new", of_candidate))
    ]


def at_the_margin(rng, tasks):
    return (rng.random(tasks) >= MARGIN).astype(int).tolist()


def compare(rows, **options):
    return ft.compare(rows, baseline="old", margin=MARGIN, **options)


def one_look(rng):
    return compare(results(at_the_margin(rng, 100))).verdict == "pass"


def following_the_advice(rng):
    """Looks at 100 tasks under a plan, and appends as many as it is told to, up to 1,000."""
    rows = results(at_the_margin(rng, 1000))
    tasks = 100
    while True:
        found = compare(rows[: 2 * tasks], planned=200)
        if found.finding.units_needed is None or tasks == 1000:
            return found.verdict == "pass"
        tasks = min(tasks + found.finding.units_needed, 1000)


def fresh_tasks_as_advised(rng):
    """Looks at 100 tasks with no plan, and then once at the fresh ones that it is told to run."""
    first = compare(results(at_the_margin(rng, 100)))
    if first.finding.units_needed is None:
        return first.verdict == "pass"
    fresh = min(100 + first.finding.units_needed, 1000)
    return compare(results(at_the_margin(rng, fresh))).verdict == "pass"


def eleven_looks(rng, planned=200):
    rows = results(at_the_margin(rng, LOOKS[-1]))
    return any(compare(rows[: 2 * tasks], planned=planned).verdict == "pass" for tasks in LOOKS)


def eleven_looks_without_a_plan(rng):
    return eleven_looks(rng, planned=None)


def one_of_three_scores(rng):
    """Quality and two further scores are equal, so the verdict rests on the third alone."""
    rows = results([1] * 200, a=[1] * 200, b=[1] * 200, c=[1] * 200)
    for row, score in zip(rows[1::2], at_the_margin(rng, 200), strict=True):
        row["c"] = score
    return compare(rows, margins=dict.fromkeys("abc", MARGIN)).verdict == "pass"


def five_copies(rng, column="question"):
    """Sixty questions, each under five ids with one result."""
    questions = [f"What is {task // 5} times 3?" for task in range(300)]
    rows = results(np.repeat(at_the_margin(rng, 60), 5).tolist(), question=questions)
    if column is None:
        for row in rows:
            del row["question"]
    return compare(rows).verdict == "pass"


def five_copies_unseen(rng):
    return five_copies(rng, column=None)


def twenty_slices_at_five_looks(rng):
    rows = results(at_the_margin(rng, 1000), topic=[f"t{n}" for n in rng.integers(20, size=1000)])
    looks = (compare(rows[: 2 * tasks], planned=1000) for tasks in range(200, 1001, 200))
    return any(effect.status == "harmed" for look in looks for effect in look.finding.slices)


CASES = {
    "One look at 100 tasks": one_look,
    "Eleven looks from 100 to 300 tasks, with `--planned 200`": eleven_looks,
    "The same looks without `--planned`": eleven_looks_without_a_plan,
    "With `--planned 200`, appending as advised, up to 1,000 tasks": following_the_advice,
    "Without it, one more look at fresh tasks, as advised": fresh_tasks_as_advised,
    "One of three further scores at its margin, on 200 tasks": one_of_three_scores,
    "60 questions under five ids each": five_copies,
    "The same, in a file without the questions": five_copies_unseen,
    "Any of 20 slices is called harmed, at five looks up to 1,000": twenty_slices_at_five_looks,
}


def errors(case, trials):
    return sum(case(np.random.default_rng(seed)) for seed in range(trials))


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print("| case | wrong |\n|---|---|")
    for name, case in CASES.items():
        print(f"| {name} | {errors(case, trials) / trials:.1%} |", flush=True)
