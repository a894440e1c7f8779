"""Finds both arms' runs on a task of a proof or of a check, for views."""

from collections.abc import Iterable, Mapping
from itertools import count, takewhile
from typing import NamedTuple

from fairtrial.core.outcome import Run
from fairtrial.core.records.check import check_run_key
from fairtrial.core.records.proposal import Candidate
from fairtrial.store import CHECK, Journal, Store
from fairtrial.store.history import CheckLog, History, PhaseLog, ProofLog, recorded_runs


class PairKeys(NamedTuple):
    """The keys of the two runs of one repetition. The journal may lack either."""

    baseline: str
    candidate: str


def proof_pairs(proof: ProofLog, candidate: Candidate, task: str) -> list[PairKeys]:
    frozen = proof.frozen
    return [
        PairKeys(
            baseline=frozen.run_key(candidate, "baseline", task, repetition),
            candidate=frozen.run_key(candidate, "candidate", task, repetition),
        )
        for repetition in range(frozen.proposal.protocol.repetitions)
    ]


def check_pair(check: CheckLog, task: str, repetition: int) -> PairKeys:
    return PairKeys(
        baseline=check_run_key(check.begun.course, "baseline", task, repetition),
        candidate=check_run_key(check.begun.course, "candidate", task, repetition),
    )


def check_pairs(check: CheckLog, task: str) -> list[PairKeys]:
    """As many pairs as the check ran on the task, from its first repetition on."""
    pairs = (check_pair(check, task, repetition) for repetition in count())
    return list(takewhile(lambda pair: any(key in check.results for key in pair), pairs))


def runs_of_pairs(store: Store, log: PhaseLog, pairs: Iterable[PairKeys]) -> Mapping[str, Run]:
    """Those of the pairs' runs that the journal has, by key."""
    keys = (key for pair in pairs for key in pair if key in log.results)
    return recorded_runs(store, [(key, log.results[key]) for key in keys])


def find_check(store: Store, study: str, check_id: str | None = None) -> CheckLog | None:
    """The study's check with this id, or else the one that began last."""
    begun = []
    for name in store.check_journals(f"{study}{CHECK}"):
        first = next(iter(Journal(store, name).read()))
        if check_id in (None, first.event["course"]):
            begun.append((first.time, name))
    if not begun:
        return None
    _, name = max(begun)
    return History.read(Journal(store, name)).check
