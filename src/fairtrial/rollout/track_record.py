"""Finds every verdict and rollback that a store records of one candidate.

Each proof keeps its own alpha, so a candidate that is put up again under another seed or name gets
another chance at a wrong pass. That cannot be forbidden, since the code may have been mended in
between. Instead, whoever reads a result or signs an approval is shown all the other attempts.

The list is computed from the journals whenever it is shown. It is never stored, sealed or signed.
So it includes a rollback that came after the verdict, and what `verify` derives for one study does
not depend on any other.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from fairtrial.core.errors import FairtrialError
from fairtrial.core.goal import Verdict
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.earlier import EarlierOutcome, EarlierVerdict, TrackRecord
from fairtrial.core.records.evidence import Evidence
from fairtrial.core.records.proposal import Arm, Proposal
from fairtrial.proof.assessment import assess
from fairtrial.rollout.differences import differences, is_same_candidate
from fairtrial.rollout.log import RolloutLog
from fairtrial.rollout.machine import MOVES, CanaryStage
from fairtrial.store import ROLLOUT, Journal, Store, events

_CANARY_OUTCOMES: dict[CanaryStage, EarlierOutcome] = {
    "passed": "pass",
    "adopted": "pass",
    "inconclusive": "inconclusive",
    "rolled_back": "rolled_back",
    "undone": "undone",
}


class CandidateInQuestion(NamedTuple):
    """The candidate whose record is wanted. Before a freeze it has no proposal or evidence."""

    baseline: Mapping[str, Any]
    config: Mapping[str, Any]
    proposal: str | None
    evidence: str | None


class _Attempt(NamedTuple):
    """A verdict as it was found, before it is compared with the present proposal."""

    verdict: EarlierVerdict
    candidate: Arm
    evidence: str


def track_record(store: Store, candidate: CandidateInQuestion, *, now: float) -> TrackRecord:
    """Reads every journal in the store. A damaged one is named, and hides no other."""
    reader = _Reader(store, candidate, now)
    unreadable = []
    # Evidence from a user's own runner has a rollout and no study.
    for study in sorted({name.removesuffix(ROLLOUT) for name in store.journals()}):
        for read in (reader.read_proofs, reader.read_submissions, reader.read_canaries):
            try:
                read(study)
            except (FairtrialError, ValidationError, KeyError):
                unreadable.append(study)
    return TrackRecord(
        verdicts=tuple(sorted(reader.verdicts(), key=lambda verdict: verdict.at)),
        unreadable=tuple(dict.fromkeys(unreadable)),
    )


@dataclass
class _Reader:
    """Gathers the attempts of one candidate, study by study."""

    store: Store
    wanted: CandidateInQuestion
    now: float
    proposals: dict[str, Proposal] = field(default_factory=dict)  # by address
    assessed: set[str] = field(default_factory=set)  # the addresses of evidence with a verdict
    attempts: dict[tuple[str, ...], _Attempt] = field(default_factory=dict)

    def read_proofs(self, study: str) -> None:
        # Nearly all entries are runs and rounds, which need not be parsed.
        for entry in Journal(self.store, study).read():
            if entry.event["kind"] == "frozen":
                frozen = events.Frozen.model_validate(entry.event)
                self.proposals[frozen.course] = frozen.proposal
            elif entry.event["kind"] == "concluded":
                assessment = events.Concluded.model_validate(entry.event).assessment
                if assessment is not None:
                    self._add_proof(study, assessment)

    def read_submissions(self, study: str) -> None:
        """Evidence that was put up for approval, and that no study in the store had assessed."""
        entries = Journal(self.store, study + ROLLOUT).read()
        addresses = [
            entry.event["result"] for entry in entries if entry.event["kind"] == "submitted"
        ]
        submissions = self.store.fetch(addresses)
        for address in filter(submissions.__contains__, addresses):
            proposal = Proposal(**submissions[address]["proposal"])
            self.proposals[proposal.address] = proposal
            if not any(self._is_wanted(proposal.baseline, arm) for arm in proposal.candidates):
                continue
            evidence = Evidence(**submissions[address]["evidence"])
            if evidence.address not in (*self.assessed, self.wanted.evidence):
                self._add_proof(study, assess(proposal, evidence, now=evidence.sealed_at))

    def read_canaries(self, study: str) -> None:
        log = RolloutLog(self.store, study)
        log.catch_up()
        for canary in log.canaries.values():
            release = canary.release
            if not self._is_wanted(release.baseline, release.candidate):
                continue
            # A move takes effect when it is due, though it is recorded only when someone looks.
            if (due := canary.due_move(self.now)) is not None:
                stage, reason = MOVES[canary.stage][due.move], due.reason
                at = min(self.now, canary.ends_at)
            elif canary.last_move is not None:
                stage, reason, at = canary.stage, canary.last_move.reason, canary.last_move.at
            else:
                continue  # it is still running
            outcome = _CANARY_OUTCOMES[stage]
            verdict = EarlierVerdict(
                kind="canary",
                outcome=outcome,
                study=study,
                at=at,
                proposal=release.proposal,
                why="" if outcome in ("pass", "undone") else reason.message,
            )
            attempt = _Attempt(verdict, release.candidate, release.evidence)
            self.attempts["canary", study, canary.id] = attempt

    def verdicts(self) -> Iterator[EarlierVerdict]:
        """Each attempt but the present one, with how it differs from that."""
        present = self.proposals.get(self.wanted.proposal or "")
        for attempt in self.attempts.values():
            if self._is_present(attempt):
                continue
            then = self.proposals.get(attempt.verdict.proposal)
            found = []
            if then is not None and present is not None:
                found = differences(then, attempt.candidate, present, self.wanted.config)
            yield attempt.verdict.model_copy(update={"differences": tuple(found)})

    def _add_proof(self, study: str, assessment: Assessment) -> None:
        self.assessed.add(assessment.evidence)
        proposal = self.proposals[assessment.proposal]
        # Each candidate of a shortlist has its own verdict. The reasons are those of just one.
        outcomes: dict[str, Verdict] = dict(assessment.diagnostics.shortlist)
        outcomes[assessment.candidate] = assessment.verdict
        for candidate in proposal.candidates:
            outcome = outcomes.get(candidate.id)
            if outcome is None or not self._is_wanted(proposal.baseline, candidate):
                continue
            is_explained = outcome != "pass" and candidate.id == assessment.candidate
            verdict = EarlierVerdict(
                kind="proof",
                outcome=outcome,
                study=study,
                at=assessment.assessed_at,
                proposal=assessment.proposal,
                why=assessment.reasons[0].message if is_explained and assessment.reasons else "",
            )
            # A proof that goes on is one test, so its later verdict replaces an inconclusive one.
            key = ("proof", assessment.proposal, candidate.id)
            self.attempts.pop((*key, "inconclusive"), None)
            self.attempts[*key, outcome] = _Attempt(verdict, candidate, assessment.evidence)

    def _is_wanted(self, baseline: Arm, candidate: Arm) -> bool:
        return is_same_candidate(
            (baseline.config, candidate.config), (self.wanted.baseline, self.wanted.config)
        )

    def _is_present(self, attempt: _Attempt) -> bool:
        """Whether it is the result being shown, or a canary of it whose pass stands."""
        verdict = attempt.verdict
        if verdict.proposal != self.wanted.proposal:
            return False
        if verdict.outcome == "fail":
            return attempt.evidence == self.wanted.evidence
        return verdict.kind == "proof" or verdict.outcome == "pass"
