"""Runs what a phase asks for, in parallel, and tells it the runs in the order asked.

The invariant is that the worker count, the order of completion and interruptions change no
decision. A phase is therefore told its runs strictly in order, and the test that ends it on its
budget is made at the moment of telling, against the logical ledger. Everything else here is about
real money: a run starts only once its reservation is in the journal, and only if the runs ahead of
it are likely to leave room for it.

A job moves through these queues:

    waiting --> started --> told
                 |    ^
                 v    |
               restarting     it found no room in the budget
               held           its price is not known yet (`new_configs`), or its provider is busy

Later jobs pass one that is held, so that the workers stay busy. Only the other arms of its pair do
not, since a proof is void if its arms often start out of order. A job whose run is already stored
takes the same way, without being executed. Workers that are still idle get *speculative* jobs (see
`speculation`), which join `waiting`, finished or in flight, if the phase comes to ask for them.

A phase may have work of its own in the background. While it awaits that, it is told nothing, and
the workers go on with the jobs that it has asked for.

Telling a phase anything that depends on timing, such as real spend or which run finished first,
would break the invariant.
"""

import time
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import takewhile

from fairtrial.core.budget import Amount
from fairtrial.core.outcome import Run
from fairtrial.engine.journal_batch import TICK, JournalBatch
from fairtrial.engine.new_configs import NewConfigs
from fairtrial.engine.phase import Phase
from fairtrial.engine.progress import BusyShare, Watcher
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.speculation import Speculator
from fairtrial.engine.stored_runs import StoredRuns
from fairtrial.engine.watchdog import Stalled
from fairtrial.engine.workers import Workers
from fairtrial.execution.runner import Job, JobResult
from fairtrial.metering.spend import NoRoom
from fairtrial.store.events import Stop


@dataclass(eq=False)
class _PendingJob:
    """A job that the phase has not yet been told about."""

    job: Job
    run: Run | None
    executed: bool = False  # by this command, as opposed to found in the store
    expected: Amount = field(default_factory=Amount)  # its likely charge to the logical ledger
    restart_usd: Decimal = Decimal(0)  # the room that it lacked
    submitted_at: float = 0.0
    address: str | None = None  # of the result, if this command executed it
    spend: Amount = field(default_factory=Amount)  # reserved while in flight, and then paid


