"""One command's hold on a study: its journal, its workers and its clock."""

import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from fairtrial.core.tasks import Task
from fairtrial.engine.progress import Watcher
from fairtrial.engine.setup import Setup
from fairtrial.engine.shares import Shares
from fairtrial.engine.summary import StudySummary, summarize
from fairtrial.execution.outages import Outages
from fairtrial.execution.pools import Pool
from fairtrial.execution.pools.choosing import open_pool
from fairtrial.execution.pools.worker_spec import WorkerSpec
from fairtrial.execution.runner import Runner
from fairtrial.metering.spend import SpendTracker
from fairtrial.steps.cache import StepCache
from fairtrial.store import Journal, Store, events
from fairtrial.store.history import History, recorded_runs


class Session:
    """Events go through `record`, so that `history` is always what the journal would give."""

    def __init__(
        self, setup: Setup, store: Store, watch: Watcher | None, *, searches: bool
    ) -> None:
        self.setup = setup
        self.store = store
        self.watch = watch
        self.journal = Journal(store, setup.name)
        self.history = History.read(self.journal)
        if searches and setup.resume == "forbid":
            self.record(events.Restarted())
        self._addresses = [each.address for each in setup.code.identities()] * (
            setup.executor != "threads"
        )
        self.subject = setup.subject(self.history.restarts)
        self.spend_tracker = SpendTracker(self.history.total.usd)
        self.step_cache = StepCache(store, setup.resume, setup.code.identity)
        self.outages = Outages(setup.retry_on, setup.retries)
        self.runner = Runner(
            setup.agent,
            setup.score,
            setup.stream,
            self.outages,
            setup.goal.metrics,
            self.step_cache,
            self.spend_tracker,
            setup.timeout,
        )
        self._pool: Pool | None = None
        self._began = time.monotonic() - self.history.seconds

    @property
    def seconds(self) -> float:
        """How long the study has run, over all commands."""
        return time.monotonic() - self._began

    @property
    def pool(self) -> Pool:
        """Opened for the first run that has to be executed."""
        if self._pool is None:
            setup = self.setup
            rules = setup.stream, setup.goal.metrics, setup.retry_on, setup.retries, setup.resume
            worker_spec = partial(WorkerSpec, setup.code, self._addresses, *rules)
            self._pool = open_pool(setup.executor, setup.workers, self.runner, worker_spec)
        return self._pool

    @property
    def busy(self) -> bool:
        return self._pool is not None and self._pool.busy > 0

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def record(self, event: events.StudyEvent) -> None:
        self.journal.append(event.to_json())
        self.history.apply(event)

    def commit(self) -> None:
        """Write all that was recorded, with the steps that have finished meanwhile."""
        for result in self.step_cache.drain():
            self.journal.keep(result)
        self.journal.commit()

    def check_may_execute(self) -> None:
        """Under resume='require', only an agent that has steps may be called, to replay them."""
        if self.setup.resume == "require":
            parts = self.step_cache.implementations.of(self.setup.agent).parts
            if not any(label.startswith("declaration of") for label in parts):
                raise self.step_cache.missed("a run that the study needs")

    def rewind(self, course: str, asked: list[str], since: int) -> None:
        """Take back the runs from position `since`. Those that completed will be found again."""
        results = self.history.log(course).results
        runs = recorded_runs(self.store, [(k, results[k]) for k in asked[since:] if k in results])
        self.store.forget(key for key, run in runs.items() if run.status != "completed")
        steps = (step for run in runs.values() for step in (*run.steps, *run.scorer_steps))
        self.store.forget(step.key for step in steps if step.state == "failed")
        self.record(events.Rewound(course=course, told=since, keys=tuple(runs)))
        self.journal.commit()

    def summary(self) -> StudySummary:
        return summarize(self.setup, self.history, self.subject)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Make the first Ctrl-C a request to stop; a second one interrupts at once."""
        main = threading.current_thread() is threading.main_thread()
        if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def request(*_: object) -> None:
            self.outages.stopping.set()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, request)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def held_out_units(setup: Setup) -> dict[str, list[Task]]:
    """The held-out tasks, by unit."""
    units: dict[str, list[Task]] = defaultdict(list)
    for task in setup.tasks.held_out:
        units[task.unit].append(task)
    return units


def unseen_units(setup: Setup, store: Store | None) -> dict[str, list[Task]]:
    """The held-out units of which no study in the store has seen a result."""
    seen = {look.subject for look in store.looks()} if store else set()
    return {
        unit: tasks
        for unit, tasks in held_out_units(setup).items()
        if unit not in seen and not any(task.id in seen for task in tasks)
    }


def shares_of(setup: Setup, units: dict[str, list[Task]]) -> Shares:
    size = sum(map(len, units.values())) / len(units) if units else 1
    noun = "groups" if setup.group_by else "tasks"
    return Shares(setup.goal, len(units), size * setup.repetitions, noun, setup.thresholds)
