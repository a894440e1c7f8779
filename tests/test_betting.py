import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

from fairtrial.proof.methods.betting_1 import intervals
from fairtrial.proof.methods.betting_1.bettor import Bettor, rows_to_win
from fairtrial.proof.methods.betting_1.intervals import interval


@pytest.mark.slow
@pytest.mark.parametrize("planned", [1, 5, 14, 1000])
def test_the_wealth_is_fair_over_every_sequence_when_the_mean_is_zero(planned):
    # Exact, not simulated: a stake that peeked at its value would make the mean wealth exceed 1.
    lost = np.array(list(itertools.product([False, True], repeat=18))).T
    chances = np.where(lost, 0.2, 0.8).prod(axis=0)
    path = Bettor(-0.8, 1, 0.1, planned).play(np.where(lost, -0.8, 0.2))
    assert np.exp(path) @ chances == pytest.approx(np.ones(18))
    assert chances[path.max(axis=0) >= math.log(10)].sum() <= 0.1


def test_splitting_the_rows_among_calls_changes_nothing():
    rng = np.random.default_rng(0)
    values, settled = rng.uniform(-1, 1.1, (400, 3)), rng.random((400, 1)) > 0.1
    whole = Bettor(-1, 1.1, 0.05, 300).play(values, settled)
    bettor = Bettor(-1, 1.1, 0.05, 300)
    cuts = [0, 1, 2, 50, 51, 133, 299, 301, 400]
    parts = [bettor.play(values[a:b], settled[a:b]) for a, b in itertools.pairwise(cuts)]
    assert np.array_equal(np.concatenate(parts), whole)


def test_learning_the_true_value_of_a_stand_in_changes_no_other_bet():
    rng = np.random.default_rng(1)
    true = rng.uniform(-0.5, 0.6, (300, 50))
    settled = rng.random(true.shape) > 0.1
    before, after = Bettor(-1, 1, 0.05, 200), Bettor(-1, 1, 0.05, 200)
    for row, known in zip(true[:, None], settled[:, None], strict=True):
        assert (before.play(np.where(known, row, -1), known) <= after.play(row, known)).all()
        assert np.array_equal(before._main_stake, after._main_stake)
        assert np.array_equal(before._reserve_stake, after._reserve_stake)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 1), (-1, 0), (0, 0), (-1e-300, 1e-300)])
def test_the_worst_values_never_win_or_ruin(low, high):
    path = Bettor(low, high, 0.05, 50).play(np.full((200, 1), float(low)))
    assert np.isfinite(path).all()
    assert path.max() < 1e-15


def test_the_unit_of_measure_does_not_matter():
    values = np.random.default_rng(2).uniform(-1, 2, (100, 4))
    dollars = Bettor(-1, 2, 0.05, 100).play(values)
    assert Bettor(-1e-6, 2e-6, 0.05, 100).play(values * 1e-6) == pytest.approx(dollars)


def test_rows_to_win_follows_the_growth_rate():
    values = np.array([0.55, -0.45])
    assert rows_to_win(values, -1, 1, 3) == pytest.approx(3 / (0.05**2 / (2 * 0.25)), rel=0.05)
    assert rows_to_win(-values, -1, 1, 3) is None


DISTRIBUTIONS = {
    "coin": (lambda rng, n: 1.0 * (rng.random(n) < 0.5), 0.5),
    "rare": (lambda rng, n: 1.0 * (rng.random(n) < 0.02), 0.02),
    "skewed": (lambda rng, n: rng.beta(0.2, 3.8, n), 0.05),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_intervals_cover_even_when_the_worst_moment_is_chosen(name):
    draw, mean = DISTRIBUTIONS[name]
    rng, counts, missed, missed_by_normal = np.random.default_rng(3), np.arange(1, 301), 0, 0
    for _ in range(200):
        values = draw(rng, 300)
        surprise = np.abs((values - mean).cumsum()) / np.sqrt(counts)
        seen = values[: 10 + surprise[9:].argmax()]
        low, high = interval(seen, seen, 0, 1, level=0.8, planned=300)
        missed += not low <= mean <= high
        missed_by_normal += abs(seen.mean() - mean) > 1.28 * seen.std() / len(seen) ** 0.5
    assert missed <= 40 < missed_by_normal


@pytest.mark.parametrize("count", [500, 200_000])
def test_an_interval_is_less_than_twice_as_wide_as_the_normal_one(count):
    values = np.random.default_rng(4).choice([-1, 0, 1.0], count, p=[0.05, 0.9, 0.05])
    low, high = interval(values, values, -1, 1, level=0.95, planned=count)
    assert low < values.mean() < high
    assert 1 < (high - low) / (2 * 1.96 * values.std() / count**0.5) < 2


def test_binning_only_widens_an_interval_and_barely(monkeypatch):
    values = np.random.default_rng(5).beta(2, 50, 300)
    binned = interval(values, values, 0, 1, level=0.95, planned=300)
    monkeypatch.setattr(intervals, "_binned", lambda values: (values, np.ones(len(values))))
    exact = interval(values, values, 0, 1, level=0.95, planned=300)
    assert binned[0] <= exact[0] < exact[1] <= binned[1]
    assert binned == pytest.approx(exact, abs=1e-5)


def test_proving_imports_no_scipy():
    code = "import sys, fairtrial.proof.assessment; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
