"""Turns search's pick into a frozen proposal, or says why no proof is worth paying for."""

import platform
import time
from collections import defaultdict
from statistics import fmean

from fairtrial.core.budget import Amount, Budget, exact
from fairtrial.core.draws import keyed_order
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.outcome import COST, LATENCY
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import UNSPECIFIED, Arm, Candidate, Proposal, Protocol, Unit
from fairtrial.core.records.search import Estimate
from fairtrial.core.version import VERSION
from fairtrial.engine import reasons
from fairtrial.engine.gathering import searched
from fairtrial.engine.session import Session, shares_of, unseen_units
from fairtrial.engine.setup import Setup
from fairtrial.proof import gates
from fairtrial.proof.calibration import bases
from fairtrial.proof.coverage import uncovered
from fairtrial.proof.forecasting import forecast
from fairtrial.search.trials import PILOT_TASKS
from fairtrial.store import events
from fairtrial.store.history import ProofLog

LEAST_CHANCE = 0.05
_BOUND = 2  # times an arm's largest search run


def freeze(session: Session, found: events.SearchStopped, budget: Budget) -> ProofLog | Reason:
    setup, history = session.setup, session.history
    unseen = unseen_units(setup, session.store)
    if (shares := shares_of(setup, unseen)).units < shares.needed:
        return reasons.held_out_reused(shares)

    # Real spend moves with kills and workers, and the proof's size must not.
    log, chosen = history.searches[found.course], shortlist(found, setup.shortlist)
    charged = Amount(exact(found.charged_usd), found.told)
    used = history.total - log.spent + charged.least(log.spent)
    price = shares.price(*(exact(found.bills[arm.id].mean) for arm in (found.baseline, chosen[0])))
    affordable = (budget.amount - used).buys(price)
    if budget.seconds is not None and log.spent.runs:
        pace = log.seconds / log.spent.runs * price.runs
        affordable = min(affordable, (budget.seconds - session.seconds) / max(pace, 1e-9))
    if affordable < shares.needed:
        return reasons.no_budget_for_proof(history.spent, shares)

    order = keyed_order(setup.stream, "proof", unseen)
    units = [Unit(id, tuple(task.id for task in unseen[id])) for id in order]
    runs = [searched(session.store, log, each.id, setup.cache_condition) for each in chosen]
    largest = {n: max(each.largest.get(n, 0) for each in chosen) for n in (COST, LATENCY)}
    limits = setup.baseline_limits
    proposal = Proposal(
        baseline=Arm(config=found.baseline.config, limits=limits.to_json() if limits else None),
        candidates=tuple(
            _candidate(setup, found, each, own, units)
            for each, own in zip(chosen, runs, strict=True)
        ),
        goal=setup.goal,
        protocol=_protocol(setup, units, int(min(shares.units, affordable))),
        thresholds=setup.thresholds,
        canary=setup.canary.completed(
            margin=setup.goal.margin,
            strict=setup.thresholds.strict,
            latency_ms=largest[LATENCY],
            cost_usd=max(largest[COST], found.baseline.largest.get(COST, 0)),
        ),
        frozen_at=time.time(),
    )
    # What the search runs already lack would void the proof too.
    if void := [*uncovered(runs[0]), *gates.unmeasured(proposal, runs[0])]:
        return void[0].model_copy(update={"message": f"In search: {void[0].message}"})
    session.record(
        frozen := events.Frozen(
            course=proposal.address,
            proposal=proposal,
            subject=session.subject,
            search=found.course,
            decisions=found.decisions,
            pick=found.best.id if found.best else "",
            used_usd=float(used.usd),
            used_runs=int(used.runs),
            bills={each.id: found.bills[each.id] for each in (found.baseline, *chosen)},
        )
    )
    return history.proofs[frozen.course]


def shortlist(found: events.SearchStopped, most: int) -> list[Estimate]:
    """The pick and its best rivals, such that each is less safe and gains more than the last."""
    assert found.best is not None
    chosen = [found.best]
    for each in found.leaders:
        if len(chosen) < most and each.chance >= LEAST_CHANCE and each.tasks >= PILOT_TASKS:
            trades = ((each.chance - o.chance) * (_gain(o) - _gain(each)) > 0 for o in chosen)
            chosen += [each] * (each.worth > 0 and all(trades))
    return sorted(chosen, key=lambda each: -each.chance)


def bounds_of(
    goal: Goal, found: events.SearchStopped, candidate: Estimate
) -> dict[str, tuple[float, float]]:
    """A run counts for no more than its arm's limit, or else twice its largest search run."""

    def bound(arm: Estimate, metric: str) -> float:
        limit = found.bills[arm.id].limit if metric == goal.metric else None
        return _BOUND * arm.largest.get(metric, 0.0) if limit is None else limit

    return {name: (bound(found.baseline, name), bound(candidate, name)) for name in goal.metrics}


def _gain(each: Estimate) -> float:
    return each.worth / each.chance


def _candidate(
    setup: Setup,
    found: events.SearchStopped,
    chosen: Estimate,
    runs: list[Observation],
    units: list[Unit],
) -> Candidate:
    contents = {task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)}
    wanted = [task for unit in units for task in unit.tasks]
    limits = setup.limits_of(setup.space.load(chosen.config))
    return Candidate(
        config=chosen.config,
        limits=limits.to_json() if limits else None,
        bounds=bounds_of(setup.goal, found, chosen),
        enforced=(found.bills[found.baseline.id].holds, found.bills[chosen.id].holds),
        forecasts=tuple(
            each
            for metric in (LATENCY, COST)
            for each in forecast(metric, _changes(runs, metric), contents, wanted)
        ),
        cost_basis=bases(runs),
    )


def _changes(runs: list[Observation], metric: str) -> dict[str, float]:
    changes = defaultdict(list)
    for old, new in zip(runs[::2], runs[1::2], strict=True):
        if metric in old.metrics and metric in new.metrics:
            changes[old.task].append(new.metrics[metric] - old.metrics[metric])
    return {task: fmean(values) for task, values in changes.items()}


def _protocol(setup: Setup, units: list[Unit], planned: int) -> Protocol:
    agent, *scorer = setup.code.identities()
    python = f"{platform.python_implementation()} {platform.python_version()}"
    versions = {
        "code": agent.address,
        "scorer": (scorer[0] if scorer else agent).address,
        "model": UNSPECIFIED,
        "provider": UNSPECIFIED,
        "environment": f"fairtrial {VERSION} on {python}",
    }
    return Protocol(
        workload=setup.name,
        versions=versions | setup.versions,
        search_tasks=tuple(task.id for task in setup.tasks.search),
        held_out=tuple(units),
        planned=planned,
        grouped=setup.group_by is not None,
        repetitions=setup.repetitions,
        cache_conditions=(setup.cache_condition,),
        shadow=setup.thresholds.needs_shadow,
        real_failures=setup.real_failures,
        margin=setup.goal.margin,
        min_quality=setup.thresholds.min_quality * setup.thresholds.strict,
        confidence=max(0.95, 1 - setup.goal.alpha),
        seed=setup.seed,
        synthetic=setup.synthetic,
    )
