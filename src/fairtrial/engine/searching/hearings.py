"""Hears costly experts on threads of their own, pays for them, and journals their answers.

This module deals in real time and real money, and decides nothing: `consulting` says when an expert
is asked and when its answer is used. An answer is journaled as soon as it comes, so a kill before
it is used costs nothing. A call's reservation is journaled while the call is under way, so one that
a kill cuts short still counts against the budget, as a run's does.

What an accident of timing could cause must not become an answer. An expert that was interrupted is
asked again by the next command. One whose call found no room beside the runs in flight is asked
again once those have ended.
"""

import copy
import math
import threading
import time
from dataclasses import dataclass, field, replace
from decimal import Decimal

from fairtrial.core.budget import exact
from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import COST
from fairtrial.core.records.offers import Advice
from fairtrial.core.tasks import Task
from fairtrial.core.text import stored_text
from fairtrial.engine.recorder import Recorder
from fairtrial.execution.abandoning import count_late_spend
from fairtrial.execution.runner import Job, JobResult, Runner
from fairtrial.metering.context import FRAME, Attempt
from fairtrial.metering.spend import NoRoom
from fairtrial.search.experts.panel import hear
from fairtrial.search.experts.seam import Brief, Expert
from fairtrial.store import events
from fairtrial.store.history import SearchLog

_STOP_GRACE_SECONDS = 3.0  # for which a study that is stopping waits for an answer


@dataclass(eq=False)
class _Hearing:
    """One expert's work on one brief. Its thread sets `outcome`, and then `ended`."""

    expert: Expert
    brief: Brief
    round: int  # the position in the journal of the round in which it was asked
    is_last_try: bool = False
    result: JobResult = field(init=False)
    journaled_usd: Decimal = Decimal(0)
    attempt: Attempt | None = None  # the latest
    abandoned: bool = False
    outcome: Advice | BaseException | None = None
    ended: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        # The key is also the task's id, which the expert's stored calls depend on.
        key = f"expert {self.expert.name} {self.brief.index}"
        self.result = JobResult(Job(key, "", self.brief.space.baseline, Task(key, None, key), 0))

    @property
    def key(self) -> str:
        return self.result.job.key

    @property
    def cost_usd(self) -> float:
        """What the latest attempt would have cost, had none of its calls been stored."""
        return float(self.attempt.meter.used.get(COST, 0)) if self.attempt else 0.0


