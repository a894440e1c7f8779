"""Runs what a search or a proof asks for, and tells it the outcomes in the order asked."""

import time
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Protocol

from fairtrial.core.budget import Amount
from fairtrial.core.outcome import COST, Run
from fairtrial.engine.journal_batch import TICK, JournalBatch
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.progress import Progress
from fairtrial.engine.session import Session
from fairtrial.engine.watchdog import Stalled, Watchdog
from fairtrial.execution.runner import Job, JobResult
from fairtrial.metering.spend import NoRoom
from fairtrial.store import StoredResult
from fairtrial.store.events import Reuse, Stop


class Course(Protocol):
    """A search or a proof, as the dispatcher sees it."""

    id: str
    ledger: Ledger
    watchdog: Watchdog
    asked: list[str]  # the key of every run asked for, in order
    known: dict[str, Run]  # runs that this course's journal already holds
    allowance: Amount  # caps the logical ledger
    ceiling: Amount  # caps the study's real spend
    deadline: float  # caps the study's seconds

    @property
    def decided(self) -> bool:
        """Whether the runs still pending are no longer wanted."""

    def ask(self) -> list[Job]:
        """All the jobs that can be asked for before the next outcome."""

    def tell(self, job: Job, run: Run) -> None:
        """Take the outcome of the oldest pending job, and charge it to the ledger."""

    def progress(self) -> Progress: ...


@dataclass
class _Slot:
    job: Job
    run: Run | None
    fresh: bool = False
    held: Amount = field(default_factory=Amount)
    needs: Decimal = Decimal(0)  # for a call that found no room


