"""The sequential tests of `canary/2`, which bet on one user at a time.

Each test starts with a wealth of 1 and rejects when it reaches 1 / alpha, as in `bets.py`. What
differs is how the sides are compared. With c controls for each candidate user, a keyed draw makes
the next user a candidate with probability 1 / (1 + c), whenever they come. A user who scores y pays

    candidate:  y + margin - centre
    control:    (centre - y) / c

whose mean over that draw is (the candidate's mean + margin - the baseline's mean) / (1 + c), for
users of that moment. The centre cancels. So quality may drift in any way without bias, and no user
is ever compared with one of another time. The centre only reduces the variance: it follows the
controls' recent scores, and is fixed before the user's side is known. This is the inverse
probability weighted estimate of a treatment effect (Horvitz and Thompson, 1952), played as a bet.

The argument needs that probability to hold for every admitted user. That is why both sides close
together, and why who owes a score is drawn independently of the side.

- `PassBet` takes users in order of admission, and an unknown score at its worst. Its wealth is then
  never above what it would be with every score known, whatever keeps scores from coming.
- `HarmBet` takes the scores that have come, in the order in which they came. It can be misled if
  the candidate's bad scores are likelier to come than the controls', which errs to the safe side.
- `RateBet` compares the shares of users to whom something has happened, such as an exception.

The last two revise a user's factor when more of their turns come. They are therefore not exact
supermartingales for users with several turns, and benchmarks/canary_traffic.py measures them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fairtrial.core.records.options import ASSUMED_ANSWER_RATE, FLOOR
from fairtrial.rollout.bets import MAX_STAKE, PASS_WEIGHTS, Side, pass_stakes
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.rules.seam import QUALITY

_HARM_STAKES = (0.2, 0.5, 0.8)
_HARM_WEIGHTS = (0.2, 0.4, 0.4)
_RATE_STAKES = (0.03, 0.1, 0.3, 0.8)  # times the number of controls
_RATE_WEIGHTS = (0.25, 0.25, 0.25, 0.25)
_MIN_VOLUNTARY_HORIZON = 1000

# How the alpha of a false rollback is divided: the scores share the most, and each rate has this.
_RATE_SHARE_OF_ALPHA = 0.1
_SCORES_SHARE_OF_ALPHA = 1 - 2 * _RATE_SHARE_OF_ALPHA


class CanaryClaim(NamedTuple):
    """The terms of the tests on one score, all of which come from the signed release."""

    margin: float
    controls: int
    baseline_mean: float  # in the proof
    stakes: tuple[float, ...]  # of the pass test
    pass_threshold: float  # the log of the wealth at which it rejects
    harm_threshold: float

    def payoff(self, side: Side, score: float, centre: float) -> float:
        if side == "candidate":
            return score + self.margin - centre
        return (centre - score) / self.controls

    def pass_factors(self, side: Side, score: float, centre: float) -> list[float]:
        """The log of what one user multiplies the pass test's wealth by, for each stake."""
        worst_loss = max(centre - self.margin, (1 - centre) / self.controls, 1e-9)
        largest_stake = MAX_STAKE / worst_loss
        payoff = self.payoff(side, score, centre)
        return [math.log1p(min(stake, largest_stake) * payoff) for stake in self.stakes]

    def harm_factors(self, side: Side, score: float, centre: float) -> list[float]:
        payoff = -self.payoff(side, score, centre) / (1 + self.margin)
        return [math.log1p(stake * payoff) for stake in _HARM_STAKES]


def claims_of(release: Release) -> dict[str, CanaryClaim]:
    """The claims of a release by the name of their score, with quality first."""
    bounds = release.bounds
    means = {QUALITY: release.quality} | release.score_means
    users = bounds.max_admissions * bounds.scored
    if bounds.voluntary:
        users = max(users * ASSUMED_ANSWER_RATE, min(users, _MIN_VOLUNTARY_HORIZON))
    pass_threshold = -math.log(release.alpha)
    harm_alpha = _SCORES_SHARE_OF_ALPHA * release.alpha / len(release.claimed_margins)
    claims = {}
    for name, margin in release.claimed_margins.items():
        stakes = pass_stakes(users, bounds.controls, means[name], pass_threshold)
        claims[name] = CanaryClaim(
            margin=margin,
            controls=bounds.controls,
            baseline_mean=means[name],
            stakes=tuple(stake / (1 - margin) for stake in stakes),
            pass_threshold=pass_threshold,
            harm_threshold=-math.log(harm_alpha),
        )
    return claims


