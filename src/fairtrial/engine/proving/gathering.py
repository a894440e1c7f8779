"""Makes evidence of a study's runs, and keeps it in the store."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Literal

from fairtrial.core.errors import StoreError
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Evidence, Look, Observation, Part
from fairtrial.core.records.proposal import Candidate, Proposal, Slot
from fairtrial.core.slice_fields import SliceValue
from fairtrial.metering.capability import check_capability
from fairtrial.proof.calibration import calibrate
from fairtrial.store import Store, StoredResult
from fairtrial.store.history import ProofLog, SearchLog, recorded_runs

_MOST_SEARCH_TASKS = 2000  # whose runs are read, for forecasts and the ablation


def observed(
    run: Run,
    slot: Slot,
    *,
    split: Literal["held_out", "search"] = "held_out",
    late: bool = False,
    slices: Mapping[str, SliceValue] | None = None,
) -> Observation:
    """A run as evidence, which holds none of the user's text but its task's `slices`."""
    return Observation(
        task=slot.task,
        repetition=slot.repetition,
        cache=slot.cache,
        condition=slot.condition,
        split=split,
        config=run.config,
        limits=run.limits,
        began=run.began,
        ended=run.ended,
        status=run.status,
        quality=run.quality,
        metrics=run.metrics,
        cost_basis=run.cost_basis,
        error_types=run.error_types,
        trace=run.trace if run.limits else None,
        late=late,
        scores=run.scores,
        retries=run.retries,
        slices=dict(slices or {}),
        output=run.output_digest if split == "held_out" else None,
    )


def search_observations(
    store: Store, log: SearchLog | None, candidate: str, cache: str
) -> list[Observation]:
    """The search runs that the baseline and a candidate both have, in pairs, in that order."""
    if log is None:
        return []
    begun, baseline = log.begun, log.begun.problem.baseline_id
    tasks_asked = {config: stop for decided in log.rounds for config, _, stop in decided.legs}
    shared = min(tasks_asked[baseline], tasks_asked[candidate], _MOST_SEARCH_TASKS)
    slots: dict[str, Slot] = {}  # by the run's key
    for task, repetition in product(range(shared), range(begun.problem.repetitions)):
        baseline_key = begun.run_key(baseline, task, repetition)
        candidate_key = begun.run_key(candidate, task, repetition)
        if baseline_key in log.results and candidate_key in log.results:
            slots[baseline_key] = Slot(begun.tasks[task], repetition, cache, "baseline")
            slots[candidate_key] = Slot(begun.tasks[task], repetition, cache, "candidate")
    runs = recorded_runs(store, [(key, log.results[key]) for key in slots])
    return [observed(runs[key], slot, split="search") for key, slot in slots.items()]


def evidence_part(proposal: Proposal, candidate: Candidate, runs: Sequence[Observation]) -> Part:
    """The evidence on one candidate."""
    limits = candidate.loaded_limits()
    environment = proposal.protocol.versions["environment"]
    return Part(
        observations=tuple(runs),
        capability=check_capability(limits, version=environment) if limits else None,
        calibration=calibrate(proposal, candidate, runs),
    )


def sealed_evidence(
    store: Store, log: ProofLog, parts: Sequence[Part], *, production_retries: bool
) -> Evidence:
    return Evidence.sealed(
        log.frozen.proposal,
        parts,
        added=log.added_units,
        looks=other_looks(store, log),
        production_retries=production_retries,
    )


def other_looks(store: Store, log: ProofLog) -> list[Look]:
    """What the store's ledger has on a proof's tasks and groups, besides the proof's own looks.

    A later search may well run the tasks that a proof took from the search side. That takes
    nothing from a proof that had drawn them first, so such looks are left out.
    """
    subjects, course = log.subjects, log.frozen.course
    looks = [look for look in store.looks() if look.subject in subjects]
    drawn_at = {}
    if log.frozen.both_sides:
        drawn_at = {look.subject: look.time for look in looks if look.course == course}
    return sorted(
        Look(look.subject, look.kind, look.time)
        for look in looks
        if look.course != course and look.time <= drawn_at.get(look.subject, math.inf)
    )


def storable(evidence: Evidence) -> StoredResult:
    value = {"kind": "evidence", "key": evidence.address, "evidence": evidence.to_json()}
    return StoredResult.of(value)


def stored_evidence(store: Store, address: str) -> Evidence:
    value = store.fetch([address]).get(address)
    if value is None:
        raise StoreError(
            f"The evidence {address[:12]} in {store} is lost or damaged. Restore the store from a "
            "backup."
        )
    return Evidence.model_validate(value["evidence"])
