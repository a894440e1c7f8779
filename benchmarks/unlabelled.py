"""The power and the false passes of labels/1, on recorded runs whose quality stands in for labels.

    python benchmarks/unlabelled.py [PROOFS]

Each proof takes a random pair of systems, and draws inputs with replacement from their recorded
tasks. It ends at the 100th differing pair. For false passes the draws are weighted so that the
candidate loses exactly the margin, and the proof may go on to 200 labels.
"""

import csv
import os
import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import QUALITY, claims_of
from fairtrial.proof.methods import LABELS_METHOD, method_named
from fairtrial.proof.table import ArmRuns, PairedTable

DATA = Path(os.environ.get("FAIRTRIAL_DATA", Path(__file__).resolve().parents[2] / "shared/data"))
OUTPUT_COLUMNS = {"mcq_grid": "answer", "nq301": "output_hash"}
MARGIN, LABELS, PLANNED = 0.05, 100, 1000  # as a study has them by default
MOST_DIFFERING = 0.3
TERMS = Terms(goal=Goal(minimize=None, margin=MARGIN, alpha=0.05), planned=PLANNED, labels=LABELS)


def passes(baseline, candidate, tied, labelled):
    """Whether the method passes, given each arm's quality on the pairs that are `labelled`."""
    rows = np.arange(len(tied))

    def arm(quality):
        known = np.where(tied, 0.0, np.where(labelled, quality, np.nan))
        never = np.zeros(len(rows), dtype=bool)
        return ArmRuns(
            pair=rows, scores={QUALITY: known}, metrics={}, late=never, unlabelled=~never
        )

    table = PairedTable(
        baseline=arm(baseline),
        candidate=arm(candidate),
        task_of_pair=rows,
        unit_of_task=rows,
        exact_sums=False,
        tied=tied,
    )
    test = method_named(LABELS_METHOD).start(TERMS, claims_of(TERMS))
    test.add(table)
    return test.verdict == "pass"


def system_pairs(file, output_column):
    """For each two systems, both qualities and whether the outputs tie, on every shared task."""
    runs = defaultdict(dict)
    with file.open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream):
            if row["repetition"] == "0" and row["quality"]:
                runs[row["system"]][row["task"]] = float(row["quality"]), row[output_column]
    for first, second in permutations(runs.values(), 2):
        shared = [(first[task], second[task]) for task in first if task in second]
        baseline, candidate = np.array([(a[0], b[0]) for a, b in shared]).T
        yield baseline, candidate, np.array([a[1] == b[1] for a, b in shared])


def weights_at_margin(gains):
    def weights(tilt):
        return np.exp(tilt * gains) / np.exp(tilt * gains).sum()

    return weights(brentq(lambda tilt: weights(tilt) @ gains + MARGIN, -20, 20))


def pass_rate(pairs, proofs, rng, *, at_margin=False, labels=LABELS, skips_hard=False):
    """With `skips_hard`, the labeller skips half of the pairs that the candidate got wrong."""
    passed = 0
    for _ in range(proofs):
        baseline, candidate, tied = pairs[rng.integers(len(pairs))]
        weights = weights_at_margin(candidate - baseline) if at_margin else None
        drawn = rng.choice(len(tied), PLANNED, p=weights)
        drawn = drawn[: np.searchsorted(np.cumsum(~tied[drawn]), labels) + 1]
        baseline, candidate, tied = baseline[drawn], candidate[drawn], tied[drawn]
        skipped = skips_hard & (candidate < 1) & (rng.random(len(drawn)) < 0.5)
        passed += passes(baseline, candidate, tied, ~skipped)
    return passed / proofs


def main(proofs=1000, data=DATA):
    for name, column in OUTPUT_COLUMNS.items():
        every_pair = list(system_pairs(data / f"{name}.csv", column))

        def gaining(low, high, pairs=every_pair):
            return [pair for pair in pairs if low <= (pair[1] - pair[0]).mean() <= high]

        equal, worse = gaining(-0.01, 0.02), gaining(-0.07, -0.03)
        rng = np.random.default_rng(0)
        differing = np.mean([1 - tied.mean() for _, _, tied in equal])
        print(f"{name}: {len(equal)} pairs of systems, whose outputs differ on {differing:.0%}")
        print(f"  power on {LABELS} labels: {pass_rate(equal, proofs, rng):.1%}")
        alike = [pair for pair in equal if pair[2].mean() >= 1 - MOST_DIFFERING]
        print(
            f"  the same for the {len(alike)} that differ on at most {MOST_DIFFERING:.0%}: ", end=""
        )
        print(f"{pass_rate(alike, proofs // 2, rng):.1%}")
        null = {"at_margin": True, "labels": 2 * LABELS}
        print(f"  false passes: {pass_rate(worse, proofs, rng, **null):.1%}")
        skipping = pass_rate(worse, proofs // 2, rng, skips_hard=True, **null)
        print(f"  false passes with skips: {skipping:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
