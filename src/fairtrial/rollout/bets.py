"""The two sequential tests of `canary/1`: that the candidate is within the margin, and is not.

A canary is looked at after every score, which would invalidate a fixed-sample test. So each test
is a bet against its null hypothesis. It starts with a wealth of 1, and rejects when the wealth
reaches 1 / alpha. Under the null the wealth is a nonnegative supermartingale, so by Ville's
inequality it ever gets there with probability at most alpha.

Block i is the i-th candidate user with the i-th group of controls, in order of admission. Its gain
is the candidate's score less the controls' mean, from -1 to 1. A stake s multiplies the wealth by

    pass test:  1 + s * (gain + margin) / (1 - margin)     null: the mean gain is at most -margin
    harm test:  1 - s * (gain + margin) / (1 + margin)     null: the mean gain is at least -margin

The divisors keep each factor at 1 - s or more. A test's wealth is a weighted mean over three
stakes, since the best stake depends on the unknown size of the effect.

Scores come late, out of order or never, and whether one comes may depend on its value. The
invariant is that each test sees an unknown score at the value that is worst for that test. Its
wealth is then never above what it would be with every score known, so the bound still holds. A
late score holds up nothing, and one that never comes helps neither test.

That argument needs a wealth that is monotone in every score, and an order that no score affects.
Stakes that adapt to earlier scores would break it, and so would ordering blocks by when they were
reported, or leaving out the users who have no score.

Quality is one claim, and each further score with a margin is another, with two tests of its own.
A pass needs every claim, so it is wrong only if a false claim is proven, and each pass test may
use all of alpha. Harm in any claim rolls back, so with k claims each harm test gets alpha / k.
Neither bound depends on how the scores are correlated.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.draws import generator, study_stream
from fairtrial.core.records.options import FLOOR
from fairtrial.rollout.decisions import Release

Side = Literal["candidate", "control"]

# The positions of the two tests, on the axis of an array that has one entry for each.
_PASS = 0
_HARM = 1

MAX_STAKE = 0.9
_HARM_STAKES = (0.2, 0.45, 0.7)
PASS_WEIGHTS = (0.75, 0.15, 0.1)
_HARM_WEIGHTS = (0.2, 0.55, 0.25)
_LOG_WEIGHTS = np.log([PASS_WEIGHTS, _HARM_WEIGHTS])

_MIN_VARIANCE = 0.01  # of one score; a baseline that was always right would otherwise give 0
_MAX_HORIZON = 5000  # the most blocks that stakes are sized for, and that `chance` simulates
_SIMULATED_CANARIES = 400


class Rejections(NamedTuple):
    """What the two tests have proven so far."""

    within_margin: bool
    harm: bool


class StoppingTimes(NamedTuple):
    """The block, from 1, at which each test rejects in each simulated canary; inf if never."""

    passed: Floats
    harmed: Floats


class Bets:
    """The wealth of both tests of one claim: quality, or the further score with that `name`."""

    def __init__(self, release: Release, name: str | None = None) -> None:
        bounds = release.bounds
        self.margin = bounds.margin if name is None else release.margins[name]
        self.baseline_mean = release.quality if name is None else release.score_means[name]
        self._controls = bounds.controls
        claims = 1 + len(release.margins)
        self._log_thresholds = (-math.log(release.alpha), -math.log(release.alpha / claims))
        # By test and stake.
        stakes = pass_stakes(
            bounds.max_admissions, bounds.controls, self.baseline_mean, self._log_thresholds[_PASS]
        )
        self._stakes: Floats = np.array([stakes, _HARM_STAKES])
        # By block and test. With no score known, a gain is -1 to the pass test and 1 to the other.
        self._gains = np.tile([-1.0, 1.0], (bounds.max_admissions, 1))
        # By number of blocks played, test and stake.
        self._log_wealth = np.zeros((bounds.max_admissions + 1, *self._stakes.shape))
        self._blocks_computed = 0  # `_log_wealth` is up to date for this many
        self._blocks_scored = 0  # no later block has any score
        self._rejections = Rejections(within_margin=False, harm=False)

    def score(self, side: Side, position: int, value: float) -> None:
        """Enters the score of the user who was admitted `position`-th on its side, from 0.

        The score replaces the worst case that stood for it, so it must be entered only once.
        """
        if side == "candidate":
            block = position
            change_for_pass = value  # it stood at 0
            change_for_harm = value - 1  # it stood at 1
        else:
            block = position // self._controls
            change_for_pass = (1 - value) / self._controls  # it stood at 1
            change_for_harm = -value / self._controls  # it stood at 0
        self._gains[block] += (change_for_pass, change_for_harm)
        self._blocks_computed = min(self._blocks_computed, block)
        self._blocks_scored = max(self._blocks_scored, block + 1)

    def proven(self) -> Rejections:
        """Returns what the scores so far prove. Later scores never take a proof back."""
        start = self._blocks_computed
        stop = self._blocks_scored
        if start < stop:
            growth = self._log_factors(self._gains[start:stop]).cumsum(axis=0)
            log_wealth = self._log_wealth[start] + growth
            self._log_wealth[start + 1 : stop + 1] = log_wealth
            self._blocks_computed = stop
            rejects = self._rejects(log_wealth, first_block=start)
            self._rejections = Rejections(
                within_margin=self._rejections.within_margin or bool(rejects[:, _PASS].any()),
                harm=self._rejections.harm or bool(rejects[:, _HARM].any()),
            )
        return self._rejections

    def simulate(self, gains: Floats) -> StoppingTimes:
        """Plays many canaries with every score known. `gains` is by block and canary."""
        gains_by_test = np.stack([gains, gains], axis=-1)
        log_wealth = self._log_factors(gains_by_test).cumsum(axis=0)
        rejects = self._rejects(log_wealth, first_block=0)
        times = np.where(rejects.any(axis=0), rejects.argmax(axis=0) + 1, np.inf)
        return StoppingTimes(passed=times[:, _PASS], harmed=times[:, _HARM])

    def _log_factors(self, gains: Floats) -> Floats:
        """Turns gains, whose last axis is the test, into the log of each stake's factor."""
        payoffs = (gains + self.margin) / (1 - self.margin, -1 - self.margin)
        return np.log1p(payoffs[..., None] * self._stakes)

    def _rejects(self, log_wealth: Floats, *, first_block: int) -> Flags:
        """Says for each block and test whether the wealth, mixed over stakes, is enough."""
        log_mixture = np.logaddexp.reduce(log_wealth + _LOG_WEIGHTS, axis=-1)
        rejects = np.asarray(log_mixture >= self._log_thresholds)
        # A pass needs at least FLOOR candidate users. Harm may be proven on fewer.
        too_early = max(FLOOR - 1 - first_block, 0)
        rejects[:too_early, ..., _PASS] = False
        return rejects


