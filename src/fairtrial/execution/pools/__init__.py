"""Where runs execute: on threads, in local processes, or on a Dask cluster."""

from typing import Protocol

from fairtrial.execution.jobs import Job, JobResult


class Pool(Protocol):
    """Executes each job once, and at most `workers` at a time. Used from one thread.

    Whatever the pool, steps, limits and the budget are those of the one `Runner` behind it.
    """

    workers: int
    busy: int  # jobs submitted and not yet collected

    def submit(self, job: Job) -> None:
        """Queue a job, and return at once."""

    def collect(self, timeout: float) -> list[JobResult]:
        """Every job that has ended, after waiting up to `timeout` seconds for the first."""

    def close(self) -> None:
        """Let the workers go, without waiting for any job."""
