"""The error rates of a check's method, on simulated suites. `benchmarks/check.py` has more."""

import itertools
import math

import numpy as np
import pytest

from fairtrial.core.goal import Goal
from fairtrial.core.records.check import CheckTerms
from fairtrial.proof.suite.assessment import play
from fairtrial.proof.suite.bets import LowerBound, best_chances, wager_on
from fairtrial.proof.suite.method import METHOD
from fairtrial.proof.suite.pairs import SuiteRun

TASKS = 20


def played(runs_of, seed, *, pairs, follow_up=0, **goal):
    terms = CheckTerms(
        method=METHOD,
        goal=Goal(**{"minimize": None, "margin": 0.15, "alpha": 0.2} | goal),
        tasks=tuple(map(str, range(TASKS))),
        seed=seed,
        pairs_ahead=16,
    )
    generator = np.random.default_rng(seed)
    return play(
        terms,
        lambda pair: runs_of(pair.task, generator),
        tested_pairs=pairs,
        follow_up_pairs=follow_up,
    )


def coin(chance, generator):
    return SuiteRun(float(generator.random() < chance))


def test_no_bet_gains_on_average_at_the_true_mean():
    """Exactly, over every task and result, whatever the centers and the chances."""
    generator = np.random.default_rng(0)
    for _ in range(100):
        results = generator.dirichlet([0.3] * 3, size=3)  # each task's chances of -1, 0 and 1
        truth = float((results @ [-1, 0, 1]).mean())
        centers, variances = generator.uniform(-1, 1, 3), generator.uniform(0.001, 1, 3)
        chances = best_chances(generator.uniform(0.01, 0.5), centers, variances)
        wager = wager_on(generator.uniform(0.01, 1), chances, centers, variances)
        after_draw = after_sweep = 0.0
        for task, result in itertools.product(range(3), repeat=2):
            bound = LowerBound(truth, alpha=0.05)
            bound.add_draw(wager, task, result - 1)
            after_draw += chances[task] * results[task, result] * math.exp(bound.log_wealth_now)
        for sweep in itertools.product(range(3), repeat=3):
            bound = LowerBound(truth, alpha=0.05)
            bound.add_sweep(0.6, [result - 1 for result in sweep])
            after_sweep += results[range(3), sweep].prod() * math.exp(bound.log_wealth_now)
        assert max(after_draw, after_sweep) <= 1 + 1e-12


def spread(task, generator):
    return coin(0.75, generator), coin(0.6, generator)


def in_three_tasks(task, generator):
    chance = 0.5 if task > 14 else 1
    return coin(chance, generator), coin(0 if task < 3 else chance, generator)


def hidden_in_outages(task, generator):
    return SuiteRun(1.0), SuiteRun(None if generator.random() < 0.15 else 1.0)


def at_the_guardrail(task, generator):
    costs = generator.exponential(task + 1, 2) * [1, 1.2]
    return tuple(SuiteRun(1.0, metrics={"cost_usd": cost}) for cost in costs)


@pytest.mark.slow
@pytest.mark.parametrize("runs_of", [spread, in_three_tasks, hidden_in_outages, at_the_guardrail])
def test_wrong_verdicts_at_the_margin(runs_of):
    guardrails = {"cost_usd": 0.2} if runs_of is at_the_guardrail else {}
    verdicts = [
        played(runs_of, seed, pairs=120, guardrails=guardrails)[0].verdict for seed in range(100)
    ]
    # 20 at the limit, plus 2 standard errors
    assert verdicts.count("pass") <= 28 and verdicts.count("fail") <= 28


def test_flaky_tasks_are_seldom_named_as_changed():
    def unchanged(task, generator):
        return coin(0.5, generator), coin(0.5, generator)

    named = 0
    for seed in range(50):
        _, follow_up = played(unchanged, seed, pairs=200, follow_up=200, margin=0.4, alpha=0.05)
        named += any(task.status == "worse" for task in follow_up.findings())
    assert named <= 3


def test_lasting_differences_between_tasks_stop_counting_as_noise():
    def traded(task, generator):
        return SuiteRun(float(task % 2)), SuiteRun(float(1 - task % 2))

    # As noise they would have a variance of 1, and need about 2,400 pairs.
    tests = [played(traded, seed, pairs=2000, margin=0.05, alpha=0.05)[0] for seed in range(5)]
    assert all(test.verdict == "pass" and len(test.pairs) < 700 for test in tests)


def test_a_saving_is_not_proven_while_capped_overruns_outweigh_it():
    def spiky(task, generator):
        cost = 300.0 if task == 0 and next(runs_on_first) % 2 else 0.5
        return SuiteRun(1.0, metrics={"cost_usd": 1.0}), SuiteRun(1.0, metrics={"cost_usd": cost})

    runs_on_first = itertools.count()
    test, _ = played(spiky, 0, pairs=400, minimize="cost_usd", margin=0.02, alpha=0.05)
    quality, saving = test.claim_tests
    assert quality.status == "proven" and saving.gain_bounds[0] > 0
    assert test.verdict == "inconclusive"
