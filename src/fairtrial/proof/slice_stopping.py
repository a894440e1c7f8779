"""Keeps an early stop from hiding a harmed slice.

The claims are often won on a few dozen tasks, of which a slice has three or four. So a proof whose
claims are won goes on, as far as its tasks and its budget reach,

- while a slice of a field that the goal names is not settled, and the tasks left could settle it;
- while any slice looks harmed, here or in search, or a short proof has hardly met it, if the tasks
  left could prove harm in it.

These rules only choose when to stop, and the tests are valid at any stopping time. So the rules may
change, and bear on cost and power alone. They must depend on nothing but the proposal and the runs
in the protocol's order, or the worker count and interruptions would change a verdict. They must
also go on wherever `slice_assessment` would withhold the pass for want of units.
"""

import math
from collections.abc import Iterable

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.records.proposal import Candidate, Protocol
from fairtrial.proof import slice_bets
from fairtrial.proof.slice_assessment import listed_units_left
from fairtrial.proof.slices import SliceTest

# A slice that loses 40% of its tasks shows a loss in six of them 95% of the time. A wide margin
# can be proven before a slice has had that many. The wait for them ends at about the fewest units
# on which the default margin can be proven, since nobody has asked to pay for these slices.
_FEWEST_UNITS = 6
_LONGEST_WAIT = 50
# The share of its tasks that a harmed slice is supposed to lose, beyond what the others lose.
_SUPPOSED_HARM = 0.3
# The prior odds of harm in a slice that stood out in search. Nine units without a loss clear it.
_SUSPECTS_ODDS = 20
# The proposal cannot say how many tasks were added after it. Each slice is supposed to get enough.
_SUPPOSED_ADDED_UNITS = 100


def is_blocked(tests: Iterable[SliceTest]) -> bool:
    """Whether harm is proven in a named field, so that no further unit could bring a pass."""
    return any(test.blocks_pass and test.is_harmed for test in tests)


def needs_more_units(
    tests: Iterable[SliceTest], protocol: Protocol, candidate: Candidate, units_run: int
) -> bool:
    """Whether further units are worth paying for, for the sake of some slice."""
    for test in tests:
        units_left = listed_units_left(test, protocol)
        if units_run > len(protocol.held_out):
            units_left = _SUPPOSED_ADDED_UNITS
        if units_left <= 0 or test.is_harmed:
            continue
        harm_is_provable = test.could_prove_harm(units_left)
        is_hardly_met = test.units < _FEWEST_UNITS and units_run < _LONGEST_WAIT
        is_suspect = (test.field, test.value) in candidate.suspect_slices
        if harm_is_provable and (is_hardly_met or _looks_harmed(test, is_suspect=is_suspect)):
            return True
        if test.blocks_pass and not test.safety.wins_at(test.alpha):
            tied = float(slice_bets.safety_outcomes(np.array(0.0), test.margin))
            if harm_is_provable or test.safety.after(tied, units_left).wins_at(test.alpha):
                return True
    return False


def stands_out(gains: Floats, gains_elsewhere: Floats, *, margin: float, prior_odds: float) -> bool:
    """Whether a slice with these gains is more likely harmed than not."""
    if not len(gains) or gains.mean() >= -margin:
        return False
    return math.log(prior_odds) + _log_bayes_factor(gains, gains_elsewhere) >= 0


def _looks_harmed(test: SliceTest, *, is_suspect: bool) -> bool:
    """Whether the evidence of harm is more than chance would give one of so many slices."""
    if test.is_half_proven_harmed:
        return True
    gains, elsewhere = test.gains.best, np.delete(test.task_gains.best, test.tasks)
    if is_suspect:
        return math.log(_SUSPECTS_ODDS) + _log_bayes_factor(gains, elsewhere) >= 0
    # The prior odds of harm are this slice's share of alpha, as if one slice were likely harmed.
    return stands_out(gains, elsewhere, margin=test.margin, prior_odds=test.harm_alpha / test.alpha)


def _log_bayes_factor(gains: Floats, gains_elsewhere: Floats) -> float:
    """Compares a harmed slice with one that loses tasks as often as the rest do.

    This notices harm long before the bet does, where losses are rare elsewhere: two in one small
    slice then mean much.
    """
    lost = float(np.maximum(-gains, 0).sum())
    lost_elsewhere = float(np.maximum(-gains_elsewhere, 0).sum())
    usual_rate = (lost_elsewhere + 0.5) / (len(gains_elsewhere) + 1)  # Jeffreys' prior
    harmed_rate = usual_rate + _SUPPOSED_HARM * (1 - usual_rate)
    kept = len(gains) - lost
    return lost * math.log(harmed_rate / usual_rate) + kept * math.log(1 - _SUPPOSED_HARM)
