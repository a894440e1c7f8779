"""Measures each condition's effect against the baseline, with a keyed bootstrap over units.

These contrasts describe the runs: unknown values are left out, and nothing is capped. They have
no guarantee, so under `strict` they can block a pass, and they never grant one.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.draws import generator, study_stream
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.assessment import Change, Contrast
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Condition, Unit
from fairtrial.proof.bootstrap import bootstrap
from fairtrial.proof.pairing import ScheduledRuns

_METRICS = (LATENCY, COST, "tokens", "model_calls", "tool_calls")
_MEASURES = ("quality", *_METRICS)

_SplitName = Literal["held_out", "search"]


def ablate(runs: ScheduledRuns) -> tuple[Contrast, ...]:
    """Gives a contrast for each split, condition and cache condition that has runs."""
    protocol = runs.protocol
    search_tasks = {run.task for run in runs.by_slot.values() if run.split == "search"}
    units_by_split: dict[_SplitName, Sequence[Unit]] = {
        "held_out": runs.units,
        "search": [Unit(task, (task,)) for task in sorted(search_tasks)],
    }
    conditions = [condition for condition in protocol.conditions if condition != "baseline"]
    caches: list[str | None] = list(protocol.cache_conditions)
    if len(caches) > 1:
        caches.insert(0, None)  # all of them together

    contrasts = []
    for split, units in units_by_split.items():
        if not units:
            continue
        for condition in conditions:
            for cache in caches:
                contrast = _contrast(runs, units, split=split, condition=condition, cache=cache)
                if contrast.changes:
                    contrasts.append(contrast)
    return tuple(contrasts)


def _contrast(
    runs: ScheduledRuns,
    units: Sequence[Unit],
    *,
    split: _SplitName,
    condition: Condition,
    cache: str | None,
) -> Contrast:
    protocol = runs.protocol
    tasks = [task for unit in units for task in unit.tasks]
    pairs = [pair for task in tasks for pair in runs.pairs(task, condition, cache)]
    baseline_values = np.array([_measures(run) for run, _ in pairs], dtype=np.float64)
    condition_values = np.array([_measures(run) for _, run in pairs], dtype=np.float64)

    by_pair = condition_values - baseline_values
    pairs_per_task = len(pairs) // len(tasks)
    by_task = _known_means(by_pair, starts=np.arange(0, len(pairs), pairs_per_task))
    unit_starts = np.cumsum([0, *(len(unit.tasks) for unit in units[:-1])])
    by_unit = _known_means(by_task, starts=unit_starts)

    rng = generator(study_stream(protocol.seed), "bootstrap", split, condition, cache or "")
    changes = {}
    for measure, pair_changes, unit_changes in zip(_MEASURES, by_pair.T, by_unit.T, strict=True):
        known = unit_changes[~np.isnan(unit_changes)]
        if not len(known):
            continue
        low, high = bootstrap(
            known, level=protocol.confidence, resamples=protocol.resamples, rng=rng
        )
        changes[measure] = Change(
            change=float(known.mean()),
            low=low,
            high=high,
            tasks=len(known),
            pairs=int(np.count_nonzero(~np.isnan(pair_changes))),
        )
    return Contrast(
        condition=condition, split=split, cache=cache, planned_pairs=len(pairs), changes=changes
    )


def _measures(run: Observation | None) -> list[float | None]:
    """A run's value of each of `_MEASURES`. NumPy reads None as NaN."""
    if run is None or not run.has_result:
        return [None] * len(_MEASURES)
    # The pairs that have a label are no fair sample of unlabelled inputs.
    quality = run.score if run.pair is None else None
    return [quality, *map(run.metrics.get, _METRICS)]


def _known_means(rows: Floats, *, starts: Ints) -> Floats:
    """The mean of the known values in each stretch of rows, or NaN where there are none."""
    counts = np.add.reduceat(~np.isnan(rows), starts, dtype=np.float64)
    totals = np.add.reduceat(np.nan_to_num(rows), starts)
    return totals / np.where(counts, counts, np.nan)
