"""Answers a policy's requests by hearing the experts, and decides when the costly ones are heard.

A costly expert may think for a minute, so runs go on meanwhile (see `hearings`). But the moment at
which its answer happens to come must change no decision. So the answer is *due* at a consultation
that the record fixes. It is not used before, and search waits there if it has not come. That is the
first consultation, from the one that asked, at which any of these holds:

- The expert has never answered. It then has its lane in the cold start, and its price is known.
- Search has been told three times `lookahead` runs since the expert was asked.
- Search would have nothing to run without the answer.
- The budget is nearly used, so that a later answer could not be tried.

All that the panel knows comes from runs that were told and offers that were journaled, so a
resumed search asks its experts the same as an uninterrupted one. An offer holds the answers that
were due at it, so `verify` needs to know nothing of this.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from fairtrial.core.budget import Amount, exact
from fairtrial.core.outcome import Run
from fairtrial.core.records.offers import Advice, Offer
from fairtrial.core.records.search import Estimate
from fairtrial.core.text import stored_text
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.searching.hearings import Hearings
from fairtrial.engine.searching.shown_runs import RunsToShow
from fairtrial.engine.setup import Setup
from fairtrial.execution.runner import Job, Runner
from fairtrial.search.experts.builtin import Crossover, Mutation, Shortlist, SpaceFilling
from fairtrial.search.experts.panel import briefing, consult, hear
from fairtrial.search.experts.parents import LEAST_TASKS
from fairtrial.search.experts.seam import Brief, Expert, example_tokens, is_costly, reads_runs
from fairtrial.search.state import SearchState
from fairtrial.search.trials import ExpertRequest
from fairtrial.store import events
from fairtrial.store.history import SearchLog

_PAUSE_WHILE_UNTRIED = 5  # consultations that a costly expert sits out while its ideas wait
_LOOKAHEADS_TO_ANSWER = 3
# How providers refuse a prompt that the model cannot take in.
_PROMPT_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large)|input token count")
_STATELESS_EXPERTS = (SpaceFilling, Mutation, Crossover, Shortlist)


class Moment(NamedTuple):
    """Where a search stands at a consultation. None of it depends on timing."""

    round: int  # the position that its round will have in the journal
    told: int
    spare: Amount  # of the logical budget, once the pending runs are paid for
    run_price: Amount
    is_idle_after: Callable[[Offer], bool]


class _Question(NamedTuple):
    """When a costly expert was asked for an answer that no offer has had yet."""

    round: int
    told: int


class _Consultation(NamedTuple):
    """A request whose offer still lacks the answers of the experts that are `due`."""

    request: ExpertRequest
    advice: dict[str, Advice]  # by expert, in the study's order
    due: list[str]


@dataclass
class _ExpertRecord:
    """One expert's answers so far."""

    last: Advice | None = None
    last_heard: int = 0  # the number of the consultation that had that answer
    empty_in_a_row: int = 0
    offered: int = 0
    dropped: int = 0
    errors: int = 0
    prompts_too_long: int = 0
    cost_usd: float = 0.0
    price_usd: Decimal = Decimal(0)  # of its dearest answer

    def add(self, advice: Advice, consultation: int) -> None:
        self.last = advice
        self.last_heard = consultation
        self.empty_in_a_row = 0 if advice.offered else self.empty_in_a_row + 1
        self.offered += len(advice.offered)
        self.dropped += advice.invalid + advice.repeated
        self.cost_usd += advice.cost_usd
        self.price_usd = max(self.price_usd, exact(advice.cost_usd))
        if advice.error:
            self.errors += 1
            self.prompts_too_long += bool(_PROMPT_TOO_LONG.search(advice.error.lower()))

    @property
    def complaints(self) -> tuple[str, ...]:
        """What was wrong with its last answer."""
        if self.last is None:
            return ()
        return tuple(filter(None, (*self.last.messages, self.last.error)))


