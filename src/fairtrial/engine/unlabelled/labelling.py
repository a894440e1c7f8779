"""Shows people a proof's differing pairs blind, and journals what they answer.

Nothing that leaves this module says which arm gave which output: a pair has an id, an input and
two outputs in a keyed order. With a judge, the pairs are a sample of those that it has scored.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pydantic_core

from fairtrial.core.errors import InputError
from fairtrial.core.records.labels import PairAnswer
from fairtrial.core.text import masked
from fairtrial.engine.proving.gathering import stored_evidence
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.engine.unlabelled.agreement import judge_sample
from fairtrial.engine.unlabelled.pairs import OutputPair, pairs_among
from fairtrial.engine.unlabelled.ties import OutputComparer
from fairtrial.execution.streams import Streamed
from fairtrial.proof.live import LiveProof, LiveProofWithoutCaps
from fairtrial.store import Store, events
from fairtrial.store.history import recorded_runs


@dataclass(frozen=True, kw_only=True)
class BlindPair:
    """An input and two outputs, as text."""

    id: str
    input: str
    first: str
    second: str


class Labelling:
    """The pairs of the study's latest proof. The caller holds the study's lock in the store."""

    def __init__(self, setup: Setup, store: Store) -> None:
        self._setup = setup
        self._recorder = Recorder(store, setup.name)
        log = self._recorder.history.proof
        if log is None or log.evidence is None or log.frozen.proposal.protocol.unlabelled is None:
            raise InputError(
                f"The study {setup.name!r} has no pairs to label. They come from a proof with "
                "held_out=ft.Unlabelled(...): run it first, with `fairtrial run` or `prove`."
            )
        self.log = log
        (part,) = stored_evidence(store, log.evidence).parts
        self._pairs = pairs_among(log, part.observations)
        to_label = [pair for pair in self._pairs if pair.differs]
        self._to_label = judge_sample(self._pairs) if log.is_judged else to_label
        self._tasks = setup.proof_tasks(both_sides=False)
        self._comparer = OutputComparer(setup)
        # A pair may have been labelled, and have dropped out since the proof was decided earlier.
        self._task_of_pair = {pair: event.task for pair, event in log.labels.latest.items()}
        self._task_of_pair |= {pair.id: pair.task for pair in self._to_label}

    def knows(self, pair: str) -> bool:
        return pair in self._task_of_pair

    def open_pairs(self) -> list[OutputPair]:
        """Those that a label would still count for: the unseen in order, and then the skipped."""
        labels = self.log.labels
        tasks = self._tasks.keys() - labels.shown_tasks
        pairs = [pair for pair in self._to_label if pair.task in tasks]
        unseen = [pair for pair in pairs if labels.awaits(pair.id, pair.task)]
        skipped = [pair for pair in pairs if labels.answer(pair.id) == "skip"]
        return [*unseen, *(pair for pair in skipped if pair.id not in labels.changed)]

    def blind(self, pair: OutputPair) -> BlindPair:
        results = [(key, self.log.results[key]) for key in pair.run_keys]
        first, second = recorded_runs(self._recorder.store, results).values()
        return BlindPair(
            id=pair.id,
            input=_as_text(self._tasks[pair.task].content),
            first=_as_text(self._comparer.stored_output(first)),
            second=_as_text(self._comparer.stored_output(second)),
        )

    def record(self, answers: Iterable[tuple[str, PairAnswer | None, str]]) -> None:
        """Saves each pair's id with its answer and who gave it. None takes an answer back."""
        course, now = self.log.frozen.course, time.time()
        for pair, answer, reviewer in answers:
            task = self._task_of_pair[pair]
            self._recorder.record(
                events.Labelled(
                    course=course, pair=pair, task=task, answer=answer, reviewer=reviewer, at=now
                )
            )
        self._recorder.commit()

    def is_decided(self) -> bool:
        """Whether the labels so far end the proof. It shows nothing of which way."""
        if self.log.is_judged:
            return False
        proposal = self.log.frozen.proposal
        runs = {
            run.slot: run
            for pair in self._pairs
            for run in pair.compared(is_tie=not pair.differs, runs={})
        }
        tasks = {pair.task for pair in self._pairs}
        live = LiveProofWithoutCaps if proposal.protocol.bounding_units else LiveProof
        retries = self._setup.production_retries
        proof = live(proposal, proposal.candidates[0], production_retries=retries)
        for unit in self.log.units:
            if proof.decided or unit.tasks[0] not in tasks:
                break
            slots = proposal.protocol.schedule([unit])
            proof.add(unit, {slot: runs[slot] for slot in slots})
        return proof.decided


def _as_text(value: Any) -> str:
    """A value in full, for a person to read."""
    if isinstance(value, Streamed):
        is_text = all(isinstance(item, str) for item in value.items)
        value = "".join(value.items) if is_text else value.items
    if not isinstance(value, str):
        value = pydantic_core.to_json(value, indent=1, fallback=repr, bytes_mode="hex").decode()
    return masked(value)
