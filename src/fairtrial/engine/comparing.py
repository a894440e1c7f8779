"""Pairs two systems' recorded runs by task, and takes them to a verdict as a proof would.

Recorded runs had no freeze, so this module and the package `recorded` stand in for one. For a
single look, the order of the units is keyed on their names, and never depends on the results or on
the order of the file. With `planned` it is the order of the file, so that tasks can be added.
"""

from typing import NamedTuple

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import LOSSES_SHOWN, Loss, Reason, Verdict
from fairtrial.core.records.comparison import Match
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.options import FLOOR
from fairtrial.engine.recorded import looks
from fairtrial.engine.recorded.copies import copies_reason, find_copies
from fairtrial.engine.recorded.fields import slice_values, task_fields
from fairtrial.engine.recorded.pair import RecordedPair, all_tasks
from fairtrial.engine.recorded.repetitions import check_repetitions
from fairtrial.engine.recorded.system import RecordedSystem
from fairtrial.engine.recorded.testing import Design, Tested, judge
from fairtrial.proof.blind_spots.checks import check_finding
from fairtrial.proof.blind_spots.unknown_usage import unclaimed_score_gaps
from fairtrial.proof.blind_spots.weighting import large_groups_differ
from fairtrial.proof.claims import claims_of
from fairtrial.proof.gates import GateChecks, decide, with_checked_share
from fairtrial.proof.slice_reasons import check_slices, with_slices
from fairtrial.proof.slices import slice_effects

_CLEAR_FALL = 2  # standard errors by which the loss in an unused column must exceed the margin
_SLICE_OPTION = 'slices=["{field}"] (--slice)'


class _CheckedTest(NamedTuple):
    """A test of the claims on one arrangement of the tasks into units, with the checks on it."""

    tested: Tested
    verdict_of_claims: Verdict
    doubts: dict[str, list[Reason]]

    @property
    def verdict(self) -> Verdict:
        return decide(self.verdict_of_claims, GateChecks(withhold_pass=self.doubts)).verdict


def match(baseline: RecordedSystem, candidate: RecordedSystem, design: Design) -> Match:
    """Judges one candidate against the baseline, on every task that either of them has.

    With `planned`, the tasks at the end that only one of them has run are left for a later look.
    """
    pair, waiting = paired(baseline, candidate, design)
    checked = _test_and_check(pair, pair.unit_names, design)
    verdict_of_claims = checked.verdict_of_claims
    doubts = dict(checked.doubts)
    unpaired = pair.unpaired_tasks()
    remarks = {"unpaired tasks": _unpaired_remarks(unpaired)}
    remarks["unused columns"] = _fallen_columns(pair, design.goal.margin)
    if checked.verdict == "pass" and not design.ties:
        claims = claims_of(checked.tested.terms)
        remarks["score gaps"] = unclaimed_score_gaps(checked.tested.finding)
        remarks["weighting"] = large_groups_differ(claims, checked.tested.table)
    if design.planned is not None:
        remarks["planned"] = looks.planned_remarks(checked.tested, waiting)

    fields = task_fields(pair)
    independent = checked  # the test whose units are independent, as far as the file shows
    if copies := find_copies(pair, fields):
        independent = _test_and_check(pair, copies.unit_names, design)
        if checked.verdict in ("inconclusive", independent.verdict):
            remarks["copies"] = [copies_reason(pair, copies, lost_verdict=None)]
        else:
            doubts["copies"] = [copies_reason(pair, copies, lost_verdict=checked.verdict)]
            verdict_of_claims = "inconclusive"  # copies void a fail as much as a pass

    values = slice_values(pair, fields, design.goal.slices, design.group_by)
    if design.ties:
        values = {}  # a tie has no known quality, so a slice has no mean
    slices = slice_effects(independent.tested.table, values, design.goal)
    finding = with_slices(looks.with_valid_advice(checked.tested, design), slices)
    doubts["slices"], remarks["slices"] = check_slices(
        slices, checked.tested.terms, option=_SLICE_OPTION
    )
    checks = GateChecks(withhold_pass=doubts, remarks=remarks)
    if independent is not checked:
        finding = _no_better_than(finding, independent)
    finding = with_checked_share(finding, checks)
    ruling = decide(
        verdict_of_claims,
        checks,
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
        loss_bound=finding.loss_bound,
        safe_share=1.0 if ruling.verdict == "pass" else finding.safe_share,
        worse=int((changes < 0).sum()),
        better=int((changes > 0).sum()),
        losses=_largest_losses(pair, changes, baseline_quality, candidate_quality),
    )


def paired(
    baseline: RecordedSystem, candidate: RecordedSystem, design: Design
) -> tuple[RecordedPair, list[str]]:
    """The two systems on the tasks that this look tests, and the tasks that wait for the next."""
    if design.planned is None:
        return RecordedPair(baseline, candidate, all_tasks(baseline, candidate)), []
    return looks.pair_in_file_order(baseline, candidate)


def _test_and_check(pair: RecordedPair, unit_names: list[str], design: Design) -> _CheckedTest:
    tested = judge(pair, unit_names, design)
    verdict_of_claims = tested.finding.verdict
    doubts = {
        "sample": tested.doubts,
        "blind spots": check_finding(tested.terms, tested.finding),
        "repetitions": check_repetitions(tested),
    }
    if design.planned is not None:
        if share := tested.earned_share:
            doubts["later runs"] = looks.check_later_runs(pair, unit_names, design, share)
        doubts["order"] = looks.check_order(pair, unit_names, tested, design)
        if doubts["order"]:
            verdict_of_claims = "inconclusive"  # a sorted file voids a fail as much as a pass
    return _CheckedTest(tested, verdict_of_claims, doubts)


def _no_better_than(finding: Finding, independent: _CheckedTest) -> Finding:
    """Limits the bound and the share to those of the test in which copies count once."""
    other = with_checked_share(
        independent.tested.finding, GateChecks(withhold_pass=independent.doubts)
    )
    if finding.loss_bound is None or other.loss_bound is None:
        return finding
    return finding.model_copy(
        update={
            "loss_bound": max(finding.loss_bound, other.loss_bound),
            "safe_share": min(finding.safe_share, other.safe_share),
        }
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


def _fallen_columns(pair: RecordedPair, margin: float) -> list[Reason]:
    """Warns of a fall in what may be a score. A warning needs no guarantee, and this has none."""
    reasons = []
    for name, (baseline, candidate) in pair.unmarked().items():
        known = ~np.isnan(baseline + candidate)
        losses = (baseline - candidate)[known]
        if len(losses) < FLOOR:
            continue
        standard_error = losses.std(ddof=1) / np.sqrt(len(losses))
        if round(losses.mean() - _CLEAR_FALL * standard_error, 9) > margin:
            reason = Reason.of(
                "unused_column_fell",
                f"The mean of the column {name!r} fell from {baseline[known].mean():.3g} to "
                f"{candidate[known].mean():.3g}, and the verdict does not cover it.",
                f"If {name!r} is a score, with higher better, give it a margin with margins= "
                "(--margins NAME=LOSS).",
            )
            reasons.append(reason)
    return reasons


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
