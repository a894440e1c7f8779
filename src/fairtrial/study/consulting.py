"""Hears the experts of a live search, on its budget."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from decimal import Decimal

from pydantic import BaseModel

from fairtrial.core.draws import generator
from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import COST, Run
from fairtrial.core.tasks import Task
from fairtrial.running.runner import Done, Job
from fairtrial.running.text import stored_text
from fairtrial.search.experts import Brief, Expert, Failure, Standing
from fairtrial.search.panel import Advice, Offer, hear
from fairtrial.search.racer import Request
from fairtrial.study import events
from fairtrial.study.session import Session

_FAILURES = 3  # kept for each config


class Panel:
    """All that it knows comes from told runs and journaled offers, so a resume hears the same."""

    def __init__(self, session: Session, course: str, configs: Mapping[str, BaseModel]) -> None:
        self._session, self._course, self._configs = session, course, configs
        self._failed: dict[str, deque[tuple[Task, Run]]] = defaultdict(
            lambda: deque(maxlen=_FAILURES)
        )
        self._last: dict[str, Advice] = {}
        self._fruitless: dict[str, int] = {}  # consultations in a row
        self._rest_until: dict[str, int] = {}
        self._seen: set[str] = set()  # configs that have the outcome of a task
        self._index = 0

    def see(self, job: Job, run: Run) -> None:
        if job.repetition == self._session.setup.repetitions - 1:
            self._seen.add(job.config_id)
        if run.quality is not None and run.quality < 1:
            self._failed[job.config_id].append((job.task, run))

    def note(self, offer: Offer) -> None:
        """Take an offer that has been journaled."""
        self._index += 1
        for advice in offer.advice:
            if not advice.held_over:
                self._last[advice.expert] = advice
                misses = 0 if advice.offered else self._fruitless.get(advice.expert, 0) + 1
                self._fruitless[advice.expert] = misses
                self._rest_until[advice.expert] = self._index + 2 ** max(misses - 1, 0)

    def consult(self, request: Request) -> Offer:
        setup = self._session.setup
        standings = tuple(
            Standing(
                each.id, self._configs[each.id], each.tasks, each.quality, each.metrics, each.worth
            )
            for each in request.standings
        )
        advice = [self._advice(expert, request, standings) for expert in setup.experts]
        return Offer(baseline=setup.baseline, advice=tuple(advice))

    def _advice(self, expert: Expert, request: Request, standings: tuple[Standing, ...]) -> Advice:
        setup, last = self._session.setup, self._last.get(expert.name)
        costly = getattr(expert, "costly", False)
        if costly and last is not None:
            # What it was paid for is used up first, and one that keeps failing is asked ever less.
            left = tuple(each for each in last.offered if each.id not in self._configs)
            waiting = not left and any(each.id not in self._seen for each in last.offered)
            if left or waiting or request.index < self._rest_until[expert.name]:
                return Advice(expert=expert.name, offered=left, held_over=True, waiting=waiting)

        def brief() -> Brief:
            return Brief(
                *(setup.space, setup.goal, request.count, standings, self._configs.keys()),
                rng=generator(setup.stream, "expert", expert.name, request.index),
                index=request.index,
                failures=self._failures(standings) if costly else (),
                rejected=tuple(filter(None, (*last.messages, last.error))) if last else (),
            )

        return (
            self._paid(expert, request.index, brief) if costly else _masked(hear(expert, brief()))
        )

    def _failures(self, standings: tuple[Standing, ...]) -> tuple[Failure, ...]:
        # The leader's come first, then the baseline's.
        failed = (
            each for place in (*standings[1:2], standings[0]) for each in self._failed[place.id]
        )
        return tuple(
            Failure(
                stored_text(task.content) or "",
                run.quality or 0,
                run.output,
                run.feedback or run.error,
            )
            for task, run in failed
        )

    def _paid(self, expert: Expert, index: int, brief: Callable[[], Brief]) -> Advice:
        session, place = self._session, f"expert {expert.name} {index}"
        done = Done(Job(place, "", session.setup.space.baseline, Task(place, None, place), 0))
        session.purse.open(place, Decimal(0), force=True)
        try:
            tried = session.runner.attempt(done, "expert", lambda: hear(expert, brief()))
        except StudyError as error:  # a bad key, or no room: the other experts go on
            if session.setup.resume == "require":
                raise
            advice = Advice(expert=expert.name, error=str(error), cost_usd=float(done.spend))
        else:
            advice = tried.value or Advice(expert=expert.name, error=repr(tried.error))
            advice = advice.model_copy(update={"cost_usd": float(tried.meter.used.get(COST, 0))})
        finally:
            session.purse.close(place, done.spend)
            session.record(
                events.Consulted(course=self._course, expert=expert.name, usd=float(done.spend))
            )
        return _masked(advice)


def _masked(advice: Advice) -> Advice:
    return (
        advice.model_copy(update={"error": stored_text(advice.error)}) if advice.error else advice
    )
