"""Turns a unit's runs into one row of numbers: capped, imputed both ways, and averaged."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.core.records.terms import Bounded, Terms


class Reading(NamedTuple):
    """One run. With no quality the run is missing; with no metric, only its metric is."""

    quality: float | None
    metric: float | None = None
    guarded: Mapping[str, float] = {}


class Pair(NamedTuple):
    """Both arms on one task in one repetition.

    `late` marks, for good, a pair that an earlier reading of the proof had with a run missing.
    """

    baseline: Reading
    candidate: Reading
    late: bool = False


Unit = Sequence[Sequence[Pair]]  # tasks, each with its repetitions
Row = tuple[float, ...]

# A row has five columns for each claim: the gain with whatever is missing at its worst for the
# candidate and at its best, each arm's value where both are known, and the share so known.
WORST, BEST, BASELINE, CANDIDATE, KNOWN = range(5)
# Quality's five come first, then two counts. Each metric has its five, five more without the caps,
# and two counts. A count is summed and not averaged, and all but one has a column for each arm.
UNSETTLED, MISSING, _HEAD = 5, 6, 8
UNCAPPED, UNMEASURED, EXCESS, _BLOCK = 5, 10, 12, 14


def offsets(terms: Terms) -> list[int]:
    """Where each claim's columns start."""
    return [0, *range(_HEAD, width(terms), _BLOCK)]


def width(terms: Terms) -> int:
    return _HEAD + _BLOCK * len(terms.metrics)


def row(unit: Unit, terms: Terms) -> Row:
    return _merged([_merged([_pair(pair, terms) for pair in task]) for task in unit])


def _merged(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    if not rows:
        raise InputError("A unit has no runs, or a task with none. Give missing runs as None.")
    sums = enumerate(math.fsum(column) for column in zip(*rows, strict=True))
    return tuple(total if is_count(i) else total / len(rows) for i, total in sums)


def is_count(column: int) -> bool:
    return column >= UNSETTLED if column < _HEAD else (column - _HEAD) % _BLOCK >= UNMEASURED


def _pair(pair: Pair, terms: Terms) -> Row:
    old, new = pair.baseline.quality, pair.candidate.quality
    if (old is not None and not 0 <= old <= 1) or (new is not None and not 0 <= new <= 1):
        raise InputError(f"A quality in {pair} is not from 0 to 1. Scale the score to that range.")
    blocks: Row = ()
    unsettled = pair.late or old is None or new is None
    for metric in terms.metrics:
        blocks += (block := _block(pair, metric))
        unsettled |= not block[KNOWN]
    # Quality is gained by having more, and a metric by having less.
    quality = (*_difference(new, 1.0, old, 1.0), *_known(old, new))
    return (*quality, unsettled, old is None, new is None, *blocks)


def _block(pair: Pair, metric: Bounded) -> Row:
    name, old_bound, new_bound, kind, factor = metric
    first, second, _ = pair
    old, new = first.metric, second.metric
    if kind == "guardrail":
        old, new = first.guarded.get(name), second.guarded.get(name)
    old = old_bound if kind == "ceiling" else None if first.quality is None else old
    new = None if second.quality is None else new
    old_capped, new_capped = _capped(old, old_bound), _capped(new, new_bound)
    columns: Row = ()
    for before, after in ((old_capped, new_capped), (old, new)):
        allowed = before and factor * before
        columns += (
            *_difference(allowed, factor * old_bound, after, new_bound),
            *_known(allowed, after),
        )
    unmeasured = (
        first.quality is not None and old is None,
        second.quality is not None and new is None,
    )
    return (*columns, *unmeasured, old_capped != old, new_capped != new)


def _capped(metric: float | None, bound: float) -> float | None:
    if metric is None or 0 <= metric <= bound:
        return metric
    if bound < metric < math.inf:
        return bound
    raise InputError(
        f"A claimed metric is {metric!r} in one run, but a proof needs a finite number of at "
        "least 0. Report it on a scale that starts at 0."
    )


def _difference(a: float | None, a_top: float, b: float | None, b_top: float) -> Row:
    """The least and the most that `a - b` can be, where an unknown lies from 0 to its top."""
    return (
        (0.0 if a is None else a) - (b_top if b is None else b),
        (a_top if a is None else a) - (0.0 if b is None else b),
    )


def _known(baseline: float | None, candidate: float | None) -> Row:
    return (0.0, 0.0, 0.0) if baseline is None or candidate is None else (baseline, candidate, 1.0)
