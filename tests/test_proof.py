import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from paired_runs import BETTING_1, BETTING_2, Reading, judge, played, start, table_of

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.records.finding import ByArm, Finding
from fairtrial.core.records.terms import Terms

ROOT = Path(__file__).parents[1]
sim = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "guarantees.py")))
TRIALS = 1000
MOST_ERRORS = 0.05 + 3 * math.sqrt(0.05 * 0.95 / TRIALS)


def simulated(case, tasks, trials=TRIALS):
    return case(np.random.default_rng(tasks), (tasks, trials))


def terms(minimize="cost_usd", margin=0.05, alpha=0.05, **changes):
    goal = Goal(minimize=minimize, margin=margin, alpha=alpha)
    return Terms(goal=goal, **{"baseline_bound": 2, "candidate_bound": 1, "planned": 200} | changes)


def pair(old=1.0, new=1.0, old_cost=1.0, new_cost=0.5, late=False):
    return Reading(old, old_cost), Reading(new, new_cost, late)


def tasks(count, **values):
    return [[[pair(**values)]]] * count


def units_of(runs, trial):
    """One trial of a simulation, with a task for each unit."""
    columns = (runs.old, runs.new, runs.old_cost, runs.new_cost)
    table = np.stack([column[:, trial] for column in columns], axis=1)
    return [[[pair(*row)]] for row in np.where(np.isnan(table), None, table).tolist()]


def codes(finding):
    found = [reason.code for reason in finding.reasons]
    manual = (ROOT / "docs" / "reasons.md").read_text()
    assert [code for code in found if f"`{code}`" not in manual] == []
    return found


@pytest.mark.parametrize("size", [20, 100, 500])
@pytest.mark.parametrize("case", sim.NO_PASS.values())
def test_false_passes_stay_within_alpha(case, size):
    assert np.mean(sim.play(simulated(case, size))[0] == "pass") <= MOST_ERRORS


@pytest.mark.parametrize("size", [20, 100, 500])
@pytest.mark.parametrize("case", sim.NO_FAIL.values())
def test_false_fails_stay_within_alpha(case, size):
    assert np.mean(sim.play(simulated(case, size))[0] == "fail") <= MOST_ERRORS


@pytest.mark.parametrize(
    ("case", "size"),
    [
        (sim.rare_losses, 20),
        (sim.rare_losses, 100),
        (sim.cost_spikes, 20),
        (sim.losses_go_missing, 500),
    ],
)
def test_the_t_test_fails_the_same_simulations(case, size):
    assert sim.t_test(simulated(case, size)).mean() > MOST_ERRORS


@pytest.mark.slow
def test_going_on_far_past_the_plan_stays_within_alpha():
    verdicts, _ = sim.play(simulated(sim.wins_and_losses, 1000), planned=100)
    assert np.mean(verdicts == "pass") <= MOST_ERRORS


def test_a_plan_that_was_too_short_leaves_wealth_to_go_on_with():
    verdicts, _ = sim.play(simulated(sim.equal, 1500, trials=300), planned=100)
    assert np.mean(verdicts == "pass") > 0.88


@pytest.mark.slow
@pytest.mark.parametrize(("size", "least"), [(100, 0.38), (250, 0.74), (500, 0.93)])
@pytest.mark.exhaustive
def test_an_equal_candidate_passes_often(size, least):
    trials = 1000 if size == 500 else 6000
    passes = np.mean(sim.play(simulated(sim.equal, size, trials))[0] == "pass")
    assert passes >= least


@pytest.mark.parametrize(
    ("case", "verdict", "most_tasks"),
    [(sim.better, "pass", 110), (sim.worse, "fail", 110), (sim.skewed_saving, "pass", 250)],
)
def test_a_clear_case_stops_early(case, verdict, most_tasks):
    verdicts, used = sim.play(simulated(case, 500, trials=300))
    assert np.mean(verdicts == verdict) > 0.95
    assert used.mean() < most_tasks


@pytest.mark.slow
def test_the_simulation_ends_as_the_proof_does():
    seen = set()
    for case in [
        *sim.NO_PASS.values(),
        *sim.NO_FAIL.values(),
        *dict(sim.POWER.values()),
        *sim.METRICS.values(),
    ]:
        runs = simulated(case, 150, trials=3)
        for trial, expected in enumerate(zip(*sim.play(runs), strict=True)):
            proof = played(runs.terms(trial), units_of(runs, trial), BETTING_2)
            assert (proof.verdict, proof.units) == expected
            seen.add(proof.verdict)
    assert seen == {"pass", "fail", "inconclusive"}


