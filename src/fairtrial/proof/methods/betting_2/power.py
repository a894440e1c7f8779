"""The power of betting/2, found by playing its own tests on simulated units.

These figures decide whether a study is refused, and how its budget is divided.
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
from fairtrial.proof.claims import Claim
from fairtrial.proof.methods.betting_2.caps import overrun_cap, worst_loss
from fairtrial.proof.methods.betting_2.claim_tests import FIRST_UNITS, ClaimTests, Rows
from fairtrial.proof.methods.betting_2.uncapped import UncappedCheck
from fairtrial.proof.methods.seam import SimulatedUnits
from fairtrial.proof.power import Power
from fairtrial.proof.scenario import BoundRule, CappedSavings, Scenario

# Advice is given in round numbers, from these two ascending lists.
_ROUND_MARGINS = (
    *(0.001, 0.002, 0.003, 0.005),
    *(hundredths / 100 for hundredths in (*range(1, 21), 25, 30, 35, 40, 45, 50)),
)
_LEADING = (10, 11, 12, 13, 14, 16, 18, 20, 22, 25, 28, 31, 35, 40, 45, 50, 55, 60, 70, 80, 90)
_ROUND_UNITS = tuple(digits * 10**exponent for exponent in range(6) for digits in _LEADING)

_TRIALS = 600
_MOST_SIMULATED_UNITS = 450  # which is more than the longest plan that has an exact test
_MOST_PLAYED_UNITS = 2000
_SEARCH_TASKS = 50  # whose largest overrun sets the cap, if no search was recorded
_WANTED_CHANCE = 0.8

_OptionT = TypeVar("_OptionT")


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

    span = 4
    while True:
        units = _first_that(is_enough, range(lower_bound, lower_bound + span))
        if units is not None:
            return units
        span *= 4


def smallest_margin(units: int, alpha: float) -> float | None:
    """Finds the least round margin, up to 0.5, at which a matching candidate passes on `units`."""
    for margin in _ROUND_MARGINS:
        could_pass = units >= _units_at_boldest_stake(0.0, margin, alpha)
        if could_pass and units >= fewest_units(0.0, margin, alpha):
            return margin
    return None


def forecast(
    goal: Goal, units: int, scenario: Scenario, stream: Stream, *, bound: BoundRule
) -> Power:
    """Simulates the tests on `units` drawn from `scenario`, with no run missing."""
    rng = generator(stream, "forecast")
    quality_trials = _SimulatedProofs(scenario.quality_changes(), goal.alpha, rng, is_score=True)
    saving_trials = None
    if goal.minimize is not None:
        savings = scenario.savings(rng, bound)
        worst_losses = _worst_losses(scenario, savings, rng)
        saving_trials = _SimulatedProofs(
            savings.by_unit, goal.alpha, rng, is_score=False, worst_losses=worst_losses
        )
    score_trials = {
        score: _SimulatedProofs(scenario.score_changes(score), goal.alpha, rng, is_score=True)
        for score in goal.margins
    }

    def score_chances(count: int) -> dict[str, float]:
        return {
            score: score_trials[score].chance(count, margin)
            for score, margin in goal.margins.items()
        }

    def chance_besides_quality(count: int) -> float:
        chance = math.prod(score_chances(count).values(), start=1.0)
        if saving_trials is not None:
            chance *= saving_trials.chance(count, 0.0)
        return chance

    def pass_chance(count: int, margin: float) -> float:
        # The scenario draws quality, the metric and each further score independently.
        return quality_trials.chance(count, margin) * chance_besides_quality(count)

    def is_likely(count: int, margin: float) -> bool:
        if quality_trials.chance(count, margin) < _WANTED_CHANCE:
            return False  # which saves simulating the other claims
        return pass_chance(count, margin) >= _WANTED_CHANCE

    enough_margin = None
    if chance_besides_quality(units) >= _WANTED_CHANCE:
        enough_margin = _first_that(lambda margin: is_likely(units, margin), _ROUND_MARGINS)
    return Power(
        units=units,
        chance=pass_chance(units, goal.margin),
        quality_chance=quality_trials.chance(units, goal.margin),
        metric_chance=None if saving_trials is None else saving_trials.chance(units, 0.0),
        units_for_80=_first_that(lambda count: is_likely(count, goal.margin), _ROUND_UNITS),
        margin_for_80=enough_margin,
        score_chances=score_chances(units),
    )


def _worst_losses(scenario: Scenario, savings: CappedSavings, rng: np.random.Generator) -> Floats:
    """For each trial, the most that one unit can count against the saving."""
    run_cap = savings.candidate_bound or savings.baseline_bound or 1.0
    if scenario.candidate_bound is not None:  # a limit enforces it
        return np.full(_TRIALS, run_cap)
    if scenario.candidate_metrics:
        largest = np.full(_TRIALS, -savings.by_unit.min())
    else:
        largest = -rng.choice(savings.by_unit, (_SEARCH_TASKS, _TRIALS)).min(axis=0)
    return np.array([overrun_cap(overrun, run_cap=run_cap) for overrun in largest.tolist()])


class _SimulatedProofs:
    """Uses the same draws from `gains` for every question, so that the answers are consistent."""

    def __init__(
        self,
        gains: Floats,
        alpha: float,
        rng: np.random.Generator,
        *,
        is_score: bool,
        worst_losses: Floats | float = 1.0,
    ) -> None:
        self._draws = rng.choice(gains, (_MOST_SIMULATED_UNITS, _TRIALS)) / worst_losses
        self._mean_gain = float(gains.mean() / np.mean(worst_losses))
        self._variance = float(self._draws.var())
        self._alpha = alpha
        self._is_score = is_score
        self._pass_or_fail = is_score and bool((gains == gains.round()).all())
        self._chances: dict[tuple[int, float], float] = {}

    def chance(self, units: int, slack: float) -> float:
        """The share of the trials that prove the claim within `units`."""
        if units < 1:
            return 0.0
        if (units, slack) not in self._chances:
            self._chances[units, slack] = self._simulate(units, slack)
        return self._chances[units, slack]

    def _simulate(self, units: int, slack: float) -> float:
        advantage = max(self._mean_gain + slack, 0)
        if self._is_certain(units, advantage):
            return 1.0
        # Power on many units depends on the mean times the root of their number, so a longer
        # proof is simulated as a shorter one with a larger mean.
        shift = (math.sqrt(max(units / _MOST_SIMULATED_UNITS, 1)) - 1) * advantage
        gains = self._draws[:units]
        passed = proven(
            gains, slack=slack + shift, alpha=self._alpha, pass_or_fail=self._pass_or_fail
        )
        if not self._is_score:
            passed &= UncappedCheck(self._alpha).add(gains + shift, gains + shift)[-1]
        return float(passed.mean())

    def _is_certain(self, units: int, advantage: float) -> bool:
        """Whether a cautious constant stake would be expected to win many times over."""
        mean_square = self._variance + advantage**2
        if not advantage:
            return False
        growth = min(advantage / mean_square, 0.5) * advantage / 2
        return units * growth > 10 * math.log(1 / self._alpha) + 10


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


def _first_that(holds: Callable[[_OptionT], bool], options: Sequence[_OptionT]) -> _OptionT | None:
    """Finds by bisection the first of the ascending `options` from which `holds` is true."""
    index = bisect_left(options, True, key=holds)
    if index == len(options):
        return None
    return options[index]
