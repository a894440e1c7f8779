"""What a budget buys and how likely a proof is, worked out before anything is spent."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from fairtrial.core.budget import Amount, Budget, Spent
from fairtrial.core.errors import InputError
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.tasks import Task
from fairtrial.engine.copy_reasons import near_copies
from fairtrial.engine.doubts import doubts_about
from fairtrial.engine.held_out import TasksByUnit, units_left, unseen_units
from fairtrial.engine.outside_identity import OutsideIdentity, outside_identity
from fairtrial.engine.proof_plan import ProofPlanner, RepetitionsOption
from fairtrial.engine.searching.budget import logical_share
from fairtrial.engine.searching.task_share import tasks_of_search, tasks_to_search
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.engine.subject import current_subject
from fairtrial.engine.unlabelled.outlook import LabelOutlook, label_outlook
from fairtrial.proof.power import Power
from fairtrial.proof.prospects.candidate import ENOUGH_TASKS, supposed_gain
from fairtrial.store import Store
from fairtrial.store.events import Subject
from fairtrial.store.history import History, ProofLog

_MOST_TASKS_READ = 1000  # search tasks whose stored runs are read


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
    speculation: float = 0.0
    under_proof: bool
    refusal: str | None  # why `run` would not start
    unused_margin: float | None = None  # one that was given beside `maximize`
    near_copies: Reason | None = None
    outside_identity: tuple[OutsideIdentity, ...] = ()
    repetitions: int = 1  # of the proof; under "auto", those that a freeze would choose now
    auto_repetitions: bool = False
    noise: float | None = None  # the agent's own share of the disagreement, once it is measured
    repetition_options: tuple[RepetitionsOption, ...] = ()
    shortlist_chances: tuple[float, ...] = ()  # of those that search chose, each in its turn
    unlabelled: LabelOutlook | None = None  # `power` is then on its inputs


def plan(setup: Setup, store: Store | None, history: History) -> Plan:
    """The study's prospects, from whatever runs the store already holds."""
    subject, budget = current_subject(setup, history), setup.budget
    baseline_runs = _stored_runs(setup, store, subject, setup.space.baseline_id)
    bill = Decimal(0)
    if baseline_runs:
        bill = sum((run.bill for run in baseline_runs.values()), Decimal(0)) / len(baseline_runs)

    proof = history.proof if history.proof and history.proof.frozen.subject == subject else None
    if proof is not None and doubts_about(setup, history, proof).rule_out_reuse:
        proof = None
    to_search = tasks_of_search(setup, history, subject)
    units = _usable_units(setup, store, proof, () if _has_searched(history, subject) else to_search)
    sizing = ProofSizing.of(setup, units)
    search_runs = math.inf
    if budget is not None:
        price = sizing.price(bill)
        set_aside = price * sizing.set_aside(budget.amount, price)
        for_search = (budget.amount - set_aside) * logical_share(setup.speculation)
        search_runs = for_search.buys(Amount(bill, 1))

    planned = ProofPlanner(
        setup=setup,
        subject=subject,
        store=store,
        history=history,
        units=units,
        bill=bill,
        baseline_metrics={
            metric: [run.metrics[metric] for run in baseline_runs.values() if metric in run.metrics]
            for metric in setup.goal.metrics
        },
    ).plan(proof)
    prospects = planned.shortlist[0]
    measured_tasks = prospects.sample.tasks if prospects.sample.tasks >= ENOUGH_TASKS else 0
    proof_usd = planned.usd(planned.repetitions) if baseline_runs else None
    search = history.search if _has_searched(history, subject) else None
    outlook = label_outlook(setup, store, search, units=planned.units, usd=proof_usd)
    return Plan(
        study=setup.name,
        goal=setup.goal,
        budget=budget,
        spent=history.spent,
        configs=int(setup.space.size) if math.isfinite(setup.space.size) else None,
        fixed=dict(setup.space.fixed),
        search_tasks=len(to_search),
        held_out_tasks=len(setup.tasks.search) + len(setup.tasks.held_out) - len(to_search),
        duplicates=setup.tasks.duplicates,
        grouped=setup.group_by is not None,
        unseen_units=sizing.units,
        run_usd=float(bill) if baseline_runs else None,
        search_runs=int(search_runs) if math.isfinite(search_runs) else None,
        proof_units=planned.units,
        proof_runs=planned.runs(planned.repetitions),
        proof_usd=proof_usd,
        unlabelled=outlook,
        disagreement=prospects.candidate.disagreement,
        quality_gain=supposed_gain(setup.goal),
        saving=prospects.candidate.saving(setup.goal.minimize) if setup.goal.minimize else None,
        measured_tasks=measured_tasks,
        power=prospects.simulated(planned.repetitions).power(
            outlook.inputs if outlook else planned.units
        ),
        repetitions=planned.repetitions,
        auto_repetitions=setup.auto_repetitions,
        noise=prospects.sample.noise if measured_tasks else None,
        repetition_options=() if proof else planned.options(is_priced=bool(baseline_runs)),
        shortlist_chances=planned.chances() if len(planned.shortlist) > 1 else (),
        unused_margin=setup.unused_margin,
        near_copies=near_copies(setup, proof),
        outside_identity=outside_identity(setup.code),
        workers=setup.workers,
        lookahead=setup.lookahead,
        speculation=setup.speculation,
        strict=setup.thresholds.strict,
        under_proof=proof is not None,
        refusal=None if proof else _refusal(setup, bill),
    )


def check_provable(setup: Setup, bill: Decimal | None = None) -> None:
    """Refuse a study whose proof could not even earn a share, on its tasks or in its budget."""
    sizing = ProofSizing.of(setup, units_left(setup, tasks_to_search(setup)))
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


def _has_searched(history: History, subject: Subject) -> bool:
    search = history.search
    if search is None or search.stopped is None:
        return False
    return search.begun.subject == subject and search.stopped.best is not None


def _usable_units(
    setup: Setup, store: Store | None, proof: ProofLog | None, to_search: Sequence[Task]
) -> TasksByUnit:
    """The units that nobody has seen, and those that a proof under way has drawn for itself."""
    if proof is not None:
        to_search = () if proof.frozen.both_sides else setup.tasks.search
    units = unseen_units(setup, store, searched=to_search)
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
