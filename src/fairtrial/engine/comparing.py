"""Pairs two systems' recorded runs by task, and takes them to a verdict as a proof would.

Recorded runs had no freeze, so this module and the package `recorded` stand in for one. For a
single look, the order of the units is keyed on their names, and never depends on the results or on
the order of the file. With `planned` it is the order of the file, so that tasks can be added.
"""

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import LOSSES_SHOWN, Loss, Reason
from fairtrial.core.records.comparison import Match
from fairtrial.engine.recorded import looks
from fairtrial.engine.recorded.pair import RecordedPair, all_tasks
from fairtrial.engine.recorded.system import RecordedSystem
from fairtrial.engine.recorded.testing import Design, judge
from fairtrial.proof.gates import GateChecks, decide


def match(baseline: RecordedSystem, candidate: RecordedSystem, design: Design) -> Match:
    """Judges one candidate against the baseline, on every task that either of them has.

    With `planned`, the tasks at the end that only one of them has run are left for a later look.
    """
    waiting: list[str] = []
    if design.planned is None:
        pair = RecordedPair(baseline, candidate, all_tasks(baseline, candidate))
    else:
        pair, waiting = looks.pair_in_file_order(baseline, candidate)
    tested = judge(pair, pair.unit_names, design)
    finding = looks.with_valid_advice(tested, design)

    unpaired = pair.unpaired_tasks()
    verdict_of_claims = finding.verdict
    doubts = {"sample": tested.doubts}
    remarks = {"unpaired tasks": _unpaired_remarks(unpaired)}
    if design.planned is not None:
        remarks["planned"] = looks.planned_remarks(tested, waiting)
        if tested.verdict == "pass":
            doubts["later runs"] = looks.check_later_runs(pair, pair.unit_names, design)
        doubts["order"] = looks.check_order(pair, tested, design)
        if doubts["order"]:
            verdict_of_claims = "inconclusive"  # a sorted file voids a fail as much as a pass
    ruling = decide(
        verdict_of_claims,
        GateChecks(withhold_pass=doubts, remarks=remarks),
        finding_reasons=finding.reasons,
        refutation_first=False,
    )

    baseline_quality, candidate_quality = pair.qualities()
    # Rounding keeps the error of averaging from counting as a win or a loss.
    changes = np.nan_to_num(candidate_quality - baseline_quality).round(9)
    return Match(
        verdict=ruling.verdict,
        reasons=ruling.reasons,
        tasks=len(pair.tasks),
        unpaired=len(unpaired),
        waiting=len(waiting),
        candidate=candidate.summary,
        finding=finding,
        worse=int((changes < 0).sum()),
        better=int((changes > 0).sum()),
        losses=_largest_losses(pair, changes, baseline_quality, candidate_quality),
    )


def _largest_losses(
    pair: RecordedPair, changes: Floats, baseline_quality: Floats, candidate_quality: Floats
) -> tuple[Loss, ...]:
    return tuple(
        Loss(
            task=pair.tasks[position],
            baseline=baseline_quality[position],
            candidate=candidate_quality[position],
            baseline_output=pair.baseline.output(pair.tasks[position], best=True),
            candidate_output=pair.candidate.output(pair.tasks[position], best=False),
        )
        for position in np.argsort(changes, kind="stable")[:LOSSES_SHOWN]
        if changes[position] < 0
    )


def _unpaired_remarks(unpaired: list[str]) -> list[Reason]:
    if not unpaired:
        return []
    reason = Reason.of(
        "unpaired_tasks",
        f"{len(unpaired):,} tasks, such as {unpaired[0]!r:.80}, have runs of only one of the two "
        "systems. The other's count as missing.",
        "Run both on the same tasks.",
    )
    return [reason]
