"""What a budget buys and how likely a proof is, worked out before anything is spent."""

import math
from decimal import Decimal

from fairtrial.core.budget import Amount, Budget, Spent
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.engine.searching import LOGICAL_SHARE
from fairtrial.engine.session import held_out_units, shares_of, unseen_units
from fairtrial.engine.setup import Setup
from fairtrial.proof.power import Power, Scenario, forecast
from fairtrial.proof.units import Pair, Reading
from fairtrial.store import Store
from fairtrial.store.events import Subject
from fairtrial.store.history import History

_SAMPLE = 1000  # search tasks whose stored runs are read
_ENOUGH = 10
_SUPPOSED_GAIN = 0.1  # of quality, when that is the goal: an equal candidate cannot pass then


class Plan(Record):
    """A study's prospects. A unit is a held-out task, or with `group_by` a group."""

    study: str
    goal: Goal
    budget: Budget | None
    spent: Spent
    configs: int | None  # at most; None if there is no end to them
    fixed: dict[str, str]  # fields that only an expert of the user's can vary, and why
    search_tasks: int
    held_out_tasks: int
    duplicates: int
    grouped: bool
    unseen_units: int
    run_usd: float | None  # the mean bill of the baseline's stored runs
    search_runs: int | None  # None while no price or count caps them
    proof_units: int
    proof_runs: int
    proof_usd: float | None
    disagreement: float  # supposed of the candidate, like the next two
    quality_gain: float
    saving: float | None
    measured_tasks: int  # that the suppositions come from; 0 if they are defaults
    power: Power
    strict: bool
    workers: int
    lookahead: int
    under_proof: bool
    refusal: str | None  # why `run` would not start


def plan(setup: Setup, store: Store | None, history: History) -> Plan:
    subject, budget = setup.subject(history.restarts), setup.budget
    search = history.search if history.search and history.search.begun.subject == subject else None
    best = search.stopped.best if search and search.stopped else None
    baseline = _stored(setup, store, subject, setup.space.id(setup.baseline))
    rival = _stored(setup, store, subject, best.id) if best else {}
    bill = sum((run.bill for run in baseline.values()), Decimal(0)) / len(baseline or [0])

    proof = history.proof
    proof = proof if proof and proof.frozen.subject == subject else None
    units = unseen_units(setup, store)
    if proof:
        own = {drawn.unit for drawn in proof.drawn}
        units |= {unit: tasks for unit, tasks in held_out_units(setup).items() if unit in own}
    shares = shares_of(setup, units)
    price = shares.price(bill)
    planned = shares.planned(budget.amount, price) if budget else shares.units
    left = (budget.amount - price * planned) * LOGICAL_SHARE if budget else None
    search_runs = left.buys(Amount(bill, 1)) if left else math.inf
    scenario, measured = _scenario(setup.goal, baseline, rival)
    limits = setup.limits_of(setup.space.load(best.config)) if best else setup.limits
    if isinstance(limits, Limits) and scenario.baseline_metrics:  # a loose one costs power
        bound = limits.enforced(setup.goal.minimize or "")
        scenario = scenario.model_copy(update={"candidate_bound": bound})
    return Plan(
        study=setup.name,
        goal=setup.goal,
        budget=budget,
        spent=history.spent,
        configs=int(setup.space.size) if math.isfinite(setup.space.size) else None,
        fixed=dict(setup.space.fixed),
        search_tasks=len(setup.tasks.search),
        held_out_tasks=len(setup.tasks.held_out),
        duplicates=setup.tasks.duplicates,
        grouped=setup.group_by is not None,
        unseen_units=shares.units,
        run_usd=float(bill) if baseline else None,
        search_runs=int(search_runs) if math.isfinite(search_runs) else None,
        proof_units=planned,
        proof_runs=round(price.runs * planned),
        proof_usd=float(bill) * price.runs * planned if baseline else None,
        disagreement=scenario.disagreement,
        quality_gain=scenario.shift,
        saving=scenario.saving if setup.goal.minimize else None,
        measured_tasks=measured,
        power=forecast(setup.goal, planned, scenario, setup.stream),
        workers=setup.workers,
        lookahead=setup.lookahead,
        strict=setup.thresholds.strict,
        under_proof=proof is not None,
        refusal=None if proof else _refusal(setup, bill),
    )


def check_provable(setup: Setup, bill: Decimal | None = None) -> None:
    """Refuse a study whose proof could not pass, on its tasks or within its budget."""
    shares = shares_of(setup, held_out_units(setup))
    shares.check_units(setup.held_out_share)
    shares.check_budget(setup.require_budget(), shares.price(bill))


def _refusal(setup: Setup, bill: Decimal) -> str | None:
    try:
        check_provable(setup, bill)
    except InputError as error:
        return str(error)
    return None


def _stored(setup: Setup, store: Store | None, subject: Subject, config: str) -> dict[str, Run]:
    """A config's first repetition on each search task that it has run, under any study's name."""
    if store is None:
        return {}
    tasks = setup.search_order()[:_SAMPLE]
    keys = {subject.run_key("search", config, task.id, 0): task.id for task in tasks}
    found = store.find(keys)
    return {task: Run.model_validate(found[key][1]) for key, task in keys.items() if key in found}


def _scenario(goal: Goal, baseline: dict[str, Run], rival: dict[str, Run]) -> tuple[Scenario, int]:
    def seen(run: Run) -> Reading:
        return Reading(run.quality, run.metrics.get(goal.minimize or ""))

    pairs = [Pair(seen(run), seen(rival[task])) for task, run in baseline.items() if task in rival]
    metrics = [metric for _, metric, _ in map(seen, baseline.values()) if metric is not None]
    if len(pairs) >= _ENOUGH:
        scenario = Scenario.from_pairs(pairs)
    else:
        pairs = []
        scenario = Scenario(baseline_metrics=tuple(metrics) if len(metrics) >= _ENOUGH else ())
    if goal.minimize is None:
        disagreement = scenario.disagreement if pairs else 2 * _SUPPOSED_GAIN
        better = {"shift": _SUPPOSED_GAIN, "disagreement": max(disagreement, _SUPPOSED_GAIN)}
        scenario = scenario.model_copy(update=better)
    return scenario, len(pairs)
