"""The whole job done with Optuna, on a study's tasks and within its budget.

Both use the best of the set-ups in `peers.py`: TPE, with trials that race up to 200 tasks, and an
objective that is the saving times the chance of keeping the margin.
"""

from job_driver import NO_ANSWER, Answer, proven
from peers import RACING_RUNGS, Ledger, tpe_with

from fairtrial.core.budget import Amount, exact
from fairtrial.engine.held_out import unseen_units
from fairtrial.engine.sizing import ProofSizing


def optuna_then_proof(study, sample, *, share):
    """Optuna searches on `share` of the tasks, and fairtrial's test judges its winner."""
    setup = study._setup
    tasks = setup.search_order[: min(round(share * sample.tasks), RACING_RUNGS[-1])]
    sizing = ProofSizing.of(setup, unseen_units(setup, None, searched=tasks))
    price = sizing.price(exact(float(sample.one_pass) / sample.tasks))
    for_search = setup.budget.amount - price * sizing.units
    searched = sample.on_tasks([task.content["index"] for task in tasks])
    winner, ledger = _search(searched, setup.seed, for_search, sizing.units)
    if winner == sample.baseline:
        return NO_ANSWER
    seen = ledger.made[ledger.key(winner)]
    bills = [searched.outcomes(arm)[1][seen].tolist() for arm in (sample.baseline, winner)]
    spent = Amount(exact(float(ledger.spend * searched.one_pass)), ledger.runs)
    return proven(
        setup, sample, winner, bills, tasks, setup.budget.amount - spent.least(for_search)
    )


def optuna_alone(study, sample):
    """Optuna has every task and the whole budget, and its winner is shipped with no proof."""
    setup = study._setup
    winner, _ = _search(sample, setup.seed, setup.budget.amount, sample.tasks)
    return NO_ANSWER if winner == sample.baseline else Answer(winner, "pass", 1.0)


def _search(sample, seed, budget, proof_tasks):
    passes = float(budget.usd) / sample.one_pass
    ledger = Ledger(sample, True, seed, (passes,), proof_tasks=proof_tasks, most_runs=budget.runs)
    (winner,) = tpe_with(ledger, seed, RACING_RUNGS)
    return winner, ledger
