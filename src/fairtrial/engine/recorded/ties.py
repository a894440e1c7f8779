"""Lets recorded runs with equal outputs tie, so that only the others need a score.

A run that has an output and no score is then not missing: its metrics count. In a differing pair
its quality is unknown, and counts as far against each verdict as it could.
"""

import numpy as np

from fairtrial.core.arrays import Flags, Floats
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.labels import PairCounts
from fairtrial.core.tasks import task_id
from fairtrial.core.text import LONGEST
from fairtrial.engine.recorded.pair import RecordedPair
from fairtrial.engine.recorded.system import RecordedSystem
from fairtrial.proof.claims import QUALITY
from fairtrial.proof.reasons import OUTLOOK_CODES
from fairtrial.proof.table import ArmRuns, PairedTable
from fairtrial.proof.unlabelled import LABELS_NEEDED, constant_outputs, describe_pairs
from fairtrial.readers.outages import is_outage_text

_TASKS_NAMED = 5


def check_comparable(system: RecordedSystem) -> None:
    name = system.summary.name
    if "output" not in system.labels:
        raise InputError(
            f"Ties need each run's output, and {name!r} has none. Name its column with "
            "--column output=NAME."
        )
    if system.summary.runs > system.summary.tasks:
        raise InputError(
            f"Ties need one run of a system on each task, and {name!r} has more. Keep the first."
        )


class ComparedOutputs:
    """Which of a pair's tasks tie. An empty output is a missing one, and ties with nothing."""

    def __init__(self, pair: RecordedPair) -> None:
        self._pair = pair
        baseline, candidate = (
            _outputs(system, pair.tasks) for system in (pair.baseline, pair.candidate)
        )
        self._has_output = [np.array([bool(text) for text in arm]) for arm in (baseline, candidate)]
        is_equal = [a == b and not _is_cut(a) for a, b in zip(baseline, candidate, strict=True)]
        self._tied: Flags = np.array(is_equal) & self._has_output[0]
        self._baseline_outputs = set(baseline) - {""}
        self._changes: Floats = np.subtract(*pair.qualities())
        belied = np.flatnonzero(self._tied & (np.abs(self._changes) > 1e-6))
        if len(belied):
            raise InputError(
                f"On {len(belied):,} tasks, such as {pair.tasks[belied[0]]!r:.80}, equal outputs "
                "have different scores. So the score does not depend on the output alone, and "
                "equal outputs cannot count as a tie. Mend the scores, or compare without ties."
            )

    @property
    def tied(self) -> Flags:
        return self._tied

    @property
    def awaiting(self) -> Flags:
        """The tasks whose outputs differ, and lack a score."""
        unscored = ~self._tied & np.isnan(self._changes)
        return np.asarray(unscored & self._has_output[0] & self._has_output[1])

    def table(self, table: PairedTable) -> PairedTable:
        """The table with ties filled in, and with both arms' rows in the order of the tasks."""
        arms = []
        for arm, has_output in zip(
            (table.baseline, table.candidate), self._has_output, strict=True
        ):
            order = arm.pair.argsort()
            quality = np.where(self._tied, 0.0, arm.scores[QUALITY][order])
            metrics = {name: values[order] for name, values in arm.metrics.items()}
            arms.append(
                ArmRuns(
                    pair=arm.pair[order],
                    scores={QUALITY: quality},
                    metrics=metrics,
                    late=arm.late,
                    unlabelled=has_output,
                )
            )
        return PairedTable(
            baseline=arms[0],
            candidate=arms[1],
            task_of_pair=table.task_of_pair,
            unit_of_task=table.unit_of_task,
            exact_sums=False,
            tied=self._tied,
        )

    def doubts(self) -> list[Reason]:
        return [] if len(self._baseline_outputs) > 1 else [constant_outputs()]

    def with_counts(self, finding: Finding) -> Finding:
        unscored = ~self._tied & np.isnan(self._changes)
        awaiting = self.awaiting
        counts = PairCounts(
            ties=int(self._tied.sum()),
            labelled=int((~self._tied & ~unscored).sum()),
            awaiting=int(awaiting.sum()),
            unknown=int((unscored & ~awaiting).sum()),
        )
        reasons = [*finding.reasons, describe_pairs(counts, by_same=False)]
        units_needed = finding.units_needed
        if (
            finding.verdict == "inconclusive"
            and finding.quality.status == "open"
            and awaiting.any()
        ):
            tasks = [self._pair.tasks[position] for position in np.flatnonzero(awaiting)]
            needed = Reason.of(
                LABELS_NEEDED,
                f"{len(tasks):,} tasks have differing outputs and lack a score, such as "
                f"{', '.join(map(repr, tasks[:_TASKS_NAMED])):.200}.",
                "Score both outputs of those tasks, without knowing whose each is, and compare "
                "again. Adding scores to the same tasks is no second look.",
            )
            reasons = [needed, *(reason for reason in reasons if reason.code not in OUTLOOK_CODES)]
            units_needed = None
        update = {"pairs": counts, "reasons": tuple(reasons), "units_needed": units_needed}
        return finding.model_copy(update=update)


def _outputs(system: RecordedSystem, tasks: list[str]) -> list[str]:
    """Each task's whole output as text to compare, which is empty if there is none."""
    by_task = dict(zip(system.labels["task"], system.labels["output"], strict=True))
    return [_comparable(by_task.get(task)) for task in tasks]


def _is_cut(text: str) -> bool:
    """Whether a study cut it for storage, so that it may differ from its equal further on."""
    return len(text) >= LONGEST and text.endswith("…")


def _comparable(output: object) -> str:
    if isinstance(output, str):
        # An outage that met both systems says nothing of how they compare.
        return output if output.strip() and not is_outage_text(output) else ""
    if output is None or (isinstance(output, float) and np.isnan(output)):
        return ""
    return task_id(output)  # a digest of its content
