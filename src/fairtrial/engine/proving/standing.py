"""Which of a study's earlier proofs still stand.

A proof that stands is resumed, or its verdict is returned. It is never made again, since a second
proof of the same candidate would be a second chance.
"""

import time
from collections.abc import Iterable

from fairtrial.engine.doubts import inputs_of
from fairtrial.engine.proving.gathering import other_looks
from fairtrial.engine.setup import Setup
from fairtrial.store import Store
from fairtrial.store.events import Subject
from fairtrial.store.history import History, ProofLog


class StandingProofs:
    """The proofs in a study's history, judged against the study as it is now."""

    def __init__(self, setup: Setup, subject: Subject, store: Store, history: History) -> None:
        self._setup = setup
        self._subject = subject
        self._store = store
        self._history = history
        self._inputs = inputs_of(setup, history, subject.system)

    def latest(self) -> ProofLog | None:
        """The proof of the latest search's pick, if it stands and so does that search."""
        proof, search = self._history.proof, self._history.search
        if proof is None or search is None or search.begun.subject != self._subject:
            return None
        if self._inputs.differences(search.reads):
            return None
        return self._choose([proof])

    def latest_named(self) -> ProofLog | None:
        """The latest proof, if it was frozen without a search and stands."""
        proof = self._history.proof
        if proof is None or proof.frozen.search is not None:
            return None
        return self._choose([proof]) if proof.frozen.subject == self._subject else None

    def of_pick(self, pick: str) -> ProofLog | None:
        """The proof of this candidate that stands, if any does."""
        return self._choose(log for log in self._history.proofs.values() if log.frozen.pick == pick)

    def stands(self, log: ProofLog) -> bool:
        tasks = self._setup.proof_tasks(both_sides=log.frozen.both_sides)
        if not log.keeps_tasks(tasks) or self._inputs.differences(log.reads):
            return False
        if log.concluded is not None and log.concluded.verdict == "fail":
            return True  # a fail never expires
        if time.time() > log.frozen.proposal.expires_at:
            return False
        if log.final:
            return True
        return all(look.kind != "searched" for look in other_looks(self._store, log))

    def _choose(self, logs: Iterable[ProofLog]) -> ProofLog | None:
        """Of those that answer this question and stand: the latest final one, or the latest."""
        question = self._subject.question
        standing = [log for log in logs if log.question == question and self.stands(log)]
        return max(reversed(standing), key=lambda log: log.final, default=None)
