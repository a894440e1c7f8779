"""The study's side of its worker processes: it serves their runs, times them and notices deaths.

Each job occupies one of the pool's threads, which sends it to a worker and answers that worker's
messages until the job ends; see `messages`. The time limit is kept here, since a hung worker
cannot keep its own.

When a worker dies or is ended, its claims on steps are released, and all that it had reserved
counts as spent. If an attempt had begun, the loss is the run's result, unless `retry_on` makes it
an outage. Running the job again on a new worker would hide a config that kills its process.
Where it is an outage, the new worker is given the agent's answer if there was one, and otherwise
the cost and the time of the tries that were lost.
"""

import math
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from decimal import Decimal

from fairtrial.core.errors import FairtrialError, Overtime, StudyError, WorkerLost
from fairtrial.execution.abandoning import OutOfTime
from fairtrial.execution.jobs import Answer, Job, JobResult
from fairtrial.execution.pools.channel import Channel
from fairtrial.execution.pools.messages import (
    AttemptBegan,
    AttemptEnded,
    AwaitStep,
    AwaitTurn,
    ClaimAnswer,
    ClaimStep,
    Envelope,
    JobEnded,
    KeepAnswer,
    LoadFailed,
    PutStep,
    RaiseReservation,
    ReleaseStep,
    RequestAnswer,
    RunJob,
    StopRetrying,
    WorkerReady,
)
from fairtrial.execution.pools.other_hosts import (
    answer_on_our_clock,
    in_our_environment,
    on_our_clock,
)
from fairtrial.execution.pools.progress import MAX_IDLE_SECONDS, JobProgress, lost_run
from fairtrial.execution.pools.worker_spec import dumps
from fairtrial.execution.rate_limits import TurnedAway
from fairtrial.execution.runner import Runner

_POLL_SECONDS = 0.05
_MAX_FAILED_STARTS = 3


class RemoteWorkers:
    """Executes jobs like a `Runner`, but each on an idle worker process, or on a new one."""

    def __init__(self, runner: Runner, packed_spec: bytes, connect: Callable[[], Channel]) -> None:
        self.runner = runner
        self.packed_spec = packed_spec
        self.connect = connect
        self.closed = False
        self._workers: list[_RemoteWorker] = []
        self._idle: queue.SimpleQueue[_RemoteWorker] = queue.SimpleQueue()

    def __call__(self, job: Job, paid: Decimal = Decimal(0)) -> JobResult:
        """`paid` is what another pool has spent on the job already."""
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = _RemoteWorker(self)
            self._workers.append(worker)
        result = JobResult(job, spend=paid, answer=job.answer)
        try:
            worker.run(result)
        except Exception as fault:
            result.fault = fault
            worker.kill()
        self._idle.put(worker)
        return result

    def close(self) -> None:
        self.closed = True
        for worker in self._workers:
            worker.kill()


