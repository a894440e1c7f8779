"""Makes it safe to look again at a growing file, and gives advice that keeps the guarantee.

A bet may be read at any time, but only as one bet on one sequence. Without `planned`, every added
task changes the order, the stakes and the bound, so each look is a new chance of a wrong pass.

With `planned` the invariant is that each look bets on a prefix of the units of every later look,
with the same stakes. This module keeps it as far as one look can see:

- Tasks take the order of the baseline's rows, whatever the order of the candidate's.
- Tasks at the end that only one system has run wait for a later look.
- A repetition or a group's member that stands apart from its unit's first rows may have been
  appended after a look, and so have changed a value that was already bet on. A pass must hold
  without such runs too, since those that remain are the same at every look.
- The order of a file is not random by construction, as a keyed order is. If the results drift or
  cluster along it, a verdict must also be reached in keyed order.

These checks only withhold a verdict, so none can add to the chance of a wrong one. What no single
look can see is the user's to keep: that earlier rows, the options and the systems stay the same.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairtrial.core.arrays import Floats
from fairtrial.core.goal import Reason
from fairtrial.core.records.finding import Finding
from fairtrial.engine.recorded.pair import RecordedPair, units_in_given_order
from fairtrial.engine.recorded.system import RecordedSystem, in_first_stretch
from fairtrial.engine.recorded.testing import Design, Tested, judge
from fairtrial.proof.claims import claims_of

# Both are exceeded about 5% of the time in a random order. That only brings on the second test.
_DRIFT_LIMIT = 1.36  # of the largest excursion of a Brownian bridge (Kolmogorov's distribution)
_CLUSTERING_LIMIT = 1.65  # standard errors of the correlation between neighbours
_ROUNDING_ERROR = 1e-9  # as a share of the largest value


def pair_in_file_order(
    baseline: RecordedSystem, candidate: RecordedSystem
) -> tuple[RecordedPair, list[str]]:
    """Returns the pair on the tasks that are ready for a look, and the tasks that wait."""
    tasks = _merged_order(baseline.tasks_in_file_order(), candidate.tasks_in_file_order())
    pair = RecordedPair(baseline, candidate, tasks)
    unpaired = set(pair.unpaired_tasks())
    if len(unpaired) == len(tasks):
        return pair, []  # the ids do not match, which the check on the sample's size reports

    ready = len(tasks)
    while tasks[ready - 1] in unpaired:
        ready -= 1
    if pair.grouped:
        ready = _without_unfinished_group(pair.unit_names[:ready])
    if ready == len(tasks):
        return pair, []
    return RecordedPair(baseline, candidate, tasks[:ready]), tasks[ready:]


def _merged_order(baseline_tasks: list[str], candidate_tasks: list[str]) -> list[str]:
    """The baseline's order. A task that it lacks follows what it follows in the candidate's."""
    in_baseline = set(baseline_tasks)
    followers: dict[str | None, list[str]] = defaultdict(list)
    previous = None
    for task in candidate_tasks:
        if task in in_baseline:
            previous = task
        else:
            followers[previous].append(task)
    if not followers:
        return baseline_tasks
    merged = followers[None]
    for task in baseline_tasks:
        merged.append(task)
        merged.extend(followers.get(task, ()))
    return merged


def _without_unfinished_group(group_of_task: list[str]) -> int:
    """How many of the tasks remain without a last group that is smaller than every other."""
    units = units_in_given_order(group_of_task)
    *other_sizes, last_size = np.bincount(units).tolist()
    ends_the_file = (units[-last_size:] == len(other_sizes)).all()
    if other_sizes and ends_the_file and last_size < min(other_sizes):
        return len(units) - int(last_size)
    return len(units)


def check_later_runs(
    pair: RecordedPair, unit_names: list[str], design: Design, share: float
) -> list[Reason]:
    """Checks that a `share` holds without the runs that may have joined a unit after a look."""
    is_first_member = in_first_stretch(units_in_given_order(unit_names))
    apart = [pair.tasks[position] for position in np.flatnonzero(~is_first_member)[:1]]
    apart += pair.baseline.tasks_with_later_runs() + pair.candidate.tasks_with_later_runs()
    if not apart:
        return []

    kept = np.flatnonzero(is_first_member)
    first_runs = RecordedPair(
        pair.baseline,
        pair.candidate,
        [pair.tasks[position] for position in kept],
        first_stretch_only=True,
    )
    if judge(first_runs, [unit_names[position] for position in kept], design).earned_share >= share:
        return []
    reason = Reason.of(
        "runs_added_later",
        f"Some runs, such as one of task {apart[0]!r:.80}, stand apart from the first rows of "
        "their task or group, as if they were added after a look. With planned, only new tasks "
        "or groups may be added, and without those runs the claims are not proven.",
        "Append new tasks or groups, each with all its rows together. If no run was added after "
        "a look, move each one's rows up to its first.",
    )
    return [reason]


def check_order(
    pair: RecordedPair, unit_names: list[str], tested: Tested, design: Design
) -> list[Reason]:
    """Checks that a pass, a fail or a safe share does not rest on how the file was sorted."""
    finding = tested.finding
    if finding.verdict == "inconclusive" and not finding.safe_share:
        return []
    if not any(_depends_on_order(values) for values in _series(tested)):
        return []
    in_keyed_order = judge(pair, unit_names, replace(design, planned=None)).finding
    if finding.verdict == "inconclusive":
        outcome = "earn as large a share of traffic"
        holds = in_keyed_order.earned_share >= finding.earned_share
    else:
        outcome = finding.verdict
        holds = in_keyed_order.verdict == finding.verdict
    if holds:
        return []
    reason = Reason.of(
        "file_order_not_random",
        "The results drift or cluster along the file, as if it were sorted by result or by topic, "
        f"and in a random order the same runs do not {outcome}.",
        "With planned, shuffle the tasks once before they are run, and never sort the file. If "
        "they were shuffled, append more.",
    )
    return [reason]


def _series(tested: Tested) -> Iterator[Floats]:
    """For each claim, every unit's difference between the arms, and how much of it is known."""
    table = tested.table
    for claim in claims_of(tested.terms):
        means = table.known_means(
            table.pair_totals(table.baseline, table.baseline.column(claim)),
            table.pair_totals(table.candidate, table.candidate.column(claim)),
        )
        yield means.candidate - means.baseline
        yield means.weight


