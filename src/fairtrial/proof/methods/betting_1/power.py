"""The power of betting/1, found by playing its own bets on simulated units.

Frozen: see the package's docstring. These figures decide whether a study is refused, and how its
budget is divided.
"""

import math
from functools import lru_cache

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.proof.claims import Claim
from fairtrial.proof.methods.betting_1.bettor import Bettor, StakeSettings
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.round_numbers import ROUND_MARGINS, least_count

_MOST_PLAYED_UNITS = 1_000_000


@lru_cache
def fewest_units(*, gain: float, margin: float, alpha: float, stakes: StakeSettings) -> int:
    """Finds the fewest units that prove quality, if each of them has the same `gain`."""
    lower_bound = _units_at_boldest_stake(gain, margin, alpha, stakes)
    if lower_bound > _MOST_PLAYED_UNITS:
        return lower_bound  # among so many units, the cautious first stakes no longer matter

    def is_enough(units: int) -> bool:
        return _proves_constant_gain(units, gain=gain, margin=margin, alpha=alpha, stakes=stakes)

    return least_count(is_enough, at_least=lower_bound)


def smallest_margin(units: int, *, alpha: float, stakes: StakeSettings) -> float | None:
    """Finds the least round margin, up to 0.5, at which a matching candidate passes on `units`."""
    for margin in ROUND_MARGINS:
        if _proves_constant_gain(units, gain=0.0, margin=margin, alpha=alpha, stakes=stakes):
            return margin
    return None


def proves(claim: Claim, units: SimulatedUnits, *, alpha: float, stakes: StakeSettings) -> Flags:
    """Plays the bet for the claim on each column of `units`."""
    baseline = claim.factor * np.minimum(units.baseline, claim.baseline_bound)
    candidate = np.minimum(units.candidate, claim.candidate_bound)
    gains = candidate - baseline if claim.higher_is_better else baseline - candidate
    low, high = claim.gain_range
    slack = claim.slack
    values = gains + slack
    values[: claim.skipped_units] = 0
    return _proven(values, low=low + slack, high=high + slack, alpha=alpha, stakes=stakes)


def _proven(
    values: Floats, *, low: float, high: float, alpha: float, stakes: StakeSettings
) -> Flags:
    """Whether the bet on each column of `values` is won at some row."""
    bettor = Bettor(low, high, alpha, planned=len(values), stakes=stakes)
    return np.asarray(bettor.play(values).max(axis=0) >= bettor.target)


def _proves_constant_gain(
    units: int, *, gain: float, margin: float, alpha: float, stakes: StakeSettings
) -> bool:
    """Whether quality is proven on `units` that each have the same `gain`."""
    if units < _units_at_boldest_stake(gain, margin, alpha, stakes):
        return False
    values = np.full((units, 1), gain + margin)
    return bool(_proven(values, low=margin - 1, high=margin + 1, alpha=alpha, stakes=stakes)[0])


def _units_at_boldest_stake(gain: float, margin: float, alpha: float, stakes: StakeSettings) -> int:
    worst_loss = max(1 - margin, 0.02)
    growth = math.log1p(stakes.boldest * (gain + margin) / worst_loss)
    return math.ceil(-math.log(alpha) / growth)
