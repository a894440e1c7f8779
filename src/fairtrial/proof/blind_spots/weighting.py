"""Says when claims that hold over groups do not hold over their tasks.

With `group_by`, a small group counts as much as a large one. Production's traffic comes by the
task, so a candidate that fails the few largest customers can pass and still hurt most requests.
"""

import numpy as np

from fairtrial.core.goal import Reason
from fairtrial.proof.claims import Claim
from fairtrial.proof.table import PairedTable


def large_groups_differ(claims: list[Claim], table: PairedTable) -> list[Reason]:
    sizes = np.bincount(table.unit_of_task)
    if sizes.min() == sizes.max():
        return []
    reasons = []
    for claim in claims:
        candidate_totals = table.pair_totals(table.candidate, table.candidate.column(claim))
        baseline_totals = candidate_totals  # under a ceiling the baseline plays no part
        if claim.kind != "ceiling":
            baseline_totals = table.pair_totals(table.baseline, table.baseline.column(claim))
        known = table.known_means(baseline_totals, candidate_totals)
        tasks = known.weight @ sizes
        if not tasks:
            continue
        candidate = float(known.candidate @ sizes / tasks)
        reference = float(known.baseline @ sizes / tasks)
        if claim.kind == "ceiling":
            reference = claim.baseline_bound

        shortfall = candidate - claim.factor * reference
        if claim.is_score:
            shortfall = reference - candidate - claim.slack
        if round(shortfall, 12) > 0:
            message = (
                f"With every task counted equally, the mean {claim.column} is {candidate:.3g} "
                f"against {reference:.3g}, which does not meet the goal. The candidate does worse "
                f"in the large groups; the largest has {sizes.max():,} of {sizes.sum():,} tasks."
            )
            remedy = "If traffic follows the groups' sizes, keep the baseline for the large ones."
            reasons.append(Reason.of("large_groups_worse", message, remedy))
    return reasons
