"""Fixes all that will decide a proof before its first run, or says why none is worth paying for.

The test is valid only if nothing in it was chosen from held-out results. So the method, the bounds,
the order of the units and the number planned all come from the options and from earlier runs on
other tasks, and enter the proposal's address. Only units that nobody has seen are listed. With no
search there are no earlier runs, and the proposal says which of its units will set the bounds.
"""

import platform
import time
from collections import defaultdict
from itertools import islice
from statistics import fmean

from fairtrial.core.budget import exact
from fairtrial.core.collector import collector_paused
from fairtrial.core.goal import Reason, maximizes
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.options import Canary, with_current_rules
from fairtrial.core.records.proposal import UNSPECIFIED, Arm, Candidate, Proposal, Protocol, Unit
from fairtrial.core.version import VERSION
from fairtrial.engine import reasons
from fairtrial.engine.copy_reasons import too_few_unseen
from fairtrial.engine.held_out import TasksByUnit, in_proof_order, searched_tasks, unseen_units
from fairtrial.engine.prospects import Prospects, repetitions_for, search_sample, unit_sizes
from fairtrial.engine.proving import slicing
from fairtrial.engine.proving.gathering import search_observations
from fairtrial.engine.proving.nomination import Nomination, Nominee, claim_bounds
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.engine.unlabelled.ties import check_ties
from fairtrial.proof.calibration import bases
from fairtrial.proof.forecasting import Forecaster
from fairtrial.proof.gates import unfit_for_proof
from fairtrial.proof.methods import LABELS_METHOD, default_method, method_named
from fairtrial.proof.overruns import largest_overruns
from fairtrial.proof.prospects.sample import Sample
from fairtrial.search.trials import PILOT_TASKS
from fairtrial.store import events
from fairtrial.store.history import ProofLog

# The proof's order is random, so its first tasks show how good the forecasts are on all.
_MOST_FORECAST_TASKS = 5000
_MOST_BOUNDING_UNITS = 30  # more would raise the caps little, and delay an early stop
_MOST_UNPRICED_UNITS = 1000  # planned while nothing says how many the dollars will buy


@collector_paused()
def freeze(
    setup: Setup, subject: events.Subject, recorder: Recorder, nomination: Nomination
) -> ProofLog | Reason:
    """Record a proposal for the nomination, and return the log of its proof."""
    history = recorder.history
    unharmed = slicing.without_harmed(setup, subject, history, nomination)
    if isinstance(unharmed, Reason):
        return unharmed
    nomination = unharmed
    if setup.inputs and (unsafe := check_ties(setup, recorder.store, history, subject.system)):
        return unsafe
    unseen = unseen_units(setup, recorder.store, searched=())
    sizing = ProofSizing.of(setup, unseen)
    if not sizing.has_enough_units:
        return too_few_unseen(setup, recorder.store, sizing)
    affordable = affordable_units(setup, nomination, sizing, recorder.seconds)
    if affordable < sizing.least:
        return reasons.no_budget_for_proof(history.spent, sizing)

    planned = int(min(sizing.units, affordable))
    repetitions, noise = _repetitions(setup, recorder, nomination, unseen, affordable)
    units = in_proof_order(setup, unseen)
    protocol = _protocol(setup, units, planned, repetitions, sizing.method.name)
    protocol = protocol.model_copy(update={"search_tasks": searched_tasks(setup, recorder.store)})
    search = nomination.search
    if search is None and setup.goal.metrics:
        bounding_units = max(sizing.method.bounding_units(planned), PILOT_TASKS)
        bounding_units = min(bounding_units, _MOST_BOUNDING_UNITS)
        protocol = protocol.model_copy(update={"bounding_units": bounding_units})
    search_log = history.searches[search.course] if search else None
    search_runs = {
        nominee.id: search_observations(
            recorder.store, search_log, nominee.id, setup.cache_condition
        )
        for nominee in nomination.candidates
    }
    limits = setup.baseline_limits
    proposal = Proposal(
        baseline=Arm(
            config=nomination.baseline.config, limits=limits.to_json() if limits else None
        ),
        candidates=tuple(
            _candidate(setup, protocol, nomination.baseline, nominee, search_runs[nominee.id])
            for nominee in nomination.candidates
        ),
        goal=setup.goal,
        protocol=protocol,
        thresholds=setup.thresholds,
        # Limits that are left open are set at approval, from the proof's runs.
        canary=_canary(setup, nomination) if search else with_current_rules(setup.canary),
        frozen_at=time.time(),
    )
    first_runs = search_runs[nomination.candidates[0].id]
    if search and (problems := unfit_for_proof(proposal, first_runs)):
        return problems[0].model_copy(update={"message": f"In search: {problems[0].message}"})

    arms = (nomination.baseline, *nomination.candidates)
    frozen = events.Frozen(
        course=proposal.address,
        proposal=proposal,
        subject=subject,
        search=search.course if search else None,
        decisions=search.decisions if search else None,
        pick=nomination.pick,
        used_usd=float(nomination.used.usd),
        used_runs=int(nomination.used.runs),
        bills={arm.id: arm.bill for arm in arms} if search else {},
        both_sides=setup.splits_by_share,
        noise=noise,
    )
    recorder.record(frozen)
    return history.proofs[frozen.course]


