"""betting/2: its exact test, its loss bound, its caps on overruns, and its power."""

import math
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import simulated
from paired_runs import BETTING_2, Reading, judge, played, table_of
from scipy import stats

import fairtrial as ft
from fairtrial.core.draws import study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods.betting_2.claim_tests import ClaimTests, Rows
from fairtrial.proof.methods.betting_2.exact import ExactTest
from fairtrial.proof.methods.betting_2.uncapped import t_quantile
from fairtrial.proof.prospects.candidate import ROWS, Column, suppose
from fairtrial.proof.prospects.sample import Sample
from fairtrial.proof.prospects.simulation import SimulatedProofs

sim = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/guarantees.py")))


def quality_terms(planned, margin=0.05):
    return Terms(goal=Goal(minimize=None, margin=margin, alpha=0.05), planned=planned)


def units_of(runs, trial=0):
    columns = np.stack([values[:, trial] for values in runs[:4]], axis=1)
    rows = np.where(np.isnan(columns), None, columns).tolist()
    return [[[(Reading(old, paid), Reading(new, cost))]] for old, new, paid, cost in rows]


def on_all(terms, units):
    return BETTING_2.judge(terms, claims_of(terms), table_of(terms, units))


def evidence(gains, slack, *, planned, pass_or_fail=False, settled=None, parts=1):
    """The log evidence after each row, for each column of gains."""
    tests = ClaimTests(np.broadcast_to(slack, gains.shape[1:]), alpha=0.05, planned=planned)
    every = np.ones((len(gains), 1), dtype=bool)
    rows = Rows(gains, every if settled is None else settled, every, every & pass_or_fail)
    splits = np.array_split(np.arange(len(gains)), parts)
    return np.concatenate([tests.play(rows.between(part[0], part[-1] + 1)) for part in splits])


@pytest.mark.parametrize("slack", [-0.1, 0, 0.15, 0.4])
def test_a_p_value_is_the_greatest_chance_of_ranking_as_high(slack):
    units = 9
    test = ExactTest(units, 1.8)
    gains = np.stack(np.meshgrid(*[[-1, 0, 1]] * units), axis=-1).reshape(-1, units)
    wins, losses = (gains > 0).sum(axis=1), (gains < 0).sum(axis=1)
    run = ((gains < 0).cumsum(axis=1) == 0).sum(axis=1)
    ranks = np.maximum(test.rank(wins, losses), test.run_ranks[run])
    rates = np.linspace(abs(slack), 1, 120)[:, np.newaxis]
    chances = ((rates - slack) / 2) ** wins * ((rates + slack) / 2) ** losses
    chances *= (1 - rates) ** (units - wins - losses)
    for rank in np.unique(ranks):
        greatest = (chances @ (ranks >= rank)).max()
        assert greatest * 0.999 <= test.p_value(rank, slack) <= greatest * 1.25 + 1e-9


@pytest.mark.parametrize(("units", "z"), [(10, 1.0), (90, 1.8), (390, 2.6)])
def test_a_better_task_never_lowers_the_rank(units, z):
    test = ExactTest(units, z)
    wins, losses = np.nonzero(np.add.outer(np.arange(units), np.arange(units)) < units)
    assert (test.rank(wins + 1, losses) >= test.rank(wins, losses)).all()
    assert (test.rank(wins, losses + 1) <= test.rank(wins, losses)).all()


@pytest.mark.parametrize("pass_or_fail", [False, True])
def test_what_is_proven_stays_so_with_more_slack_or_a_better_unsettled_gain(pass_or_fail):
    rng = np.random.default_rng(0)
    slacks = np.linspace(-0.1, 0.3, 9)
    for _ in range(6):
        gains = rng.choice([-1, -0.3, 0, 1], (90, 1), p=[0.06, 0.02, 0.84, 0.08])
        settled = rng.random((90, 1)) > 0.03
        options = {"planned": 60, "pass_or_fail": pass_or_fail, "settled": settled}
        known, worst = (
            evidence(np.tile(values, 9), slacks, **options).max(axis=0) >= math.log(20)
            for values in (gains, np.where(settled, gains, -1))
        )
        assert known.tolist() == sorted(known) and known[-1] > known[0]
        assert (known >= worst).all()


