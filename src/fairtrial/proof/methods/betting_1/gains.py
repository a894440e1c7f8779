"""Turns the paired table into the gains that betting/1 bets on, one for each unit and claim.

A bet needs values in a known range, so each run of a metric is capped at its arm's bound before
anything is averaged. An unknown value lies somewhere from 0 to that bound, so every gain is given
twice: with unknown values at their worst for the candidate, and at their best. Bets for a claim
use the worst and bets against it the best. No pattern of missing runs can then cause a wrong
verdict, as it could if they were dropped or filled in with a mean.

Frozen: see the package's docstring.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.records.finding import ByArm
from fairtrial.proof.claims import Claim
from fairtrial.proof.table import KnownMeans, PairedTable, PairTotals


class UnitGains(NamedTuple):
    """Each unit's gain on one claim, and the means of the two arms where both are known."""

    worst: Floats
    best: Floats
    known: KnownMeans


class ClaimValues(NamedTuple):
    """The gains on one claim, with the runs that they come from. For a score nothing is capped."""

    capped: UnitGains
    uncapped: UnitGains
    baseline_runs: Floats  # not capped; NaN is unknown
    candidate_runs: Floats


class UnitValues(NamedTuple):
    """All that the method takes from a table.

    A unit is settled if all its values are known and none came late. Only settled units may size
    later stakes, so that retrying a missing run changes no bet but its own.
    """

    table: PairedTable
    by_claim: dict[str, ClaimValues]
    settled: Flags


def unit_values(claims: Sequence[Claim], table: PairedTable) -> UnitValues:
    by_claim = {claim.name: _claim_values(claim, table) for claim in claims}
    baseline_unsettled = table.baseline.late | table.baseline.missing
    candidate_unsettled = table.candidate.late | table.candidate.missing
    for values in by_claim.values():
        baseline_unsettled |= np.isnan(values.baseline_runs)
        candidate_unsettled |= np.isnan(values.candidate_runs)
    settled = np.ones(table.units, dtype=np.bool_)
    settled[table.units_of(table.baseline, baseline_unsettled)] = False
    settled[table.units_of(table.candidate, candidate_unsettled)] = False
    return UnitValues(table, by_claim, settled)


def count_runs(*, baseline: Flags, candidate: Flags) -> ByArm:
    return ByArm(baseline=int(baseline.sum()), candidate=int(candidate.sum()))


def _claim_values(claim: Claim, table: PairedTable) -> ClaimValues:
    candidate_runs = table.candidate.column(claim)
    if claim.kind == "ceiling":
        baseline_runs = np.full(len(table.baseline.pair), claim.baseline_bound, dtype=np.float64)
    else:
        baseline_runs = table.baseline.column(claim)

    uncapped = _unit_gains(claim, table, baseline_runs, candidate_runs)
    capped = uncapped
    if not claim.is_score and _any_above_bound(claim, baseline_runs, candidate_runs):
        capped = _unit_gains(
            claim,
            table,
            np.minimum(baseline_runs, claim.baseline_bound),
            np.minimum(candidate_runs, claim.candidate_bound),
        )
    return ClaimValues(capped, uncapped, baseline_runs, candidate_runs)


def _any_above_bound(claim: Claim, baseline_runs: Floats, candidate_runs: Floats) -> bool:
    return bool(
        (baseline_runs > claim.baseline_bound).any()
        or (candidate_runs > claim.candidate_bound).any()
    )


def _unit_gains(
    claim: Claim, table: PairedTable, baseline_runs: Floats, candidate_runs: Floats
) -> UnitGains:
    baseline = table.pair_totals(table.baseline, claim.factor * baseline_runs)
    candidate = table.pair_totals(table.candidate, candidate_runs)
    baseline_least, baseline_most = _possible_means(baseline, claim.factor * claim.baseline_bound)
    candidate_least, candidate_most = _possible_means(candidate, claim.candidate_bound)
    if claim.higher_is_better:
        worst = candidate_least - baseline_most
        best = candidate_most - baseline_least
    else:
        worst = baseline_least - candidate_most
        best = baseline_most - candidate_least
    return UnitGains(
        worst=table.unit_means(worst),
        best=table.unit_means(best),
        known=table.known_means(baseline, candidate),
    )


def _possible_means(totals: PairTotals, bound: float) -> tuple[Floats, Floats]:
    """An arm's mean in each pair, with its unknown values at 0 and then at `bound`."""
    unknown_runs = totals.runs - totals.known_runs
    return totals.total / totals.runs, (totals.total + unknown_runs * bound) / totals.runs
