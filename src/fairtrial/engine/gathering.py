"""Makes evidence of a study's runs, and keeps it in the store."""

from collections.abc import Sequence
from typing import Any

from fairtrial.core.errors import StoreError
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Evidence, Look, Observation, Part
from fairtrial.core.records.proposal import Candidate, Proposal, Slot
from fairtrial.metering.capability import check_capability
from fairtrial.proof.calibration import calibrate
from fairtrial.store import Store
from fairtrial.store.history import ProofLog, SearchLog, recorded_runs

_SEARCH_TASKS = 2000  # whose runs are read, for forecasts and the ablation


def observed(run: Run, slot: Slot, **more: Any) -> Observation:
    fields = ("config", "limits", "began", "ended", "status", "quality", "metrics", "cost_basis")
    return Observation(
        **slot._asdict(),
        **{name: getattr(run, name) for name in (*fields, "error_types")},
        trace=run.trace if run.limits else None,
        **more,
    )


def searched(store: Store, log: SearchLog, candidate: str, cache: str) -> list[Observation]:
    """The search runs that the baseline and a candidate both have, in pairs."""
    begun, found = log.begun, []
    arms = {"baseline": begun.problem.baseline_id, "candidate": candidate}
    asked = [(id, stop) for each in log.rounds for id, _, stop in each.legs if id in arms.values()]
    for task in begun.tasks[: min(_SEARCH_TASKS, *dict(asked).values())]:
        for repetition in range(begun.problem.repetitions):
            keys = {
                c: begun.subject.run_key("search", id, task, repetition) for c, id in arms.items()
            }
            if all(key in log.results for key in keys.values()):
                found += [(key, Slot(task, repetition, cache, c)) for c, key in keys.items()]  # type: ignore[arg-type]
    runs = recorded_runs(store, [(key, log.results[key]) for key, _ in found])
    return [observed(runs[key], slot, split="search") for key, slot in found]


def part_of(proposal: Proposal, candidate: Candidate, runs: Sequence[Observation]) -> Part:
    limits, version = candidate.loaded_limits(), proposal.protocol.versions["environment"]
    return Part(
        observations=tuple(runs),
        capability=check_capability(limits, version=version) if limits else None,
        calibration=calibrate(proposal, candidate, runs),
    )


def sealed(store: Store, log: ProofLog, parts: Sequence[Part]) -> Evidence:
    proposal = log.frozen.proposal
    added = log.units[len(proposal.protocol.held_out) :]
    return Evidence.sealed(
        proposal, parts, added=added, looks=looks_at(store, log.frozen.course, log.subjects)
    )


def looks_at(store: Store, proposal: str, subjects: set[str]) -> list[Look]:
    """What the store's ledger has on these tasks and groups, besides the proposal's own looks."""
    looks = (each for each in store.looks() if each.subject in subjects and each.course != proposal)
    return sorted(Look(each.subject, each.kind, each.time) for each in looks)


def stored_evidence(store: Store, address: str) -> Evidence:
    if (value := store.fetch([address]).get(address)) is None:
        raise StoreError(
            f"The evidence {address[:12]} in {store} is lost or damaged. Restore the store from a "
            "backup."
        )
    return Evidence.model_validate(value["evidence"])