class ExpertPanel:
    """The experts of one search. Call `consult`, then `offer` until it gives one."""

    def __init__(self, setup: Setup, recorder: Recorder, runner: Runner, log: SearchLog) -> None:
        self.hearings = Hearings(recorder, runner, log)
        self._setup = setup
        self._log = log
        self._records: dict[str, _ExpertRecord] = defaultdict(_ExpertRecord)
        self._consultations = 0
        self._consultation: _Consultation | None = None
        self._questions: dict[str, _Question] = {}  # by expert
        self._offered: set[str] = set()  # the ids of configs
        self._runs_told: Counter[str] = Counter()  # by config
        self._runs = None
        if any(map(reads_runs, setup.experts)):
            self._runs = RunsToShow(setup, runner.step_cache)

    @property
    def unpaid_usd(self) -> Decimal:
        """What the answers that are not yet due are likely to add to the logical ledger."""
        return sum((self._record_of(name).price_usd for name in self._questions), Decimal(0))

    def see(self, job: Job, run: Run) -> None:
        self._runs_told[job.config_id] += 1
        if self._runs is not None:
            self._runs.see(job, run)

    def take_offer(self, offer: Offer) -> None:
        """Take note of an offer that has been journaled."""
        self._consultations += 1
        for advice in offer.advice:
            if not advice.held_over:
                self._records[advice.expert].add(advice, self._consultations)
                self._offered.update(offered.id for offered in advice.offered)

    def consult(self, request: ExpertRequest, moment: Moment) -> None:
        """Hear the experts that are free, and ask the costly ones whose turn it is."""
        setup = self._setup
        brief_for = briefing(request, setup.space, setup.goal, setup.stream)
        advice = {}
        for expert in setup.experts:
            if not is_costly(expert):
                advice[expert.name] = _heard_at_once(expert, self._brief(expert, brief_for))
                continue
            is_asked = self._is_to_be_asked(expert.name, request.index, moment.spare)
            if is_asked:
                self._ask(expert, brief_for, _Question(moment.round, moment.told))
            advice[expert.name] = Advice(expert=expert.name, held_over=True, briefed=is_asked)
        due = [name for name in self._questions if self._is_due(name, moment)]
        if len(due) < len(self._questions) and moment.is_idle_after(self._as_offer(advice)):
            due = list(self._questions)
        self._consultation = _Consultation(request, advice, due)

    def offer(self) -> Offer | None:
        """The answer to the last request, or None while an answer that is due has not come."""
        assert self._consultation is not None, "offer follows consult"
        request, advice, due = self._consultation
        for name in due:
            answer = self.hearings.answer(name, self._questions[name].round)
            if answer is None:
                self.hearings.is_awaited = True
                return None
            advice[name] = _still_new(answer, request)
        for name in due:
            del self._questions[name]
        self._consultation = None
        self.hearings.is_awaited = False
        return self._as_offer(advice)

    def rounds_with_open_questions(self) -> set[int]:
        """The positions of the journal's rounds that asked for an answer which no later one has."""
        return set(self._open_questions().values())

    def ask_again(self, request: ExpertRequest, round: int) -> None:
        """Put the open questions of a journaled round, as an earlier command put them."""
        setup = self._setup
        brief_for = briefing(request, setup.space, setup.goal, setup.stream)
        asked_in = self._open_questions()
        for expert in setup.experts:
            if asked_in.get(expert.name) == round and is_costly(expert):
                self._ask(expert, brief_for, _Question(round, self._log.rounds[round].told))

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
                cost_usd=record.cost_usd + self._cost_of_unused_answer(name),
                tried=len(tried),
                runs=whole_tasks * repetitions,
                best_worth=max(worths, default=0.0),
                found_pick=best is not None and name in best.credit,
            )
        return contributions

    def _record_of(self, name: str) -> _ExpertRecord:
        return self._records.get(name) or _ExpertRecord()

    def _as_offer(self, advice: dict[str, Advice]) -> Offer:
        return Offer(baseline=self._setup.baseline, advice=tuple(advice.values()))

    def _brief(self, expert: Expert, brief_for: Callable[[Expert], Brief]) -> Brief:
        record = self._record_of(expert.name)
        brief = replace(brief_for(expert), rejected=record.complaints)
        if self._runs is not None and reads_runs(expert):
            tokens = example_tokens(expert) // 3**record.prompts_too_long
            return self._runs.add_to(brief, expert.name, tokens)
        return brief

    def _ask(
        self, expert: Expert, brief_for: Callable[[Expert], Brief], question: _Question
    ) -> None:
        brief = self._brief(expert, brief_for)
        # The policy goes on while the expert reads, so the brief must hold no view of its state.
        history = brief.history()
        tried = frozenset(id for id in (*self._offered, *self._runs_told) if id in brief.tried)
        brief = replace(brief, history=lambda: history, tried=tried)
        self.hearings.ask(expert, brief, question.round)
        self._questions[expert.name] = question

    def _is_to_be_asked(self, name: str, index: int, spare: Amount) -> bool:
        """A costly expert is paid again once it can learn something, and less while it fails."""
        record = self._record_of(name)
        if name in self._questions:
            return False
        if record.last is None:
            return True
        if not Amount(record.price_usd).within(spare):
            return False
        problem = self._log.begun.problem
        enough_runs = min(LEAST_TASKS, problem.tasks) * problem.repetitions  # to be a parent
        if any(self._runs_told[offered.id] < enough_runs for offered in record.last.offered):
            pause = _PAUSE_WHILE_UNTRIED
        else:
            pause = 2 ** max(record.empty_in_a_row - 1, 0)
        return index >= record.last_heard + pause

    def _is_due(self, name: str, moment: Moment) -> bool:
        record, lookahead = self._record_of(name), self._log.begun.problem.lookahead
        runs_since = moment.told - self._questions[name].told
        if record.last is None or runs_since >= _LOOKAHEADS_TO_ANSWER * lookahead:
            return True
        # Room to wait for another round, and then to try what the expert suggests.
        needed = moment.run_price * (2 * lookahead) + Amount(record.price_usd)
        return not needed.within(moment.spare)

    def _open_questions(self) -> dict[str, int]:
        """By expert, the position of the round that asked it."""
        asked_in = {}
        for position, decided in enumerate(self._log.rounds):
            for advice in decided.offer.advice if decided.offer else ():
                if advice.briefed:
                    asked_in[advice.expert] = position
                elif not advice.held_over:
                    asked_in.pop(advice.expert, None)
        return asked_in

    def _cost_of_unused_answer(self, name: str) -> float:
        question = self._questions.get(name)
        answer = self._log.answers.get((question.round, name)) if question else None
        return answer.cost_usd if answer else 0.0


def _heard_at_once(expert: Expert, brief: Brief) -> Advice:
    advice = hear(expert, brief)
    if advice.error:  # it may quote a credential
        return advice.model_copy(update={"error": stored_text(advice.error)})
    return advice


def _still_new(answer: Advice, request: ExpertRequest) -> Advice:
    """`answer` without the configs that other experts have suggested since it was asked for."""
    offered = tuple(offered for offered in answer.offered if offered.id not in request.known)
    repeated = answer.repeated + len(answer.offered) - len(offered)
    return answer.model_copy(update={"offered": offered, "repeated": repeated})
