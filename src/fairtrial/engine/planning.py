"""What a budget buys and how likely a proof is, worked out before anything is spent."""

import math
from dataclasses import replace
from decimal import Decimal

from fairtrial.core.budget import Amount, Budget, Spent
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.records.search import Estimate
from fairtrial.engine.copy_reasons import near_copies
from fairtrial.engine.doubts import doubts_about
from fairtrial.engine.held_out import TasksByUnit, held_out_units, units_left, unseen_units
from fairtrial.engine.outside_identity import OutsideIdentity, outside_identity
from fairtrial.engine.searching.budget import LOGICAL_SHARE
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.engine.subject import current_subject
from fairtrial.proof.methods import method_named
from fairtrial.proof.power import Power
from fairtrial.proof.scenario import Scenario
from fairtrial.store import Store
from fairtrial.store.events import Subject
from fairtrial.store.history import History, ProofLog

_MOST_TASKS_READ = 1000  # search tasks whose stored runs are read
_ENOUGH_TASKS = 10  # for their runs to replace the default suppositions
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
    unused_margin: float | None = None  # one that was given beside `maximize`
    near_copies: Reason | None = None
    outside_identity: tuple[OutsideIdentity, ...] = ()


def plan(setup: Setup, store: Store | None, history: History) -> Plan:
    """The study's prospects, from whatever runs the store already holds."""
    subject, budget = current_subject(setup, history), setup.budget
    pick = _current_pick(history, subject)
    baseline_runs = _stored_runs(setup, store, subject, setup.space.baseline_id)
    pick_runs = _stored_runs(setup, store, subject, pick.id) if pick else {}
    bill = Decimal(0)
    if baseline_runs:
        bill = sum((run.bill for run in baseline_runs.values()), Decimal(0)) / len(baseline_runs)

    proof = history.proof if history.proof and history.proof.frozen.subject == subject else None
    if proof is not None and doubts_about(setup, history, proof).rule_out_reuse:
        proof = None
    sizing = ProofSizing.of(setup, _usable_units(setup, store, proof))
    method = method_named(proof.frozen.proposal.protocol.method) if proof else sizing.method
    price = sizing.price(bill)
    planned, search_runs = sizing.units, math.inf
    if budget is not None:
        planned = sizing.planned(budget.amount, price)
        search_share = (budget.amount - price * planned) * LOGICAL_SHARE
        search_runs = search_share.buys(Amount(bill, 1))

    scenario, measured = _scenario(setup.goal, baseline_runs, pick_runs)
    limits = setup.limits_of(setup.space.load(pick.config)) if pick else setup.limits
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
        unseen_units=sizing.units,
        run_usd=float(bill) if baseline_runs else None,
        search_runs=int(search_runs) if math.isfinite(search_runs) else None,
        proof_units=planned,
        proof_runs=round(price.runs * planned),
        proof_usd=float(bill) * price.runs * planned if baseline_runs else None,
        disagreement=scenario.disagreement,
        quality_gain=scenario.shift,
        saving=scenario.saving if setup.goal.minimize else None,
        measured_tasks=measured,
        power=method.forecast(setup.goal, planned, scenario, setup.stream),
        unused_margin=setup.unused_margin,
        near_copies=near_copies(setup, proof),
        outside_identity=outside_identity(setup.code),
        workers=setup.workers,
        lookahead=setup.lookahead,
        strict=setup.thresholds.strict,
        under_proof=proof is not None,
        refusal=None if proof else _refusal(setup, bill),
    )


def check_provable(setup: Setup, bill: Decimal | None = None) -> None:
    """Refuse a study whose proof could not pass, on its tasks or within its budget."""
    sizing = ProofSizing.of(setup, held_out_units(setup))
    sizing.check_units(setup.held_out_share)
    sizing.check_budget(setup.require_budget(), sizing.price(bill))


def check_provable_without_search(setup: Setup) -> None:
    """The same for a proof that may use every task, and the whole budget."""
    sizing = replace(ProofSizing.of(setup, units_left(setup, ())), after_search=False)
    sizing.check_units(None)
    sizing.check_budget(setup.require_budget(), sizing.price(None))


def _refusal(setup: Setup, bill: Decimal) -> str | None:
    try:
        setup.check_searchable()
        check_provable(setup, bill)
    except InputError as error:
        return str(error)
    return None


def _current_pick(history: History, subject: Subject) -> Estimate | None:
    search = history.search
    if search is None or search.stopped is None or search.begun.subject != subject:
        return None
    return search.stopped.best


def _usable_units(setup: Setup, store: Store | None, proof: ProofLog | None) -> TasksByUnit:
    """The units that nobody has seen, and those that a proof under way has drawn for itself."""
    searched = () if proof and proof.frozen.both_sides else None
    units = unseen_units(setup, store, searched=searched)
    if proof is not None:
        drawn = {event.unit for event in proof.drawn}
        units |= {unit: tasks for unit, tasks in units_left(setup, ()).items() if unit in drawn}
    return units


def _stored_runs(
    setup: Setup, store: Store | None, subject: Subject, config: str
) -> dict[str, Run]:
    """A config's first repetition on each search task that it has run, under any study's name."""
    if store is None:
        return {}
    tasks = setup.search_order[:_MOST_TASKS_READ]
    keys = {subject.run_key("search", config, task.id, 0): task.id for task in tasks}
    stored = store.find(keys)
    return {task: Run.model_validate(stored[key][1]) for key, task in keys.items() if key in stored}


def _scenario(goal: Goal, baseline: dict[str, Run], pick: dict[str, Run]) -> tuple[Scenario, int]:
    """The candidate to suppose, and the number of tasks on which that was measured."""
    pairs = [(run, pick[task]) for task, run in baseline.items() if task in pick]
    if len(pairs) >= _ENOUGH_TASKS:
        scenario = Scenario.from_runs(pairs, goal.minimize, goal.margins)
    else:
        pairs = []
        metric = goal.minimize or ""
        values = tuple(run.metrics[metric] for run in baseline.values() if metric in run.metrics)
        scenario = Scenario(baseline_metrics=values if len(values) >= _ENOUGH_TASKS else ())
    if goal.minimize is None and not goal.margin:
        disagreement = scenario.disagreement if pairs else 2 * _SUPPOSED_GAIN
        better = {"shift": _SUPPOSED_GAIN, "disagreement": max(disagreement, _SUPPOSED_GAIN)}
        scenario = scenario.model_copy(update=better)
    return scenario, len(pairs)