@pytest.mark.parametrize("method", [BETTING_1, BETTING_2], ids=lambda method: method.name)
@pytest.mark.parametrize("case", [sim.equal_with_missing, sim.matching, sim.worse, sim.both_noisy])
def test_reading_after_each_unit_finds_what_judge_finds(case, method):
    runs = simulated(case, 300, trials=1)
    proof, verdicts, earliest = start(runs.terms(), method), [], []
    for unit in units_of(runs, 0):
        if proof.verdict == "inconclusive":
            earliest.append(proof.units + proof.fewest_units_to_decide)
        proof.add(table_of(runs.terms(), [unit]))
        verdicts.append(proof.verdict)
    finding = judge(runs.terms(), units_of(runs, 0), method)
    assert (proof.verdict, proof.units) == (finding.verdict, finding.units)
    assert finding == Finding.model_validate_json(finding.model_dump_json())
    assert finding.verdict == "inconclusive" or max(earliest) == finding.units
    assert set(verdicts[: finding.units - 1]) == {"inconclusive"}
    assert set(verdicts[finding.units - 1 :]) == {finding.verdict}


def test_a_pass_says_what_it_proved_and_assumed():
    finding = judge(terms(grouped=True), tasks(200))
    assert (finding.verdict, finding.stopped_early, finding.units_needed) == ("pass", True, None)
    assert codes(finding) == [
        "quality_proven",
        "metric_proven",
        "bound_not_enforced",
        "groups_weighted_equally",
        "stopped_early",
    ]
    assert min(finding.quality.evidence, finding.metric.evidence) >= 20
    assert finding.metric.low < finding.metric.difference == -0.5 < finding.metric.high < 0
    enforced = judge(terms(baseline_enforced=True, candidate_enforced=True), tasks(200))
    assert "bound_not_enforced" not in codes(enforced)


def test_a_fail_divides_alpha_among_the_claims():
    alone = judge(terms(minimize=None), tasks(200, new=0.85))
    both = judge(terms(), tasks(200, new=0.85))
    assert codes(alone)[0] == codes(both)[0] == "held_out_quality_ineligible"
    assert 20 <= alone.quality.evidence_against < 40 <= both.quality.evidence_against
    assert alone.metric is None
    assert codes(judge(terms(), tasks(200, old_cost=0.1, new_cost=1)))[0] == "cost_regression"


def test_a_claim_proven_and_then_refuted_fails():
    finding = judge(terms(), tasks(15, old=0, new_cost=1) + tasks(185, new=0, new_cost=1))
    assert finding.quality.evidence >= 20
    assert (finding.verdict, finding.quality.status) == ("fail", "refuted")


def test_a_margin_of_zero_asks_for_better_quality():
    assert judge(terms(None, margin=0), tasks(2000)).verdict == "inconclusive"
    assert judge(terms(None, margin=0), tasks(200, old=0.8)).verdict == "pass"


def test_repetitions_are_capped_then_averaged_and_groups_weigh_the_same():
    repeated = [pair(new=0, new_cost=9), pair(new_cost=0), pair(new_cost=0), pair(new_cost=0)]
    finding = judge(terms(grouped=True), [[repeated, [pair(new_cost=0.75)]], [[pair(new=0.125)]]])
    assert finding.units == 2
    assert finding.quality.candidate == ((0.75 + 1) / 2 + 0.125) / 2
    assert finding.metric.candidate == ((0.25 + 0.75) / 2 + 0.5) / 2
    assert finding.metric.uncapped_candidate == ((2.25 + 0.75) / 2 + 0.5) / 2
    assert finding.metric.excesses == ByArm(candidate=1)
    assert "bound_exceeded" in codes(finding)


def test_a_pass_waits_for_the_uncapped_mean_to_be_lower():
    units = tasks(1, new_cost=101) + tasks(300)
    held = judge(terms(), units[:201])
    assert (held.verdict, held.units_needed) == ("inconclusive", None)
    assert codes(held)[:3] == ["uncapped_mean_not_lower", "quality_proven", "metric_proven"]
    passed = judge(terms(), units)
    assert (passed.verdict, passed.units) == ("pass", 202)


