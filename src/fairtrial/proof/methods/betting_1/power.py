"""The power of betting/1, found by playing its own bets on simulated units.

Frozen: see the package's docstring. These figures decide whether a study is refused, and how its
budget is divided.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.draws import Stream, generator
from fairtrial.core.goal import Goal
from fairtrial.proof.claims import QUALITY, Claim, metric_claim, score_claim
from fairtrial.proof.methods.betting_1.bettor import Bettor, StakeSettings
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.power import Power
from fairtrial.proof.scenario import BoundRule, Scenario

# Advice is given in round numbers, from these two ascending lists.
_ROUND_MARGINS = (
    *(0.001, 0.002, 0.003, 0.005),
    *(hundredths / 100 for hundredths in (*range(1, 21), 25, 30, 35, 40, 45, 50)),
)
_LEADING = (10, 11, 12, 13, 14, 16, 18, 20, 22, 25, 28, 31, 35, 40, 45, 50, 55, 60, 70, 80, 90)
_ROUND_UNITS = tuple(digits * 10**exponent for exponent in range(6) for digits in _LEADING)

_TRIALS = 800
_MOST_SIMULATED_UNITS = 800
_MOST_PLAYED_UNITS = 1_000_000
_WANTED_CHANCE = 0.8

_OptionT = TypeVar("_OptionT")


@lru_cache
def fewest_units(*, gain: float, margin: float, alpha: float, stakes: StakeSettings) -> int:
    """Finds the fewest units that prove quality, if each of them has the same `gain`."""
    lower_bound = _units_at_boldest_stake(gain, margin, alpha, stakes)
    if lower_bound > _MOST_PLAYED_UNITS:
        return lower_bound  # among so many units, the cautious first stakes no longer matter

    def is_enough(units: int) -> bool:
        return _proves_constant_gain(units, gain=gain, margin=margin, alpha=alpha, stakes=stakes)

    span = 4
    while True:
        units = _first_that(is_enough, range(lower_bound, lower_bound + span))
        if units is not None:
            return units
        span *= 4


def smallest_margin(units: int, *, alpha: float, stakes: StakeSettings) -> float | None:
    """Finds the least round margin, up to 0.5, at which a matching candidate passes on `units`."""
    for margin in _ROUND_MARGINS:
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


def forecast(
    goal: Goal,
    units: int,
    scenario: Scenario,
    stream: Stream,
    *,
    stakes: StakeSettings,
    bound: BoundRule,
) -> Power:
    """Simulates the bets on `units` drawn from `scenario`, with no run missing."""
    rng = generator(stream, "forecast")
    quality_trials = _SimulatedProofs(scenario.quality_changes(), goal.alpha, stakes, rng)
    saving_trials = None
    if goal.minimize is not None:
        savings = scenario.savings(rng, bound)
        saving_trials = _SimulatedProofs(savings.by_unit, goal.alpha, stakes, rng)
        saving_claim = metric_claim(
            "lower",
            goal.minimize,
            baseline_bound=savings.baseline_bound,
            candidate_bound=savings.candidate_bound,
        )
    score_trials = {
        score: _SimulatedProofs(scenario.score_changes(score), goal.alpha, stakes, rng)
        for score in goal.margins
    }

    def quality_chance(count: int, margin: float) -> float:
        return quality_trials.chance(score_claim(QUALITY, margin=margin), count)

    def metric_chance(count: int) -> float:
        if saving_trials is None:
            return 1.0
        return saving_trials.chance(saving_claim, count)

    def score_chances(count: int) -> dict[str, float]:
        return {
            score: score_trials[score].chance(score_claim(score, margin=margin), count)
            for score, margin in goal.margins.items()
        }

    def chance_besides_quality(count: int) -> float:
        return metric_chance(count) * math.prod(score_chances(count).values())

    def pass_chance(count: int, margin: float) -> float:
        # The scenario draws quality, the metric and each further score independently.
        return quality_chance(count, margin) * chance_besides_quality(count)

    enough_units = _first_that(
        lambda count: pass_chance(count, goal.margin) >= _WANTED_CHANCE, _ROUND_UNITS
    )
    enough_margin = None
    if chance_besides_quality(units) >= _WANTED_CHANCE:
        enough_margin = _first_that(
            lambda margin: pass_chance(units, margin) >= _WANTED_CHANCE, _ROUND_MARGINS
        )
    return Power(
        units=units,
        chance=pass_chance(units, goal.margin),
        quality_chance=quality_chance(units, goal.margin),
        metric_chance=None if saving_trials is None else metric_chance(units),
        units_for_80=enough_units,
        margin_for_80=enough_margin,
        score_chances=score_chances(units),
    )


class _SimulatedProofs:
    """Uses the same draws from `gains` for every question, so that the answers are consistent."""

    def __init__(
        self, gains: Floats, alpha: float, stakes: StakeSettings, rng: np.random.Generator
    ) -> None:
        self._draws = rng.choice(gains, (_MOST_SIMULATED_UNITS, _TRIALS))
        self._mean_gain = float(gains.mean())
        self._alpha = alpha
        self._stakes = stakes
        self._chances: dict[tuple[Claim, int], float] = {}

    def chance(self, claim: Claim, units: int) -> float:
        """The share of the trials that prove `claim` within `units`."""
        if units < 1:
            return 0.0
        if (claim, units) not in self._chances:
            self._chances[claim, units] = self._simulate(claim, units)
        return self._chances[claim, units]

    def _simulate(self, claim: Claim, units: int) -> float:
        # Power on many units depends on the mean times the root of their number, so a longer
        # proof is simulated as a shorter one with a larger mean.
        stretch = math.sqrt(max(units / _MOST_SIMULATED_UNITS, 1)) - 1
        slack = claim.slack + stretch * max(self._mean_gain + claim.slack, 0)
        low, high = claim.gain_range
        proven = _proven(
            self._draws[:units] + slack,
            low=low + slack,
            high=high + slack,
            alpha=self._alpha,
            stakes=self._stakes,
        )
        return float(proven.mean())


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


def _first_that(holds: Callable[[_OptionT], bool], options: Sequence[_OptionT]) -> _OptionT | None:
    """Finds by bisection the first of the ascending `options` from which `holds` is true."""
    index = bisect_left(options, True, key=holds)
    if index == len(options):
        return None
    return options[index]
