"""Simulates many proofs of a supposed candidate, with the method's own tests.

A unit's value is the mean of its pairs: its tasks times the repetitions. To give that mean the
right variance, a simulated unit is of one of three kinds. With chance `same_group` all its pairs
are copies of one draw. With chance `same_task - same_group` each of its tasks has one draw. And
otherwise every pair is a draw of its own. The pairs then have just those correlations.

Every question is answered on the same draws, so that the answers are consistent with each other.
A method's special test for single runs is slow to simulate. So the searches for a number of units
or a margin, which ask many times, are *rough*: they leave it out, and are a little cautious.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.draws import Stream, generator
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim, claims_of
from fairtrial.proof.methods.seam import Method, SimulatedUnits
from fairtrial.proof.power import Power
from fairtrial.proof.prospects.candidate import ROWS, Column, SupposedCandidate
from fairtrial.proof.round_numbers import ROUND_MARGINS, first_that

# Advice on bounds and units is given in round numbers, from these ascending lists.
_ROUND_BOUNDS = tuple(
    thousandths / 1000 for thousandths in (*range(0, 200, 5), *range(200, 501, 50))
)
_LEADING = (10, 11, 12, 13, 14, 16, 18, 20, 22, 25, 28, 31, 35, 40, 45, 50, 55, 60, 70, 80, 90)
_ROUND_UNITS = tuple(digits * 10**exponent for exponent in range(6) for digits in _LEADING)

_TRIALS = 500
_MOST_SIMULATED_UNITS = 450  # more than the longest plan that has an exact test
_MOST_DRAWS = 32  # for one unit; the spread of a larger mean is scaled down from that
_WANTED_CHANCE = 0.8
_ROUNDING_ERROR = 1e-12


class SimulatedProofs:
    """Proofs with `repetitions` on units that have one of `unit_sizes` tasks each.

    `terms` gives the goal and the caps, and each question gives the number of units. On fewer than
    `fewest_units` no proof passes. No run is missing.
    """

    def __init__(
        self,
        method: Method,
        terms: Terms,
        candidate: SupposedCandidate,
        stream: Stream,
        *,
        repetitions: int,
        unit_sizes: Sequence[int],
        fewest_units: int,
    ) -> None:
        self._method = method
        self._terms = terms
        self._fewest_units = max(fewest_units, 1)
        self._quality, *self._others = claims_of(terms)

        rng = generator(stream, "prospects")
        self._trials = rng.integers(ROWS, size=(_MOST_SIMULATED_UNITS, _TRIALS))
        population = _Population(unit_sizes or [1], repetitions, rng)
        self._single_runs = population.single_runs
        self._values = {}
        for claim in (self._quality, *self._others):
            columns = candidate.scores if claim.is_score else candidate.metrics
            self._values[claim.name] = population.unit_means(
                columns[claim.column], most=1 if claim.is_score else math.inf
            )
        self._thresholds = [
            (population.unit_means(threshold.column, most=None)[:, 1], threshold)
            for threshold in candidate.thresholds
        ]
        self._proofs: dict[tuple[Claim, int, bool], Flags] = {}

    def chance(self, units: int) -> float:
        """The chance of a pass."""
        return float(self._passes(units, self._quality).mean())

    def share_chance(self, units: int) -> float:
        """The chance of a pass, or else of a safe share."""
        widest = self._at_margin(self._method.widest_bound(self._terms.goal.margin))
        earned = self._passes(units, self._quality) | self._passes(units, widest)
        return float(earned.mean())

    def units_for(self, chance: float, most: float = math.inf) -> int | None:
        """The least round number of units, up to `most`, on which a pass has that chance."""

        def is_enough(units: int) -> bool:
            # Quality is the usual obstacle, and without it no other claim need be simulated.
            if self._is_proven(self._quality, units, rough=True).mean() < chance:
                return False
            return bool(self._passes(units, self._quality, rough=True).mean() >= chance)

        options = [units for units in _ROUND_UNITS if units <= most]
        if not options or not is_enough(options[-1]):
            return None
        return first_that(is_enough, options)

    def power(self, units: int) -> Power:
        """All that a proof on `units` can be expected to show."""
        claim_chances = {
            claim: float(self._is_proven(claim, units).mean()) for claim in self._others
        }

        def chances_of(*kinds: str) -> dict[str, float]:
            return {
                claim.column: chance
                for claim, chance in claim_chances.items()
                if claim.kind in kinds
            }

        threshold_chance = None
        if self._thresholds:
            threshold_chance = float(self._thresholds_hold(units).mean())
        return Power(
            units=units,
            chance=self.chance(units),
            quality_chance=float(self._is_proven(self._quality, units).mean()),
            metric_chance=chances_of("lower", "ceiling").get(self._terms.goal.metric or ""),
            units_for_80=self._units_for_80(units),
            margin_for_80=self._margin_for(_WANTED_CHANCE, units, ROUND_MARGINS),
            score_chances=chances_of("score"),
            guardrail_chances=chances_of("guardrail"),
            strict_chance=threshold_chance,
            loss_bound=self._median_bound(units),
            safe_share=self._median_share(units),
            share_chance=self.share_chance(units),
        )

    def _units_for_80(self, units: int) -> int | None:
        # Under strict one bad pair ends a proof, so more units can lower the chance.
        if self.chance(units) >= _WANTED_CHANCE:
            return self.units_for(_WANTED_CHANCE, most=units) or units
        return self.units_for(_WANTED_CHANCE)

    def _margin_for(self, chance: float, units: int, margins: Sequence[float]) -> float | None:
        """The least of the ascending `margins` on quality at which a pass has that chance."""
        rest_holds = self._rest_holds(units)
        if rest_holds.mean() < chance:
            return None
        return first_that(
            lambda margin: bool((rest_holds & self._proves(margin, units)).mean() >= chance),
            margins,
        )

    def _median_bound(self, units: int) -> float | None:
        """A proof stops once it has passed, so its bound is seldom far below the margin."""
        margin = self._terms.goal.margin
        if self._proves(margin, units).mean() >= 0.5:
            return margin
        return first_that(
            lambda bound: bool(self._proves(bound, units).mean() >= 0.5),
            [bound for bound in _ROUND_BOUNDS if bound > margin],
        )

    def _median_share(self, units: int) -> float:
        if self.chance(units) >= 0.5:
            return 1.0
        margin = self._terms.goal.margin
        widest = self._method.widest_bound(margin)
        bounds = [*(bound for bound in _ROUND_BOUNDS if margin < bound < widest), widest]
        bound = self._margin_for(0.5, units, bounds)
        return margin / bound if bound else 0.0

    def _at_margin(self, margin: float) -> Claim:
        return replace(self._quality, slack=min(margin, 1))

    def _proves(self, margin: float, units: int) -> Flags:
        """In which trials quality is proven at `margin`. That is rough at any but the goal's."""
        goal_margin = self._quality.slack
        proven = self._is_proven(self._at_margin(margin), units, rough=margin != goal_margin)
        if margin > goal_margin:
            return proven | self._is_proven(self._quality, units)
        return proven

    def _passes(self, units: int, quality: Claim, *, rough: bool = False) -> Flags:
        passed = self._rest_holds(units, rough=rough)
        if passed.any():
            passed &= self._is_proven(quality, units, rough=rough or quality != self._quality)
        return passed

    def _rest_holds(self, units: int, *, rough: bool = False) -> Flags:
        """In which trials everything holds that a pass needs besides quality."""
        holds = self._thresholds_hold(units) & (units >= self._fewest_units)
        for claim in self._others:
            if holds.any():
                holds &= self._is_proven(claim, units, rough=rough)
        return holds

    def _is_proven(self, claim: Claim, units: int, *, rough: bool = False) -> Flags:
        if units < 1:
            return np.zeros(_TRIALS, dtype=np.bool_)
        question = (claim, units, self._single_runs and claim.is_score and not rough)
        if question not in self._proofs:
            self._proofs[question] = self._simulate(*question)
        return self._proofs[question]

    def _simulate(self, claim: Claim, units: int, single_runs: bool) -> Flags:
        baseline, candidate = self._values[claim.name].T
        if claim.kind == "ceiling":
            baseline = np.full(ROWS, claim.baseline_bound)
        mean_gain = float((claim.factor * baseline - candidate).mean())
        if claim.higher_is_better:
            mean_gain = -mean_gain
        # Power on many units depends on the mean times the root of their number, so a longer
        # proof is simulated as a shorter one with more slack.
        stretch = math.sqrt(max(units / _MOST_SIMULATED_UNITS, 1)) - 1
        stretched = replace(claim, slack=claim.slack + stretch * max(mean_gain + claim.slack, 0))
        rows = self._trials[:units]
        terms = self._terms.model_copy(update={"planned": len(rows)})
        trials = SimulatedUnits(baseline[rows], candidate[rows], single_runs)
        return self._method.proves(terms, stretched, trials)

    def _thresholds_hold(self, units: int) -> Flags:
        holds = np.ones(_TRIALS, dtype=np.bool_)
        units = max(units, 1)
        rows = self._trials[:units]
        for values, threshold in self._thresholds:
            means = values[rows].mean(axis=0)
            upper = means + threshold.z * values.std() / math.sqrt(len(rows))
            # On more units than are simulated, a mean lies nearer to the true one.
            upper = values.mean() + (upper - values.mean()) * math.sqrt(len(rows) / units)
            holds &= upper <= threshold.allowed + _ROUNDING_ERROR
        return holds