@pytest.mark.parametrize(("rows", "planned"), [(150, 120), (3000, 50_000)])
def test_splitting_the_units_changes_nothing(rows, planned):
    gains = np.random.default_rng(0).choice([-1, 0, 0.4, 1], (rows, 6), p=[0.01, 0.93, 0.02, 0.04])
    whole, split = (
        evidence(gains, 0.05, planned=planned, pass_or_fail=True, parts=parts) for parts in (1, 37)
    )
    assert np.array_equal(whole, split)


@pytest.mark.parametrize(
    "case", [sim.equal, sim.equal_with_missing, sim.graded, sim.partial_losses, sim.better]
)
def test_the_loss_bound_is_the_least_margin_that_is_proven(case):
    units = units_of(case(np.random.default_rng(0), (80, 1)))
    bound = on_all(quality_terms(80), units).loss_bound
    assert played(quality_terms(80, bound), units, BETTING_2).verdict == "pass"
    if bound:
        assert played(quality_terms(80, bound - 0.0001), units, BETTING_2).verdict != "pass"


@pytest.mark.slow
@pytest.mark.parametrize("name", sim.BOUNDS)
def test_the_loss_bound_rarely_misses(name):
    case, true_loss, times = sim.BOUNDS[name]
    runs = case(np.random.default_rng(0), (100 * times, 2000))
    misses = sim.bound_misses(runs, true_loss, planned=100)
    assert 0 < misses.mean() <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / 2000)
    for trial in (misses.argmax(), misses.argmin()):
        terms = runs.terms().model_copy(update={"planned": 100})
        finding = judge(terms, units_of(runs, trial), BETTING_2)
        assert (finding.loss_bound < true_loss) == misses[trial]


def test_every_interval_agrees_with_its_claim():
    rng, statuses = np.random.default_rng(0), set()
    for shift, ratio in [(0, 0.5), (0.02, 0.9), (-0.05, 1), (-0.1, 1.1), (-0.3, 1), (0.2, 3)]:
        runs = sim.after_search(sim.log_normal(ratio, 0.5, 0.25))(rng, (90, 1))
        old = rng.uniform(0.3, 0.7, (90, 1))
        runs = runs._replace(old=old, new=old + shift)
        finding = judge(runs.terms(), units_of(runs), BETTING_2)
        quality, cost = finding.quality, finding.metric
        ends = {
            "quality": (quality.low + 0.05, quality.high + 0.05),
            "cost": (-cost.high, -cost.low),
        }
        for (name, (least, most)), effect in zip(ends.items(), (quality, cost), strict=True):
            assert (least >= 0) == (effect.status == "proven")
            assert most <= 0 if effect.status == "refuted" else most >= 0
            assert effect.low <= effect.difference <= effect.high
            statuses.add((name, effect.status))
        assert finding.loss_bound == max(0, -quality.low)
    assert len(statuses) == 6


@pytest.mark.filterwarnings("error")
def test_a_claim_that_is_proven_and_then_refuted_keeps_no_bound():
    won, lost = ([[(Reading(1 - new), Reading(new))]] for new in (1, 0))
    finding = on_all(quality_terms(500), [won] * 20 + [lost] * 480)
    assert (finding.verdict, finding.loss_bound, finding.safe_share) == ("fail", 1, 0)


def test_an_overrun_is_capped_only_with_evidence_and_without_a_limit():
    def cap(largest, **options):
        goal = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
        overruns = {} if largest is None else {"cost_usd": largest}
        bounds = {"baseline_bound": 8, "candidate_bound": 8, "largest_overruns": overruns}
        terms = Terms(goal=goal, planned=100, **bounds, **options)
        return BETTING_2.capped(terms, claims_of(terms))[-1].overrun_cap

    assert (cap(1.5), cap(0), cap(4), cap(None)) == (3, 1, None, None)
    assert cap(1.5, candidate_enforced=True) is None


