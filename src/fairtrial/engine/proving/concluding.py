"""Brings a study to its verdict: finds or freezes a proposal, proves it, and has it assessed.

The invariant is one proof for one candidate and question. A proof that stands is taken up again,
however often the command is run, and a new proposal is frozen only where there is none. Freezing
again on the same grounds would give the candidate a second chance at a wrong pass.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from fairtrial.core.errors import StudyError
from fairtrial.core.goal import Reason
from fairtrial.core.outcome import Run
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Observation, Part
from fairtrial.core.records.proposal import Candidate, Proposal
from fairtrial.core.tasks import Task
from fairtrial.engine import reasons
from fairtrial.engine.copy_reasons import too_few_unseen
from fairtrial.engine.harness import BrokenHarness
from fairtrial.engine.held_out import unseen_units
from fairtrial.engine.phase import Drive
from fairtrial.engine.proving import gathering, slicing
from fairtrial.engine.proving.freezing import freeze
from fairtrial.engine.proving.noise import with_noise_measured
from fairtrial.engine.proving.nomination import Nomination
from fairtrial.engine.proving.phase import ProofPhase, SharedRuns
from fairtrial.engine.proving.repeating import advise_repetitions
from fairtrial.engine.proving.same_outputs import remark_on_same_outputs
from fairtrial.engine.proving.standing import StandingProofs
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.setup import Setup
from fairtrial.engine.sizing import ProofSizing
from fairtrial.engine.unlabelled.outlook import advise_unlabelled
from fairtrial.engine.unlabelled.phase import UnlabelledPhase
from fairtrial.proof import retries
from fairtrial.proof.assessment import assess
from fairtrial.proof.blind_spots.checks import is_checked
from fairtrial.store import events
from fairtrial.store.history import ProofLog, recorded_runs

Nominate = Callable[[], Nomination | Reason]
"""Chooses what to prove, which may take a whole search; or says why there is nothing."""


class Prover:
    """Records the study's verdict."""

    def __init__(
        self, setup: Setup, subject: events.Subject, recorder: Recorder, drive: Drive
    ) -> None:
        self._setup = setup
        self._subject = subject
        self._recorder = recorder
        self._history = recorder.history
        self._drive = drive
        self._standing = StandingProofs(setup, subject, recorder.store, recorder.history)

    def prove_latest(
        self, nominate: Nominate, *, to_search: Sequence[Task], past_a_named_fail: bool
    ) -> None:
        """The latest proof goes on. Only without one is `nominate` called.

        `to_search` has the tasks that it may run. With `past_a_named_fail`, it is also called if
        the latest proof is of a named candidate that failed.
        """
        named = self._standing.latest_named()
        if past_a_named_fail and named and named.concluded and named.concluded.verdict == "fail":
            named = None
        self._conclude(named or self._standing.latest() or self._propose(nominate, to_search))

    def prove_nomination(self, nomination: Nomination) -> None:
        """Prove these candidates, whatever was proven last."""
        self._conclude(self._propose(lambda: nomination, ()))

    def take_labels(self) -> None:
        """Assess the latest proof again if it stands, on the inputs that it has run."""
        log = self._history.proof
        if log and log.question == self._subject.question and self._standing.stands(log):
            self._conclude(log, new_inputs=False)

    def _conclude(self, proof: ProofLog | Reason, *, new_inputs: bool = True) -> None:
        if isinstance(proof, Reason):
            concluded = self._conclusion([proof])
        elif proof.concluded is not None and proof.final and self._still_holds(proof.concluded):
            concluded = proof.concluded
        else:
            concluded = self._prove(proof, new_inputs=new_inputs)
        if concluded != self._history.concluded:
            self._recorder.record(concluded)
        self._recorder.commit()

    def _still_holds(self, concluded: events.Concluded) -> bool:
        """A pass that rests on `production_retries` is assessed again once that is withdrawn."""
        if concluded.verdict != "pass" or self._setup.production_retries:
            return True
        return all(reason.code != retries.DECLARED for reason in concluded.reasons)

    def _propose(self, nominate: Nominate, to_search: Sequence[Task]) -> ProofLog | Reason:
        question = self._subject.question
        proofs = (log for log in self._history.proofs.values() if log.question == question)
        if not any(map(self._standing.stands, proofs)):
            # With no old proof to take up, a search is wasted unless a new one could be made.
            unseen = unseen_units(self._setup, self._recorder.store, searched=to_search)
            sizing = ProofSizing.of(self._setup, unseen)
            if not sizing.has_enough_units:
                return too_few_unseen(self._setup, self._recorder.store, sizing)
        nomination = nominate()
        if isinstance(nomination, Reason):
            return nomination
        if earlier := self._standing.of_pick(nomination.pick):
            return earlier
        nomination = with_noise_measured(self._setup, self._recorder, nomination, self._drive)
        return freeze(self._setup, self._subject, self._recorder, nomination)

    def _prove(self, log: ProofLog, *, new_inputs: bool) -> events.Concluded:
        """Test the candidates in turn, until one does not pass."""
        proposal, store, before = log.frozen.proposal, self._recorder.store, log.concluded
        _check_clock(proposal)
        if before is not None and new_inputs:
            self._take_back_baseline_crashes(log)
        search = self._history.searches[log.frozen.search] if log.frozen.search else None
        (cache,) = proposal.protocol.cache_conditions
        parts: list[Part] = []
        shared = SharedRuns()
        for candidate in proposal.candidates:
            phase = self._phase(log, candidate, shared, new_inputs=new_inputs)
            try:
                stop = self._drive(phase)
            except BrokenHarness:
                phase.harness.take_back(self._recorder, phase.id, phase.asked)
                raise
            search_runs = gathering.search_observations(store, search, candidate.id, cache)
            runs = [*search_runs, *phase.observations]
            parts.append(gathering.evidence_part(proposal, candidate, runs))
            evidence = gathering.sealed_evidence(
                store, log, parts, production_retries=self._setup.production_retries
            )
            assessment = assess(proposal, evidence)
            if (candidate.id, "pass") not in assessment.diagnostics.shortlist:
                break

        explanation = list(assessment.reasons)
        # With a harmed slice, no further run or budget could bring a pass.
        is_blocked = any(reason.code == "slice_harmed" for reason in assessment.reasons)
        if assessment.verdict == "inconclusive" and not is_blocked:
            explanation += self._obstacles(proposal, phase.observations, stop)
            explanation += advise_repetitions(
                self._setup, self._recorder, log, assessment, phase.observations
            )
            explanation += advise_unlabelled(self._setup, store, log, assessment)
        explanation += slicing.harm_found_before(
            self._setup, self._subject, self._history, assessment
        )
        if assessment.verdict == "pass" and is_checked(proposal):
            explanation += remark_on_same_outputs(store, log, assessment.candidate)
        stored = gathering.storable(evidence)
        concluded = self._conclusion(explanation, assessment, stored.address)
        if before is not None and before.evidence and _only_time_moved(before, concluded):
            return before
        self._recorder.keep(stored)
        return concluded

    def _phase(
        self, log: ProofLog, candidate: Candidate, shared: SharedRuns, *, new_inputs: bool
    ) -> ProofPhase:
        setup, recorder = self._setup, self._recorder
        if log.frozen.proposal.protocol.unlabelled is None:
            return ProofPhase(setup, recorder, log, candidate, shared)
        return UnlabelledPhase(setup, recorder, log, candidate, shared, new_inputs=new_inputs)

    def _take_back_baseline_crashes(self, log: ProofLog) -> None:
        """They count as missing, so a proof that goes on tries them again."""
        runs = recorded_runs(self._recorder.store, log.results.items())
        crashed = [key for key, run in runs.items() if _is_baseline_crash(log.frozen.proposal, run)]
        if crashed:
            self._recorder.rewind(log.frozen.course, crashed, 0)

    def _obstacles(
        self, proposal: Proposal, runs: list[Observation], stop: events.Stop
    ) -> list[Reason]:
        """What kept an inconclusive proof from going further."""
        crashes: Counter[str] = Counter()
        for run in runs:
            if run.condition == "baseline" and _is_baseline_crash(proposal, run):
                crashes.update(run.error_types[:1])
        obstacles = []
        if crashes:
            obstacles.append(reasons.baseline_crashed(crashes))
        if stop != "done":
            obstacles.append(reasons.budget_spent(self._history.spent))
        return obstacles

    def _conclusion(
        self,
        explanation: list[Reason],
        assessment: Assessment | None = None,
        evidence_address: str | None = None,
    ) -> events.Concluded:
        return events.Concluded(
            course=assessment.proposal if assessment else None,
            subject=self._subject,
            verdict=assessment.verdict if assessment else "inconclusive",
            reasons=(*explanation, *self._verdicts_set_aside(assessment)),
            assessment=assessment,
            evidence=evidence_address,
            held_out=self._setup.held_out,
        )

    def _verdicts_set_aside(self, assessment: Assessment | None) -> list[Reason]:
        """The final verdicts on the same code and other candidates that no longer stand."""
        notes = []
        for log in self._history.proofs.values():
            if log.concluded is None or not log.final:
                continue
            if log.frozen.subject.system != self._subject.system:
                continue
            if assessment is not None and assessment.proposal == log.frozen.course:
                continue
            if assessment is not None and assessment.candidate == log.frozen.pick:
                continue  # it is shown with the candidate's track record, which is not stored
            if not self._standing.stands(log):
                notes.append(reasons.earlier_verdict(log.concluded.verdict))
        return notes


def _check_clock(proposal: Proposal) -> None:
    behind = proposal.frozen_at - time.time()
    if behind > 0:
        raise StudyError(
            f"The clock is {behind:.3g} s behind the freeze of this proof, so its runs would not "
            "count. Set it right, and run the command again."
        )


def _is_baseline_crash(proposal: Proposal, run: Run | Observation) -> bool:
    """Whether the baseline crashed with an exception that the study does not call a failure."""
    if run.status != "crashed" or run.config != proposal.baseline.id:
        return False
    return set(proposal.protocol.real_failures).isdisjoint(run.error_types)


def _only_time_moved(before: events.Concluded, now: events.Concluded) -> bool:
    return (
        before.reasons == now.reasons
        and before.finding == now.finding
        and before.held_out == now.held_out
    )
