"""Ranks the configs that the experts have suggested and that wait for a place in the race.

A waiting config is expected to do as similar configs did: its scores and metrics are weighted means
of theirs (kernel regression; Nadaraya 1964, Watson 1964). The less weight there is, the more it is
given the benefit of the doubt. It is ranked by the worth that it would then have.

Texts cannot be placed on a scale. A rewritten text is taken to be near the text of its parent, and
somewhat near the other texts of the same expert, so that a good writer's ideas enter first.
"""

from dataclasses import dataclass

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.search.admission import offered_entrants
from fairtrial.search.policies.race.estimates import (
    TYPICAL_DISAGREEMENT,
    TYPICAL_METRIC_VARIANCE,
    Estimates,
)
from fairtrial.search.policies.race.kernel import Kernel
from fairtrial.search.policies.race.results import BASELINE, Results
from fairtrial.search.policies.race.worth import Valuer

_MAX_WAITING = 48  # the oldest make way, and may be suggested again
_MAX_NEIGHBOURS = 80  # the configs with the most tasks, so that a decision's time stays flat

# The kernel's factor for two configs whose texts differ.
_NEAR_ITS_PARENT = 0.5
_SAME_EXPERT = 0.05
_UNRELATED_TEXT = 0.005

# What is expected of a config that resembles none, and how much better it might be.
_PRIOR_WEIGHT = 0.3
_PRIOR_CHANGE, _POSSIBLE_CHANGE = -0.1, 0.14
_PRIOR_LOG_SHARE, _POSSIBLE_LOG_SHARE = -0.5, -1.0
_WORST_CHANGE = -0.3  # a config further behind says no more of its neighbours than one this far
_LEAST_SHARE = 0.01  # so that a free config has a finite logarithm


@dataclass(frozen=True)
class _Encoded:
    """A config with what the kernel needs of it."""

    entrant: Entrant
    point: list[float]
    text: float
    parent: int | None  # the row of the config whose text this one rewrites

    def __deepcopy__(self, memo: object) -> "_Encoded":
        return self  # it never changes, and a prediction copies the whole policy


class Newcomers:
    """The waiting configs, and what is needed of those in the race to compare the two."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._kernel = Kernel(results.problem)
        self._waiting: dict[str, _Encoded] = {}  # oldest first
        self._entered = [self._encode(results.configs[BASELINE].entrant, parent=None)]  # by row

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add_offer(self, offer: Offer) -> None:
        self._waiting |= self._not_yet_waiting(offer)

    def enter(self, entrant: Entrant) -> int | None:
        """Move a config into the race. If it rewrites a text, return the row of its parent."""
        encoded = self._waiting.pop(entrant.id)
        self._entered.append(encoded)
        return encoded.parent

    def drop_oldest(self) -> None:
        for id in list(self._waiting)[:-_MAX_WAITING]:
            del self._waiting[id]

    def ranked(self, offer: Offer, estimates: Estimates, valuer: Valuer) -> list[Entrant]:
        """Those that wait and those in the offer, the most promising first."""
        waiting = list((self._waiting | self._not_yet_waiting(offer)).values())
        if not waiting:
            return []
        predicted = self._predict(waiting, estimates)
        worth = valuer.expected(predicted).worth
        order = np.lexsort([-predicted.change[:, 0].round(9), -worth])
        return [waiting[index].entrant for index in order.tolist()]

    def _not_yet_waiting(self, offer: Offer) -> dict[str, _Encoded]:
        parents = {
            offered.id: offered.parent for advice in offer.advice for offered in advice.offered
        }
        new: dict[str, _Encoded] = {}
        for entrant in offered_entrants(offer):
            if entrant.id not in self._waiting and entrant.id not in new:
                new[entrant.id] = self._encode(entrant, parents[entrant.id])
        return new

    def _encode(self, entrant: Entrant, parent: str | None) -> _Encoded:
        text = self._kernel.text_code(entrant.config)
        parent_row = None
        if parent in self._results.by_id:
            row = self._results.by_id[parent].row
            if self._entered[row].text != text:
                parent_row = row
        return _Encoded(entrant, self._kernel.encode(entrant.config), text, parent_row)

    def _predict(self, waiting: list[_Encoded], estimates: Estimates) -> Estimates:
        """Hopeful estimates of the waiting configs."""
        tasks = self._results.tasks_done
        latest_first = np.flatnonzero(tasks)[::-1]
        rows = latest_first[np.argsort(-tasks[latest_first], kind="stable")][:_MAX_NEIGHBOURS]
        weights = self._similarity(waiting, rows) * np.sqrt(tasks[rows])
        total = weights.sum(axis=1, keepdims=True)

        def hopeful(values: Floats, prior: float, possible: float) -> Floats:
            mean = (weights @ values + _PRIOR_WEIGHT * prior) / (total + _PRIOR_WEIGHT)
            return np.asarray(mean + possible / np.sqrt(1 + total))

        changes = np.maximum(estimates.change[rows], _WORST_CHANGE)
        change = hopeful(changes, _PRIOR_CHANGE, _POSSIBLE_CHANGE)
        log_shares = np.log(np.maximum(estimates.share[rows], _LEAST_SHARE))
        share = np.exp(hopeful(log_shares, _PRIOR_LOG_SHARE, _POSSIBLE_LOG_SHARE))
        return Estimates(
            change=change,
            change_sd=np.zeros_like(change),
            own_sd=np.zeros_like(change),
            task_variance=np.full_like(change, TYPICAL_DISAGREEMENT),
            share=share,
            share_sd=np.zeros_like(share),
            share_task_variance=np.full_like(share, TYPICAL_METRIC_VARIANCE),
        )

    def _similarity(self, waiting: list[_Encoded], rows: Ints) -> Floats:
        """The kernel, as waiting configs by those in `rows`."""
        tried = [self._entered[row] for row in rows.tolist()]
        of_fields = self._kernel.correlation(
            np.array([config.point for config in waiting]),
            np.array([config.point for config in tried]),
        )
        texts = np.array([config.text for config in tried])
        experts = np.array([config.entrant.expert for config in tried])
        own_texts = np.array([[config.text] for config in waiting])
        own_experts = np.array([[config.entrant.expert] for config in waiting])
        parent_texts = np.array([[self._entered[config.parent or 0].text] for config in waiting])
        has_parent = np.array([[config.parent is not None] for config in waiting])
        of_texts = np.select(
            [own_texts == texts, has_parent & (parent_texts == texts), own_experts == experts],
            [1.0, _NEAR_ITS_PARENT, _SAME_EXPERT],
            _UNRELATED_TEXT,
        )
        return np.asarray(of_fields * of_texts)
