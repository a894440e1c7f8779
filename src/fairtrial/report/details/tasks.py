"""The tasks of a test, each with the runs that it opens to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from fairtrial.proof.claims import QUALITY

if TYPE_CHECKING:
    from fairtrial.audit.traces import TraceLine

# How the candidate did on a task. Only a check, which proves it task by task, has the last two.
TaskChange = Literal["worse", "better", "same", "missing", "unsettled", "flaky"]


class Measure(NamedTuple):
    """A score or a metric. The two kinds may share a name."""

    name: str
    is_score: bool


@dataclass(frozen=True)
class ShownText:
    """An input, an output or feedback. `text` is empty if none of it was kept."""

    text: str
    is_cut: bool = False
    length: int | None = None  # of the whole, if it is cut and that is known
    digest: str | None = None  # likewise

    @property
    def is_whole_or_digested(self) -> bool:
        return not self.is_cut or self.digest is not None


@dataclass(frozen=True, kw_only=True)
class ShownRun:
    status: str
    values: Mapping[Measure, float]  # without a quality, the test counts the run as missing
    output: ShownText | None = None
    feedback: ShownText | None = None
    error: str | None = None
    retries: int = 0
    trace: Sequence[TraceLine] = ()

    @property
    def quality(self) -> float | None:
        return self.values.get(Measure(QUALITY, is_score=True))


class ShownPair(NamedTuple):
    """A run of each arm on one task. Recorded runs are paired by rank, and have no repetition."""

    baseline: ShownRun | None
    candidate: ShownRun | None
    repetition: int | None = None

    @property
    def has_equal_outputs(self) -> bool:
        if self.baseline is None or self.candidate is None or self.baseline.output is None:
            return False
        output = self.baseline.output
        return output == self.candidate.output and output.is_whole_or_digested

    @property
    def differs_only_past_the_cut(self) -> bool:
        """Whether the outputs look alike, though their digests show that they are not."""
        old, new = (run.output if run else None for run in (self.baseline, self.candidate))
        if old is None or new is None or old.digest is None or new.digest is None:
            return False
        return old.text == new.text and old.digest != new.digest


@dataclass(frozen=True, kw_only=True)
class TaskDetail:
    """What a task opens to."""

    input: ShownText | None
    pairs: Sequence[ShownPair]  # a few that differ from each other, the most telling first
    # Of every run, in the order of the repetitions.
    baseline_qualities: Sequence[float | None] = ()
    candidate_qualities: Sequence[float | None] = ()


@dataclass(frozen=True, kw_only=True)
class TaskRow:
    """One task, with each arm's means."""

    number: int  # from 1, in the order of the test
    id: str
    title: str
    change: TaskChange
    tags: Sequence[TaskChange]  # `change`, then "flaky" or "missing" if some of its runs are
    slices: Sequence[tuple[str, str]]  # by field and value
    baseline: Mapping[Measure, float]
    candidate: Mapping[Measure, float]
    detail: TaskDetail | None = None  # None past the size of a page


@dataclass(frozen=True, kw_only=True)
class TaskList:
    """The tasks of a test, with the greatest loss first. A very large test lacks the last."""

    rows: Sequence[TaskRow]
    measures: Sequence[Measure]  # the scores, then the metrics
    total: int  # listed or not
    counts: Mapping[TaskChange, int]  # of the tasks with each tag, listed or not
    blind: int = 0  # further tasks, which are withheld since their pair awaits a label
    only_losses: bool = False  # whether the result was saved without its other tasks
