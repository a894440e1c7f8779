"""What the study knows of a job on a worker process, and the run that it records after a loss."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from decimal import Decimal

from fairtrial.core.budget import exact
from fairtrial.core.outcome import COST, LATENCY, LostTries, Run, RunStatus
from fairtrial.core.text import error_text
from fairtrial.execution.jobs import Answer, Job
from fairtrial.execution.outages import type_names
from fairtrial.metering.context import AttemptRole
from fairtrial.steps.entry import StepEntry

MAX_IDLE_SECONDS = 180.0  # that a worker may take to start, or between attempts


@dataclass
class JobProgress:
    """What the study has heard from one worker process about one job."""

    role: AttemptRole | None = None  # of the last attempt that it began
    reserved: Decimal = Decimal(0)  # the most that it may have paid
    seconds: float = 0.0  # since an attempt last began or ended
    time_limit: float = MAX_IDLE_SECONDS
    awaited_claims: list[Future[None]] = field(default_factory=list)
    sent_at: float = field(default_factory=time.time)
    answer: Answer | None = None  # to be stored only if the process is lost
    agent_tries: int = 0
    agent_seconds: float = 0.0
    is_agent_running: bool = False
    # Of the steps that it stored, which the next try replays. Seconds are the outermost steps'.
    stored_usd: Decimal = Decimal(0)
    stored_seconds: dict[str, float] = field(default_factory=dict)

    def restart_clock(self, time_limit: float) -> None:
        self.seconds = 0.0
        self.time_limit = time_limit

    def add_time(self, seconds: float) -> None:
        # Time spent waiting for another run's step is that run's.
        self.awaited_claims = [claim for claim in self.awaited_claims if not claim.done()]
        if not self.awaited_claims:
            self.seconds += seconds
            if self.is_agent_running:
                self.agent_seconds += seconds

    def add_stored(self, entry: StepEntry) -> None:
        if entry.failed:
            return
        step, *inner_steps = entry.steps
        self.stored_usd += exact(step.own_usd)
        for inner in inner_steps:
            self.stored_seconds.pop(inner.key, None)
        self.stored_seconds[entry.key] = entry.seconds

    def lost_tries(self, claimed: Iterable[str]) -> LostTries:
        """The agent's tries on a process that was lost. Only their cost and time are known here."""
        seconds = max(self.agent_seconds - sum(self.stored_seconds.values()), 0)
        usd = max(self.reserved - self.stored_usd, Decimal(0))
        usage = {COST: float(usd), LATENCY: round(1000 * seconds, 3)}
        unknown = tuple(sorted({"tokens", *claimed} - usage.keys()))
        return LostTries(count=self.agent_tries, usage=usage, unknown=unknown)


def lost_run(
    job: Job, progress: JobProgress, began: float, error: Exception, *, is_outage: bool
) -> Run:
    """The record of a run whose process was lost. Its metrics are unknown, and count against it."""
    status: RunStatus
    quality = None
    if is_outage:
        status = "missing"
    elif progress.role == "agent":
        status = "crashed"
        quality = 0.0
    else:
        status = "unscored"
    to_resume = None
    retries = max(progress.agent_tries - 1, 0)
    if job.lost is not None:
        retries += job.lost.count
    if job.answer is not None:
        retries = job.answer.agent.lost.count
    elif is_outage and job.lost is not None:  # which has this process's tries already
        to_resume = job.lost
        retries = job.lost.count - 1
    return Run(
        key=job.key,
        config=job.config_id,
        task=job.task.id,
        repetition=job.repetition,
        began=began,
        ended=time.time(),
        status=status,
        quality=quality,
        charged_usd=float(progress.reserved),
        error=error_text(error),
        error_types=type_names(error),
        limits=job.limits.to_json() if job.limits else None,
        retries=retries,
        to_resume=to_resume,
    )