def test_a_saving_that_spikes_leave_in_doubt_does_not_pass():
    def compared(spike):
        rows = [{"system": "old", "task": n, "quality": 1, "cost": 10} for n in range(200)]
        rows += [{"system": "new", "task": n, "quality": 1, "cost": 2} for n in range(200)]
        rows[-1]["cost"] = spike
        return ft.compare(rows, baseline="old", minimize="cost", bound=10)

    assert compared(400).verdict == "pass"
    doubtful = compared(900)  # which still saves 35%
    assert (doubtful.verdict, doubtful.finding.metric.status) == ("inconclusive", "proven")
    assert (doubtful.reasons[0].code, doubtful.safe_share) == ("uncapped_mean_not_lower", 0)


@pytest.mark.parametrize("alpha", [0.001, 0.05, 0.3])
def test_the_t_quantile_is_students(alpha):
    degrees = np.array([9.0, 30, 500])
    assert t_quantile(alpha, degrees) == pytest.approx(stats.t.isf(alpha, degrees), rel=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("named", [False, True])
def test_a_study_caps_overruns_by_the_runs_that_came_before(tmp_path, named):
    study = simulated.study(tmp_path / "s", tasks=simulated.tasks(260))
    result = study.prove(candidate=simulated.Config(model="medium")) if named else study.run()
    (caveat,) = [reason for reason in result.reasons if reason.code == "bound_not_enforced"]
    assert "On one task the candidate counts as at most" in caveat.message
    assert result.verdict == "pass"


def test_a_saving_of_15_percent_and_an_unchanged_guardrail_are_usually_proven():
    for name, case in sim.METRICS.items():
        if name.endswith("0.25 by run") or name.endswith("0.5 and 0.25"):
            verdicts, _ = sim.play(case(np.random.default_rng(0), (250, 400)))
            assert np.mean(verdicts == "pass") >= 0.8


@pytest.mark.parametrize("margin", [0.01, 0.05, 0.2])
def test_the_fewest_units_are_enough_for_any_score(margin):
    def passes(units, score):
        pairs = [[[(Reading(score), Reading(score))]]] * units
        return played(quality_terms(units, margin), pairs, BETTING_2).verdict == "pass"

    fewest = BETTING_2.fewest_units(quality_terms(1, margin).goal)
    assert all(
        passes(units, score) for units in (fewest, fewest + 1, fewest + 8) for score in (1, 0.5)
    )
    assert not (passes(fewest - 1, 1) and passes(fewest - 1, 0.5))
    assert fewest <= 1.12 * math.log(0.05) / math.log(1 - margin)
    assert BETTING_2.smallest_margin(fewest, 0.05) == margin


@pytest.mark.slow
def test_the_forecast_is_the_simulated_chance():
    rng = np.random.default_rng(0)
    goal = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
    baseline = rng.lognormal(0, 1, ROWS)
    candidate = baseline * rng.lognormal(0, 0.35, ROWS)
    candidate *= 0.85 * baseline.mean() / candidate.mean()
    costs = Column(np.column_stack([baseline, candidate]))
    terms = Terms(
        goal=goal,
        baseline_bound=2 * costs.largest[0],
        candidate_bound=2 * costs.largest[1],
        largest_overruns={"cost_usd": costs.largest_overrun},
        planned=1,
    )
    supposed = replace(suppose(goal, Sample(), rng), metrics={"cost_usd": costs})
    power = SimulatedProofs(
        BETTING_2, terms, supposed, study_stream(0), repetitions=1, unit_sizes=[1], fewest_units=1
    ).power(120)
    saving = sim.after_search(sim.log_normal(0.85, 1, 0.25))
    # Before search a plan supposes one typical cap on overruns, where each real search has its own.
    for case, chance in ((sim.equal, power.quality_chance), (saving, power.metric_chance)):
        verdicts, _ = sim.play(case(np.random.default_rng(0), (120, 1000)))
        assert chance == pytest.approx(np.mean(verdicts == "pass"), abs=0.1)
