"""Turns a unit's runs into one row of numbers: capped, imputed both ways, and averaged."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.proof.terms import Terms


class Observation(NamedTuple):
    """One run. With no quality the run is missing; with no metric, only its metric is."""

    quality: float | None
    metric: float | None = None
    guarded: Mapping[str, float] = {}


class Pair(NamedTuple):
    """Both arms on one task in one repetition.

    `late` marks, for good, a pair that an earlier reading of the proof had with a run missing.
    """

    baseline: Observation
    candidate: Observation
    late: bool = False


Unit = Sequence[Sequence[Pair]]  # tasks, each with its repetitions
Row = tuple[float, ...]

# A row has five columns for each claim: the gain with whatever is missing at its worst for the
# candidate and at its best, each arm's value where both are known, and the share so known.
WORST, BEST, BASELINE, CANDIDATE, KNOWN = range(5)
QUALITY, METRIC, UNCAPPED = 0, 5, 10  # where each five start
# Then counts, which are summed and not averaged. The last three are the baseline's column, with
# the candidate's after it.
UNSETTLED, MISSING, UNMEASURED, EXCESS = 15, 16, 18, 20
COLUMNS = 22  # and then five for each guardrail

_NO_METRIC = (0.0,) * 10


def row(unit: Unit, terms: Terms) -> Row:
    bounds, ceiling = terms.bounds if terms.goal.metric else None, terms.goal.ceiling is not None

    def of(pair: Pair) -> Row:
        own = _pair(pair, bounds, ceiling)
        return _with_guards(own, pair, terms) if terms.guards else own

    return _merged([_merged([of(pair) for pair in task]) for task in unit])


def offsets(terms: Terms) -> list[int]:
    """Where each claim's five columns start."""
    guards = range(COLUMNS, COLUMNS + 5 * len(terms.guards), 5)
    return [QUALITY, *[METRIC] * (terms.goal.metric is not None), *guards]


def _with_guards(own: Row, pair: Pair, terms: Terms) -> Row:
    columns = list(own)
    for name, factor, bounds in terms.guards:
        old, new = (
            None if each.quality is None else _capped(each.guarded.get(name), bound)
            for each, bound in zip((pair.baseline, pair.candidate), bounds, strict=True)
        )
        allowed = None if old is None else factor * old
        columns += (
            *_difference(allowed, factor * bounds[0], new, bounds[1]),
            *_known(allowed, new),
        )
        columns[UNSETTLED] += old is None or new is None
    return tuple(columns)


def _merged(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    if not rows:
        raise InputError("A unit has no runs, or a task with none. Give missing runs as None.")
    sums = [math.fsum(column) for column in zip(*rows, strict=True)]
    counted = range(UNSETTLED, COLUMNS)
    return tuple(total if i in counted else total / len(rows) for i, total in enumerate(sums))


def _pair(pair: Pair, bounds: tuple[float, float] | None, ceiling: bool) -> Row:
    (old, old_metric, _), (new, new_metric, _), late = pair
    missing = (old is None, new is None)
    if (old is not None and not 0 <= old <= 1) or (new is not None and not 0 <= new <= 1):
        raise InputError(f"A quality in {pair} is not from 0 to 1. Scale the score to that range.")
    # Quality is gained by having more, and a metric by having less.
    worst, best = _difference(new, 1.0, old, 1.0)
    quality = (worst, best, *_known(old, new))
    if bounds is None:
        return (*quality, *_NO_METRIC, late or old is None or new is None, *missing, 0, 0, 0, 0)

    old_bound, new_bound = bounds
    old_metric = old_bound if ceiling else old_metric
    unmeasured = (old is not None and old_metric is None, new is not None and new_metric is None)
    old_metric = None if old is None and not ceiling else old_metric
    new_metric = None if new is None else new_metric
    old_capped, new_capped = _capped(old_metric, old_bound), _capped(new_metric, new_bound)
    return (
        *quality,
        *_difference(old_capped, old_bound, new_capped, new_bound),
        *_known(old_capped, new_capped),
        *_difference(old_metric, old_bound, new_metric, new_bound),
        *_known(old_metric, new_metric),
        late or old is None or old_metric is None or new_metric is None,
        *missing,
        *unmeasured,
        old_capped != old_metric,
        new_capped != new_metric,
    )


def _capped(metric: float | None, bound: float) -> float | None:
    if metric is None or 0 <= metric <= bound:
        return metric
    if bound < metric < math.inf:
        return bound
    raise InputError(
        f"The minimized metric is {metric!r} in one run, but a proof needs a finite number of at "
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