def affordable_units(
    setup: Setup, nomination: Nomination, sizing: ProofSizing, seconds_used: float
) -> float:
    """How many units the rest of the budget pays for, at the repetitions that search had."""
    budget = setup.require_budget()
    price = sizing.price(
        baseline=exact(nomination.baseline.bill.mean),
        candidate=exact(nomination.candidates[0].bill.mean),
    )
    affordable = (budget.amount - nomination.used).buys(price)
    if nomination.search is None and budget.usd is not None and not price.usd:
        affordable = min(affordable, max(_MOST_UNPRICED_UNITS, sizing.needed))
    if budget.seconds is not None and nomination.seconds_per_run is not None:
        seconds_per_unit = max(nomination.seconds_per_run * price.runs, 1e-9)
        affordable = min(affordable, (budget.seconds - seconds_used) / seconds_per_unit)
    return affordable


def _repetitions(
    setup: Setup, recorder: Recorder, nomination: Nomination, unseen: TasksByUnit, affordable: float
) -> tuple[int, float | None]:
    """How often the proof runs each task, and the measured noise if that was chosen from it."""
    if not setup.auto_repetitions:
        return setup.repetitions, None
    baseline, first = nomination.baseline, nomination.candidates[0]
    if nomination.search is None:
        budget = setup.require_budget()
        # With no price, repetitions could use up the budget before every task has been run.
        if budget.seconds is not None or (budget.usd is not None and not baseline.bill.mean):
            return 1, None
        prospects = Prospects(setup, default_method(), unit_sizes(unseen), Sample())
    else:
        log = recorder.history.searches[nomination.search.course]
        sample = search_sample(setup, recorder.store, log, first.id, nomination.repeated)
        prospects = Prospects(
            setup, default_method(), unit_sizes(unseen), sample, (baseline, first)
        )
    repetitions = repetitions_for(setup, prospects, affordable, len(nomination.candidates))
    return repetitions, prospects.sample.noise


def _protocol(
    setup: Setup, units: list[Unit], planned: int, repetitions: int, method: str
) -> Protocol:
    identities = setup.code.identities()
    python = f"{platform.python_implementation()} {platform.python_version()}"
    versions = {
        "code": identities[0].address,
        "scorer": identities[-1].address,  # an agent with no scorer scores itself
        "model": UNSPECIFIED,
        "provider": UNSPECIFIED,
        "environment": f"fairtrial {VERSION} on {python}",
    }
    thresholds = setup.thresholds
    if (label_plan := setup.label_plan) is not None:
        units = units[:planned]  # if it goes on, it draws from the log as that then is
        method = method if label_plan.judge else LABELS_METHOD
    return Protocol(
        workload=setup.name,
        versions=versions | setup.versions,
        held_out=tuple(units),
        planned=planned,
        grouped=setup.group_by is not None,
        repetitions=repetitions,
        cache_conditions=(setup.cache_condition,),
        shadow=thresholds.needs_shadow,
        real_failures=setup.real_failures,
        margin=setup.goal.margin,
        min_quality=thresholds.min_quality if thresholds.strict else 0.0,
        confidence=max(0.95, 1 - setup.goal.alpha),
        seed=setup.seed,
        synthetic=setup.synthetic,
        method=method,
        slices=slicing.slice_sizes(setup, units),
        unlabelled=label_plan,
        metering=setup.interceptor.options,
    )


def _candidate(
    setup: Setup,
    protocol: Protocol,
    baseline: Nominee,
    nominee: Nominee,
    search_runs: list[Observation],
) -> Candidate:
    limits = setup.limits_of(setup.space.load(nominee.config))
    if protocol.bounding_units:
        return Candidate(config=nominee.config, limits=limits.to_json() if limits else None)
    contents = {task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)}
    held_out = (task for unit in protocol.held_out for task in unit.tasks)
    forecast_tasks = max(_MOST_FORECAST_TASKS, 2 * setup.thresholds.min_calibration_tasks)
    forecaster = Forecaster(contents, list(islice(held_out, forecast_tasks)))
    return Candidate(
        config=nominee.config,
        limits=limits.to_json() if limits else None,
        bounds=claim_bounds(setup.goal, method_named(protocol.method), baseline, nominee),
        enforced=(baseline.bill.holds, nominee.bill.holds),
        forecasts=(
            *forecaster.forecasts(LATENCY, _changes_by_task(search_runs, LATENCY)),
            *forecaster.forecasts(COST, _changes_by_task(search_runs, COST)),
        ),
        cost_basis=bases(search_runs),
        suspect_slices=slicing.suspect_slices(setup.goal, protocol, contents, search_runs),
        largest_overruns=largest_overruns(
            {
                metric: _changes_by_task(search_runs, metric).values()
                for metric in setup.goal.metrics
            }
        ),
    )


def _changes_by_task(paired_runs: list[Observation], metric: str) -> dict[str, float]:
    """The candidate's mean change in a metric. The runs alternate, the baseline's first."""
    changes = defaultdict(list)
    for baseline, candidate in zip(paired_runs[::2], paired_runs[1::2], strict=True):
        if metric in baseline.metrics and metric in candidate.metrics:
            changes[baseline.task].append(candidate.metrics[metric] - baseline.metrics[metric])
    return {task: fmean(values) for task, values in changes.items()}


def _canary(setup: Setup, nomination: Nomination) -> Canary:
    candidates = nomination.candidates
    return setup.canary.completed(
        margin=setup.goal.margin,
        maximize=maximizes(setup.goal),
        strict=setup.thresholds.strict,
        latency_ms=max(arm.largest.get(LATENCY, 0) for arm in candidates),
        cost_usd=max(arm.largest.get(COST, 0) for arm in (nomination.baseline, *candidates)),
    )
