import numpy as np
import pytest
from paired_runs import BETTING_1, Reading, played

from fairtrial.core.draws import study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.records.terms import Terms
from fairtrial.proof.scenario import Scenario

STREAM = study_stream(0)
GOAL = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
forecast, smallest_margin = BETTING_1.forecast, BETTING_1.smallest_margin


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


def test_a_forecast_agrees_with_real_proofs():
    rng = np.random.default_rng(0)

    def recorded(count):
        draw, cost = rng.random(count), rng.lognormal(0, 0.7, count)
        columns = draw > 0.03, cost, draw < 0.97, 0.8 * cost * rng.lognormal(0, 0.4, count)
        rows = np.stack(columns, axis=1).tolist()
        return [(Reading(a, b), Reading(c, d)) for a, b, c, d in rows]

    bounds = {"baseline_bound": 10, "candidate_bound": 8}
    scenario = Scenario.from_runs(recorded(20_000), "cost_usd").model_copy(update=bounds)
    power = forecast(GOAL, 170, scenario, STREAM)
    terms = Terms(goal=GOAL, planned=170, **bounds)
    real = np.mean([passes(terms, recorded(170)) for _ in range(300)])
    assert power.chance == pytest.approx(real, abs=0.08)
    assert min(power.quality_chance, power.metric_chance) > 0.3
    assert max(power.quality_chance, power.metric_chance) < 0.9


def test_a_long_proof_is_forecast_as_if_played_in_full(monkeypatch):
    goal, scenario = quality(0.013), Scenario()
    short = forecast(goal, 3000, scenario, STREAM).chance
    monkeypatch.setattr("fairtrial.proof.methods.betting_1.power._MOST_SIMULATED_UNITS", 3000)
    assert 0.4 < short < 0.8
    assert short == pytest.approx(forecast(goal, 3000, scenario, STREAM).chance, abs=0.07)


def test_the_advice_does_reach_eighty_percent():
    power = forecast(GOAL, 100, Scenario(), STREAM)
    assert power == forecast(GOAL, 100, Scenario(), STREAM)
    assert power.chance == pytest.approx(0.32, abs=0.05)
    assert 0.8 <= forecast(GOAL, power.units_for_80, Scenario(), STREAM).chance < 0.87
    wider = GOAL.model_copy(update={"margin": power.margin_for_80})
    assert 0.8 <= forecast(wider, 100, Scenario(), STREAM).chance < 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scenario", [Scenario(saving=-0.1), Scenario(baseline_metrics=(0, 0))])
def test_nothing_helps_a_candidate_that_saves_nothing(scenario):
    power = forecast(GOAL, 500, scenario, STREAM)
    assert power.chance < 0.05 < power.quality_chance
    assert power.units_for_80 is power.margin_for_80 is None


def test_better_quality_alone_is_forecast_from_the_shift():
    power = forecast(quality(0), 300, Scenario(disagreement=0.2, shift=0.1), STREAM)
    assert power.metric_chance is None
    assert power.chance > 0.9
    assert forecast(quality(0), 300, Scenario(), STREAM).units_for_80 is None
    assert forecast(quality(0), 0, Scenario(), STREAM).chance == 0


def test_recorded_pairs_are_recentred_to_equally_good():
    lucky = [(Reading(0.5, 2), Reading(1, 1))] * 20
    same = [(Reading(1, 2), Reading(1, 1))] * 79
    missing = [(Reading(None, 9), Reading(1, 9))]
    scenario = Scenario.from_runs(lucky + same + missing, "cost_usd")
    changes = scenario.quality_changes()
    assert (changes.mean(), changes.max(), scenario.saving) == (0, 0.5, 0.5)
    assert np.mean(changes != 0) == pytest.approx(0.205, abs=0.001)
    assert Scenario.from_runs(missing, "cost_usd") == Scenario()
