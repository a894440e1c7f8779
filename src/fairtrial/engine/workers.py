"""What executes a study's runs during one command, and the request that stops it."""

import threading
import warnings
from contextlib import AbstractContextManager
from decimal import Decimal

from fairtrial.core.kept_text import DEFAULT_KEEP_TEXT
from fairtrial.core.outcome import Run
from fairtrial.core.signals import stop_requests
from fairtrial.engine.setup import Setup
from fairtrial.execution.outages import Outages
from fairtrial.execution.pools import Pool
from fairtrial.execution.pools.choosing import open_pool
from fairtrial.execution.pools.worker_spec import WorkerSpec
from fairtrial.execution.runner import Job, Runner
from fairtrial.metering.context import attempts_under_way
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import StepCache
from fairtrial.store import Store


class Workers:
    """The runner, and the pool that calls it. The pool opens when a run must first be executed."""

    def __init__(self, setup: Setup, store: Store, spent_usd: Decimal) -> None:
        self._setup = setup
        self._pool: Pool | None = None
        self._warned: set[str] = set()
        # Read before any run, since a run may change what the agent's code refers to.
        self._code_addresses: list[str] = []
        if setup.executor != "threads":
            self._code_addresses = [identity.address for identity in setup.code.identities()]
        self.runner = Runner(
            agent=setup.agent,
            score=setup.score,
            stream=setup.stream,
            outages=Outages(setup.retry_on, setup.retries),
            claimed=setup.goal.metrics,
            step_cache=StepCache(
                store, setup.resume, setup.code.identity, keeps_requests=setup.replay
            ),
            spend_tracker=SpendTracker(spent_usd),
            timeout=setup.timeout,
            interceptor=setup.interceptor,
        )

    @property
    def count(self) -> int:
        return self._setup.workers

    @property
    def busy(self) -> bool:
        return self._pool is not None and self._pool.busy > 0

    @property
    def stopping(self) -> threading.Event:
        """Set once no further run should start."""
        return self.runner.outages.stopping

    def pool(self) -> Pool:
        """The pool, opened if need be. Refuses if the study may not execute its agent."""
        if self._pool is None:
            self._check_may_execute()
            setup = self._setup
            self._pool = open_pool(setup.executor, setup.workers, self.runner, self._worker_spec)
        return self._pool

    def text_to_keep(self, job: Job) -> int:
        """The characters of its output and of its feedback that the job's run is to keep."""
        if job.is_shown_to_experts:
            return max(self._setup.keep_text, DEFAULT_KEEP_TEXT)
        return self._setup.keep_text

    def warn_of(self, run: Run) -> None:
        """Give each of a run's warnings, unless this command has given it already."""
        for message in run.warnings:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, stacklevel=1)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        # After a second Ctrl-C, threads still run. They cannot be ended, but their programs can.
        for attempt in attempts_under_way():
            if attempt.step_cache is self.runner.step_cache:
                attempt.abandon()

    def interruptible(self) -> AbstractContextManager[None]:
        """Make Ctrl-C, SIGTERM and SIGHUP requests to stop; a further Ctrl-C interrupts at once."""
        return stop_requests(self.stopping.set)

    def _check_may_execute(self) -> None:
        """Under resume='require', only an agent that has steps may be called, to replay them."""
        if self._setup.resume != "require":
            return
        step_cache = self.runner.step_cache
        parts = step_cache.implementations.of(self._setup.agent).parts
        if not self._setup.interceptor.metered and not any(
            label.startswith("declaration of") for label in parts
        ):
            raise step_cache.missed("a run that the study needs")

    def _worker_spec(self) -> WorkerSpec:
        setup = self._setup
        return WorkerSpec(
            code=setup.code,
            addresses=self._code_addresses,
            stream=setup.stream,
            claimed=setup.goal.metrics,
            retry_on=setup.retry_on,
            retries=setup.retries,
            resume=setup.resume,
            interceptor=setup.interceptor,
            inputs=self.runner.step_cache.inputs,
        )
