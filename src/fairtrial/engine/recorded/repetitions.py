"""Withholds a pass that rests on how many runs of each task happen to be in the file.

A task's runs are averaged, which is fair only if their number has nothing to do with their results.
Two habits break that, and both flatter the candidate:

    reruns         its failed tasks are run again, and the new rows appended
    dropped runs   a run that crashed wrote no row, so often that fewer runs look usual

Where the counts show either, the pass must also hold with the habit undone.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.goal import Reason
from fairtrial.engine.recorded.testing import Tested
from fairtrial.proof.claims import QUALITY, claims_of
from fairtrial.proof.methods import default_method
from fairtrial.proof.table import ArmRuns, PairedTable

_FAILED_SHARE = 0.9  # of the tasks with extra runs, from which those look like reruns
_COMPLETE_SHARE = 0.05  # of the tasks, from which the baseline's number of runs looks intended


def check_repetitions(tested: Tested) -> list[Reason]:
    if not tested.earned_share:
        return []
    return [*_check_reruns(tested), *_check_dropped_runs(tested)]


def _check_reruns(tested: Tested) -> list[Reason]:
    candidate = tested.table.candidate
    runs = np.bincount(candidate.pair)
    # The table has made up every shortfall with missing runs, so the least count is the usual one.
    has_extra_runs = runs > runs.min()
    if not has_extra_runs.any():
        return []
    quality = candidate.scores[QUALITY]
    worst = _worst_by_task(candidate, quality)[has_extra_runs]
    if np.mean(~(worst >= np.nanmean(quality))) < _FAILED_SHARE:  # an empty cell is a failure too
        return []

    # Rows may be in any order, so the worst run stands in for the first.
    is_rerun = has_extra_runs[candidate.pair]
    scores = {
        name: np.where(is_rerun, _worst_by_task(candidate, column)[candidate.pair], column)
        for name, column in candidate.scores.items()
    }
    if _passes(tested, replace(candidate, scores=scores)):
        return []
    message = (
        f"The candidate has extra runs on {has_extra_runs.sum():,} tasks, nearly all of which have "
        "a poor run, as if its failures had been run again. With the worst run of each it does "
        "not pass."
    )
    remedy = "Keep only each task's first run, or run every task the same number of times."
    return [Reason.of("uneven_repetitions", message, remedy)]


def _check_dropped_runs(tested: Tested) -> list[Reason]:
    candidate = tested.table.candidate
    runs = np.bincount(candidate.pair)
    intended = int(np.bincount(tested.table.baseline.pair).min())
    if runs.min() >= intended or np.mean(runs == intended) < _COMPLETE_SHARE:
        return []
    dropped = np.repeat(np.arange(len(runs)), (intended - runs).clip(0))
    if _passes(tested, _with_missing_runs(candidate, dropped)):
        return []
    message = (
        f"The candidate has the baseline's {intended:,} runs on only {np.sum(runs >= intended):,} "
        f"of {len(runs):,} tasks. With the others counted as missing runs it does not pass."
    )
    remedy = "Give a run that failed a row with a score of 0, and make the runs that are lacking."
    return [Reason.of("uneven_repetitions", message, remedy)]


def _worst_by_task(arm: ArmRuns, scores: Floats) -> Floats:
    """Each task's least known score, or NaN if it has none."""
    worst = np.full(arm.pair.max() + 1, np.nan)
    np.fmin.at(worst, arm.pair, scores)
    return worst


def _with_missing_runs(arm: ArmRuns, tasks: Ints) -> ArmRuns:
    def extended(columns: Mapping[str, Floats]) -> dict[str, Floats]:
        unknown = np.full(len(tasks), np.nan)
        return {name: np.append(column, unknown) for name, column in columns.items()}

    return ArmRuns(
        pair=np.append(arm.pair, tasks),
        scores=extended(arm.scores),
        metrics=extended(arm.metrics),
        late=np.append(arm.late, np.zeros(len(tasks), dtype=np.bool_)),
    )


def _passes(tested: Tested, candidate: ArmRuns) -> bool:
    """Whether these runs of the candidate earn as much traffic as those that were tested."""
    table = PairedTable(
        baseline=tested.table.baseline,
        candidate=candidate,
        task_of_pair=tested.table.task_of_pair,
        unit_of_task=tested.table.unit_of_task,
        exact_sums=False,
    )
    finding = default_method().judge(tested.terms, claims_of(tested.terms), table)
    return finding.earned_share >= tested.earned_share
