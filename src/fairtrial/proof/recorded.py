"""Recorded runs as the rows of a proof, made from arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.records.terms import Terms
from fairtrial.proof.units import is_count


class Recorded(NamedTuple):
    """One arm's runs, at least one on each task. NaN is unknown."""

    task: Ints
    quality: Floats
    metric: Floats


def rows_of(terms: Terms, old: Recorded, new: Recorded, unit_of_task: Ints) -> Floats:
    """As `units.row` gives them, for units numbered in the order of the bets.

    The arms' repetitions need not match, so each arm is averaged within the task first.
    """
    count = len(unit_of_task)

    def total(arm: Recorded, values: Floats | NDArray[np.bool_]) -> Floats:
        return np.asarray(np.bincount(arm.task, values, count), dtype=np.float64)

    def five(values: list[Floats], tops: tuple[float, float], sign: int) -> list[Floats]:
        ends, means, whole = [], [], np.ones(count, dtype=bool)
        for arm, own, top in zip((old, new), values, tops, strict=True):
            runs, known = total(arm, np.ones(len(own))), total(arm, ~np.isnan(own))
            least = total(arm, np.nan_to_num(own))
            ends.append((least / runs, (least + (runs - known) * top) / runs))
            means.append(least / np.maximum(known, 1))
            whole &= known > 0
        more, less = ends[::sign]
        return [
            more[0] - less[1],
            more[1] - less[0],
            means[0] * whole,
            means[1] * whole,
            1.0 * whole,
        ]

    absent = [np.isnan(arm.quality) for arm in (old, new)]
    head, blocks = five([old.quality, new.quality], (1, 1), -1), []
    counts = [total(old, absent[0]), total(new, absent[1])]
    unsettled = counts[0] + counts[1]
    for metric in terms.metrics:
        tops = metric.old, metric.new
        raw = [
            np.where(gone, np.nan, arm.metric) for arm, gone in zip((old, new), absent, strict=True)
        ]
        blocks += five([*map(np.minimum, raw, tops)], tops, 1) + five(raw, tops, 1)
        unmeasured = [
            total(arm, np.isnan(arm.metric) & ~np.isnan(arm.quality)) for arm in (old, new)
        ]
        blocks += [*unmeasured, total(old, raw[0] > tops[0]), total(new, raw[1] > tops[1])]
        unsettled = unsettled + sum(unmeasured)
    sizes = np.bincount(unit_of_task)
    rows = np.empty((len(sizes), len(columns := [*head, unsettled, *counts, *blocks])))
    for place, column in enumerate(columns):
        rows[:, place] = np.bincount(unit_of_task, column) / (1 if is_count(place) else sizes)
    return rows
