"""Finds what earlier commands have done of the jobs that a phase asks for."""

from collections.abc import Sequence
from typing import Any

from fairtrial.core.outcome import Run
from fairtrial.engine.journal_batch import JournalBatch
from fairtrial.engine.phase import Phase
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.workers import Workers
from fairtrial.execution.jobs import Answer
from fairtrial.execution.runner import Job
from fairtrial.execution.tries import failed_steps
from fairtrial.store.history import recorded_runs


class StoredRuns:
    """Looks jobs up in the phase's journal and in the store."""

    def __init__(
        self, phase: Phase, recorder: Recorder, workers: Workers, batch: JournalBatch
    ) -> None:
        self._journaled = phase.journaled
        self._log = recorder.history.log(phase.id)
        self._store = recorder.store
        self._workers = workers
        self._batch = batch

    def find(self, jobs: Sequence[Job]) -> dict[str, tuple[Job, Run | None]]:
        """By key, each job with its run. Without one, it carries whatever part is done already."""
        keys = [job.key for job in jobs if job.key not in self._journaled]
        stored = self._store.find([*keys, *map(Answer.key_for, keys)])
        self._drop_outdated(stored)
        found = {}
        for job in jobs:
            run = self._journaled.pop(job.key, None)
            if job.key in stored:
                address, value = stored[job.key]
                # A crash whose exception has since been declared an outage is tried again.
                if not self._workers.runner.outages.covers(value["error_types"]):
                    run = Run.model_validate(value)
                    self._batch.add_reused(run, address)
            if run is None:
                job = job._replace(keep_text=self._workers.text_to_keep(job))
                job = self._with_earlier_tries(job)
                if (answer_key := Answer.key_for(job.key)) in stored:
                    _, value = stored[answer_key]
                    job = job._replace(answer=Answer.model_validate(value))
            found[job.key] = (job, run)
        return found

    def _drop_outdated(self, stored: dict[str, tuple[str, dict[str, Any]]]) -> None:
        """Forget the runs and answers that read something else, so that new ones replace them."""
        inputs = self._workers.runner.step_cache.inputs
        if inputs is None:
            return
        outdated = [
            key
            for key, (_, value) in stored.items()
            if not inputs.hold(value.get("agent", value).get("reads"))
        ]
        if outdated:
            self._store.forget(outdated)
        for key in outdated:
            del stored[key]

    def _with_earlier_tries(self, job: Job) -> Job:
        """A missing run that is tried again keeps its tries, or resuming would erase them."""
        address = self._log.results.get(job.key)
        if address is None and job.key in self._log.speculative:
            address = self._log.speculative[job.key].address
        if address is None:
            return job
        missing = recorded_runs(self._store, [(job.key, address)])[job.key]
        failures = failed_steps((*missing.steps, *missing.scorer_steps))
        return job._replace(lost=missing.to_resume, failures_to_retry=failures)
