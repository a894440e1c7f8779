"""Turns a search's trials, which name configs and tasks, into jobs that can be executed."""

from collections.abc import Iterable

from pydantic import BaseModel

from fairtrial.core.limits import Limits
from fairtrial.core.records.offers import Entrant
from fairtrial.core.tasks import Task
from fairtrial.engine.setup import Setup
from fairtrial.execution.runner import Job
from fairtrial.search.experts.seam import reads_runs
from fairtrial.search.trials import Trial
from fairtrial.store.events import SearchBegun


class SearchJobs:
    """A queue of the jobs that a search has asked for and not yet handed on."""

    def __init__(self, setup: Setup, begun: SearchBegun) -> None:
        baseline = begun.problem.baseline_id
        self.asked: list[str] = []  # the key of every job so far, in order
        self._setup = setup
        self._begun = begun
        # With groups, a search's tasks are not the start of `setup.search_order`.
        tasks_by_id = {task.id: task for task in setup.tasks.search}
        self._tasks = tuple(tasks_by_id[task_id] for task_id in begun.tasks)
        self._configs: dict[str, BaseModel] = {baseline: setup.space.baseline}
        self._limits = {baseline: setup.baseline_limits}
        self._are_shown_to_experts = any(map(reads_runs, setup.experts))
        self._queue: list[Job] = []
        self._tasks_reached = 0
        self._tasks_reported = 0

    def limits_of(self, config: str) -> Limits | None:
        return self._limits[config]

    def load(self, entrant: Entrant) -> None:
        """Get ready to make jobs for a config."""
        if entrant.id not in self._configs:
            config = self._setup.space.load(entrant.config)
            self._limits[entrant.id] = self._setup.limits_of(config)
            self._configs[entrant.id] = config

    def job_for(self, trial: Trial) -> Job:
        return Job(
            key=self._begun.run_key(trial.config, trial.task, trial.repetition),
            config_id=trial.config,
            config=self._configs[trial.config],
            task=self._tasks[trial.task],
            repetition=trial.repetition,
            limits=self._limits[trial.config],
            is_shown_to_experts=self._are_shown_to_experts,
        )

    def add(self, entrants: Iterable[Entrant], trials: Iterable[Trial]) -> None:
        """Queue the trials of a round, in which `entrants` join the search."""
        for entrant in entrants:
            self.load(entrant)
        for trial in trials:
            job = self.job_for(trial)
            self._queue.append(job)
            self.asked.append(job.key)
            self._tasks_reached = max(self._tasks_reached, trial.task + 1)

    def take(self, count: int | None = None) -> list[Job]:
        """Remove and return the oldest `count` jobs, or all of them."""
        jobs = self._queue[:count]
        del self._queue[:count]
        return jobs

    def take_newly_reached(self) -> tuple[Task, ...]:
        """The tasks that some config has first been asked to run since the last call."""
        tasks = self._tasks[self._tasks_reported : self._tasks_reached]
        self._tasks_reported = self._tasks_reached
        return tasks
