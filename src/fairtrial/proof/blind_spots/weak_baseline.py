"""Withholds a pass that was won against a baseline which is not working.

Any candidate is within the margin of a baseline that scores nothing. That happens when a scorer is
broken, or when an agent catches its provider's errors and answers with an apology, so that an
outage of the baseline's model shows as poor quality and never as a crash.
"""

import numpy as np

from fairtrial.core.arrays import Floats, Ints
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.records.finding import Finding
from fairtrial.proof.blind_spots.estimates import SampleMean
from fairtrial.proof.pairing import ScheduledRuns

# A false alarm can cost a user the held-out tasks, so a fall must be both clear and large.
_CLEAR_ERRORS = 4
_LEAST_FALL = 0.1


def check_baseline_scores(goal: Goal, finding: Finding) -> list[Reason]:
    """Checks that a candidate which does nothing would not have passed too."""
    baseline, candidate = finding.quality.baseline, finding.quality.candidate
    if baseline is None or candidate is None or max(baseline, candidate) > goal.margin:
        return []
    message = (
        f"The baseline's mean quality is {baseline:.3g} and the candidate's {candidate:.3g}, so at "
        f"margin {goal.margin:g} a candidate that does nothing would pass."
    )
    remedy = "Check the scores against some outputs, or narrow the margin."
    return [Reason.of("baseline_quality_too_low", message, remedy)]


def check_baseline_held_up(runs: ScheduledRuns) -> list[Reason]:
    """Checks that the baseline has not fallen since search, unless the candidate fell with it."""
    if runs.protocol.unlabelled is not None:
        return []  # its mean quality is not known
    search_tasks = sorted({run.task for run in runs.by_slot.values() if run.split == "search"})
    search, search_units = _qualities(runs, [(task,) for task in search_tasks])
    held_out, held_out_units = _qualities(runs, [unit.tasks for unit in runs.units])

    before = SampleMean.of(search[:, 0], search_units)
    after = SampleMean.of(held_out[:, 0], held_out_units)
    lead_before = SampleMean.of(search[:, 1] - search[:, 0], search_units)
    lead_after = SampleMean.of(held_out[:, 1] - held_out[:, 0], held_out_units)
    for change in (before.minus(after), lead_after.minus(lead_before)):
        if not (change.value > _LEAST_FALL and change.is_above(0, errors=_CLEAR_ERRORS)):
            return []
    message = (
        f"The baseline's mean quality was {before.value:.3g} in search and only {after.value:.3g} "
        "in the proof, and the candidate's did not fall with it."
    )
    remedy = (
        "Read the baseline's outputs in the proof: the agent may hide an outage as a poor answer, "
        "where it should raise. Held-out tasks must not be chosen because the baseline fails them."
    )
    return [Reason.of("baseline_fell_since_search", message, remedy)]


def _qualities(runs: ScheduledRuns, units: list[tuple[str, ...]]) -> tuple[Floats, Ints]:
    """A row for each pair, with the baseline's quality first, and the number of each row's unit."""
    rows = []
    unit_of_row = []
    for number, tasks in enumerate(units):
        for task in tasks:
            for baseline, candidate in runs.pairs(task):
                if baseline is not None and candidate is not None:
                    rows.append((baseline.score, candidate.score))  # NumPy reads None as NaN
                    unit_of_row.append(number)
    return np.array(rows, dtype=np.float64).reshape(-1, 2), np.array(unit_of_row, dtype=np.intp)
