"""Stands in for `Study.run` on a replayed problem, with no agent, workers or journal.

The split, the order of the tasks, the division of the budget, the policy, the caps and the test
are the product's own. Left out are the dispatcher, whose rule for the budget is repeated here, and
the checks that can withhold a pass. `tests/test_whole_job.py` sets it beside real studies.
"""

from collections import deque
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from fairtrial.core.budget import Amount, exact
from fairtrial.core.outcome import COST
from fairtrial.core.records.search import Problem
from fairtrial.core.records.terms import Terms
from fairtrial.engine.held_out import in_proof_order, unseen_units
from fairtrial.engine.proving.nomination import Nominee, claim_bounds, is_worth_proving
from fairtrial.engine.searching.budget import SearchBudget
from fairtrial.engine.searching.task_share import tasks_to_search
from fairtrial.engine.sizing import ProofSizing
from fairtrial.proof.claims import claims_of
from fairtrial.proof.methods import default_method
from fairtrial.proof.overruns import largest_overruns
from fairtrial.proof.table_builder import TableBuilder
from fairtrial.search.experts.panel import consult
from fairtrial.search.policies import default_policy
from fairtrial.search.search import Search
from fairtrial.search.trials import ExpertRequest, TrialResult
from fairtrial.store import events
from fairtrial.store.history import History, SearchLog


class Answer(NamedTuple):
    candidate: dict | None
    verdict: str
    safe_share: float


NO_ANSWER = Answer(None, "inconclusive", 0.0)


class Ledger:
    """What search has been charged, and each config's bills."""

    def __init__(self):
        self.total = Amount()
        self.bills = {}
        self._largest = {}

    def charge(self, config, result):
        self.total += Amount(exact(result.paid), 1)
        self.bills.setdefault(config, []).append(result.bill)
        for key in (config, None):  # a new config is expected to cost as much as any
            self._largest[key] = max(result.bill, self._largest.get(key, 0.0))

    def has_room(self, config, cap):
        largest = self._largest.get(config, self._largest.get(None, 0.0))
        return (self.total + Amount(exact(largest), 1)).within(cap)

    def mean(self, config):
        return float(np.mean(self.bills[config]))


def driven(study, sample):
    """The answer that `study.run()` would give on the problem `sample`."""
    setup = study._setup
    search, outlook, ledger = searched(setup, sample)
    best = search.policy.best(outlook)
    if best is None or not is_worth_proving(best):
        return NO_ANSWER
    tasks_run = tasks_to_search(setup)[: max(search.state.tasks_asked.values())]
    bills = ledger.bills[setup.space.baseline_id], ledger.bills[best.id]
    return proven(setup, sample, best.config, bills, tasks_run, setup.budget.amount - ledger.total)


def searched(setup, sample):
    """The search when it has stopped, its last outlook, and its ledger."""
    to_search = tasks_to_search(setup)
    order = np.array([task.content["index"] for task in to_search])
    method = default_method()
    problem = Problem.of(setup.space, setup.goal, tasks=len(order), seed=setup.seed)
    search = Search(problem, default_policy(), method)
    no_journal = SimpleNamespace(store=None, history=History())
    log = SearchLog(SimpleNamespace(tasks=[task.id for task in to_search], may_speculate=True))
    budget = SearchBudget(setup, no_journal, log, None, proof_follows=True)
    budget.divide(None)
    pay, ledger, pending = sample.payer(shared=True), Ledger(), deque()
    while True:
        while (decided := search.ask(budget.outlook)) is not None:
            if isinstance(decided, ExpertRequest):
                options = {"space": setup.space, "goal": setup.goal, "stream": setup.stream}
                decided = search.answer(consult(setup.experts, decided, **options))
            search.apply(decided)
            for config_id, start, stop in decided.legs:
                entrant = search.state.entrants.get(config_id)
                config = entrant.config if entrant else sample.baseline
                tasks = order[start:stop]
                columns = (
                    *(column[tasks] for column in sample.outcomes(config)),
                    pay(config, tasks),
                )
                for quality, cost, paid in np.column_stack(columns).tolist():
                    result = TrialResult(quality, {COST: cost}, bill=cost, paid=paid)
                    pending.append((config_id, result))
        if not pending or not ledger.has_room(pending[0][0], budget.caps.logical):
            ledger.total += budget.kept_from_proof(ledger.total)
            return search, budget.outlook, ledger
        config_id, result = pending.popleft()
        ledger.charge(config_id, result)
        search.tell(result)
        if config_id == problem.baseline_id:
            budget.divide(exact(ledger.mean(config_id)))


def proven(setup, sample, config, bills, tasks_run, budget):
    """The answer of a proof of `config`, on the unseen tasks that `budget` pays for.

    `bills` are those of the baseline's runs in search, and of the config's.
    """
    baseline, pick = (
        Nominee("", arm, events.Bill(mean=float(np.mean(own)), largest=0), {COST: max(own)})
        for arm, own in zip((sample.baseline, config), bills, strict=True)
    )
    # The pairs that search completed show how much more than the baseline the pick can cost.
    overruns = largest_overruns({COST: [new - old for old, new in zip(*bills, strict=False)]})
    units = unseen_units(setup, None, searched=tasks_run)
    method = default_method()
    sizing = ProofSizing.of(setup, units)
    affordable = budget.buys(sizing.price(exact(baseline.bill.mean), exact(pick.bill.mean)))
    bounds = claim_bounds(setup.goal, method, baseline, pick)
    terms = Terms(
        goal=setup.goal,
        baseline_bound=bounds[COST][0],
        candidate_bound=bounds[COST][1],
        guard_bounds=bounds,
        largest_overruns=overruns,
        planned=int(min(sizing.units, affordable)),
    )
    claims = claims_of(terms)

    order = np.array([units[unit.id][0].content["index"] for unit in in_proof_order(setup, units)])
    pay = sample.payer(shared=True)
    spent = (pay(baseline.config, order) + pay(pick.config, order)).cumsum()
    order = order[spent <= float(budget.usd)][: int(budget.runs // 2)]
    arms = [sample.outcomes(arm.config) for arm in (baseline, pick)]

    def table_of(tasks):
        builder = TableBuilder(claims)
        for task in tasks:
            builder.add([[tuple(recorded_run(*arm, task) for arm in arms)]])
        return builder.build()

    test = method.start(terms, claims)
    test.add(table_of(order))
    finding = method.judge(terms, claims, table_of(order[: test.units]))
    return Answer(config, finding.verdict, finding.safe_share)


def recorded_run(quality, cost, task):
    metrics = {COST: float(cost[task])}
    return SimpleNamespace(
        score=float(quality[task]), status="completed", scores={}, metrics=metrics, late=False
    )
