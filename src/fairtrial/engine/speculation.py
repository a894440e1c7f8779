"""Chooses runs for idle workers to make before a phase has asked for them.

A phase is told its runs in order, so while one run is slow it asks for nothing, and the other
workers run out of jobs. They then make the runs that the phase is likely to ask for. Such a
*speculative* run is paid for and stored like any other. But the phase learns of it only if it asks
for it, so no decision depends on it. Until then no view shows it, and its task counts as unseen.

Runs that are never asked for are wasted. The phase's `speculative_cap` bounds what those and the
ones still to be asked for may cost together, over all commands.
"""

import time
from collections.abc import Callable, Container, Iterator, Mapping

from fairtrial.core.budget import Amount
from fairtrial.core.outcome import Run
from fairtrial.engine.phase import Phase
from fairtrial.engine.recorder import Recorder
from fairtrial.execution.jobs import Answer
from fairtrial.execution.runner import Job

# With quicker runs than these, choosing one would take longer than waiting.
_LEAST_RUN_SECONDS = 0.05
_LEAST_SLOW_SHARE = 0.5  # of the runs so far
_MOST_TIME_PREDICTING = 0.3  # as a share of the wall time


class Speculator:
    """Hands out a phase's likely jobs. A prediction is made anew once further runs have ended."""

    def __init__(
        self, phase: Phase, recorder: Recorder, untold: Callable[[], Mapping[str, Run]]
    ) -> None:
        """`untold` gives, by key, the runs that have ended and that the phase has yet to take."""
        self._phase = phase
        self._recorder = recorder
        self._untold = untold
        self._likely: Iterator[tuple[int, Job]] = iter(())
        self._is_outdated = False
        self._may_predict_at = 0.0
        self._runs = 0
        self._slow_runs = 0
        self._passed_over: set[str] = set()  # the keys of runs that are stored already
        self._has_given_up = False

    @property
    def is_worthwhile(self) -> bool:
        is_allowed = self._phase.speculative_cap != Amount() and not self._has_given_up
        return is_allowed and self._slow_runs > _LEAST_SLOW_SHARE * self._runs

    def see(self, seconds: float) -> None:
        """Note that a run has ended after this long."""
        self._runs += 1
        self._slow_runs += seconds >= _LEAST_RUN_SECONDS
        self._is_outdated = True

    def give_up(self) -> None:
        """Hand out no more jobs, because one has met a fault that others may well meet."""
        self._has_given_up = True

    def could_not_start(self, job: Job) -> None:
        """Drop the rest of the prediction if the next job may be a later arm of this one's pair."""
        if job.pair is not None:
            self._likely = iter(())

    def jobs(self, *, taken: Container[str]) -> Iterator[tuple[int, Job]]:
        """The likely jobs that have no run yet and whose keys are not `taken`, likeliest first.

        Each comes with its place in the prediction, counting from 1.
        """
        if self._is_outdated and time.monotonic() >= self._may_predict_at:
            self._is_outdated = False
            self._may_predict_at = time.monotonic()
            self._likely = enumerate(self._phase.likely_jobs(self._untold()), 1)
        while likely := self._next_likely():
            _, job = likely
            if job.key not in taken and not self._is_stored(job.key):
                yield likely

    def _next_likely(self) -> tuple[int, Job] | None:
        began = time.monotonic()
        likely = next(self._likely, None)
        self._may_predict_at += (time.monotonic() - began) / _MOST_TIME_PREDICTING
        return likely

    def _is_stored(self, key: str) -> bool:
        log = self._recorder.history.log(self._phase.id)
        if key in self._passed_over or key in log.results or key in log.speculative:
            return True
        if key in self._phase.journaled or self._recorder.store.find([key, Answer.key_for(key)]):
            self._passed_over.add(key)
        return key in self._passed_over
