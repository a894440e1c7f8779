"""A proof's or a check's stored runs, as the pairs that a task opens to."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fairtrial.audit.paired_runs import PairKeys, runs_of_pairs
from fairtrial.audit.traces import TraceLine, traces_of
from fairtrial.core.goal import Goal
from fairtrial.core.kept_text import TextCut
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Observation
from fairtrial.core.text import whole_text
from fairtrial.report.details.tasks import Measure, ShownPair, ShownRun, ShownText, TaskDetail
from fairtrial.report.model import QUALITY
from fairtrial.report.sources.tasks import run_values, shown_text, stored_as_shown, task_detail
from fairtrial.store import Store
from fairtrial.store.history import PhaseLog

_TASKS_READ_AT_ONCE = 50


@dataclass(frozen=True, kw_only=True)
class StoredPairs:
    """Reads the runs of some tasks, which it names by their position in `ids`.

    Attributes:
        keys: Each task's pairs, in the order of the repetitions.
        contents: The study's tasks by id. One that has left the study is absent.
        qualities: By a run's key, the quality that the test gave it where that is not its own.
    """

    store: Store
    log: PhaseLog
    goal: Goal
    keep_text: int
    ids: Sequence[str]
    keys: Sequence[Sequence[PairKeys]]
    contents: Mapping[str, object]
    qualities: Mapping[str, float | None] = field(default_factory=dict)

    def title(self, position: int) -> str:
        task = self.ids[position]
        if not self.keep_text or task not in self.contents:
            return f"task {task[:8]}"
        return " · ".join(_fields(self.contents[task]).values())[: self.keep_text]

    def details(self, positions: Sequence[int]) -> list[TaskDetail]:
        runs, traces = self._read(positions)

        def shown(key: str) -> ShownRun | None:
            return self._shown(runs[key], traces[key]) if key in runs else None

        details = []
        for position in positions:
            pairs = [
                ShownPair(shown(keys.baseline), shown(keys.candidate), repetition)
                for repetition, keys in enumerate(self.keys[position])
            ]
            content = None
            if (task := self.ids[position]) in self.contents:
                fields = _fields(self.contents[task])
                lines = (f"{name}: {text}" if name else text for name, text in fields.items())
                content = shown_text("\n".join(lines), self.keep_text)
            details.append(task_detail(content, pairs, self.goal))
        return details

    def traced_runs(
        self, positions: Sequence[int]
    ) -> Iterator[tuple[int, bool, Run, Sequence[TraceLine]]]:
        """Each run with its task's position, whether it is the candidate's, and its trace."""
        for start in range(0, len(positions), _TASKS_READ_AT_ONCE):
            batch = positions[start : start + _TASKS_READ_AT_ONCE]
            runs, traces = self._read(batch)
            for position in batch:
                for pair in self.keys[position]:
                    for key in filter(runs.__contains__, pair):
                        yield position, key == pair.candidate, runs[key], traces[key]

    def _read(
        self, positions: Sequence[int]
    ) -> tuple[Mapping[str, Run], Mapping[str, Sequence[TraceLine]]]:
        pairs = [pair for position in positions for pair in self.keys[position]]
        runs = runs_of_pairs(self.store, self.log, pairs)
        return runs, traces_of(self.store, list(runs.values()))

    def _shown(self, run: Run, trace: Sequence[TraceLine]) -> ShownRun:
        output = self._within_size(run.output, run.output_cut)
        if output is not None and run.is_output_cut and run.output_cut is None:
            output = ShownText(output.text, is_cut=True)  # by the first release, to 4,000
        error = run.error
        if error and not self.keep_text and run.keep_text != 0:
            error = ", ".join(run.error_types[:1])
        return ShownRun(
            status=run.status,
            values=tested_values(run, self.qualities.get(run.key, run.quality), self.goal),
            output=output,
            feedback=self._within_size(run.feedback, run.feedback_cut),
            error=error,
            retries=run.retries,
            trace=trace,
        )

    def _within_size(self, text: str | None, cut: TextCut | None) -> ShownText | None:
        """A stored text, cut further if the study now keeps less than it did."""
        shown = shown_text(text, self.keep_text)
        if cut is None:
            return shown
        return stored_as_shown(shown.text if shown else None, cut)


def tested_values(
    run: Run | Observation, quality: float | None, goal: Goal
) -> dict[Measure, float]:
    """A run's values as the test takes them. One that failed has 0 on every score."""
    scores = dict(run.scores)
    if quality is not None and run.status != "completed":
        scores = dict.fromkeys(goal.margins, 0.0)
    return run_values({QUALITY: math.nan if quality is None else quality, **scores}, run.metrics)


def _fields(content: object) -> dict[str, str]:
    """A task's fields as text, with their own line breaks. Any other task is one without a name."""
    text = whole_text(content)
    try:
        fields = None if isinstance(content, str) else json.loads(text)
    except ValueError:  # a credential was masked in a way that broke it
        fields = None
    if not isinstance(fields, dict):
        return {"": text}
    return {name: whole_text(value) for name, value in fields.items()}
