"""Tables from the rows of search.py and search_peers.py.

uv run --group bench python benchmarks/search_tables.py scores.jsonl
"""

import argparse
from pathlib import Path

import pandas as pd
from peers import PEERS
from problems import CASCADES, MULTIPLE_CHOICE

METHODS = ["fairtrial", *PEERS]


def by_seed(rows):
    """Each seed's mean over the cascades, where it has all three."""
    scores = rows[rows.problem.isin(CASCADES)].groupby(["method", "form", "budget", "seed"]).score
    return scores.mean()[scores.count() == len(CASCADES)]


def cell(scores, digits=2):
    if scores.empty:
        return ""
    return f"{scores.mean():.{digits}f} ± {scores.sem():.{digits}f}"


def at(scores, method, form, budget):
    return scores[scores.index.droplevel("seed") == (method, form, budget)].droplevel([0, 1, 2])


def table(header, lines):
    for line in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(line)} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    given = parser.parse_args()
    rows = pd.concat(pd.read_json(file, lines=True) for file in given.files)
    scores, hotpot = by_seed(rows), rows[rows.problem == "hotpot"]
    cells = [(form, budget) for form in ("plain", "shared") for budget in (2, 5, 15)]
    table(
        ["method", *(f"{form} B={budget}" for form, budget in cells), "hotpot B=2"],
        [
            [
                method,
                *(cell(at(scores, method, *each)) for each in cells),
                cell(hotpot[(hotpot.method == method) & (hotpot.budget == 2)].score),
            ]
            for method in METHODS
        ],
    )
    changed = {(m, form) for m, form, _, _ in scores.index if m not in METHODS}
    table(
        ["change", "form", "score at B=2", "against the default"],
        [
            [m, form, cell(own), cell((own - at(scores, "unchanged", form, 2)).dropna())]
            for m, form in sorted(changed)
            for own in [at(scores, m, form, 2)]
        ],
    )
    print("quality on hotpot, %:", cell(100 * hotpot[hotpot.form == "quality"].score, 1))
    for name in MULTIPLE_CHOICE:
        for method, own in rows[(rows.problem == name) & (rows.budget == 2)].groupby("method"):
            print(f"{name} at B=2, {method}:", cell(own.score))
    paced = rows[(rows.method == "fairtrial") & rows.runs.notna()]
    for label, part in paced.groupby(pd.cut(paced.runs, [0, 10_000, 30_000, 59_999, 60_000])):
        print(
            f"searches of {label} runs: {1000 * part.seconds.sum() / part.runs.sum():.3f} ms a run"
        )


if __name__ == "__main__":
    main()
