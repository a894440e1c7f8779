"""With several claimed scores, false passes and false fails stay within alpha."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods import default_method
from fairtrial.proof.table_builder import TableBuilder

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "guarantees.py"
sim = SimpleNamespace(**runpy.run_path(str(BENCHMARK)))
TRIALS = 1000
MOST_ERRORS = 0.05 + 3 * math.sqrt(0.05 * 0.95 / TRIALS)
ERRORS = [case for name, case in sim.SEVERAL_SCORES.items() if "false" in name]


def simulated(case, tasks, trials=TRIALS):
    return case(np.random.default_rng(tasks), (tasks, trials))


def run_of(quality, cost, scores):
    reported = {f"score {n}": value for n, value in enumerate(scores) if not math.isnan(value)}
    return SimpleNamespace(
        score=quality, status="completed", scores=reported, metrics={"cost_usd": cost}, late=False
    )


def proof_of(runs, trial):
    """One trial of a simulation, through the table and the method that a study uses."""
    terms = runs.terms()
    builder = TableBuilder(claims_of(terms))
    for task in range(len(runs.old)):
        at = task, trial
        baseline = run_of(runs.old[at], runs.old_cost[at], [old[at] for old, _ in runs.scores])
        candidate = run_of(runs.new[at], runs.new_cost[at], [new[at] for _, new in runs.scores])
        builder.add([[(baseline, candidate)]])
    proof = default_method().start(terms, claims_of(terms))
    proof.add(builder.build())
    return proof


@pytest.mark.parametrize("tasks", [20, 100, 300])
@pytest.mark.parametrize(("case", "verdict"), ERRORS)
def test_wrong_verdicts_stay_within_alpha(case, verdict, tasks):
    assert np.mean(sim.play(simulated(case, tasks))[0] == verdict) <= MOST_ERRORS


def test_without_its_margin_the_score_that_fell_would_always_pass():
    runs = simulated(sim.one_score_at_the_margin, 100)
    assert (sim.play(runs._replace(scores=runs.scores[:-1]))[0] == "pass").all()


@pytest.mark.slow
def test_the_simulation_ends_as_the_proof_does():
    seen = set()
    for case, _ in sim.SEVERAL_SCORES.values():
        runs = simulated(case, 250, trials=8)
        for trial, expected in enumerate(zip(*sim.play(runs), strict=True)):
            proof = proof_of(runs, trial)
            assert (proof.verdict, proof.units) == expected
            seen.add(proof.verdict)
    assert seen == {"pass", "fail", "inconclusive"}
