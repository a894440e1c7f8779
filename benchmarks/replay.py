"""Drives fairtrial's search through ask and tell, on a replayed problem."""

import numpy as np
from problems import MARGIN, MOST_RUNS, PROOF_TASKS

from fairtrial.core.draws import study_stream
from fairtrial.core.goal import Goal
from fairtrial.core.records.search import Outlook, Problem
from fairtrial.core.space import Space
from fairtrial.search import default_experts
from fairtrial.search.experts.panel import consult
from fairtrial.search.policies.worth.racer import Search
from fairtrial.search.trials import TrialResult

CHEAPER = Goal(minimize="cost_usd", margin=MARGIN, alpha=0.05)
BETTER = Goal(minimize=None, margin=0, alpha=0.05)


def replay(problem, shared, seed, budgets, *, goal=CHEAPER, experts=None, lookahead=32, order=None):
    """The pick at each budget, and the search. For BETTER a budget is in runs, else in passes.

    Search is not told its budget, so one run to the largest passes through all the others.
    """
    space, experts = Space(problem.model()()), experts or default_experts()
    search = Search(Problem.of(space, goal, tasks=problem.tasks, seed=seed, lookahead=lookahead))
    outlook = Outlook(PROOF_TASKS, by_dollars=goal is not BETTER)
    order = np.random.default_rng(seed).permutation(problem.tasks) if order is None else order
    pay, one_pass, outcomes = problem.payer(shared), problem.one_pass, []

    def hear(request):
        return consult(experts, request, space=space, goal=goal, stream=study_stream(seed))

    def pick():
        return best.config if (best := search.best(outlook)) else problem.baseline

    picks, spent, told = [], 0.0, 0
    while len(picks) < len(budgets) and told < MOST_RUNS:
        while decided := search.ask(outlook, hear):
            for id, start, stop in decided.legs:
                config, tasks = search.race.by_id[id].config, order[start:stop]
                quality, cost = (each[tasks].tolist() for each in problem.outcomes(config))
                for q, c, paid in zip(quality, cost, pay(config, tasks).tolist(), strict=True):
                    outcomes.append(TrialResult(q, {"cost_usd": c}, c, paid))
        if not search.pending:
            break
        spent += outcomes[told].paid / one_pass if outlook.by_dollars else 1
        while len(picks) < len(budgets) and spent > budgets[len(picks)]:
            picks.append(pick())
        if len(picks) < len(budgets):
            search.tell(outcomes[told])
            told += 1
    return picks + [pick()] * (len(budgets) - len(picks)), search
