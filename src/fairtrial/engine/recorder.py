"""Writes a study's journal, and keeps its history equal to what reading the journal would give."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from fairtrial.core.outcome import Run
from fairtrial.store import Journal, Store, StoredLook, StoredResult, events
from fairtrial.store.history import History, recorded_runs


class Recorder:
    """The one writer of a study's journal. Nothing reaches the store before `commit`."""

    def __init__(self, store: Store, study: str) -> None:
        self.store = store
        self._journal = Journal(store, study)
        self.history = History.read(self._journal)
        self.start_clock()

    def start_clock(self) -> None:
        """Count this command's seconds from now, leaving out the time that it took to get ready."""
        self._clock_origin = time.monotonic() - self.history.seconds

    @property
    def seconds(self) -> float:
        """How long the study has run, over all commands."""
        return time.monotonic() - self._clock_origin

    @property
    def has_uncommitted_looks(self) -> bool:
        return self._journal.has_looks

    def record(self, event: events.StudyEvent) -> None:
        self._journal.append(event.to_json())
        self.history.apply(event)

    def keep(self, result: StoredResult) -> None:
        self._journal.keep(result)

    def look(
        self, subjects: Iterable[str], kind: Literal["searched", "revealed"], phase: str
    ) -> None:
        """Enter in the store's ledger of looks that results on these tasks or groups are seen."""
        for subject in set(subjects):
            self._journal.look(StoredLook(subject, kind, self._journal.study, phase, time.time()))

    def commit(self) -> None:
        self._journal.commit()

    def rewind(self, phase: str, asked: Sequence[str], since: int) -> None:
        """Take back the runs in `asked` from position `since`, so that failed ones run again.

        Those that completed stay in the store, where they will be found when asked for again.
        """
        results = self.history.log(phase).results
        taken_back = [(key, results[key]) for key in asked[since:] if key in results]
        runs = recorded_runs(self.store, taken_back)
        self.store.forget(key for key, run in runs.items() if run.status != "completed")
        self._forget_failed_steps(runs.values())
        self.record(events.Rewound(course=phase, told=since, keys=tuple(runs)))
        self.commit()

    def forget_speculative_runs(self, phase: str) -> None:
        """Keep the runs that a phase has not asked for from being reused.

        Those that worked go too, with the steps that they would otherwise be replayed from. To
        repeat only the failed ones would favour a config that fails.
        """
        speculative = self.history.log(phase).speculative
        results = [(key, run.address) for key, run in speculative.items()]
        runs = recorded_runs(self.store, results).values()
        self.forget(runs)
        steps = (step for run in runs for step in (*run.steps, *run.scorer_steps))
        self.store.forget(step.key for step in steps if step.state == "ran")

    def forget(self, runs: Collection[Run]) -> None:
        """Keep every study in the store from reusing these runs, or the steps that failed."""
        self.store.forget(run.key for run in runs)
        self._forget_failed_steps(runs)

    def _forget_failed_steps(self, runs: Iterable[Run]) -> None:
        steps = (step for run in runs for step in (*run.steps, *run.scorer_steps))
        self.store.forget(step.key for step in steps if step.state == "failed")