def _depends_on_order(values: Floats) -> bool:
    """Whether the mean drifts along the values (a CUSUM test), or neighbours are alike."""
    spread = values.std()
    if spread <= _ROUNDING_ERROR * np.abs(values).max():
        return False
    standardized = (values - values.mean()) / spread
    root_count = math.sqrt(len(values))
    drift = np.abs(standardized.cumsum()).max() / root_count
    clustering = (standardized[1:] * standardized[:-1]).sum() / root_count
    return bool(drift > _DRIFT_LIMIT or clustering > _CLUSTERING_LIMIT)


def planned_remarks(tested: Tested, waiting: list[str]) -> list[Reason]:
    """Says which tasks this look has left for a later one, and whether the metric is tested yet."""
    remarks = []
    if waiting:
        reason = Reason.of(
            "tasks_waiting",
            f"The last {len(waiting):,} of the tasks, from {waiting[0]!r:.80} on, wait for a later "
            "look: one system has not run them yet, or their group seems unfinished.",
        )
        remarks.append(reason)
    terms = tested.terms
    if tested.table.units <= terms.skipped:
        reason = Reason.of(
            "bound_not_yet_set",
            f"The first {terms.skipped:,} of the {terms.planned:,} planned {_unit_noun(tested)} "
            f"set the bound on {terms.goal.minimize}, and only later ones can test it.",
        )
        remarks.append(reason)
    return remarks


def with_valid_advice(tested: Tested, design: Design) -> Finding:
    """Returns the finding with the advice on going on that holds for recorded runs."""
    finding = tested.finding
    reasons = []
    for reason in finding.reasons:
        if reason.code == "more_units_needed":
            reason = reason.model_copy(update={"remedy": _how_to_go_on(tested, design)})
        elif reason.code == "missing_runs" and reason.remedy and design.planned is not None:
            # A run that is filled in later would change the stakes on every unit after it.
            remedy = "Retry a failed run before the next look: missing runs cost much power."
            reason = reason.model_copy(update={"remedy": remedy})
        elif reason.code == "unclaimed_score_fell":
            remedy = f"{reason.remedy} The flag is --margins NAME=LOSS."
            reason = reason.model_copy(update={"remedy": remedy})
        reasons.append(reason)
    return finding.model_copy(update={"reasons": tuple(reasons)})


def _how_to_go_on(tested: Tested, design: Design) -> str:
    units = tested.finding.units
    needed = tested.finding.units_needed or 0
    noun = _unit_noun(tested)
    if design.planned is not None:
        needed += max(tested.terms.skipped - units, 0)
        return (
            f"Append new {noun}, roughly {needed:,} more if they are like these, and compare "
            f"again with the same options, planned={design.planned} among them."
        )
    return (
        f"Run both on roughly {units + needed:,} fresh {noun} and compare those alone, with "
        "planned= (--planned N) from their first look so that you can append more. That is a new "
        f"test with its own chance of error, so make it the last. Never add to these {noun} and "
        "compare again."
    )


def _unit_noun(tested: Tested) -> str:
    return "groups" if tested.terms.grouped else "tasks"
