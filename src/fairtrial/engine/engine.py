"""Puts together what one command needs to run a study, and hands each part only what it uses."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Self

from fairtrial.core.budget import Budget
from fairtrial.core.goal import Reason
from fairtrial.engine.dispatch import Dispatcher
from fairtrial.engine.doubts import inputs_of
from fairtrial.engine.held_out import add_missing_fingerprints
from fairtrial.engine.phase import Phase
from fairtrial.engine.progress import Watcher
from fairtrial.engine.proving.concluding import Prover
from fairtrial.engine.proving.noise import with_noise_measured
from fairtrial.engine.proving.nomination import (
    Nomination,
    nomination_by_name,
    nomination_from_search,
)
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.replay.deciding import ReplayChecker
from fairtrial.engine.replay.keeping import is_news, keep_as_latest
from fairtrial.engine.searching.searcher import Searcher
from fairtrial.engine.searching.task_share import only_candidate_with_a_chance, tasks_of_search
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import CodeAddresses, current_subject
from fairtrial.engine.summary import StudySummary, summarize
from fairtrial.engine.workers import Workers
from fairtrial.store import Store, events


class Engine:
    """One command's work on a study. The caller holds the study's lock in the store."""

    def __init__(self, setup: Setup, store: Store, watch: Watcher | None, *, restart: bool) -> None:
        """With `restart`, no run that the study has stored so far is used again."""
        self._setup = setup
        self._watch = watch
        self._recorder = Recorder(store, setup.name)
        add_missing_fingerprints(setup, self._recorder)
        if restart:
            self._recorder.record(events.Restarted())
        history = self._recorder.history
        self._workers = Workers(setup, store, history.total.usd)
        self._code = CodeAddresses.of(setup, history.restarts)
        replayed = ReplayChecker(setup, store, history, self._code).check()
        if replayed.check.complete:
            self._forget_unreplayed_runs(replayed.system)
        # A check that found nothing only says which code makes the runs, so it waits for some.
        self._unrecorded_check = replayed if is_news(history, replayed) else None
        if replayed.check.outcome not in ("skipped", "off") or replayed.unexplained:
            self._record_check()
            self._recorder.commit()  # the finding stands even if the command is then refused
            keep_as_latest(store, setup.name, replayed)
        self._subject = current_subject(setup, history, self._code)
        inputs = inputs_of(setup, history, self._subject.system)
        self._workers.runner.step_cache.inputs = inputs
        self._searcher = Searcher(
            setup, self._subject, self._recorder, self._workers.runner, self._drive
        )
        self._prover = Prover(setup, self._subject, self._recorder, self._drive)
        self._recorder.start_clock()

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Take a stop signal as a request to stop, and let the workers go at the end."""
        with closing(self._workers), self._workers.interruptible():
            yield self

    def search(self, search_budget: Budget | None) -> StudySummary:
        """Search, or go on searching."""
        stopped = self._searcher.search(search_budget, proof_follows=False)
        history = self._recorder.history
        # Noise is measured now so that `plan` can show it, unless search has a budget of its own.
        if self._setup.auto_repetitions and search_budget is None and history.proof is None:
            nomination = nomination_from_search(self._setup, history, stopped)
            if isinstance(nomination, Nomination):
                with_noise_measured(self._setup, self._recorder, nomination, self._drive)
        return self._summary()

    def run(self) -> StudySummary:
        """Search, then prove the pick."""
        setup, history, subject = self._setup, self._recorder.history, self._subject

        def nominate() -> Nomination | Reason:
            stopped = self._searcher.search(None, proof_follows=True)
            return self._nomination(stopped)

        to_search = tasks_of_search(setup, history, subject)
        self._prover.prove_latest(nominate, to_search=to_search, past_a_named_fail=True)
        return self._summary()

    def prove_pick(self) -> StudySummary:
        """Go on with the latest proof, or prove the pick of a search that has finished."""

        def nominate() -> Nomination | Reason:
            return self._nomination(self._searcher.finished())

        self._prover.prove_latest(nominate, to_search=(), past_a_named_fail=False)
        return self._summary()

    def prove(self, candidate: dict[str, Any]) -> StudySummary:
        """Prove a candidate that no search chose, or go on with its proof."""
        history = self._recorder.history
        nomination = nomination_by_name(self._setup, self._subject, history, candidate)
        self._prover.prove_nomination(nomination)
        return self._summary()

    def _nomination(self, stopped: events.SearchStopped) -> Nomination | Reason:
        """Search's pick, or else the only candidate if ten tasks could not rule it out."""
        setup, history = self._setup, self._recorder.history
        nomination = nomination_from_search(setup, history, stopped)
        has_no_pick = isinstance(nomination, Reason) and nomination.code == "nothing_to_prove"
        if has_no_pick and (only := only_candidate_with_a_chance(setup, stopped)):
            return nomination_by_name(setup, self._subject, history, only.config)
        return nomination

    def take_labels(self) -> StudySummary:
        """Give the verdict that the labels so far lead to, with no new input."""
        self._prover.take_labels()
        return self._summary()

    def _drive(self, phase: Phase) -> events.Stop:
        self._record_check()
        return Dispatcher(phase, self._recorder, self._workers, self._watch).drive()

    def _forget_unreplayed_runs(self, system: str) -> None:
        """After an edit, replay vouches for no speculative run, since its task must stay unseen."""
        for course, log in self._recorder.history.proofs.items():
            if log.system == system and not log.final:
                self._recorder.forget_speculative_runs(course)

    def _record_check(self) -> None:
        if self._unrecorded_check is not None:
            self._recorder.record(self._unrecorded_check)
            self._unrecorded_check = None

    def _summary(self) -> StudySummary:
        return summarize(self._setup, self._recorder.store, self._recorder.history, self._code)
