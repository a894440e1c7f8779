"""The evidence as it grew: each claim's mean and interval on the first units of the test.

The intervals come from the test's own method, run again on a few of its beginnings. So they are
the ones that a reader would have seen then, and the last is the verdict's.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fairtrial.core.records.finding import Finding
from fairtrial.core.records.terms import Terms
from fairtrial.proof.claims import Claim, claims_of
from fairtrial.proof.methods.seam import Method
from fairtrial.proof.table import ArmRuns, PairedTable, PairTotals
from fairtrial.report.model import ClaimGrowth, ClaimResult, GrowthPoint
from fairtrial.report.sources.findings import proof_result

_FEWEST_UNITS = 10  # of which a curve says anything
_FEWEST_LOOKS, _MOST_LOOKS = 4, 16
_UNITS_IN_ALL_LOOKS = 400_000  # beyond which there are fewer looks, to bound their time
_MOST_POINTS = 500


def looks_at(units: int) -> list[int]:
    """After how many units the figures are derived. They move fastest early on."""
    if units < _FEWEST_UNITS:
        return []
    looks = min(max(_UNITS_IN_ALL_LOOKS // units, _FEWEST_LOOKS), _MOST_LOOKS)
    return sorted({max(round(units * (look / looks) ** 1.5), 1) for look in range(1, looks + 1)})


def growth_of_table(
    claims: Sequence[ClaimResult], method: Method, terms: Terms, table: PairedTable
) -> list[ClaimGrowth]:
    tested = claims_of(terms)
    findings = {
        units: method.judge(terms, tested, table.first_units(units))
        for units in looks_at(table.units)
    }
    capped = {_key(claim): claim for claim in method.capped(terms, tested)}
    growth = []
    for curve in growth_of_findings(claims, findings):
        claim = capped[curve.claim.kind, curve.claim.name]
        # Where pairs lack a label, the mean of the others is no estimate.
        means = [] if curve.claim.difference is None else _running_means(claim, table)
        growth.append(ClaimGrowth(claim=curve.claim, differences=means, intervals=curve.intervals))
    return growth


def growth_of_findings(
    claims: Sequence[ClaimResult], findings: Mapping[int, Finding]
) -> list[ClaimGrowth]:
    """`findings` has what the test had found, by the number of units so far."""
    earlier = {
        units: {
            (claim.kind, claim.name): claim for claim in proof_result(found, margin=None).claims
        }
        for units, found in findings.items()
    }
    growth = []
    for claim in claims:
        if not claim.claimed or not findings:
            continue
        looks = {units: found[claim.kind, claim.name] for units, found in earlier.items()}
        growth.append(
            ClaimGrowth(
                claim=claim,
                differences=[
                    (units, look.difference)
                    for units, look in looks.items()
                    if look.difference is not None
                ],
                intervals=[
                    GrowthPoint(units, look.low, look.high) for units, look in looks.items()
                ],
            )
        )
    return growth


def _key(claim: Claim) -> tuple[str, str]:
    """The kind and the name that the read model gives the claim."""
    return "quality" if claim.name == "quality" else claim.kind, claim.column


def _running_means(claim: Claim, table: PairedTable) -> list[tuple[int, float]]:
    def totals(arm: ArmRuns, bound: float) -> PairTotals:
        return table.pair_totals(arm, np.minimum(arm.column(claim), bound))

    candidate = totals(table.candidate, claim.candidate_bound)
    if claim.kind == "ceiling":
        means = table.known_means(candidate, candidate)
        differences = means.candidate - claim.baseline_bound * means.weight
    else:
        means = table.known_means(totals(table.baseline, claim.baseline_bound), candidate)
        differences = means.candidate - claim.factor * means.baseline
    sums, weights = differences.cumsum(), means.weight.cumsum()
    shown = np.unique(np.linspace(0, table.units - 1, _MOST_POINTS).round().astype(int))
    return [(int(unit) + 1, float(sums[unit] / weights[unit])) for unit in shown if weights[unit]]