def pass_stakes(
    candidate_users: float, controls: int, baseline_mean: float, log_threshold: float
) -> list[float]:
    """Chooses the pass test's stakes from the signed release alone, before any score is known."""
    score_variance = max(baseline_mean * (1 - baseline_mean), _MIN_VARIANCE)
    gain_variance = score_variance * (1 + 1 / controls)
    horizon = min(candidate_users, _MAX_HORIZON)
    # This stake is the likeliest to win by the last admission. Larger ones end a clear case sooner.
    tuned = math.sqrt(2 * log_threshold / (horizon * gain_variance))
    return [min(stake, MAX_STAKE) for stake in (tuned, 2 * tuned, MAX_STAKE)]


def chance(release: Release) -> float:
    """Estimates the probability that a candidate as good as the baseline passes its canary.

    The simulation assumes that scores are 0 or 1 and independent, and that each user has one run.
    """
    bounds = release.bounds
    affordable_users = math.inf
    if release.cost_usd:
        affordable_users = bounds.max_spend_usd / release.cost_usd
    blocks = int(min(bounds.max_admissions, affordable_users, _MAX_HORIZON))
    if not blocks:
        return 0.0

    rng = generator(study_stream(0), "canary")
    shape = (blocks, _SIMULATED_CANARIES)
    times = []
    no_failed_run = np.ones(_SIMULATED_CANARIES, dtype=bool)
    for name in (None, *sorted(release.margins)):
        bets = Bets(release, name)
        candidate_scores = rng.binomial(1, bets.baseline_mean, shape)
        control_means = rng.binomial(bounds.controls, bets.baseline_mean, shape) / bounds.controls
        times.append(bets.simulate(candidate_scores - control_means))
        if name is None and (release.strict or release.least_quality):
            no_failed_run &= candidate_scores.all(axis=0)  # one would roll the canary back
    passed, harmed = of_all_claims(times)
    return float(np.mean((passed < harmed) & no_failed_run))


def of_all_claims(times: Sequence[StoppingTimes]) -> StoppingTimes:
    """When the last of several claims is proven, and when harm is first proven in any."""
    return StoppingTimes(
        passed=np.max([claim.passed for claim in times], axis=0),
        harmed=np.min([claim.harmed for claim in times], axis=0),
    )
