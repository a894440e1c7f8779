"""The power of betting/2, found by playing its own tests on simulated units.

These figures decide whether a study is refused, and how its budget is divided.
"""

import math
from functools import lru_cache

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.proof.claims import Claim
from fairtrial.proof.methods.betting_2.caps import worst_loss
from fairtrial.proof.methods.betting_2.claim_tests import FIRST_UNITS, ClaimTests, Rows
from fairtrial.proof.methods.betting_2.uncapped import UncappedCheck
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.round_numbers import ROUND_MARGINS, least_count

_MOST_PLAYED_UNITS = 2000


def proven(gains: Floats, *, slack: float, alpha: float, pass_or_fail: bool) -> Flags:
    """Whether each column of `gains` proves its claim, on a plan of all its rows.

    Gains and `slack` are in units of the worst loss, at which the gains are capped here.
    """
    units, trials = gains.shape
    every_unit = np.ones((units, 1), dtype=np.bool_)
    tests = ClaimTests(np.full(trials, slack), alpha=alpha, planned=units)
    rows = Rows(np.maximum(gains, -1), every_unit, every_unit, every_unit & pass_or_fail)
    return np.asarray(tests.play(rows).max(axis=0) >= tests.target)


def proves(claim: Claim, units: SimulatedUnits, alpha: float) -> Flags:
    """Whether each column of `units` proves a claim that has its caps."""
    baseline = claim.factor * np.minimum(units.baseline, claim.baseline_bound)
    candidate = np.minimum(units.candidate, claim.candidate_bound)
    gains = candidate - baseline if claim.higher_is_better else baseline - candidate
    scale = worst_loss(claim) or 1.0
    scaled, slack = np.maximum(gains / scale, -1), claim.slack / scale
    if _is_certain(scaled + slack, alpha):
        passed = np.ones(gains.shape[1], dtype=np.bool_)
    else:
        first = np.array([baseline[:FIRST_UNITS], candidate[:FIRST_UNITS]])
        pass_or_fail = claim.is_score and units.single_runs and np.isin(first, (0, 1)).all()
        passed = proven(scaled, slack=slack, alpha=alpha, pass_or_fail=bool(pass_or_fail))
    if not claim.is_score:
        uncapped = claim.factor * units.baseline - units.candidate + claim.slack
        passed &= UncappedCheck(alpha).add(uncapped, uncapped)[-1]
    return passed


def _is_certain(values: Floats, alpha: float) -> bool:
    """Whether a cautious constant stake on each column would win many times over."""
    advantage = float(values.mean())
    if advantage <= 0:
        return False
    growth = min(advantage / float((values * values).mean()), 0.5) * advantage / 2
    return len(values) * growth > 10 * math.log(1 / alpha) + 10


@lru_cache
def fewest_units(gain: float, margin: float, alpha: float) -> int:
    """Finds the fewest units that prove quality, if each of them has the same `gain`."""
    lower_bound = _units_at_boldest_stake(gain, margin, alpha)
    if lower_bound > _MOST_PLAYED_UNITS:
        return math.ceil(1.03 * lower_bound)  # the cautious first stakes cost less than that

    def is_enough(units: int) -> bool:
        return _proves_constant_gain(units, gain=gain, margin=margin, alpha=alpha)

    return least_count(is_enough, at_least=lower_bound)


def smallest_margin(units: int, alpha: float) -> float | None:
    """Finds the least round margin, up to 0.5, at which a matching candidate passes on `units`."""
    for margin in ROUND_MARGINS:
        could_pass = units >= _units_at_boldest_stake(0.0, margin, alpha)
        if could_pass and units >= fewest_units(0.0, margin, alpha):
            return margin
    return None


def _proves_constant_gain(units: int, *, gain: float, margin: float, alpha: float) -> bool:
    """Whether quality is proven on `units` that each have the same `gain`, by either test."""
    gains = np.full((units, 1), gain)
    return all(
        proven(gains, slack=margin, alpha=alpha, pass_or_fail=pass_or_fail)[0]
        for pass_or_fail in (False, True)
    )


def _units_at_boldest_stake(gain: float, margin: float, alpha: float) -> int:
    growth = math.log1p((gain + margin) / max(1 - margin, 0.01))
    return max(math.ceil(-math.log(alpha) / growth), 1)