class Dispatcher:
    """Drives one phase until it is done or out of budget."""

    def __init__(
        self, phase: Phase, recorder: Recorder, workers: Workers, watch: Watcher | None
    ) -> None:
        self._phase = phase
        self._background = phase.background
        self._recorder = recorder
        self._workers = workers
        self._spend = workers.runner.spend_tracker
        self._batch = JournalBatch(phase.id, recorder, self._spend, workers.runner.step_cache)
        self._stored_runs = StoredRuns(phase, recorder, workers, self._batch)
        self._waiting: deque[_PendingJob] = deque()
        self._started: deque[_PendingJob] = deque()
        self._restarting: deque[_PendingJob] = deque()  # these are in `_started` too
        self._held: list[_PendingJob] = []  # and so are these
        self._in_flight: dict[str, _PendingJob] = {}  # and these, unless they are speculative
        self._speculative: dict[str, _PendingJob] = {}  # in flight or finished, and not adopted
        self._speculator = Speculator(phase, recorder, self._untold_runs)
        self._speculative_spend = recorder.history.log(phase.id).speculative_spend
        self._new_configs = NewConfigs(phase.ledger.priced_configs, self._spend)
        self._rate_limits = workers.runner.outages.rate_limits
        self._expected = Amount()  # the sum over `_started`
        self._fault: BaseException | None = None
        self._busy = BusyShare()
        self._watch = watch
        self._watched_at = 0.0

    def drive(self) -> Stop:
        """Why the phase stopped. Whatever happens, the runs in flight are awaited and recorded."""
        try:
            stop = self._run_until_stopped()
        except KeyboardInterrupt:  # a second Ctrl-C
            raise
        except BaseException as error:
            self._workers.stopping.set()
            self._drain()
            if isinstance(error, Stalled):
                self._recorder.forget_speculative_runs(self._phase.id)
                self._recorder.rewind(self._phase.id, self._phase.asked, error.since)
            raise
        self._drain()
        if stop is None:
            raise self._fault or KeyboardInterrupt
        return stop

    def _run_until_stopped(self) -> Stop | None:
        """None means that a fault or the user stopped it."""
        self._spend.cap = self._phase.caps.real.usd
        self._ask()
        while not self._workers.stopping.is_set():
            if self._phase_is_waiting:
                self._ask()
            if stop := self._tell_finished():
                return stop
            self._attend_to_background()
            jobs, obstacle = self._start_jobs()
            if self._phase_is_waiting:
                if self._workers.runner.deadline.has_passed:
                    return "time"
            elif not jobs and self._started and self._started[0].run is not None:
                continue  # a stored run has come to the front, and can be told
            elif obstacle and not self._in_flight and not self._background_is_busy:
                return obstacle  # and not before, since the background may free what it reserved
            if not jobs and not obstacle:  # so that no job that was asked for waits on a prediction
                jobs = self._start_speculative()
            self._batch.commit_if_due(self._phase.caps.real)
            for job in jobs:
                self._workers.pool().submit(job)
            if self._in_flight:
                self._collect(wait=not (jobs and self._could_speculate))
            elif self._phase_is_waiting or (obstacle and self._background_is_busy):
                self._wait_for_background()
        return None

    @property
    def _phase_is_waiting(self) -> bool:
        return self._background is not None and self._background.is_awaited

    @property
    def _background_is_busy(self) -> bool:
        return self._background is not None and self._background.is_busy

    def _attend_to_background(self) -> None:
        if self._background is not None:
            self._background.attend()

    def _wait_for_background(self) -> None:
        assert self._background is not None
        self._background.wait(TICK)
        self._busy.add(0)
        self._show_progress_if_due()

    def _ask(self) -> None:
        """Queue the phase's new jobs, each with its run if the journal or the store has one."""
        jobs = self._phase.ask()
        if not jobs:
            return
        found = self._stored_runs.find([job for job in jobs if job.key not in self._speculative])
        log = self._recorder.history.log(self._phase.id)
        for job in jobs:
            if job.key in self._speculative:
                self._waiting.append(self._speculative[job.key])
                continue
            if of_earlier_command := log.speculative.get(job.key):
                self._speculative_spend -= Amount(of_earlier_command.usd, 1)
            job, run = found[job.key]
            if run is not None:
                self._new_configs.see(job, run)
            self._waiting.append(_PendingJob(job, run))

    def _adopt(self, pending: _PendingJob) -> None:
        """Make a speculative job an ordinary one, at the point where that would have started.

        It is not enough that it was asked for: the budget may end the phase before its turn.
        """
        if self._speculative.pop(pending.job.key, None) is None:
            return
        self._speculative_spend -= pending.spend
        if pending.run is not None and pending.address is not None:
            self._batch.add_result(pending.run, pending.address)

    def _tell_finished(self) -> Stop | None:
        """Tell the phase every run that is next in order. Returns a reason to stop, if any."""
        phase = self._phase
        while not phase.decided and (self._started or self._waiting or self._phase_is_waiting):
            if self._phase_is_waiting:
                return None
            queue = self._started or self._waiting
            pending = queue[0]
            # The one exact test of the budget, which no worker count can change.
            if not (phase.ledger.total + self._price(pending.job)).within(phase.caps.logical):
                return "budget"
            if pending.run is None:
                return None
            self._adopt(queue.popleft())
            self._expected -= pending.expected
            self._workers.warn_of(pending.run)
            phase.watchdog.see(pending.job, pending.run, fresh=pending.executed)
            phase.tell(pending.job, pending.run)
            if not phase.decided:
                self._ask()
        return "done"

    def _start_jobs(self) -> tuple[list[Job], Stop | None]:
        """The jobs to submit now, in order, and what keeps the next one from starting."""
        self._spend.cap = self._phase.caps.real.usd
        deadline = self._workers.runner.deadline
        deadline.follow_budget(cap=self._phase.caps.seconds, used=self._recorder.seconds)
        jobs: list[Job] = []
        obstacle = self._restart(jobs) or self._start_held(jobs) or self._start_waiting(jobs)
        return jobs, obstacle

    # Each of the next three adds to `jobs`, and returns the cap that keeps it from adding more.

    def _restart(self, jobs: list[Job]) -> Stop | None:
        while self._restarting and self._has_idle_worker:
            pending = self._restarting[0]
            if self._in_flight and self._lacks_any_price(pending.job):
                return "spend"
            if obstacle := self._reserve(pending, pending.restart_usd):
                return obstacle
            jobs.append(self._restarting.popleft().job)
        return None

    def _start_held(self, jobs: list[Job]) -> Stop | None:
        for pending in list(self._held):
            if not self._has_idle_worker:
                break
            self._expect(pending, self._likely_price(pending.job))
            if self._must_hold(pending.job) or self._follows_held_arm(pending):
                continue
            if obstacle := self._reserve(pending, pending.expected.usd):
                return obstacle
            self._held.remove(pending)
            jobs.append(pending.job)
        return None

    def _start_waiting(self, jobs: list[Job]) -> Stop | None:
        while self._waiting and self._has_idle_worker:
            pending = self._waiting[0]
            price = self._likely_price(pending.job)
            likely_total = self._phase.ledger.total + self._expected + price
            if not likely_total.within(self._phase.caps.logical):
                return "budget"
            if pending.run is None and pending.job.key not in self._in_flight:
                if self._in_flight and self._lacks_any_price(pending.job):
                    break  # with nothing known to reserve, runs go one at a time
                if self._must_hold(pending.job) or self._follows_held_arm(pending):
                    self._held.append(pending)
                elif obstacle := self._reserve(pending, price.usd):
                    return obstacle
                else:
                    jobs.append(pending.job)
            self._expect(pending, price)
            self._adopt(pending)
            self._started.append(self._waiting.popleft())
        return None

    @property
    def _could_speculate(self) -> bool:
        is_waiting_for_runs = bool(self._in_flight) and not (self._waiting or self._restarting)
        return self._has_idle_worker and is_waiting_for_runs and self._speculator.is_worthwhile

    def _start_speculative(self) -> list[Job]:
        """Jobs for the idle workers, for as long as the caps would allow them if asked for."""
        if not self._could_speculate or not self._may_speculate_on(Amount(Decimal(0), 1)):
            return []
        self._batch.commit()  # so that the journal has every run that has been told
        jobs = []
        taken = {*self._speculative, *(pending.job.key for pending in self._started)}
        for place, job in self._speculator.jobs(taken=taken):
            if self._lacks_any_price(job) or self._must_hold(job):
                self._speculator.could_not_start(job)
                continue
            job = job._replace(keep_text=self._workers.text_to_keep(job))
            pending = _PendingJob(job, None)
            price = self._likely_price(job)
            if not self._may_speculate_on(price, place) or self._reserve(pending, price.usd):
                self._speculator.could_not_start(job)
                break
            self._speculative[job.key] = pending
            self._speculative_spend += pending.spend
            jobs.append(job)
            if not self._has_idle_worker:
                break
        return jobs

    def _may_speculate_on(self, price: Amount, place: int = 1) -> bool:
        """Whether its share allows one more run, and the budget would last until that is asked."""
        phase = self._phase
        likely_total = phase.ledger.total + self._expected + price * place
        is_affordable = (self._speculative_spend + price).within(phase.speculative_cap)
        return is_affordable and likely_total.within(phase.caps.logical)

    def _untold_runs(self) -> dict[str, Run]:
        untold = (*self._started, *self._speculative.values())
        return {pending.job.key: pending.run for pending in untold if pending.run is not None}

    @property
    def _has_idle_worker(self) -> bool:
        return len(self._in_flight) < self._workers.count

    def _must_hold(self, job: Job) -> bool:
        if not self._in_flight:
            return False
        return not (self._new_configs.may_start(job) and self._rate_limits.may_start(job.config_id))

    def _follows_held_arm(self, pending: _PendingJob) -> bool:
        """Whether an arm that is scheduled before it, in the same pair, has yet to start."""
        if not self._held or pending.job.pair is None:
            return False
        earlier = takewhile(lambda held: held is not pending, self._held)
        return any(held.job.pair == pending.job.pair for held in earlier)

    def _expect(self, pending: _PendingJob, charge: Amount) -> None:
        self._expected += charge - pending.expected
        pending.expected = charge

    def _reserve(self, pending: _PendingJob, usd: Decimal) -> Stop | None:
        """Set real budget aside for a run, or say which cap it would pass."""
        caps, key = self._phase.caps, pending.job.key
        if self._recorder.seconds >= caps.seconds:
            return "time"
        self._workers.pool()  # first, so that nothing is reserved if it cannot be opened
        if not self._new_configs.leaves_room_for_probes(usd):
            return "spend"
        if self._batch.runs_started + 1 > caps.real.runs or not self._spend.open(key, usd):
            return "spend"
        self._batch.add_started(key, usd)
        self._in_flight[key] = pending
        pending.submitted_at = time.monotonic()
        pending.spend = Amount(usd, 1)
        self._new_configs.started(pending.job)
        self._rate_limits.began(key, pending.job.config_id)
        return None

    def _collect(self, *, wait: bool = True) -> None:
        running = len(self._in_flight) - self._rate_limits.waiting
        results = self._workers.pool().collect(TICK if wait else 0)
        self._busy.add(running / self._workers.count)
        for result in results:
            self._settle(result)
        self._show_progress_if_due()

    def _show_progress_if_due(self) -> None:
        if self._watch is not None and time.monotonic() - self._watched_at >= TICK:
            self._show_progress(self._watch)

    def _show_progress(self, watch: Watcher) -> None:
        self._watched_at = time.monotonic()
        of_workers = {
            "workers": self._workers.count,
            "busy": self._busy.share,
            "stopping": self._workers.stopping.is_set(),
        }
        self._watch = None  # if it raises, the runs in flight must still be awaited
        watch(self._phase.progress().model_copy(update=of_workers))
        self._watch = watch

    def _settle(self, result: JobResult) -> None:
        pending = self._in_flight.pop(result.job.key)
        self._spend.close(result.job.key, result.spend)
        is_speculative = result.job.key in self._speculative
        pending.address = self._batch.add_ended(result, speculative=is_speculative)
        self._new_configs.ended(pending.job)
        self._rate_limits.ended(result.job.key)
        self._speculator.see(time.monotonic() - pending.submitted_at)
        if is_speculative:
            self._speculative_spend += Amount(result.spend, 1) - pending.spend
        pending.spend = Amount(result.spend, 1)

        if result.run is not None:
            pending.run = result.run
            pending.executed = True
            if not is_speculative:
                self._expect(pending, Amount(result.run.bill, 1))
            self._new_configs.see(pending.job, result.run)
        elif is_speculative:
            # One worker might never have met this fault. It counts if the job meets it when asked.
            del self._speculative[result.job.key]
            self._speculator.give_up()
            self._batch.commit()  # as below
        elif isinstance(result.fault, NoRoom):
            # Its finished calls are stored, so it starts over once those in flight have settled.
            pending.restart_usd = result.fault.usd
            pending.job = result.job._replace(answer=result.answer)
            self._restarting.append(pending)
            self._batch.commit()  # so that no journal entry starts one run twice
        elif result.fault is not None:
            self._fault = self._fault or result.fault
            self._workers.stopping.set()

    def _drain(self) -> None:
        self._attend_to_background()
        while self._workers.busy:
            self._batch.commit()
            self._collect()
            self._attend_to_background()
        while self._background_is_busy:
            self._batch.commit()
            self._wait_for_background()
        self._batch.commit()

    def _lacks_any_price(self, job: Job) -> bool:
        """Whether the budget is in dollars, and no config has had a bill yet."""
        return self._spend.cap.is_finite() and self._phase.ledger.largest(job.config_id) is None

    def _likely_price(self, job: Job) -> Amount:
        """The price, raised by the bills of runs that have finished out of order.

        With nothing in flight it is the ledger's alone, since it may then end the phase.
        """
        price = self._price(job)
        if not self._in_flight:
            return price
        return Amount(max(price.usd, self._new_configs.largest(job.config_id)), 1)

    def _price(self, job: Job) -> Amount:
        return Amount(self._phase.ledger.largest(job.config_id) or Decimal(0), 1)
