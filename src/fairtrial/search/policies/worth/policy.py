"""Puts the rounds of worth/1 together, and says when its search is over.

The first round runs the baseline alone. Each later round hears the experts and then holds:

1. a first batch for each config that the user listed;
2. a first batch for each config admitted without regard to outcomes, which is the whole of the cold
   start, and a protected share afterwards in case the posterior is wrong about an expert;
3. the batches that the acquisition function ranks highest, up to the round's size;
4. the baseline's next batch, if it has fallen behind its share of the spend.

Only `apply` and `tell` change what later decisions depend on. A search that is restored from its
journal calls nothing else, so a counter moved in `ask` or `answer` would make it decide otherwise.
"""

from collections import ChainMap
from collections.abc import Container
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy

from fairtrial.core.arrays import Floats
from fairtrial.core.draws import study_stream
from fairtrial.core.records.offers import Offer
from fairtrial.core.records.search import Estimate, Outlook, Round
from fairtrial.search.admission import Admission, admit, listed_entrants
from fairtrial.search.policies.seam import ProofPower
from fairtrial.search.policies.worth.acquisition import RUN_OVERHEAD, Batch, batches_by_priority
from fairtrial.search.policies.worth.observations import BILL, Observations
from fairtrial.search.policies.worth.pool import CandidatePool
from fairtrial.search.policies.worth.reuse import ReuseModel
from fairtrial.search.policies.worth.snapshot import Snapshot
from fairtrial.search.state import SearchState
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest, Trial, TrialResult

_SUGGESTIONS = 6  # taken from each expert in a round, so that none gains by flooding
_LEADERS_SHOWN = 5  # to the experts
_COLD_START_SLOTS = 8
_PROTECTED_SHARE = 0.1  # of later entrants, which are admitted without regard to outcomes
_MIN_ROUND_RUNS = 24
_ROUND_GROWTH = 0.015  # a round's runs as a share of all so far, once that is more
_BASELINE_SHARE = 0.15  # of the spend
_MIN_IMPROVEMENT = 0.003  # of the leader's worth: a smaller expected improvement is not worth a run
_MIN_REFERENCE_WORTH = 0.05  # stands in for the leader's worth there, if that is less
_MAX_EMPTY_ROUNDS = 6  # in a row, with nothing pending, after which search ends
_MAX_UNPROMOTED = 1000  # entrants in a row while no candidate moves up a rung; likewise
_MIN_PICK_WORTH = 0.002
_TASKS_FOR_SCORES = 25  # that a pick should have run, when further scores are claimed
_FEW_TASKS_PENALTY = 1.0  # over the root of a config's tasks: the share of worth lost in the pick


class _OpenRequest(NamedTuple):
    """What a request for experts was made from, kept until its answer comes."""

    snapshot: Snapshot
    outlook: Outlook
    leader: str | None


