"""Each condition's effect against the baseline, with a keyed bootstrap over tasks."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import generator, study_stream
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.assessment import Change, Contrast
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Condition, Unit
from fairtrial.proof.pairing import Paired
from fairtrial.proof.stats.bootstrap import bootstrap

_MEASURES = ("quality", LATENCY, COST, "tokens", "model_calls", "tool_calls")


def ablate(paired: Paired) -> Iterator[Contrast]:
    protocol = paired.protocol
    searched = {slot.task for slot, run in paired.runs.items() if run.split == "search"}
    splits = {"held_out": paired.units, "search": [Unit(id, (id,)) for id in sorted(searched)]}
    caches = protocol.cache_conditions
    for split, units in splits.items():
        for condition in protocol.conditions[1:]:
            for cache in (None, *caches) if len(caches) > 1 else caches:
                changes, planned = _changes(paired, units, condition, cache, split)
                if changes:
                    yield Contrast(
                        condition=condition,
                        split=split,  # type: ignore[arg-type]
                        cache=cache,
                        planned_pairs=planned,
                        changes=changes,
                    )


def _changes(
    paired: Paired, units: Sequence[Unit], condition: Condition, cache: str | None, split: str
) -> tuple[dict[str, Change], int]:
    protocol, tasks = paired.protocol, [task for unit in units for task in unit.tasks]
    if not tasks:
        return {}, 0
    rows = [
        [*map(_values, pair)] for task in tasks for pair in paired.twins(task, condition, cache)
    ]
    values = np.array(rows, dtype=np.float64)
    differences = values[:, 1] - values[:, 0]
    by_task = _means(differences, np.arange(0, len(rows), len(rows) // len(tasks)))
    by_unit = _means(by_task, np.cumsum([0, *(len(unit.tasks) for unit in units[:-1])]))
    rng = generator(study_stream(protocol.seed), "bootstrap", split, condition, cache or "")
    changes = {}
    for column, name in enumerate(_MEASURES):
        if len(known := by_unit[~np.isnan(by_unit[:, column]), column]):
            low, high = bootstrap(known, protocol.confidence, protocol.resamples, rng)
            pairs = int((~np.isnan(differences[:, column])).sum())
            changes[name] = Change(
                change=float(known.mean()), low=low, high=high, tasks=len(known), pairs=pairs
            )
    return changes, len(rows)


def _values(run: Observation | None) -> list[float | None]:
    if run is None or run.score is None:
        return [None] * len(_MEASURES)
    return [run.score, *map(run.metrics.get, _MEASURES[1:])]


def _means(rows: Floats, starts: np.typing.NDArray[np.intp]) -> Floats:
    """The mean of what is known in each stretch of rows."""
    counts = np.add.reduceat(~np.isnan(rows), starts, dtype=np.float64)
    return np.add.reduceat(np.nan_to_num(rows), starts) / np.where(counts, counts, np.nan)
