"""The figures of a finding: means, intervals, counts, and the units still needed."""

import math

from fairtrial.core.arrays import Floats
from fairtrial.core.records.finding import ByArm, Effect, Finding, MetricEffect
from fairtrial.core.records.terms import Terms
from fairtrial.proof.referee import Referee
from fairtrial.proof.stats.betting import rows_to_win
from fairtrial.proof.stats.intervals import interval
from fairtrial.proof.units import (
    BASELINE,
    BEST,
    CANDIDATE,
    EXCESS,
    KNOWN,
    MISSING,
    UNCAPPED,
    UNMEASURED,
    WORST,
    offsets,
)

_MOST_LOG_WEALTH = math.log(1e300)  # JSON has no infinity


def measure(terms: Terms, referee: Referee, rows: Floats) -> Finding:
    """The finding on the rows that `referee` has read, as yet without reasons."""
    effects = []
    for claim, (each, start) in enumerate(zip(terms.metrics, offsets(terms)[1:], strict=True), 1):
        baseline, candidate = _means(rows[:, start + UNCAPPED :])
        effects.append(
            MetricEffect(
                **dict(_effect(terms, referee, rows, claim=claim, sign=-1)),
                name=each.name,
                kind=each.kind,
                uncapped_baseline=baseline,
                uncapped_candidate=candidate,
                excesses=_count(rows, start + EXCESS),
                unmeasured=_count(rows, start + UNMEASURED),
            )
        )
    metric = effects.pop(0) if terms.goal.metric else None
    decided = referee.verdict != "inconclusive"
    return Finding(
        verdict=referee.verdict,
        reasons=(),
        units=len(rows),
        planned=terms.planned,
        stopped_early=decided and len(rows) < terms.planned,
        missing=_count(rows, MISSING),
        quality=_effect(terms, referee, rows, claim=0, sign=1),
        metric=metric,
        guardrails={each.name: each for each in effects},
        units_needed=None if decided else _units_needed(terms, referee, rows),
    )


def _effect(terms: Terms, referee: Referee, rows: Floats, *, claim: int, sign: int) -> Effect:
    """`sign` turns the claim's gain into the candidate's value less the baseline's."""
    columns = rows[:, offsets(terms)[claim] :]
    least, most, _ = referee.claims[claim]
    level = 1 - terms.goal.alpha
    tested = columns[terms.skipped * bool(claim) :]
    gains = interval(
        tested[:, WORST], tested[:, BEST], least, most, level=level, planned=terms.planned
    )
    low, high = sorted(sign * gain + 0.0 for gain in gains)
    baseline, candidate = _means(columns)
    peaks = referee.peaks[claim :: len(referee.claims)]
    evidence, against = (math.exp(min(peak, _MOST_LOG_WEALTH)) for peak in peaks)
    return Effect(
        baseline=baseline,
        candidate=candidate,
        difference=None if baseline is None or candidate is None else candidate - baseline,
        low=low,
        high=high,
        level=level,
        status=referee.status(claim),
        evidence=evidence,
        evidence_against=against,
    )


def _means(columns: Floats) -> tuple[float, float] | tuple[None, None]:
    known = float(columns[:, KNOWN].sum())
    if not known:
        return None, None
    return float(columns[:, BASELINE].sum()) / known, float(columns[:, CANDIDATE].sum()) / known


def _count(rows: Floats, column: int) -> ByArm:
    return ByArm(baseline=int(rows[:, column].sum()), candidate=int(rows[:, column + 1].sum()))


def _units_needed(terms: Terms, referee: Referee, rows: Floats) -> int | None:
    """If further units are like those so far, missing runs included."""
    if not all(referee.saves_uncapped):
        return None
    needed = 1
    for claim, (low, high, slack) in enumerate(referee.claims):
        if referee.status(claim) == "open":
            values = rows[:, offsets(terms)[claim] + WORST] + slack
            more = rows_to_win(values, low + slack, high + slack, referee.gap(claim))
            if more is None:
                return None
            needed = max(needed, more)
    return needed
