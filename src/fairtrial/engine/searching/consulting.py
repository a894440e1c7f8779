"""Answers a policy's requests by hearing the experts, and pays for those that are costly.

All that the panel knows comes from runs that were told and offers that were journaled, so a
resumed search asks its experts the same as an uninterrupted one.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal

from fairtrial.core.errors import StudyError
from fairtrial.core.outcome import COST, Run
from fairtrial.core.records.offers import Advice, Offer
from fairtrial.core.records.search import Estimate
from fairtrial.core.tasks import Task
from fairtrial.core.text import stored_text
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.searching.shown_runs import RunsToShow
from fairtrial.engine.setup import Setup
from fairtrial.execution.runner import Job, JobResult, Runner
from fairtrial.search.experts.builtin import Crossover, Mutation, Shortlist, SpaceFilling
from fairtrial.search.experts.panel import briefing, consult, hear
from fairtrial.search.experts.seam import Brief, Expert, is_costly, reads_runs
from fairtrial.search.state import SearchState
from fairtrial.search.trials import ExpertRequest
from fairtrial.store import events

_PAUSE_WHILE_UNTRIED = 5  # consultations that a costly expert sits out while its ideas wait
_STATELESS_EXPERTS = (SpaceFilling, Mutation, Crossover, Shortlist)


@dataclass
class _ExpertRecord:
    """One expert's answers so far."""

    last: Advice | None = None
    last_asked: int = 0  # the number of that consultation
    empty_in_a_row: int = 0
    offered: int = 0
    dropped: int = 0
    errors: int = 0
    cost_usd: float = 0.0

    def add(self, advice: Advice, consultation: int) -> None:
        self.last = advice
        self.last_asked = consultation
        self.empty_in_a_row = 0 if advice.offered else self.empty_in_a_row + 1
        self.offered += len(advice.offered)
        self.dropped += advice.invalid + advice.repeated
        self.cost_usd += advice.cost_usd
        if advice.error:
            self.errors += 1

    @property
    def complaints(self) -> tuple[str, ...]:
        """What was wrong with its last answer."""
        if self.last is None:
            return ()
        return tuple(filter(None, (*self.last.messages, self.last.error)))


class ExpertPanel:
    """The experts of one search."""

    def __init__(self, setup: Setup, recorder: Recorder, runner: Runner, search_id: str) -> None:
        self._setup = setup
        self._recorder = recorder
        self._runner = runner
        self._search_id = search_id
        self._records: dict[str, _ExpertRecord] = defaultdict(_ExpertRecord)
        self._consultations = 0
        self._tried: set[str] = set()  # the configs that have run a task
        self._runs = None
        if any(map(reads_runs, setup.experts)):
            self._runs = RunsToShow(setup, runner.step_cache)

    def see(self, job: Job, run: Run) -> None:
        self._tried.add(job.config_id)
        if self._runs is not None:
            self._runs.see(job, run)

    def take_offer(self, offer: Offer) -> None:
        """Take note of an offer that has been journaled."""
        self._consultations += 1
        for advice in offer.advice:
            if not advice.held_over:
                self._records[advice.expert].add(advice, self._consultations)

    def consult(self, request: ExpertRequest) -> Offer:
        setup = self._setup
        brief_for = briefing(request, setup.space, setup.goal, setup.stream)
        advice = [self._advice(expert, request.index, brief_for) for expert in setup.experts]
        return Offer(baseline=setup.baseline, advice=tuple(advice))

    def consult_built_in(self, request: ExpertRequest) -> Offer:
        """For a prediction. Other experts may cost money or keep state, so they are not heard."""
        setup = self._setup
        experts = [expert for expert in setup.experts if type(expert) in _STATELESS_EXPERTS]
        return consult(experts, request, space=setup.space, goal=setup.goal, stream=setup.stream)

    def contributions(
        self, state: SearchState, candidates: list[Estimate], best: Estimate | None
    ) -> dict[str, events.Contribution]:
        """What each expert was given, and what it found."""
        repetitions = state.problem.repetitions
        contributions = {}
        for name, record in self._records.items():
            tried = [entrant.id for entrant in state.entrants.values() if name in entrant.credit]
            whole_tasks = sum(state.runs_told[config] // repetitions for config in tried)
            worths = [candidate.worth for candidate in candidates if name in candidate.credit]
            contributions[name] = events.Contribution(
                offered=record.offered,
                dropped=record.dropped,
                errors=record.errors,
                cost_usd=record.cost_usd,
                tried=len(tried),
                runs=whole_tasks * repetitions,
                best_worth=max(worths, default=0.0),
                found_pick=best is not None and name in best.credit,
            )
        return contributions

    def _advice(self, expert: Expert, index: int, brief_for: Callable[[Expert], Brief]) -> Advice:
        record = self._records.get(expert.name, _ExpertRecord())
        if is_costly(expert) and self._sits_out(record, index):
            return Advice(expert=expert.name, held_over=True)

        def brief() -> Brief:
            # Made anew for each try, so that a retried expert draws the same.
            plain = replace(brief_for(expert), rejected=record.complaints)
            if self._runs is None or not reads_runs(expert):
                return plain
            return self._runs.add_to(plain, expert)

        if is_costly(expert):
            advice = self._hear_on_the_budget(expert, index, brief)
        else:
            advice = hear(expert, brief())
        if advice.error:  # it may quote a credential
            return advice.model_copy(update={"error": stored_text(advice.error)})
        return advice

    def _sits_out(self, record: _ExpertRecord, index: int) -> bool:
        """A costly expert is paid again once it can learn something, and less while it fails."""
        if record.last is None:
            return False
        if any(offered.id not in self._tried for offered in record.last.offered):
            pause = _PAUSE_WHILE_UNTRIED
        else:
            pause = 2 ** max(record.empty_in_a_row - 1, 0)
        return index < record.last_asked + pause

    def _hear_on_the_budget(self, expert: Expert, index: int, brief: Callable[[], Brief]) -> Advice:
        """Hear an expert inside a job of its own, so that its calls are metered and stored."""
        key = f"expert {expert.name} {index}"
        result = JobResult(Job(key, "", self._setup.space.baseline, Task(key, None, key), 0))
        self._runner.spend_tracker.open(key, Decimal(0), force=True)
        try:
            last_try = self._runner.attempt(result, "expert", lambda: hear(expert, brief()))
        except StudyError as error:  # a bad key, or no room: the other experts go on
            if self._setup.resume == "require":
                raise
            return Advice(expert=expert.name, error=str(error), cost_usd=float(result.spend))
        finally:
            self._runner.spend_tracker.close(key, result.spend)
            usd = float(result.spend)
            self._recorder.record(
                events.Consulted(course=self._search_id, expert=expert.name, usd=usd)
            )
        advice: Advice = last_try.value or Advice(expert=expert.name, error=repr(last_try.error))
        return advice.model_copy(update={"cost_usd": float(last_try.meter.used.get(COST, 0))})