@pytest.mark.parametrize(
    ("missing", "worst", "best"),
    [
        ({"new": None}, {"new": 0, "new_cost": 1}, {"new": 1, "new_cost": 0}),
        ({"old": None}, {"old": 1, "old_cost": 0}, {"old": 0, "old_cost": 2}),
        ({"new_cost": None}, {"new_cost": 1}, {"new_cost": 0}),
        ({"old_cost": None}, {"old_cost": 0}, {"old_cost": 2}),
    ],
)
def test_what_is_missing_counts_against_either_verdict(missing, worst, best):
    def effects(values, late, rest):
        usual = {"old": 0.5, "new": 0.5}
        units = tasks(1, **usual | values, late=late) + tasks(30, **usual | rest)
        found = judge(terms(alpha=1e-12), units)
        return found.quality, found.metric

    good, bad = {"new": 0.8, "new_cost": 0.1}, {"new": 0.1, "old_cost": 0.1, "new_cost": 1}
    for gap, filled in zip(effects(missing, False, good), effects(worst, True, good), strict=True):
        assert gap.evidence == filled.evidence > 1
    seen = effects(bad | missing, False, bad), effects(bad | best, True, bad)
    for gap, filled in zip(*seen, strict=True):
        assert gap.evidence_against == filled.evidence_against > 1


def test_missing_runs_are_counted_and_prove_nothing():
    finding = judge(terms(), tasks(300, new=None) + tasks(2, old=None, new=None))
    assert (finding.verdict, finding.missing) == ("inconclusive", ByArm(baseline=2, candidate=302))
    assert (finding.quality.candidate, finding.quality.low) == (None, -1)
    assert {"missing_runs", "pass_unlikely"} <= set(codes(finding))
    unknown = judge(terms(), tasks(300, new_cost=None))
    assert (unknown.missing.total, unknown.metric.unmeasured.candidate) == (0, 300)
    assert codes(unknown)[:2] == ["performance_threshold_failed", "quality_proven"]
    assert "metric_unknown" in codes(unknown)


@pytest.mark.slow
def test_retrying_missing_runs_never_lowers_the_evidence():
    # So a proof read before and after a retry has one chance to go wrong, and not two.
    rng = np.random.default_rng(0)
    runs = simulated(sim.both_noisy, 100, trials=30)
    strict = runs.terms().model_copy(update={"goal": terms(alpha=1e-4).goal})
    for trial in range(30):
        first, second = [], []
        for [[(baseline, candidate)]] in units_of(runs, trial):
            gone = candidate.quality == 0 and rng.random() < 0.5
            first.append([[(baseline, None if gone else candidate)]])
            second.append([[(baseline, candidate._replace(late=gone))]])
        before, after = judge(strict, first), judge(strict, second)
        assert before.quality.evidence == after.quality.evidence  # the stand-in was the truth
        assert before.quality.evidence_against <= after.quality.evidence_against
        assert before.metric.evidence <= after.metric.evidence


def test_an_inconclusive_proof_goes_on_about_as_long_as_it_said():
    cycle = (tasks(9) + tasks(1, old=0) + tasks(9) + tasks(1, new=0)) * 100
    early = judge(terms(planned=100), cycle[:100])
    assert (early.verdict, early.stopped_early) == ("inconclusive", False)
    assert codes(early)[:3] == ["held_out_quality_ineligible", "metric_proven", "more_units_needed"]
    later = judge(terms(planned=100), cycle)
    assert (later.verdict, later.stopped_early) == ("pass", False)
    assert later.units - 100 == pytest.approx(early.units_needed, rel=0.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("bounds", "costs", "verdict"),
    [
        ((0, 0), (0, 0), "inconclusive"),
        ((2, 1), (0, 0), "inconclusive"),
        ((2, 0), (1, 0), "pass"),
        ((2, 0), (1, 5), "inconclusive"),
        ((0, 1), (0, 0.5), "fail"),
    ],
)
def test_zero_bounds_and_free_runs(bounds, costs, verdict):
    free = terms(baseline_bound=bounds[0], candidate_bound=bounds[1])
    assert judge(free, tasks(200, old_cost=costs[0], new_cost=costs[1])).verdict == verdict


def test_no_units_and_overwhelming_evidence_are_both_valid_json():
    empty = judge(terms(), [])
    assert (empty.verdict, empty.units_needed) == ("inconclusive", None)
    assert "more_units_needed" not in codes(empty)
    huge = judge(terms(), tasks(3000, old=0, new_cost=1))
    assert Finding.model_validate_json(huge.model_dump_json()) == huge


@pytest.mark.parametrize(
    "unit",
    [
        [],
        [[]],
        *([[pair(new=value)]] for value in (7, -0.1, math.nan)),
        *([[pair(old_cost=value)]] for value in (-1, math.inf, math.nan)),
    ],
)
def test_values_that_would_void_the_test_are_refused(unit):
    with pytest.raises(InputError):
        table_of(terms(), [unit])


@pytest.mark.parametrize(
    "change",
    [{"alpha": 0}, {"alpha": 1}, {"margin": -0.1}, {"planned": 0}, {"candidate_bound": None}],
)
def test_terms_that_no_test_could_keep_are_refused(change):
    with pytest.raises(InputError):
        start(terms(**change))
