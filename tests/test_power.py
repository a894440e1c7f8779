import numpy as np
import pytest
from paired_runs import BETTING_1, Reading, played

from fairtrial.core.draws import study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.terms import Terms
from fairtrial.proof.prospects.candidate import suppose
from fairtrial.proof.prospects.sample import RunPair, Sample
from fairtrial.proof.prospects.simulation import SimulatedProofs

STREAM = study_stream(0)
GOAL = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
smallest_margin = BETTING_1.smallest_margin


def quality(margin=0.05, alpha=0.05):
    return Goal(minimize=None, margin=margin, alpha=alpha)


def fewest_units(goal):
    """For a candidate that matches the baseline's quality, as one that saves may."""
    return BETTING_1.fewest_units(goal.model_copy(update={"minimize": "cost_usd"}))


def least_possible_units(goal):
    """For a candidate that wins every unit, as one that claims quality alone may."""
    return BETTING_1.fewest_units(goal.model_copy(update={"minimize": None}))


def passes(terms, pairs):
    return played(terms, [[[pair]] for pair in pairs]).verdict == "pass"


def always(goal, units, baseline=1.0):
    pair = (Reading(baseline, None), Reading(1.0, None))
    return passes(Terms(goal=goal, planned=units), [pair] * units)


def test_a_matching_candidate_needs_sixty_units_and_passes_on_any_more():
    assert fewest_units(GOAL) == 60
    assert all(always(quality(), units) for units in range(60, 130))


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.3])
@pytest.mark.parametrize("margin", [0.005, 0.05, 0.2, 0.5])
def test_the_least_counts_are_exact(margin, alpha):
    goal = quality(margin, alpha)
    for least, baseline in ((fewest_units(goal), 1.0), (least_possible_units(goal), 0.0)):
        assert always(goal, least, baseline)
        assert least == 1 or not always(goal, least - 1, baseline)


def test_with_no_margin_only_a_better_candidate_counts():
    assert fewest_units(quality(0)) == least_possible_units(quality(0)) == 5


@pytest.mark.parametrize("units", [20, 45, 60, 300, 5000])
def test_the_smallest_margin_passes_and_is_not_wasteful(units):
    margin = smallest_margin(units, 0.05)
    assert always(quality(margin), units)
    assert not always(quality(margin / 2.01), units)


def test_no_margin_is_offered_for_a_handful_of_units():
    assert smallest_margin(0, 0.05) is smallest_margin(3, 0.05) is None


def simulated(goal, sample=None, **options):
    candidate = suppose(goal, sample or Sample(), np.random.default_rng(0), **options)
    terms = Terms(goal=goal, baseline_bound=8, candidate_bound=6, planned=1)
    return SimulatedProofs(
        BETTING_1, terms, candidate, STREAM, repetitions=1, unit_sizes=[1], fewest_units=1
    )


def test_a_long_proof_is_forecast_as_if_played_in_full(monkeypatch):
    short = simulated(quality(0.013)).chance(3000)
    monkeypatch.setattr("fairtrial.proof.prospects.simulation._MOST_SIMULATED_UNITS", 3000)
    assert 0.4 < short < 0.8
    assert short == pytest.approx(simulated(quality(0.013)).chance(3000), abs=0.07)


def test_the_advice_does_reach_eighty_percent():
    proofs = simulated(GOAL)
    power = proofs.power(100)
    assert power.chance == simulated(GOAL).chance(100) == pytest.approx(0.32, abs=0.06)
    assert 0.8 <= proofs.chance(power.units_for_80) < 0.87
    wider = GOAL.model_copy(update={"margin": power.margin_for_80})
    assert 0.8 <= simulated(wider).chance(100) < 0.9


@pytest.mark.filterwarnings("error")
def test_nothing_helps_a_candidate_that_saves_nothing():
    power = simulated(GOAL, baseline_metrics={"cost_usd": [0] * 10}).power(300)
    assert power.chance < 0.05 < power.quality_chance
    assert power.units_for_80 is power.margin_for_80 is None


def test_better_quality_alone_is_forecast_for_a_better_candidate():
    assert simulated(quality(0)).chance(300) > 0.9
    assert simulated(quality(0)).chance(0) == 0


def test_recorded_pairs_are_recentred_to_equally_good():
    def pair(task, *arms):
        slot = {"task": str(task), "config": "", "began": 0, "ended": 0, "condition": "baseline"}
        return RunPair(*(Observation(quality=q, metrics={"cost_usd": c}, **slot) for q, c in arms))

    lucky = [pair(task, (0.5, 2), (1, 1)) for task in range(20)]
    same = [pair(task, (1, 2), (1, 1)) for task in range(20, 99)]
    missing = [pair(99, (None, 9), (1, 9))]
    candidate = suppose(GOAL, Sample(lucky + same + missing), np.random.default_rng(0))
    changes = np.diff(candidate.scores["quality"].values)
    assert (changes.max(), candidate.saving("cost_usd")) == (0.5, 0.5)
    assert changes.mean() == pytest.approx(0, abs=1e-4)
    assert candidate.disagreement == pytest.approx(0.206, abs=0.001)