class _RemoteWorker:
    """One worker's place in the pool. Its process is started on demand, and again after a loss."""

    def __init__(self, pool: RemoteWorkers) -> None:
        self._pool = pool
        self._runner = pool.runner
        self._channel: Channel | None = None
        self._claimed_keys: set[str] = set()

    def kill(self) -> None:
        """End the process, and let other runs take over the steps that it was executing."""
        channel = self._channel
        self._channel = None
        if channel is not None:
            channel.kill()
        while self._claimed_keys:
            self._runner.step_cache.release(self._claimed_keys.pop())

    def run(self, result: JobResult) -> None:
        """Execute the job and fill in `result`, on as many processes as the retry rule allows."""
        outages = self._runner.outages
        began = time.time()
        failed_starts = 0
        losses = 0
        while not self._pool.closed:
            if outages.stopping.is_set() and (losses or failed_starts):
                return
            outages.rate_limits.wait_before_start(result.job.config_id)
            progress = JobProgress()
            error: Exception
            try:
                self._serve(result, progress)
                return
            except OutOfTime:
                self._count_as_spent(result, progress)
                raise
            except EOFError as death:
                error = WorkerLost(f"Its worker died ({death}).")
            except TimeoutError as overtime:
                error = overtime
            self.kill()

            if progress.role is None:  # the run had not begun, so it is not to blame
                failed_starts += 1
                if failed_starts >= _MAX_FAILED_STARTS:
                    raise StudyError(f"A worker could not be started. {error} See its output.")
                continue
            self._count_as_spent(result, progress)
            losses += 1
            is_outage = outages.cause(error) is not None
            if is_outage:
                self._carry_over(result, progress)
            if not self._pool.closed and (not is_outage or losses > outages.retries):
                result.run = lost_run(result.job, progress, began, error, is_outage=is_outage)
                return

    def _count_as_spent(self, result: JobResult, progress: JobProgress) -> None:
        """What was under way on a lost process may have been paid for."""
        if progress.role is not None:
            held = self._runner.spend_tracker.held(result.job.key)
            result.spend = max(result.spend + progress.reserved, held)

    def _carry_over(self, result: JobResult, progress: JobProgress) -> None:
        """Add to the job what a lost process leaves for the next one."""
        job = result.job
        if result.answer is None and progress.answer is not None:
            self._store_answer(result, progress.answer)
        if result.answer is not None:
            result.job = job._replace(answer=result.answer)
        elif progress.role == "agent":
            lost = progress.lost_tries(self._runner.claimed)
            result.job = job._replace(lost=lost + job.lost if job.lost else lost)

    def _store_answer(self, result: JobResult, answer: Answer) -> None:
        result.answer = answer
        self._runner.step_cache.keep(answer.to_json())

    def _serve(self, result: JobResult, progress: JobProgress) -> None:
        """Send the job to the process, and answer it until the job ends.

        Raises `EOFError` if the process dies, `Overtime` if it passes its time limit, and
        `OutOfTime` if the study does.
        """
        pickled_job = dumps(result.job, "A task or a config")
        order = pickle.dumps(RunJob(pickled_job, budget_cap=self._runner.spend_tracker.cap))
        channel = self._channel
        if channel is None:
            channel = self._pool.connect()
            self._channel = channel
            channel.send(self._pool.packed_spec)
        else:
            channel.send(order)

        told_to_stop = False
        last_poll = time.monotonic()
        while not self._pool.closed:
            if self._runner.outages.stopping.is_set() and not told_to_stop:
                if progress.role is None:  # nothing has been paid for, so nothing is lost
                    break
                channel.send(pickle.dumps(StopRetrying()))
                told_to_stop = True
            pickled = channel.receive(_POLL_SECONDS)
            now = time.monotonic()
            progress.add_time(now - last_poll)
            last_poll = now
            if pickled is not None:
                envelope: Envelope = pickle.loads(pickled)
                match envelope.message:
                    case WorkerReady():
                        channel.send(order)
                    case LoadFailed(error):
                        raise error
                    case JobEnded(spend, reused, run, fault):
                        result.spend += spend
                        result.reused = reused
                        result.fault = fault
                        if run is not None:
                            run = in_our_environment(run, self._pool.runner.step_cache.inputs)
                            result.run = on_our_clock(run, result.job, progress.sent_at)
                        return
                    case _:
                        self._handle(envelope, channel, result, progress)
            if progress.seconds > progress.time_limit:
                raise Overtime(progress.time_limit)
            if self._runner.deadline.has_passed:
                raise OutOfTime
        self.kill()

    def _handle(
        self, envelope: Envelope, channel: Channel, result: JobResult, progress: JobProgress
    ) -> None:
        """Act on a message that the worker sent in the course of a job."""

        def answer(value: object = None) -> None:
            if envelope.request_number is not None:
                channel.send(pickle.dumps(RequestAnswer(envelope.request_number, value)))

        def answer_in_turn(refusal: TurnedAway) -> None:
            runner.outages.wait_for_turn(result.job.key, refusal)
            if runner.outages.stopping.is_set():  # it must know that before it tries again
                channel.send(pickle.dumps(StopRetrying()))
            answer()

        runner = self._runner
        match envelope.message:
            case AttemptBegan(role):
                answer()
                progress.role = role
                progress.is_agent_running = role == "agent"
                if progress.is_agent_running:
                    progress.agent_tries += 1
                progress.restart_clock(runner.time_limit(result.job, role))
            case AttemptEnded():
                progress.is_agent_running = False
                progress.restart_clock(MAX_IDLE_SECONDS)
            case ClaimStep(key):
                try:
                    answer(self._claim(key))
                except FairtrialError as error:
                    answer(error)
            case AwaitStep(key):
                claim = runner.step_cache.under_way(key)
                if claim is None:  # it was released in the meantime
                    answer()
                else:
                    progress.awaited_claims.append(claim)
                    claim.add_done_callback(lambda _: answer())
            case PutStep(entry, identity_parts):
                runner.step_cache.put(entry, identity_parts)
                progress.add_stored(entry)
            case KeepAnswer(agent_answer, store):
                progress.answer = answer_on_our_clock(agent_answer, result.job, progress.sent_at)
                if store:
                    self._store_answer(result, progress.answer)
            case ReleaseStep(key):
                self._claimed_keys.remove(key)
                runner.step_cache.release(key)
            case RaiseReservation(total, force):
                # `result.spend` is what earlier, lost processes paid for this job.
                fits = runner.spend_tracker.raise_reservation(
                    result.job.key, result.spend + total, force=force
                )
                if fits or force:
                    progress.reserved = total
                answer(fits)
            case AwaitTurn(refusal):
                progress.restart_clock(math.inf)
                # On a thread, since another run may need a step that this worker has yet to report.
                threading.Thread(target=answer_in_turn, args=(refusal,), daemon=True).start()

    def _claim(self, key: str) -> ClaimAnswer:
        answer = self._runner.step_cache.claim(key)
        if answer is None:
            self._claimed_keys.add(key)
            return "granted"
        if isinstance(answer, Future):
            return "held_by_another"
        return answer
