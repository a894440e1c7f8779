"""Keeps an early stop from hiding a harmed slice.

The claims are often won on a few dozen tasks, of which a slice has three or four. So a proof whose
claims are won goes on, to the end of its plan at most,

- while a slice of a field that the goal names is not settled, and the plan could settle it;
- while any slice looks harmed, and the plan could prove that.

These rules only choose when to stop, and the tests are valid at any stopping time. So the rules may
change, and bear on cost and power alone. They must depend on nothing but the proposal and the runs
in the protocol's order, or the worker count and interruptions would change a verdict.
"""

import math
from collections.abc import Iterable

import numpy as np

from fairtrial.core.records.proposal import Protocol
from fairtrial.proof import slice_bets
from fairtrial.proof.slices import SliceTest

# The share of its tasks that a harmed slice is supposed to lose, beyond what the others lose.
_SUPPOSED_HARM = 0.3


def is_blocked(tests: Iterable[SliceTest]) -> bool:
    """Whether harm is proven in a named field, so that no further unit could bring a pass."""
    return any(test.blocks_pass and test.is_harmed for test in tests)


def needs_more_units(tests: Iterable[SliceTest], protocol: Protocol) -> bool:
    """Whether the rest of the plan is worth paying for, for the sake of some slice."""
    for test in tests:
        units_left = protocol.slices.get(test.field, {}).get(test.value, 0) - test.units
        if units_left <= 0 or test.is_harmed:
            continue
        lost_outright = float(slice_bets.harm_outcomes(np.array(-1.0), test.margin))
        harm_is_provable = test.harm.after(lost_outright, units_left).wins_at(test.harm_alpha)
        if harm_is_provable and _looks_harmed(test):
            return True
        if test.blocks_pass and not test.safety.wins_at(test.alpha):
            tied = float(slice_bets.safety_outcomes(np.array(0.0), test.margin))
            if harm_is_provable or test.safety.after(tied, units_left).wins_at(test.alpha):
                return True
    return False


def _looks_harmed(test: SliceTest) -> bool:
    """Whether the evidence of harm is more than chance would give one of so many slices."""
    if not test.units or test.gains.best.mean() >= -test.margin:
        return False
    is_half_proven = test.harm.last >= -math.log(test.harm_alpha) / 2
    # The prior odds of harm are this slice's share of alpha, as if one slice were likely harmed.
    log_prior_odds = math.log(test.harm_alpha / test.alpha)
    return is_half_proven or log_prior_odds + _log_bayes_factor(test) >= 0


def _log_bayes_factor(test: SliceTest) -> float:
    """Compares a harmed slice with one that loses tasks as often as the rest do.

    This notices harm long before the bet does, where losses are rare elsewhere: two in one small
    slice then mean much.
    """
    lost = float(np.maximum(-test.gains.best, 0).sum())
    lost_elsewhere = np.maximum(-np.delete(test.task_gains.best, test.tasks), 0)
    usual_rate = (float(lost_elsewhere.sum()) + 0.5) / (len(lost_elsewhere) + 1)  # Jeffreys' prior
    harmed_rate = usual_rate + _SUPPOSED_HARM * (1 - usual_rate)
    kept = test.units - lost
    return lost * math.log(harmed_rate / usual_rate) + kept * math.log(1 - _SUPPOSED_HARM)
