"""What a page adds about a study's proof: its tasks, its growth and its spend.

The tasks are those of the sealed evidence, each of which the journal has as drawn. A run that a
worker made ahead of need is in neither, and so is never shown. See `audit/visibility.py`.
"""

from dataclasses import replace

import numpy as np

from fairtrial.audit.paired_runs import proof_pairs
from fairtrial.audit.visibility import blind_tasks, drawn_tasks
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.core.slice_fields import SliceValue
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.setup import Setup
from fairtrial.proof.claims import claims_of
from fairtrial.proof.first_units import with_caps
from fairtrial.proof.methods import method_named
from fairtrial.proof.pairing import ScheduledRuns
from fairtrial.proof.table import ArmRuns
from fairtrial.proof.table_builder import table_of
from fairtrial.report.model import ClaimGrowth, ReportData
from fairtrial.report.sources.growth import growth_of_table
from fairtrial.report.sources.spend import spend_breakdown
from fairtrial.report.sources.stored_pairs import StoredPairs, tested_values
from fairtrial.report.sources.tasks import FULL_PAGE, TestedTasks, arm_runs, task_list
from fairtrial.store import Store
from fairtrial.store.history import ProofLog

_TaskPairs = list[tuple[Observation | None, Observation | None]]


def with_proof_details(
    report: ReportData, setup: Setup, store: Store, proof: ProofLog, candidate_id: str
) -> ReportData:
    if report.proof is None or proof.evidence is None:
        return report
    proposal = proof.frozen.proposal
    candidate = proposal.candidate(candidate_id)
    evidence = stored_evidence(store, proof.evidence)
    part = evidence.parts[proposal.candidates.index(candidate)]
    runs = ScheduledRuns(proposal, part.observations, evidence.added, check_start_times=False)

    numbers = {task: number for number, task in enumerate(drawn_tasks(proof), start=1)}
    tested: dict[str, _TaskPairs] = {}
    for unit, unit_pairs in zip(runs.units, runs.units_to_test(), strict=True):
        pairs_by_task = zip(unit.tasks, unit_pairs, strict=True)
        tested.update((task, pairs) for task, pairs in pairs_by_task if task in numbers)
    if not tested:
        return report

    ids = list(tested)
    keys = [proof_pairs(proof, candidate, task) for task in ids]
    qualities = {
        key: run.score if run else None
        for task_keys, pairs in zip(keys, tested.values(), strict=True)
        for pair_keys, pair in zip(task_keys, pairs, strict=True)
        for key, run in zip(pair_keys, pair, strict=True)
    }
    stored = StoredPairs(
        store=store,
        log=proof,
        goal=proposal.goal,
        keep_text=setup.keep_text,
        ids=ids,
        keys=keys,
        contents={task.id: task.content for task in (*setup.tasks.search, *setup.tasks.held_out)},
        qualities=qualities,
    )

    def arm(side: int) -> ArmRuns:
        return arm_runs(
            [
                (position, tested_values(run, run.score, proposal.goal) if run else {})
                for position, pairs in enumerate(tested.values())
                for run in (pair[side] for pair in pairs)
            ]
        )

    withheld = blind_tasks(store, proof)
    blind = np.array([task in withheld for task in ids])
    examples = [
        next((run for pair in pairs for run in pair if run), None) for pairs in tested.values()
    ]
    tasks = TestedTasks(
        goal=proposal.goal,
        ids=ids,
        baseline=arm(0),
        candidate=arm(1),
        title=stored.title,
        details=stored.details,
        slices={name: [_slice(run, name) for run in examples] for name in proposal.sliced_fields},
        numbers=[numbers[task] for task in ids],
        tied=np.array([run is not None and run.pair == "tie" for run in examples]),
        blind=blind,
    )
    return replace(
        report,
        tasks=task_list(tasks, FULL_PAGE),
        # A step of the curve would tell which arm a hidden pair's label or judge favoured.
        growth=() if blind.any() else _growth(report, proposal, candidate, runs),
        spend=spend_breakdown(stored, np.flatnonzero(~blind).tolist()),
    )


def _slice(run: Observation | None, field: str) -> SliceValue:
    return () if run is None else run.slices.get(field, ())


def _growth(
    report: ReportData, proposal: Proposal, candidate: Candidate, runs: ScheduledRuns
) -> list[ClaimGrowth]:
    terms = proposal.terms(with_caps(proposal, candidate, runs.by_slot))
    table = table_of(claims_of(terms), runs.units_to_test())
    method = method_named(proposal.protocol.method)
    return growth_of_table(report.claims, method, terms, table)
