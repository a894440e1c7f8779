"""Hears the experts of a live search, on its budget."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, cast

from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import COST, Run
from fairtrial.core.records.offers import Advice, Offer
from fairtrial.core.records.search import Estimate
from fairtrial.core.tasks import Task
from fairtrial.core.text import stored_text
from fairtrial.engine.session import Session
from fairtrial.execution.runner import Job, JobResult
from fairtrial.search.experts.panel import briefing, hear
from fairtrial.search.experts.seam import Brief, Expert, Failure, Standing
from fairtrial.search.policies.worth.race import Lane
from fairtrial.search.trials import ExpertRequest
from fairtrial.store import events

_REST = 5  # rounds, while some of what it suggested is untried
_FAILURES = 3  # kept for each config


class Panel:
    """All that it knows comes from told runs and journaled offers, so a resume hears the same."""

    def __init__(self, session: Session, course: str) -> None:
        self._session, self._course = session, course
        self._failed: dict[str, deque[tuple[Task, Run]]] = {}  # for each config that has run a task
        self._reads_failures = any(getattr(each, "costly", False) for each in session.setup.experts)
        self._last: dict[str, Advice] = {}
        self._fruitless: dict[str, int] = {}  # consultations in a row
        self._asked_at: dict[str, int] = {}
        self._heard: dict[str, Counter[str]] = defaultdict(Counter)
        self._index = 0

    def see(self, job: Job, run: Run) -> None:
        if not self._reads_failures:
            return
        failed = self._failed.setdefault(job.config_id, deque(maxlen=_FAILURES))
        if run.quality is not None and run.quality < 1:
            failed.append((job.task, run))

    def note(self, offer: Offer) -> None:
        """Take an offer that has been journaled."""
        self._index += 1
        for advice in (each for each in offer.advice if not each.held_over):
            name = advice.expert
            self._last[name], self._asked_at[name] = advice, self._index
            self._fruitless[name] = 0 if advice.offered else self._fruitless.get(name, 0) + 1
            counts: dict[str, Any] = {"offered": len(advice.offered), "errors": bool(advice.error)}
            counts |= {"dropped": advice.invalid + advice.repeated, "cost_usd": advice.cost_usd}
            self._heard[name].update(counts)

    def consult(self, request: ExpertRequest) -> Offer:
        setup = self._session.setup
        brief = briefing(request, setup.space, setup.goal, setup.stream)
        advice = [self._advice(expert, request.index, brief) for expert in setup.experts]
        return Offer(baseline=setup.baseline, advice=tuple(advice))

    def contributions(
        self, lanes: list[Lane], candidates: list[Estimate], best: Estimate | None
    ) -> dict[str, events.Contribution]:
        repetitions = self._session.setup.repetitions
        return {
            name: events.Contribution(
                **cast(dict[str, Any], heard),
                tried=sum(name in lane.credit for lane in lanes),
                runs=sum(lane.told * repetitions for lane in lanes if name in lane.credit),
                best_worth=max((e.worth for e in candidates if name in e.credit), default=0.0),
                found_pick=best is not None and name in best.credit,
            )
            for name, heard in self._heard.items()
        }

    def _advice(self, expert: Expert, index: int, brief_for: Callable[[Expert], Brief]) -> Advice:
        last = self._last.get(expert.name)
        rejected = tuple(filter(None, (*last.messages, last.error))) if last else ()
        if not getattr(expert, "costly", False):
            return _masked(hear(expert, replace(brief_for(expert), rejected=rejected)))
        if last is not None:
            # It is paid again once it can learn something, and ever less often while it fails.
            untried = any(each.id not in self._failed for each in last.offered)
            rest = _REST if untried else 2 ** max(self._fruitless[expert.name] - 1, 0)
            if index < self._asked_at[expert.name] + rest:
                return Advice(expert=expert.name, held_over=True)

        def brief() -> Brief:
            plain = brief_for(expert)
            return replace(plain, failures=self._failures(plain.standings), rejected=rejected)

        return self._paid(expert, index, brief)

    def _failures(self, standings: Sequence[Standing]) -> tuple[Failure, ...]:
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
        done = JobResult(Job(place, "", session.setup.space.baseline, Task(place, None, place), 0))
        session.spend_tracker.open(place, Decimal(0), force=True)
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
            session.spend_tracker.close(place, done.spend)
            session.record(
                events.Consulted(course=self._course, expert=expert.name, usd=float(done.spend))
            )
        return _masked(advice)


def _masked(advice: Advice) -> Advice:
    return (
        advice.model_copy(update={"error": stored_text(advice.error)}) if advice.error else advice
    )