class Dispatcher:
    """Drives one course until it is done or its budget is."""

    def __init__(self, session: Session, course: Course) -> None:
        self._session, self._course = session, course
        self._waiting: deque[_Slot] = deque()  # asked for
        self._going: deque[_Slot] = deque()  # then started or found, and not yet told
        self._again: deque[_Slot] = deque()  # of those, the ones to start over
        self._flying: dict[str, _Slot] = {}
        self._held = Amount()  # what `_going` may yet add to the logical ledger
        self._tab = JournalBatch(session, course.id)
        self._fault: BaseException | None = None
        self._shown = 0.0

    def drive(self) -> Stop:
        """Why it stopped. Whatever happens, the runs in flight are awaited and recorded."""
        stopping = self._session.outages.stopping
        try:
            why = self._loop()
        except Exception as error:
            stopping.set()
            self._drain()
            if isinstance(error, Stalled):
                self._session.rewind(self._course.id, self._course.asked, error.since)
            raise
        self._drain()
        if why is None:
            raise self._fault or KeyboardInterrupt
        return why

    def _loop(self) -> Stop | None:
        self._session.spend_tracker.cap = self._course.ceiling.usd
        self._ask()
        while not self._session.outages.stopping.is_set():
            if why := self._tell():
                return why
            jobs, why = self._start()
            if self._going and self._going[0].run is not None and not jobs:
                continue
            if why and not self._flying:
                return why
            self._tab.commit_if_due(self._course.ceiling)
            for job in jobs:
                self._session.pool.submit(job)
            if self._flying:
                self._collect()
        return None

    def _ask(self) -> None:
        course = self._course
        if not (jobs := course.ask()):
            return
        stored = self._session.store.find(job.key for job in jobs if job.key not in course.known)
        for job in jobs:
            run = course.known.pop(job.key, None)
            if job.key in stored:
                address, value = stored[job.key]
                # A crash whose exception has since been declared an outage is tried again.
                if not self._session.outages.covers(value["error_types"]):
                    run = Run.model_validate(value)
                    self._tab.results.append((job.key, address))
                    if job.key not in self._session.history.log(course.id).once_missing:
                        saved = run.metrics | {COST: run.charged_usd}
                        self._tab.reuse += Reuse(runs=1, saved=saved)
            self._waiting.append(_Slot(job, run))

    def _tell(self) -> Stop | None:
        course = self._course
        while not course.decided and (line := self._going or self._waiting):
            slot = line[0]
            # The one exact test of the budget, which no worker count can change.
            if not (course.ledger.total + self._price(slot.job)).within(course.allowance):
                return "budget"
            if slot.run is None:
                return None
            line.popleft()
            self._held -= slot.held
            course.watchdog.see(slot.job, slot.run, fresh=slot.fresh)
            course.tell(slot.job, slot.run)
            if not course.decided:
                self._ask()
        return "done"

    def _start(self) -> tuple[list[Job], Stop | None]:
        """The jobs to start now, in order, and what keeps the next one from starting."""
        course = self._course
        self._session.spend_tracker.cap = course.ceiling.usd
        jobs: list[Job] = []
        while (line := self._again or self._waiting) and len(
            self._flying
        ) < self._session.setup.workers:
            slot = line[0]
            price = self._price(slot.job)
            first_time = line is self._waiting
            if first_time and not (course.ledger.total + self._held + price).within(
                course.allowance
            ):
                return jobs, "budget"
            if slot.run is None:
                if self._flying and course.ceiling.usd.is_finite() and not self._priced(slot.job):
                    break  # with nothing known to reserve, runs go one at a time
                if why := self._reserve(slot, price.usd if first_time else slot.needs):
                    return jobs, why
                jobs.append(slot.job)
            line.popleft()
            if first_time:
                slot.held = price
                self._held += price
                self._going.append(slot)
        return jobs, None

    def _reserve(self, slot: _Slot, usd: Decimal) -> Stop | None:
        session, course = self._session, self._course
        if session.seconds >= course.deadline:
            return "time"
        session.check_may_execute()
        _ = session.pool  # if it cannot be opened, nothing has been reserved
        runs = self._tab.runs + 1
        if runs > course.ceiling.runs or not session.spend_tracker.open(slot.job.key, usd):
            return "spend"
        self._tab.start(slot.job.key, usd)
        self._flying[slot.job.key] = slot
        return None

    def _collect(self) -> None:
        for done in self._session.pool.collect(TICK):
            self._settle(done)
        if (watch := self._session.watch) and time.monotonic() - self._shown >= TICK:
            self._shown = time.monotonic()
            stopping = self._session.outages.stopping.is_set()
            self._session.watch = None  # if it raises, the runs in flight must still be awaited
            watch(self._course.progress().model_copy(update={"stopping": stopping}))
            self._session.watch = watch

    def _settle(self, done: JobResult) -> None:
        key = done.job.key
        slot = self._flying.pop(key)
        self._tab.ended.append((key, float(done.spend)))
        self._session.spend_tracker.close(key, done.spend)
        if done.run is not None:
            missing = done.run.status == "missing"
            result = StoredResult.of(done.run.to_json(), reusable=not missing)
            self._session.journal.keep(result)
            self._tab.results.append((key, result.address))
            self._tab.missing += [key] * missing
            if states := [each.state for each in (*done.run.steps, *done.run.scorer_steps)]:
                reused = states.count("reused")
                saved = {name: float(total) for name, total in done.reused.items()}
                self._tab.reuse += Reuse(steps=reused, steps_run=len(states) - reused, saved=saved)
            change = Amount(done.run.bill - slot.held.usd)
            slot.run, slot.fresh, slot.held = done.run, True, slot.held + change
            self._held += change
        elif isinstance(done.fault, NoRoom):
            # Its finished calls are stored, so it starts over once those in flight have settled.
            slot.needs = done.fault.usd
            self._again.append(slot)
            self._tab.commit()  # so that no entry starts one run twice
        elif done.fault is not None:
            self._fault = self._fault or done.fault
            self._session.outages.stopping.set()

    def _drain(self) -> None:
        while self._session.busy:
            self._tab.commit()
            self._collect()
        self._tab.commit()

    def _priced(self, job: Job) -> bool:
        return self._course.ledger.largest(job.config_id) is not None

    def _price(self, job: Job) -> Amount:
        return Amount(self._course.ledger.largest(job.config_id) or Decimal(0), 1)
