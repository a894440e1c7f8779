"""Seeded simulations of `ft.compare` at the margin. The manual has the same cases at length."""

import compare_errors as cases
import pytest
from scipy.stats import binom

ALPHA = 0.05


def most_errors(trials, rate=ALPHA):
    """What just this rate would exceed once in a hundred sets of seeds."""
    return binom.ppf(0.99, trials, rate)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "trials"),
    [
        (cases.one_look, 200),
        (cases.following_the_advice, 150),
        (cases.eleven_looks, 100),
        (cases.one_of_three_scores, 100),
        (cases.five_copies, 100),
        (cases.twenty_slices_at_five_looks, 20),
    ],
)
@pytest.mark.exhaustive
def test_errors_stay_within_alpha(case, trials):
    assert cases.errors(case, trials) <= most_errors(trials)


@pytest.mark.slow
def test_a_second_test_on_fresh_tasks_has_an_alpha_of_its_own():
    assert cases.errors(cases.fresh_tasks_as_advised, 150) <= most_errors(150, rate=2 * ALPHA)


@pytest.mark.slow
def test_the_simulation_sees_the_errors_of_copies_that_cannot_be_found():
    assert cases.errors(cases.five_copies_unseen, 100) > most_errors(100)
