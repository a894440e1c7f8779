"""What a proof can be expected to show, before anything is spent on it."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.draws import Stream, generator
from fairtrial.core.goal import Goal
from fairtrial.core.record import Record
from fairtrial.core.records.terms import Claim
from fairtrial.proof.scenario import Scenario
from fairtrial.proof.stats.betting import BOLDEST, Bettor

__all__ = [
    "Power",
    "Scenario",
    "fewest_units",
    "forecast",
    "least_possible_units",
    "smallest_margin",
]

_MARGINS = (
    *(0.001, 0.002, 0.003, 0.005),
    *(hundredths / 100 for hundredths in (*range(1, 21), 25, 30, 35, 40, 45, 50)),
)
_TENTHS = (10, 11, 12, 13, 14, 16, 18, 20, 22, 25, 28, 31, 35, 40, 45, 50, 55, 60, 70, 80, 90)
_UNITS = tuple(tenths * 10**power for power in range(6) for tenths in _TENTHS)
_TRIALS = 800
_LONGEST = 800  # units simulated one by one
_WANTED = 0.8


class Power(Record):
    """The chance of a pass on `units`, and of proving each claim, give or take 0.02.

    `units_for_80` at the same margin, or `margin_for_80` on the same units, would make a pass 80%
    likely. Each is None if no sensible value would.
    """

    units: int
    chance: float
    quality_chance: float
    metric_chance: float | None
    units_for_80: int | None
    margin_for_80: float | None


def fewest_units(goal: Goal) -> int:
    """The fewest units that prove the quality of a candidate that always matches the baseline.

    No number does at a margin of 0, which asks for a better one: see `least_possible_units`.
    """
    return _fewest(0.0, goal.margin, goal.alpha) if goal.margin else least_possible_units(goal)


def least_possible_units(goal: Goal) -> int:
    """The fewest units that prove the quality of a candidate that wins every one outright."""
    return _fewest(1.0, goal.margin, goal.alpha)


def smallest_margin(units: int, alpha: float) -> float | None:
    """The least round margin, up to 0.5, at which a matching candidate passes on `units`."""
    return next((margin for margin in _MARGINS if _always(0.0, margin, alpha, units)), None)


def forecast(goal: Goal, units: int, scenario: Scenario, stream: Stream) -> Power:
    """Simulate the proof's own bets on `units` drawn from `scenario`, with no run missing."""
    rng = generator(stream, "forecast")
    quality = _Trials(scenario.quality_changes(), goal.alpha, rng)
    metric = None
    if goal.minimize is not None:
        savings, baseline_bound, candidate_bound = scenario.savings(rng)
        metric = _Trials(savings, goal.alpha, rng)
        saves = Claim(-candidate_bound, baseline_bound)

    def chances(count: int, margin: float) -> tuple[float, float]:
        return (
            quality.chance(Claim(-1, 1, margin), count),
            metric.chance(saves, count) if metric else 1.0,
        )

    def likely(count: int, margin: float) -> bool:
        # The scenario draws quality and the metric independently.
        return math.prod(chances(count, margin)) >= _WANTED

    quality_chance, metric_chance = chances(units, goal.margin)
    enough = _first(len(_UNITS), lambda i: likely(_UNITS[i], goal.margin))
    wide = None
    if metric_chance >= _WANTED:
        wide = _first(len(_MARGINS), lambda i: likely(units, _MARGINS[i]))
    return Power(
        units=units,
        chance=quality_chance * metric_chance,
        quality_chance=quality_chance,
        metric_chance=metric_chance if metric else None,
        units_for_80=None if enough is None else _UNITS[enough],
        margin_for_80=None if wide is None else _MARGINS[wide],
    )


class _Trials:
    """The same draws from `gains` for every question, so that the answers are consistent."""

    def __init__(self, gains: Floats, alpha: float, rng: np.random.Generator) -> None:
        self._draws = rng.choice(gains, (_LONGEST, _TRIALS))
        self._mean = float(gains.mean())
        self._alpha = alpha
        self._known: dict[tuple[Claim, int], float] = {}

    def chance(self, claim: Claim, units: int) -> float:
        if units < 1:
            return 0.0
        if (claim, units) not in self._known:
            # Power on many units depends on the mean times the root of their number, so a longer
            # proof is simulated as a shorter one with a larger mean.
            stretch = math.sqrt(max(units / _LONGEST, 1)) - 1
            slack = claim.slack + stretch * max(self._mean + claim.slack, 0)
            values = self._draws[:units] + slack
            proven = _proven(values, claim.low + slack, claim.high + slack, self._alpha)
            self._known[claim, units] = float(proven.mean())
        return self._known[claim, units]


def _proven(values: Floats, low: float, high: float, alpha: float) -> Flags:
    bettor = Bettor(low, high, alpha, planned=len(values))
    return np.asarray(bettor.play(values).max(axis=0) >= bettor.target)


def _always(gain: float, margin: float, alpha: float, units: int) -> bool:
    """Whether quality is proven on `units` that each have the same `gain`."""
    if units < _at_boldest(gain, margin, alpha):
        return False
    return bool(_proven(np.full((units, 1), gain + margin), margin - 1, margin + 1, alpha)[0])


def _at_boldest(gain: float, margin: float, alpha: float) -> int:
    growth = math.log1p(BOLDEST * (gain + margin) / max(1 - margin, 0.02))
    return math.ceil(-math.log(alpha) / growth)


@lru_cache
def _fewest(gain: float, margin: float, alpha: float) -> int:
    least = _at_boldest(gain, margin, alpha)
    if least > 1_000_000:  # too many to play, and the first few stakes no longer matter
        return least
    span = 4
    while (more := _first(span, lambda i: _always(gain, margin, alpha, least + i))) is None:
        span *= 4
    return least + more


def _first(count: int, holds: Callable[[int], bool]) -> int | None:
    """The first index below `count` from which `holds` is true."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low if low < count else None