class _Population:
    """`ROWS` equally likely units, each made of the same rows in every column."""

    def __init__(
        self, unit_sizes: Sequence[int], repetitions: int, rng: np.random.Generator
    ) -> None:
        self._tasks = rng.choice(np.asarray(unit_sizes), ROWS)
        self._pairs = self._tasks * repetitions
        self.single_runs = bool(self._pairs.max() == 1)
        self._kind = rng.random(ROWS)
        draws = min(int(self._pairs.max()), _MOST_DRAWS)
        self._rows = np.array([rng.permutation(ROWS) for _ in range(draws)])

    def unit_means(self, column: Column, *, most: float | None) -> Floats:
        """Each unit's mean for both arms. Given the `most` that one can be, their mean is exact."""
        if self.single_runs:
            return column.values
        draws = np.select(
            [self._kind < column.same_group, self._kind < column.same_task],
            [1, self._tasks],
            self._pairs,
        )
        made = np.minimum(draws, _MOST_DRAWS)
        sums = column.values[self._rows].cumsum(axis=0)[made - 1, np.arange(ROWS)]
        means = sums / made[:, np.newaxis]
        true_means = column.values.mean(axis=0)
        means = true_means + (means - true_means) * np.sqrt(made / draws)[:, np.newaxis]
        if most is None:
            return np.asarray(means)
        # The error of a finite population is small beside a score, but not beside its margin.
        errors = means.mean(axis=0) - true_means
        surplus = errors - errors.min()
        means *= 1 - np.divide(surplus, means.mean(axis=0), out=np.zeros(2), where=surplus > 0)
        return np.asarray(means.clip(0, most))
