"""Seeded simulations of how often a proof names a slice. docs/benchmarks.md has more."""

import numpy as np
import pytest
from slice_errors import MARGIN, at_the_margin, collapsed, healthy, rates

from fairtrial.proof import slice_bets


@pytest.mark.parametrize("wins", [0, 0.02, 0.2, 0.45])
def test_slices_at_the_margin_are_rarely_named_wherever_a_proof_stops(wins):
    """A bet that never wins on all of a slice's tasks wins on no first part of them."""
    random = np.random.default_rng(0)
    chances = [wins + MARGIN, 1 - 2 * wins - MARGIN, wins]
    gains = random.choice([-1.0, 0.0, 1.0], p=chances, size=(400, 20, 60))
    named = sum(
        any(slice_bets.bet_on(outcomes).wins_at(0.05 / 20) for outcomes in trial)
        for trial in slice_bets.harm_outcomes(gains, MARGIN)
    )
    assert named <= 0.05 * 400


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "named"),
    [(healthy(15), False), (at_the_margin(15, wins=0), False), (at_the_margin(15, wins=0.2), True)],
)
@pytest.mark.exhaustive
def test_a_proof_rarely_names_one_of_20_slices_that_are_not_harmed(part, named):
    assert rates([part] * 20, named=named, trials=60).any_named <= 0.05


@pytest.mark.slow
def test_a_named_slice_that_collapses_does_not_pass_on_an_early_stop():
    found = rates([collapsed(60), healthy(900)], named=True, trials=20)
    assert found.first_named >= 0.95
    assert found.passed <= 0.05
