"""The canary's two tests: that the candidate is within the margin, and that it is beyond it.

Block i is the i-th candidate user with the i-th few controls. The stakes are fixed beforehand, so a
score that is not known yet can stand at its worst for each test: that wealth is never above the one
with every score known, which by Ville's inequality rarely reaches 1 / alpha. So a late score holds
up nothing, and one that never comes helps neither side.
"""

import math
from typing import Literal

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import generator, study_stream
from fairtrial.core.records.options import FLOOR
from fairtrial.rollout.decisions import Release

Side = Literal["candidate", "control"]

_BOLDEST = 0.9
_HARM_STAKES = (0.2, 0.45, 0.7)
_WEIGHTS = np.log([[0.75, 0.15, 0.1], [0.2, 0.55, 0.25]])  # of the stakes: for a pass, for harm
_TRIALS, _LONGEST = 400, 5000


class Bets:
    def __init__(self, release: Release) -> None:
        bounds, quality = release.bounds, release.quality
        self._margin, self._controls = bounds.margin, bounds.controls
        self._target = -math.log(release.alpha)
        variance = max(quality * (1 - quality), 0.01) * (1 + 1 / bounds.controls)
        # The stake likeliest to win by the last admission, and bolder ones for a clear case.
        aimed = math.sqrt(2 * self._target / (min(bounds.max_admissions, _LONGEST) * variance))
        self._stakes = np.minimum([(aimed, 2 * aimed, _BOLDEST), _HARM_STAKES], _BOLDEST)
        # The candidate's gain in each block, with what is unknown at its worst and at its best.
        self._gains = np.tile([-1.0, 1.0], (bounds.max_admissions, 1))
        self._paths = np.zeros((bounds.max_admissions + 1, *self._stakes.shape))
        self._settled = self._reached = 0
        self._won = [False, False]

    def score(self, side: Side, place: int, quality: float) -> None:
        """Take the score of the user who was `place`-th on its side, from 0."""
        if side == "candidate":
            block, change = place, (quality, quality - 1)
        else:
            block = place // self._controls
            change = ((1 - quality) / self._controls, -quality / self._controls)
        self._gains[block] += change
        self._settled, self._reached = min(self._settled, block), max(self._reached, block + 1)

    def won(self) -> tuple[bool, bool]:
        """Whether the candidate is proven within the margin, and whether harm is proven."""
        start, stop = self._settled, self._reached
        if start < stop:
            paths = self._paths[start] + self._steps(self._gains[start:stop]).cumsum(axis=0)
            self._paths[start + 1 : stop + 1], self._settled = paths, stop
            reached = self._reaches(paths)
            reached[: max(FLOOR - 1 - start, 0), 0] = False
            self._won = np.logical_or(reached.any(axis=0), self._won).tolist()
        return self._won[0], self._won[1]

    def simulate(self, gains: Floats) -> tuple[Floats, Floats]:
        """For blocks by trials, with every score known: the block of a pass, and that of harm."""
        reached = self._reaches(self._steps(np.stack([gains, gains], axis=-1)).cumsum(axis=0))
        reached[: FLOOR - 1, :, 0] = False
        first = np.where(reached.any(axis=0), reached.argmax(axis=0) + 1, np.inf)
        return first[:, 0], first[:, 1]

    def _steps(self, gains: Floats) -> Floats:
        margin = self._margin
        return np.log1p(((gains + margin) / (1 - margin, -1 - margin))[..., None] * self._stakes)

    def _reaches(self, paths: Floats) -> np.typing.NDArray[np.bool_]:
        return np.asarray(np.logaddexp.reduce(paths + _WEIGHTS, axis=-1) >= self._target)


def chance(release: Release) -> float:
    """That an equally good candidate passes, if scores are 0 or 1 and each user has one run."""
    bounds, rng = release.bounds, generator(study_stream(0), "canary")
    affordable = bounds.max_spend_usd / release.cost_usd if release.cost_usd else math.inf
    shape = (int(min(bounds.max_admissions, affordable, _LONGEST)), _TRIALS)
    if not shape[0]:
        return 0.0
    own = rng.binomial(1, release.quality, shape)
    controls = rng.binomial(bounds.controls, release.quality, shape) / bounds.controls
    passed, harmed = Bets(release).simulate(own - controls)
    spotless = own.all(axis=0) if release.strict else True
    return float(np.mean((passed < harmed) & spotless))
