"""Puts the rounds of race/1 together, and says when its search is over.

The first round runs the baseline alone. A later round holds:

1. the baseline's next batch, if a candidate is about to go beyond its tasks;
2. a first batch for each config that the user listed;
3. a first batch for each config admitted without regard to outcomes, which is the whole of the cold
   start, and a protected share afterwards in case the predictions are wrong about an expert;
4. the batches that the schedule chooses, for newcomers and for configs that could still win.

The experts are heard when the schedule has room for newcomers. Search ends when no config could
still win and nothing new is suggested, or when newcomers have long failed to improve on the leader.

Only `apply` and `tell` change what later decisions depend on. A search that is restored from its
journal calls nothing else, so a counter moved in `ask` or `answer` would make it decide otherwise.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import study_stream
from fairtrial.core.records.offers import Entrant, Offer
from fairtrial.core.records.search import Estimate, Outlook, Round
from fairtrial.search.admission import Admission, admit, listed_entrants
from fairtrial.search.policies.race.newcomers import Newcomers
from fairtrial.search.policies.race.references import References
from fairtrial.search.policies.race.results import BASELINE, Results
from fairtrial.search.policies.race.schedule import Batches, Schedule
from fairtrial.search.policies.race.snapshot import Snapshot
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.state import SearchState
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest, Trial, TrialResult

_SUGGESTIONS = 6  # taken from each expert in a round, so that none gains by flooding
_LEADERS_SHOWN = 5  # to the experts
_MAX_STANDINGS = 200
_COLD_START_SLOTS = 8
_PROTECTED_SHARE = 0.1  # of later entrants, which are admitted without regard to outcomes
_MIN_ROUND_RUNS = 24
_ROUND_GROWTH = 0.015  # a round's runs as a share of all so far, once that is more
_MAX_EMPTY_ROUNDS = 6  # in a row, with nothing pending, after which search ends
_TASKS_TO_LEARN_FROM = 40  # that the baseline runs while the experts have suggested nothing

_IMPROVEMENT = 1.1  # times the incumbent's merit
_PATIENCE_PER_DIMENSION = 40  # newcomers
_LEAST_PATIENCE = 100


class _OpenRequest(NamedTuple):
    """What a request for experts was made from, kept until its answer comes."""

    snapshot: Snapshot
    promise: Floats
    outlook: Outlook


class RacePolicy:
    """Gives more tasks to the configs that could still be worth the most."""

    versions: ClassVar[dict[str, str]] = {
        "policy": "race/1",
        "numpy": np.__version__,
        "scipy": scipy.__version__,
    }

    def __init__(self, state: SearchState, power: ProofPower) -> None:
        self._state = state
        self._power = power
        self._problem = state.problem
        self._pilot_tasks = min(PILOT_TASKS, state.problem.tasks)
        self._results = Results(state.problem)
        self._references = References(self._results)
        self._newcomers = Newcomers(self._results)
        self._schedule = Schedule(self._results)
        self._request: _OpenRequest | None = None
        self._consultations = 0
        self._admitted = 0  # without regard to outcomes
        self._empty_rounds = 0
        self._awaiting_a_batch = False  # a round was empty, and nothing has been learnt since
        self._experts_have_more = True
        self._has_costly_expert = False  # which can be asked, and heard, only at a consultation
        self._list_goes_on = False  # the last offer had configs that the user listed
        # The incumbent is the last leader that was clearly better than the one before it.
        self._incumbent: str | None = None
        self._entrants_before_incumbent = 0

    def ask(self, outlook: Outlook) -> Round | ExpertRequest | None:
        if self._empty_rounds >= _MAX_EMPTY_ROUNDS or self._awaiting_a_batch:
            return None
        if len(self._state.pending) >= self._problem.lookahead:
            return None
        if not self._results.configs[BASELINE].tasks_asked:
            pilot = (self._problem.baseline_id, 0, self._pilot_tasks)
            return Round(told=self._state.told, outlook=outlook, legs=(pilot,))
        if self._state.told < self._pilot_tasks * self._problem.repetitions:
            return None  # until the baseline has shown that the agent works, and its price

        snapshot = self._snapshot(outlook)
        promise = snapshot.promise()
        if self._has_lost_patience():
            promise[np.isfinite(promise)] = 0  # which leaves the leader, if it is in doubt
            promoted, _ = self._plan(promise, outlook, newcomers=0)
            return self._round(snapshot, outlook, [], promoted) if promoted else None

        may_enter = self._experts_have_more or bool(self._newcomers)
        plan = self._plan(promise, outlook, newcomers=int(may_enter))
        must_consult = self._list_goes_on or self._has_costly_expert
        if plan.promoted and not plan.newcomers and not must_consult:
            return self._round(snapshot, outlook, [], plan.promoted)
        self._request = _OpenRequest(snapshot, promise, outlook)
        return ExpertRequest(
            index=self._consultations + 1,
            count=_SUGGESTIONS,
            standings=self._standings(snapshot, _LEADERS_SHOWN),
            known=self._results.by_id,
            history=lambda: self._standings(snapshot, _MAX_STANDINGS),
        )

    def answer(self, offer: Offer) -> Round:
        assert self._request is not None, "answer follows a request for experts"
        snapshot, promise, outlook = self._request
        self._request = None

        entrants = {entrant.id: entrant for entrant in listed_entrants(offer)}
        admission = self._admit(offer)
        if admission is not None:
            entrants |= {entrant.id: entrant for entrant in admission.entrants}
        promoted: list[int] = []
        if snapshot.leader is not None:
            ranked = self._newcomers.ranked(offer, snapshot.estimates, snapshot.valuer)
            ranked = [entrant for entrant in ranked if entrant.id not in entrants]
            # After a round with nothing to run, waiting any longer for an expert is no use.
            is_thinking = any(advice.held_over for advice in offer.advice)
            more_to_come = is_thinking and not self._empty_rounds
            promoted, places = self._plan(
                promise, outlook, newcomers=len(ranked), more_to_come=more_to_come
            )
            entrants |= {entrant.id: entrant for entrant in ranked[:places]}

        decided = self._round(snapshot, outlook, list(entrants.values()), promoted)
        allocation = admission.allocation if admission else None
        return decided.model_copy(update={"offer": offer, "allocation": allocation})

    def apply(self, decided: Round) -> None:
        if decided.leader != self._incumbent:
            self._incumbent = decided.leader
            self._entrants_before_incumbent = len(self._results.configs) - 1
            self._experts_have_more = True  # a new leader has new neighbours
        if decided.offer is not None:
            self._take_offer(decided.offer)
        if decided.allocation is not None:
            self._admitted += len(decided.allocation.selected)
        for entrant in decided.entrants:
            self._references.add(parent=self._newcomers.enter(entrant))
            self._results.add(entrant)
        self._newcomers.drop_oldest()

        for id, _, stop in decided.legs:
            config = self._results.by_id[id]
            config.tasks_asked = stop
            self._schedule.start(config.row)
        if decided.legs:
            self._empty_rounds = 0
        elif self._state.pending:
            self._awaiting_a_batch = True
        else:
            self._empty_rounds += 1

    def tell(self, trial: Trial, result: TrialResult) -> None:
        config = self._results.by_id[trial.config]
        batch = self._results.record(config, result)
        if batch is not None:
            self._references.update(config.row)
            self._schedule.finish(config.row, batch)
            self._awaiting_a_batch = False

    def standings(self, outlook: Outlook) -> list[Estimate]:
        baseline = self._results.configs[BASELINE]
        if self._results.levels[BASELINE] < 0:
            return [baseline.tally.estimate(baseline.entrant, tasks=0)]
        return self._standings(self._snapshot(outlook), _MAX_STANDINGS)

    def best(self, outlook: Outlook) -> Estimate | None:
        if self._results.levels[BASELINE] < 0:
            return None
        snapshot = self._snapshot(outlook)
        for estimate in self._standings(snapshot, _MAX_STANDINGS)[1:]:
            is_known = estimate.tasks >= self._pilot_tasks
            is_within_margin = estimate.change >= -self._problem.goal.margin
            if is_known and is_within_margin and estimate.worth >= snapshot.least_worth:
                return estimate
        return None

    def _snapshot(self, outlook: Outlook) -> Snapshot:
        return Snapshot(self._results, self._references, self._power, outlook.proof_units)

    def _standings(self, snapshot: Snapshot, limit: int) -> list[Estimate]:
        rows = snapshot.ranked[:limit].tolist()
        configs = self._results.configs
        return snapshot.estimates_of([row for row in rows if configs[row].tally.counts["quality"]])

    def _has_lost_patience(self) -> bool:
        """Whether more newcomers have failed to beat the incumbent than it took to find it."""
        if self._list_goes_on:
            return False
        patience = max(_PATIENCE_PER_DIMENSION * len(self._problem.dimensions), _LEAST_PATIENCE)
        since = len(self._results.configs) - 1 - self._entrants_before_incumbent
        return since > self._entrants_before_incumbent + patience

    def _plan(
        self, promise: Floats, outlook: Outlook, *, newcomers: int, more_to_come: bool = False
    ) -> Batches:
        runs = max(_MIN_ROUND_RUNS, _ROUND_GROWTH * self._state.told)
        return self._schedule.plan(
            promise,
            newcomers=newcomers,
            more_to_come=more_to_come,
            tasks=runs / self._problem.repetitions,
            by_dollars=outlook.by_dollars,
        )

    def _admit(self, offer: Offer) -> Admission | None:
        """Fill the slots that go out whatever the outcomes."""
        protected = round(_PROTECTED_SHARE * len(self._results.configs))
        slots = _COLD_START_SLOTS + protected - self._admitted
        if slots <= 0:
            return None
        return admit(
            offer,
            slots=slots,
            tried=self._results.by_id,
            stream=study_stream(self._problem.seed),
            index=self._consultations + 1,
            turn=self._admitted,
        )

    def _round(
        self, snapshot: Snapshot, outlook: Outlook, entrants: Sequence[Entrant], promoted: list[int]
    ) -> Round:
        results = self._results
        legs = [(entrant.id, 0, results.rungs[0]) for entrant in entrants]
        legs += [self._next_batch(row) for row in promoted]

        baseline_tasks = results.configs[BASELINE].tasks_asked
        goes_beyond_baseline = any(stop > baseline_tasks for _, _, stop in legs)
        # An expert that learns from failures may have seen none yet.
        nothing_suggested = not legs and len(results.configs) == 1 and not self._state.pending
        shows_too_little = baseline_tasks < min(_TASKS_TO_LEARN_FROM, self._problem.tasks)
        if goes_beyond_baseline or (nothing_suggested and shows_too_little):
            legs.insert(0, self._next_batch(BASELINE))

        return Round(
            told=self._state.told,
            outlook=outlook,
            entrants=tuple(entrants),
            legs=tuple(legs),
            leader=self._next_incumbent(snapshot),
        )

    def _next_batch(self, row: int) -> tuple[str, int, int]:
        config = self._results.configs[row]
        stop = next(rung for rung in self._results.rungs if rung > config.tasks_asked)
        return config.entrant.id, config.tasks_asked, stop

    def _next_incumbent(self, snapshot: Snapshot) -> str | None:
        if snapshot.leader is None:
            return None
        if self._incumbent is not None:
            to_beat = _IMPROVEMENT * snapshot.merit[self._results.by_id[self._incumbent].row]
            if snapshot.merit[snapshot.leader] <= max(to_beat, snapshot.least_worth):
                return self._incumbent
        return self._results.configs[snapshot.leader].entrant.id

    def _take_offer(self, offer: Offer) -> None:
        self._consultations += 1
        self._newcomers.add_offer(offer)
        self._experts_have_more = any(advice.offered or advice.held_over for advice in offer.advice)
        if any(advice.held_over or advice.cost_usd for advice in offer.advice):
            self._has_costly_expert = True
        self._list_goes_on = any(listed_entrants(offer))