class Hearings:
    """The `BackgroundWork` of a search. Only the dispatcher's thread may call it."""

    def __init__(self, recorder: Recorder, runner: Runner, log: SearchLog) -> None:
        self.is_awaited = False
        self._recorder = recorder
        self._runner = runner
        self._spend = runner.spend_tracker
        self._log = log
        self._unstarted: list[_Hearing] = []
        self._under_way: list[_Hearing] = []
        self._without_room: list[_Hearing] = []
        self._faults: dict[tuple[int, str], BaseException] = {}  # by round and expert
        self._give_up_at = math.inf

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way)

    def ask(self, expert: Expert, brief: Brief, round: int) -> None:
        """Have the expert heard from the next `attend` on, unless the journal has its answer."""
        if (round, expert.name) not in self._log.answers:
            self._unstarted.append(_Hearing(expert, brief, round))

    def answer(self, expert: str, round: int) -> Advice | None:
        """The answer, if it has come. Raises what the expert met, if that must stop the study."""
        if fault := self._faults.get((round, expert)):
            raise fault
        return self._log.answers.get((round, expert))

    def attend(self) -> None:
        is_stopping = self._runner.outages.stopping.is_set()
        if is_stopping:
            self._give_up_at = min(self._give_up_at, time.monotonic() + _STOP_GRACE_SECONDS)
        is_too_late = self._runner.deadline.has_passed or time.monotonic() > self._give_up_at
        while self._unstarted and not (is_stopping or is_too_late):
            self._start(self._unstarted.pop(0))
        for hearing in list(self._under_way):
            if hearing.ended.is_set():
                self._settle(hearing)
            elif is_too_late:
                self._abandon(hearing)
            else:
                self._journal(hearing, self._spend.held(hearing.key))

    def wait(self, seconds: float) -> None:
        if self._under_way:
            self._under_way[0].ended.wait(seconds)
        elif self._without_room and self.is_awaited:
            hearing = self._without_room.pop(0)
            again = _Hearing(hearing.expert, hearing.brief, hearing.round, is_last_try=True)
            self._unstarted.append(again)
        self.attend()

    def _start(self, hearing: _Hearing) -> None:
        self._spend.open(hearing.key, Decimal(0), force=True)
        self._spend.leave_unreported(hearing.key)
        self._under_way.append(hearing)
        # A daemon, so that an expert that hangs cannot keep the process from ending.
        name = "fairtrial-expert"
        threading.Thread(target=self._hear, args=(hearing,), name=name, daemon=True).start()

    def _hear(self, hearing: _Hearing) -> None:
        """Runs on the hearing's thread, inside a job, so that calls are metered and stored."""

        def one_try() -> Advice | None:
            frame = FRAME.get()
            hearing.attempt = frame.attempt if frame else None
            if hearing.abandoned:
                return None
            # With a copy of the generator, an expert that is tried again draws the same.
            brief = replace(hearing.brief, rng=copy.deepcopy(hearing.brief.rng))
            return hear(hearing.expert, brief)

        try:
            last_try = self._runner.attempt(hearing.result, "expert", one_try)
            failed = Advice(expert=hearing.expert.name, error=repr(last_try.error))
            hearing.outcome = last_try.value or failed
        except BaseException as fault:
            hearing.outcome = fault
        finally:
            hearing.ended.set()

    def _settle(self, hearing: _Hearing) -> None:
        self._under_way.remove(hearing)
        self._spend.close(hearing.key, hearing.result.spend)
        self._journal(hearing, hearing.result.spend, self._answer_of(hearing))

    def _answer_of(self, hearing: _Hearing) -> Advice | None:
        """What a hearing that has ended leaves for the search, if anything."""
        outcome = hearing.outcome
        has_room = self._spend.used <= self._spend.cap
        if isinstance(outcome, NoRoom) and has_room and not hearing.is_last_try:
            self._without_room.append(hearing)
            return None
        # After a bad key or an empty budget, the other experts go on.
        if isinstance(outcome, StudyError) and self._runner.step_cache.resume != "require":
            outcome = Advice(expert=hearing.expert.name, error=str(outcome))
        if isinstance(outcome, BaseException):
            self._faults[hearing.round, hearing.expert.name] = outcome
            return None
        if outcome is None or (outcome.error and self._runner.outages.stopping.is_set()):
            return None
        error = stored_text(outcome.error)  # it may quote a credential
        return outcome.model_copy(update={"cost_usd": hearing.cost_usd, "error": error})

    def _abandon(self, hearing: _Hearing) -> None:
        """Stop waiting. What it has reserved counts as spent, and it can pay for nothing more."""
        self._under_way.remove(hearing)
        hearing.abandoned = True
        attempt = hearing.attempt
        if attempt is not None:
            attempt.abandon()
        counted = max(self._spend.held(hearing.key), hearing.result.spend)
        self._spend.close(hearing.key, counted)
        if attempt is not None:
            count_late_spend(attempt, counted, self._spend)
        self._journal(hearing, counted)

    def _journal(self, hearing: _Hearing, usd: Decimal, answer: Advice | None = None) -> None:
        """Bring what the journal has for the hearing to `usd`."""
        if usd == hearing.journaled_usd and answer is None:
            return
        change = float(usd - hearing.journaled_usd)
        hearing.journaled_usd += exact(change)
        self._recorder.record(
            events.Consulted(
                course=self._log.begun.course,
                expert=hearing.expert.name,
                usd=change,
                round=hearing.round,
                answer=answer,
            )
        )