class PassBet:
    """The pass test of one claim. It holds nothing that the users' scores do not give again."""

    def __init__(self, claim: CanaryClaim) -> None:
        self._threshold = claim.pass_threshold
        # A row for each owing user: the log factor of each stake, then 1 for a candidate user.
        self._rows = np.zeros((64, len(claim.stakes) + 1))
        self._sums = np.zeros((65, len(claim.stakes) + 1))  # by the number of users played
        self._summed = 0  # `_sums` is up to date for this many
        self._proven_by = math.inf  # the fewest users, of those, who prove the claim

    def enter(self, index: int, factors: Sequence[float], *, is_candidate: bool) -> None:
        """Sets or revises the factors of the `index`-th owing user."""
        while index >= len(self._rows):
            padding = ((0, len(self._rows)), (0, 0))
            self._rows = np.pad(self._rows, padding)
            self._sums = np.pad(self._sums, padding)
        self._rows[index] = (*factors, is_candidate)
        self._summed = min(self._summed, index)
        if index < self._proven_by:
            self._proven_by = math.inf

    def is_proven(self, users: int) -> bool:
        """Says whether the wealth was enough at some point among the first `users` users."""
        start = self._summed
        if start < users:
            sums = self._sums[start] + self._rows[start:users].cumsum(axis=0)
            self._sums[start + 1 : users + 1] = sums
            self._summed = users
            proves = is_enough(sums[:, :-1], self._threshold) & (sums[:, -1] >= FLOOR)
            if proves.any():
                self._proven_by = min(self._proven_by, start + int(proves.argmax()) + 1)
        return self._proven_by <= users

    def log_wealth(self, users: int) -> list[float]:
        """The log of each stake's wealth after the first `users` users."""
        return list(self._rows[:users, :-1].sum(axis=0))


def is_enough(log_wealth: np.ndarray, threshold: float) -> np.ndarray:
    """Says where the pass test rejects. The last axis of `log_wealth` is the stake."""
    # The clip keeps `exp` in range, and is far beyond any value that could change the answer.
    relative_wealth = np.exp(np.clip(log_wealth - threshold, -50, 50))
    return np.asarray(relative_wealth @ PASS_WEIGHTS >= 1)


@dataclass
class HarmBet:
    """The harm test of one claim."""

    log_wealth: list[float] = field(default_factory=lambda: [0.0] * len(_HARM_STAKES))
    proven: bool = False

    def revise(
        self, claim: CanaryClaim, side: Side, centre: float, *, before: float | None, after: float
    ) -> None:
        """Replaces a user's score, which was None if this is the first of it."""
        for index, factor in enumerate(claim.harm_factors(side, after, centre)):
            self.log_wealth[index] += factor
        if before is not None:
            for index, factor in enumerate(claim.harm_factors(side, before, centre)):
                self.log_wealth[index] -= factor
        if _reaches(self.log_wealth, _HARM_WEIGHTS, claim.harm_threshold):
            self.proven = True


@dataclass
class RateBet:
    """Tests whether more of the candidate's users are affected than controls, by over `tolerance`.

    A user's score is 1 once they are affected and the centre is 0, so three counts give the wealth.
    """

    tolerance: float
    affected: dict[Side, int] = field(default_factory=lambda: {"candidate": 0, "control": 0})
    proven: bool = False

    def add(self, release: Release, side: Side, candidate_users: int) -> None:
        """Counts one more affected user, when the candidate has had `candidate_users` in all."""
        self.affected[side] += 1
        controls = release.bounds.controls
        unaffected = candidate_users - self.affected["candidate"]
        log_wealth = []
        for fraction in _RATE_STAKES:
            stake = min(fraction * controls, MAX_STAKE / self.tolerance)
            log_wealth.append(
                self.affected["candidate"] * math.log1p(stake * (1 - self.tolerance))
                + unaffected * math.log1p(-stake * self.tolerance)
                + self.affected["control"] * math.log1p(-stake / controls)
            )
        if _reaches(log_wealth, _RATE_WEIGHTS, -math.log(_RATE_SHARE_OF_ALPHA * release.alpha)):
            self.proven = True


def _reaches(log_wealth: Sequence[float], weights: Sequence[float], threshold: float) -> bool:
    if max(log_wealth) < threshold:
        return False
    relative_wealth = (math.exp(min(value - threshold, 50)) for value in log_wealth)
    return sum(w * wealth for w, wealth in zip(weights, relative_wealth, strict=True)) >= 1
