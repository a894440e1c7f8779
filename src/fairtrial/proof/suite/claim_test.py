"""The test of one claim on a set of tasks: the whole suite, or one slice of it.

One bound is on the gain, and proves the claim. Another is on the loss, and refutes it. An unknown
value takes the worst case in each, so missing runs can bring about neither verdict.

A metric has no natural range. Its first sweep therefore places no bet, and sets a cap on the gain
of one pair. Once a pair has passed that cap, the uncapped gains must bear the verdict out too.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.records.finding import ClaimStatus
from fairtrial.proof.claims import Claim
from fairtrial.proof.suite.bets import LowerBound, Wager, best_chances, wager_on
from fairtrial.proof.suite.noise import NoiseEstimate, TaskNoise
from fairtrial.proof.suite.pairs import SuitePair, gain_range

_USUAL_VARIANCE = 0.14  # of a pair's gain; it sizes the first sweep's bet, before any is known
_CAP_OVER_LARGEST = 1.5
_CHANCE_ERRORS = 1.5  # standard errors; a mean gain within them is taken to be 0
_ROUNDING = 1e-9
_MOST_LOG_WEALTH = 700.0  # beyond which `exp` overflows


class ClaimWagers(NamedTuple):
    on_gain: Wager
    on_loss: Wager


class ClaimTest:
    """`tasks` are positions in the suite. The claim is refuted at the level `alpha_against`."""

    def __init__(
        self, claim: Claim, tasks: Sequence[int], *, alpha: float, alpha_against: float
    ) -> None:
        self.claim = claim
        self.tasks = np.array(tasks, dtype=np.intp)
        self.alpha = alpha
        self.alpha_against = alpha_against
        self.cap = 1.0  # the most that one pair gains or loses; 0 if the sweep showed no scale
        self.capped_gains = 0
        self.capped_losses = 0
        self.exact_range: tuple[float, float] | None = None  # of a deterministic mean gain
        self._position = {task: position for position, task in enumerate(tasks)}
        self._gain = LowerBound(-claim.slack, alpha)
        self._loss = LowerBound(claim.slack, alpha_against)
        self._noise = TaskNoise(len(tasks))
        self._estimate: NoiseEstimate | None = None
        self._sweep: list[tuple[float, float]] = []
        # A metric's known gains before the cap: by task their count and sum, and all their squares.
        self._uncapped_pairs = np.zeros(len(tasks))
        self._uncapped_gains = np.zeros(len(tasks))
        self._uncapped_squares = 0.0

    @property
    def status(self) -> ClaimStatus:
        claimed = -self.claim.slack
        if self.exact_range is not None:
            return self._exact_status(*self.exact_range)
        if -self._loss.value < claimed and self._holds_uncapped(-1, self.alpha_against):
            return "refuted"
        if self._gain.value > claimed and self._holds_uncapped(1, self.alpha):
            return "proven"
        return "open"

    @property
    def can_bet(self) -> bool:
        return self.cap > 0 and self.exact_range is None

    @property
    def has_swept(self) -> bool:
        return bool(self._sweep)

    @property
    def gain_bounds(self) -> tuple[float, float]:
        """The bounds on the mean gain, in the column's own unit."""
        if self.exact_range is not None:
            return self.exact_range
        high = -self._loss.value
        return min(self._gain.value, high) * self.cap, high * self.cap

    @property
    def evidence(self) -> tuple[float, float]:
        """The highest wealth of the bets for the claim, and of those against it."""
        return (
            math.exp(min(self._gain.log_wealth, _MOST_LOG_WEALTH)),
            math.exp(min(self._loss.log_wealth, _MOST_LOG_WEALTH)),
        )

    @property
    def leans_to_refuted(self) -> bool:
        """Whether the bets against the claim are ahead."""
        return self._loss.log_wealth_now > 0

    def add_sweep(self, sweep: Sequence[SuitePair]) -> None:
        """`sweep` has one pair for each task of the suite, in order."""
        pairs = [sweep[task] for task in self.tasks]
        if not self.claim.is_score:
            self.cap = cap_from(self.claim, pairs)
            if not self.cap:
                return
        self._sweep = [self._observe(pair) for pair in pairs]
        if self.claim.is_score:
            # The best stake for a single look at this many pairs, in case the sweep is all.
            single_look = math.sqrt(-2 * math.log(self.alpha) / (len(pairs) * _USUAL_VARIANCE))
            stake = min(max(self.claim.slack / _USUAL_VARIANCE, min(single_look, 0.2)), 0.6)
            self._gain.add_sweep(stake, (least for least, _ in self._sweep))
            self._loss.add_sweep(min(single_look, 0.45), (-most for _, most in self._sweep))

    def take_sweep_as_exact(self) -> None:
        """Let the sweep stand for every run that a deterministic agent could make."""
        if self.cap:
            least, most = zip(*self._sweep, strict=True)
            self.exact_range = (fmean(least) * self.cap, fmean(most) * self.cap)

    def wanted_chances(self) -> Floats:
        """The chance of each of its tasks that would settle the claim soonest."""
        estimate = self._current_estimate()
        to_prove, to_refute = self._gaps(estimate)
        looks_false = estimate.mean + self.claim.slack < -estimate.error
        gap = to_refute if looks_false else to_prove
        return best_chances(gap, estimate.centers, estimate.variances)

    def wagers(self, suite_chances: Floats) -> ClaimWagers | None:
        """The bets on a draw with these chances, or None if it could not pick one of its tasks."""
        chances = suite_chances[self.tasks]
        if not self.can_bet or not chances.all():
            return None
        chances = chances / chances.sum()  # given that the draw picks one of its tasks
        estimate = self._current_estimate()
        to_prove, to_refute = self._gaps(estimate)
        return ClaimWagers(
            on_gain=wager_on(to_prove, chances, estimate.centers, estimate.variances),
            on_loss=wager_on(to_refute, chances, -estimate.centers, estimate.variances),
        )

    def add_draw(self, pair: SuitePair, wagers: ClaimWagers | None) -> None:
        position = self._position.get(pair.task)
        if position is None or wagers is None:
            return
        least, most = self._observe(pair)
        self._gain.add_draw(wagers.on_gain, position, least)
        self._loss.add_draw(wagers.on_loss, position, -most)

    def _observe(self, pair: SuitePair) -> tuple[float, float]:
        """Note a pair, and return its least and greatest gain as shares of the cap."""
        least, most = gain_range(self.claim, pair)
        level = 0.0
        if self.claim.is_score:
            level = (pair.baseline.value(self.claim) or 0.0) / 2
            level += (pair.candidate.value(self.claim) or 0.0) / 2
        elif least == most:
            self._uncapped_pairs[self._position[pair.task]] += 1
            self._uncapped_gains[self._position[pair.task]] += least
            self._uncapped_squares += least * least
            self.capped_gains += least > self.cap
            self.capped_losses += least < -self.cap
        least = min(max(least / self.cap, -1.0), 1.0)
        most = min(max(most / self.cap, -1.0), 1.0)
        self._noise.add(self._position[pair.task], min(max(0.0, least), most), level)
        self._estimate = None
        return least, most

    def _current_estimate(self) -> NoiseEstimate:
        if self._estimate is None:
            self._estimate = self._noise.estimate()
        return self._estimate

    def _gaps(self, estimate: NoiseEstimate) -> tuple[float, float]:
        """By how much the bets for the claim, and those against it, expect to be right."""
        chance = _CHANCE_ERRORS * estimate.error
        clear_gain = estimate.mean - min(max(estimate.mean, -chance), chance)
        to_prove = max(self.claim.slack + clear_gain, chance / 2)
        to_refute = max(-self.claim.slack - estimate.mean, chance)
        return to_prove, to_refute

    def _exact_status(self, least: float, most: float) -> ClaimStatus:
        """A loss of exactly the margin stays open, as it does under the bets."""
        rounding = _ROUNDING * self.cap
        if most < -self.claim.slack - rounding:
            return "refuted"
        loses_nothing = least >= -rounding and self.claim.kind != "lower"
        if loses_nothing or least > -self.claim.slack + rounding:
            return "proven"
        return "open"

    def _holds_uncapped(self, direction: int, alpha: float) -> bool:
        """Whether the uncapped mean gain is significantly above 0, or with -1 below it."""
        if not (self.capped_gains or self.capped_losses):
            return True
        known = self._uncapped_pairs > 0
        pairs, gains = self._uncapped_pairs[known], self._uncapped_gains[known]
        # Pooled over the tasks, which errs on the large side.
        variance = (self._uncapped_squares - gains.sum() ** 2 / pairs.sum()) / (pairs.sum() - 1)
        error = math.sqrt(max(variance, 0) * (1 / pairs).sum()) / len(pairs)
        mean = float((gains / pairs).mean())
        return direction * mean > NormalDist().inv_cdf(1 - alpha) * error


def cap_from(claim: Claim, sweep: Sequence[SuitePair]) -> float:
    """At least the baseline's mean, so that a sweep of ties cannot set a cap that hides a rise."""
    gains = [least for least, most in (gain_range(claim, pair) for pair in sweep) if least == most]
    if not gains:
        return 0.0
    baseline = [value for pair in sweep if (value := pair.baseline.value(claim)) is not None]
    return max(_CAP_OVER_LARGEST * max(map(abs, gains)), claim.factor * fmean(baseline))
