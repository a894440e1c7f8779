"""Drives fairtrial's search through ask and tell, on a replayed problem."""

from collections import deque

import numpy as np
from problems import MARGIN, MOST_RUNS, PROOF_TASKS

from fairtrial.core.draws import study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.records.search import Outlook, Problem
from fairtrial.core.space import Space
from fairtrial.proof.methods import default_method
from fairtrial.search import default_experts
from fairtrial.search.experts.panel import consult
from fairtrial.search.policies import default_policy
from fairtrial.search.search import Search
from fairtrial.search.trials import ExpertRequest, TrialResult

CHEAPER = Goal(minimize="cost_usd", margin=MARGIN, alpha=0.05)
BETTER = Goal(minimize=None, margin=0, alpha=0.05)


def replay(problem, shared, seed, budgets, *, goal=CHEAPER, experts=None, lookahead=32, order=None):
    """The pick at each budget, and the search. For BETTER a budget is in runs, else in passes.

    Search is not told its budget, so one run to the largest passes through all the others.
    """
    space = Space(problem.model()())
    experts = experts or default_experts()
    search = Search(
        Problem.of(space, goal, tasks=problem.tasks, seed=seed, lookahead=lookahead),
        default_policy(),
        default_method(),
    )
    outlook = Outlook(PROOF_TASKS, by_dollars=goal is not BETTER)
    if order is None:
        order = np.random.default_rng(seed).permutation(problem.tasks)
    pay = problem.payer(shared)
    one_pass = problem.one_pass
    results = deque()  # of the pending trials

    def run_next_rounds():
        while (decided := search.ask(outlook)) is not None:
            if isinstance(decided, ExpertRequest):
                offer = consult(experts, decided, space=space, goal=goal, stream=study_stream(seed))
                decided = search.answer(offer)
            search.apply(decided)
            for id, start, stop in decided.legs:
                entrant = search.state.entrants.get(id)
                config = entrant.config if entrant else problem.baseline
                results.extend(recorded_results(problem, config, order[start:stop], pay))

    def pick():
        best = search.policy.best(outlook)
        return best.config if best else problem.baseline

    picks = []
    spent = 0.0
    while len(picks) < len(budgets) and search.state.told < MOST_RUNS:
        run_next_rounds()
        if not results:
            break
        result = results.popleft()
        spent += result.paid / one_pass if outlook.by_dollars else 1
        while len(picks) < len(budgets) and spent > budgets[len(picks)]:
            picks.append(pick())
        if len(picks) < len(budgets):
            search.tell(result)
    return picks + [pick()] * (len(budgets) - len(picks)), search


def recorded_results(problem, config, tasks, pay):
    """What `config` did on `tasks` when it was recorded, and what `pay` charges for that."""
    qualities, costs = (column[tasks].tolist() for column in problem.outcomes(config))
    payments = pay(config, tasks).tolist()
    return [
        TrialResult(quality, {"cost_usd": cost}, bill=cost, paid=paid)
        for quality, cost, paid in zip(qualities, costs, payments, strict=True)
    ]