class WorthPolicy:
    """Spends where the most provable gain is to be expected."""

    versions: ClassVar[dict[str, str]] = {
        "policy": "worth/1",
        "numpy": np.__version__,
        "scipy": scipy.__version__,
    }

    def __init__(self, state: SearchState, power: ProofPower) -> None:
        self._state = state
        self._power = power
        self._problem = state.problem
        self._pilot_tasks = min(PILOT_TASKS, state.problem.tasks)
        self._observations = Observations(state.problem)
        self._pool = CandidatePool(state.problem)
        self._reuse = ReuseModel()
        self._reuse_patterns: dict[tuple[str, int], int] = {}  # of open batches, by config and stop
        self._request: _OpenRequest | None = None
        self._consultations = 0
        self._admitted = 0  # without regard to outcomes
        self._empty_rounds = 0
        self._unpromoted = 0
        self._awaiting_results = False  # a round was empty, and more may follow from those pending
        # Entry 0 is the baseline's. Entry 1 + k is what candidates used to reach the rung k.
        self._dollars = np.zeros(1 + len(self._observations.rungs))
        self._runs = np.zeros(1 + len(self._observations.rungs))

    def ask(self, outlook: Outlook) -> Round | ExpertRequest | None:
        if self._empty_rounds >= _MAX_EMPTY_ROUNDS or self._unpromoted >= _MAX_UNPROMOTED:
            return None
        if self._awaiting_results or len(self._state.pending) >= self._problem.lookahead:
            return None
        baseline = self._observations.baseline
        if baseline.tasks_done >= self._pilot_tasks:
            return self._request_experts(outlook)
        if baseline.tasks_asked:
            return None  # until the baseline has shown that the agent works, and its price
        pilot = (self._problem.baseline_id, 0, self._pilot_tasks)
        return Round(told=self._state.told, outlook=outlook, legs=(pilot,))

    def answer(self, offer: Offer) -> Round:
        assert self._request is not None, "answer follows a request for experts"
        snapshot, outlook, leader = self._request
        self._request = None
        rungs = self._observations.rungs
        cold_start = snapshot.tried == 1

        entrants = {entrant.id: entrant for entrant in listed_entrants(offer)}
        admission = self._admit(offer, cold_start=cold_start)
        if admission is not None:
            entrants |= {entrant.id: entrant for entrant in admission.entrants}
        legs = [(id, 0, rungs[0]) for id in entrants]

        forecasts = {}
        if not cold_start:
            for batch in self._acquire(snapshot, outlook, excluded=entrants):
                entrant = snapshot.configs[batch.config].entrant
                if batch.start == 0:
                    entrants[entrant.id] = entrant
                legs.append((entrant.id, batch.start, batch.stop))
                forecasts[entrant.id] = snapshot.forecast(batch.config, batch.paid_share)

        if self._baseline_is_due(outlook, round_is_empty=not legs):
            start = self._observations.baseline.tasks_asked
            stop = rungs[self._observations.levels[0] + 1]
            legs.insert(0, (self._problem.baseline_id, start, stop))

        return Round(
            told=self._state.told,
            outlook=outlook,
            offer=offer,
            allocation=admission.allocation if admission else None,
            entrants=tuple(entrants.values()),
            legs=tuple(legs),
            forecasts=forecasts,
            leader=leader,
        )

    def apply(self, decided: Round) -> None:
        if decided.offer is not None:
            self._consultations += 1
            self._pool.add_offer(decided.offer)
        if decided.allocation is not None:
            self._admitted += len(decided.allocation.selected)
        for entrant in decided.entrants:
            self._pool.enter(entrant)
            self._observations.add(entrant)

        promoted = False
        for config, start, stop in decided.legs:
            history = self._observations.by_id[config]
            history.tasks_asked = stop
            point = self._pool.entered[history.row].point
            self._reuse_patterns[config, stop] = self._reuse.add_batch(point, stop)
            if start > 0 and config != self._problem.baseline_id:
                promoted = True

        # A space of real numbers never runs out of entrants, so empty rounds alone may never come.
        if promoted:
            self._unpromoted = 0
        else:
            self._unpromoted += len(decided.entrants)
        if decided.legs:
            self._empty_rounds = 0
        elif not self._state.pending:
            self._empty_rounds += 1
        self._awaiting_results = bool(self._state.pending) and not decided.legs

    def tell(self, trial: Trial, result: TrialResult) -> None:
        if not self._state.pending:
            self._awaiting_results = False
        history = self._observations.by_id[trial.config]
        batch = self._observations.record(history, result)
        if batch is None:
            return
        paid = sum(run.paid for run in batch)
        account = 0
        if history is not self._observations.baseline:
            account = 1 + self._observations.levels[history.row]
        self._dollars[account] += paid
        self._runs[account] += len(batch)
        # The pilot passes the first rung on its way, and has no pattern there.
        pattern = self._reuse_patterns.pop((trial.config, history.tasks_done), None)
        if pattern is not None:
            self._reuse.learn(pattern, paid=paid, billed=sum(run.bill for run in batch))

    def standings(self, outlook: Outlook) -> list[Estimate]:
        baseline = self._observations.baseline
        if not baseline.tasks_done:
            return [baseline.tally.estimate(baseline.entrant, tasks=0)]
        standings = self._snapshot(outlook, include_waiting=False).standings()
        if self._observations.problem.goal.margins:
            standings[1:] = sorted(standings[1:], key=lambda rival: not _has_known_scores(rival))
        return standings

    def best(self, outlook: Outlook) -> Estimate | None:
        eligible = [
            estimate
            for estimate in self.standings(outlook)[1:]
            if estimate.tasks >= self._pilot_tasks and estimate.worth >= _MIN_PICK_WORTH
        ]
        if self._observations.problem.goal.margins:
            eligible = list(filter(_has_known_scores, eligible)) or eligible
        return max(eligible, key=_pick_score, default=None)

    def _snapshot(self, outlook: Outlook, *, include_waiting: bool) -> Snapshot:
        return Snapshot(
            self._observations,
            self._pool,
            self._power,
            proof_units=outlook.proof_units,
            include_waiting=include_waiting,
        )

    def _request_experts(self, outlook: Outlook) -> ExpertRequest:
        snapshot = self._snapshot(outlook, include_waiting=True)
        standings = snapshot.standings(_LEADERS_SHOWN)
        leader = standings[1].id if len(standings) > 1 else None
        self._request = _OpenRequest(snapshot, outlook, leader)
        return ExpertRequest(
            index=self._consultations + 1,
            count=_SUGGESTIONS,
            standings=standings,
            known=ChainMap[str, Any](self._observations.by_id, self._pool.waiting),
            history=snapshot.standings,
        )

    def _admit(self, offer: Offer, *, cold_start: bool) -> Admission | None:
        """Fill the slots that go out whatever the outcomes."""
        slots = _COLD_START_SLOTS
        if not cold_start:
            protected = round(_PROTECTED_SHARE * len(self._observations.histories))
            slots = _COLD_START_SLOTS + protected - self._admitted
        if slots <= 0:
            return None
        return admit(
            offer,
            slots=slots,
            tried=self._observations.by_id,
            stream=study_stream(self._problem.seed),
            index=self._consultations + 1,
            turn=self._admitted,
        )

    def _acquire(
        self, snapshot: Snapshot, outlook: Outlook, *, excluded: Container[str]
    ) -> list[Batch]:
        """The most urgent batches, until they fill a round."""
        runs = max(_MIN_ROUND_RUNS, _ROUND_GROWTH * self._state.told)
        tasks_left = runs / self._problem.repetitions
        leader_worth = snapshot.valuation.worth[snapshot.valuation.leader]
        ranked = batches_by_priority(
            snapshot,
            self._reuse,
            spend_by_rung=self._spend(outlook)[1:],
            by_dollars=outlook.by_dollars,
            min_improvement=_MIN_IMPROVEMENT * max(leader_worth, _MIN_REFERENCE_WORTH),
        )
        batches = []
        for batch in ranked:
            if snapshot.configs[batch.config].entrant.id in excluded:
                continue
            batches.append(batch)
            tasks_left -= batch.stop - batch.start
            if tasks_left <= 0:
                break
        return batches

    def _baseline_is_due(self, outlook: Outlook, *, round_is_empty: bool) -> bool:
        """The baseline is often the dearest config, so it keeps up only within its share."""
        levels = self._observations.levels
        if not self._observations.baseline.is_idle or levels[0] == levels.max():
            return False
        spend = self._spend(outlook)
        return round_is_empty or bool(spend[0] < _BASELINE_SHARE * spend.sum())

    def _spend(self, outlook: Outlook) -> Floats:
        """What the baseline and then each rung have used, in tasks run by the baseline."""
        tasks = self._runs / self._problem.repetitions
        baseline_bill = float(self._observations.baseline_means[BILL])
        if outlook.by_dollars and baseline_bill > 0:
            dollars = self._dollars / self._problem.repetitions
            return dollars / baseline_bill + RUN_OVERHEAD * tasks
        return tasks


def _has_known_scores(estimate: Estimate) -> bool:
    """Whether a config is worth picking on enough tasks, since a few easy ones can hide a loss."""
    return estimate.tasks >= _TASKS_FOR_SCORES and estimate.worth >= _MIN_PICK_WORTH


def _pick_score(estimate: Estimate) -> float:
    """A short run of agreement is trusted too readily, so a near tie goes to the better known."""
    penalty: float = _FEW_TASKS_PENALTY / max(estimate.tasks, 2) ** 0.5
    return round(estimate.worth * (1 - penalty), 9)
