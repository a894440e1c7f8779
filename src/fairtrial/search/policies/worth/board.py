"""The race and the waiting suggestions at one moment, with what is believed of each."""

import math
from functools import cached_property

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from fairtrial.core.records.search import BatchForecast, Estimate
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.kernel import Floats
from fairtrial.search.policies.worth.posterior import believe
from fairtrial.search.policies.worth.race import METRIC, Lane, Race
from fairtrial.search.policies.worth.suggestions import Suggestions
from fairtrial.search.policies.worth.value import worths

_MODELLED = 200  # lanes at most, so that a decision's time stays flat
_KIN = 0.01  # of the prior variance: what one expert's suggestions, and each rank's, have in common
_LIBRARIES = ThreadpoolController()


class Board:
    """Its arrays are over `everyone`: `lanes`, the baseline first, and then those waiting."""

    def __init__(
        self,
        race: Race,
        suggestions: Suggestions,
        units: int,
        power: ProofPower,
        *,
        waiting: bool = True,
    ) -> None:
        self.race, self._likeness = race, suggestions.likeness
        # The deepest lanes know the most. Among equals the latest are nearest to the leaders.
        known = np.flatnonzero(race.level[1:] >= 0)[::-1] + 1
        deepest = known[np.argsort(-race.level[known], kind="stable")[: _MODELLED - 1]]
        rows = np.concatenate([[0], np.sort(deepest)]).astype(np.intp)
        self.lanes = [race.lanes[row] for row in rows.tolist()]
        self.everyone = everyone = [suggestions.entered[row] for row in rows.tolist()]
        everyone += suggestions.waiting.values() if waiting else ()
        self.points = np.array([each.point for each in everyone])
        self._alike = self._likeness.between(self.points, self.points[: len(rows)])
        sources = np.array([each.source for each in everyone]).T
        kin = _KIN * sum(source[:, None] == source[: len(rows)] for source in sources)
        level = float(race.means[0, race.level[0], METRIC])
        # On matrices this small, BLAS threads only fight the workers for the cores.
        with _LIBRARIES.limit(limits=1, user_api="blas"):
            self.belief = believe(race, rows, self._alike, np.asarray(kin))
            self.worths = worths(
                self.belief, race.problem.goal, units, level, self._guarded(), power
            )

    @cached_property
    def unsure(self) -> list[float]:
        """The standard deviation of each config's change."""
        return list(np.sqrt(self.belief.doubt_against(0)).tolist())

    def alike_to(self, place: int) -> Floats:
        if place < len(self.lanes):
            return self._alike[:, place]
        return self._likeness.between(self.points, self.points[[place]])[:, 0]

    def standings(self, most: int | None = None) -> list[Estimate]:
        """The baseline, then the candidates that have a result, best first."""
        count, change, worths = len(self.lanes), self.belief.change, self.worths
        order = np.lexsort([-change[:count].round(9), -worths.expected[:count].round(9)]).tolist()
        ranked = [place for place in order if place and self.lanes[place].counts["quality"]]
        return [
            estimate(
                self.lanes[place],
                *(float(change[place]), 1.96 * self.unsure[place], float(worths.expected[place])),
                chance=float(worths.chance[place]) if place else 0.0,
            )
            for place in (0, *ranked[:most])
        ]

    def forecast(self, place: int, paid_share: float) -> BatchForecast:
        figures = (self.belief.change[place], self.unsure[place], self.belief.metric[place])
        return BatchForecast(*map(float, (*figures, paid_share, self.worths.expected[place])))

    def _guarded(self) -> Floats:
        """The chance that each lane is within the guardrails, by its own means."""
        chances, baseline = np.ones(len(self.lanes)), self.race.baseline
        for name, rise in self.race.problem.goal.guardrails.items():
            allowed = (1 + rise) * baseline.totals[name] / max(baseline.counts[name], 1)
            counts = np.array([max(lane.counts[name], 1) for lane in self.lanes])
            means = np.array([lane.totals[name] for lane in self.lanes]) / counts
            chances *= [lane.counts[name] > 0 for lane in self.lanes]
            chances *= ndtr(
                np.log((allowed + 1e-12) / (means.clip(0) + 1e-12)) / (0.02 + counts**-0.5 / 2)
            )
        return chances


def estimate(
    lane: Lane, change: float = 0.0, reach: float = 0.0, worth: float = 0.0, chance: float = 0.0
) -> Estimate:
    means = {
        name: lane.totals[name] / count for name, count in sorted(lane.counts.items()) if count
    }
    intervals = {"change": (change - reach, change + reach)}
    for name, mean in means.items():
        count = min(lane.counts[name], len(lane.tasks))
        variance = max(lane.squares[name] / lane.counts[name] - mean**2, 0)
        if name == "quality":  # a few equal scores do not show that all are equal
            half = 1.96 * math.sqrt((variance * count + 1) / (count + 4) / count)
            intervals[name] = max(mean - half, 0), min(mean + half, 1)
        else:
            half = 1.96 * math.sqrt(variance / max(count - 1, 1))
            intervals[name] = mean - half, mean + half
    return Estimate(
        id=lane.id,
        config=lane.config,
        tasks=len(lane.tasks),
        quality=means.pop("quality", None),
        metrics=means,
        intervals=intervals,
        largest=dict(lane.largest),
        change=change,
        worth=worth,
        chance=chance,
        credit=lane.credit,
    )
