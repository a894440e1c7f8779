"""Brings a study to its verdict: finds or freezes a proposal, proves it, and has it assessed."""

import time
from collections.abc import Callable

from fairtrial.core.budget import Budget
from fairtrial.core.errors import StudyError
from fairtrial.core.goal import Reason
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.evidence import Evidence, Part
from fairtrial.engine import gathering, reasons
from fairtrial.engine.dispatch import Dispatcher
from fairtrial.engine.freezing import LEAST_CHANCE, freeze
from fairtrial.engine.proving import Proving
from fairtrial.engine.session import Session, shares_of, unseen_units
from fairtrial.proof.assessment import assess
from fairtrial.store import StoredResult, events
from fairtrial.store.history import ProofLog, recorded_runs

Searcher = Callable[[Session], events.SearchStopped]


def conclude(session: Session, budget: Budget, search: Searcher) -> None:
    """A proof under way goes on; only without one is there search."""
    ground: ProofLog | Reason | None = _standing_proof(session)
    if ground is None:
        ground = _too_few_unseen(session) or _propose(session, search(session), budget)
    if isinstance(ground, Reason):
        concluded = _concluded(session, (ground,))
    elif ground.concluded is not None and ground.final:
        concluded = ground.concluded
    else:
        concluded = _prove(session, ground, budget)
    if concluded != session.history.concluded:
        session.record(concluded)
    session.journal.commit()


def _too_few_unseen(session: Session) -> Reason | None:
    """Why a search would be wasted: no new proposal could be proven, nor an old one be taken up."""
    question = session.subject.question
    if any(log.about[0] == question for log in session.history.proofs.values()):
        return None
    shares = shares_of(session.setup, unseen_units(session.setup, session.store))
    return reasons.held_out_reused(shares) if shares.units < shares.needed else None


def _standing_proof(session: Session, pick: str | None = None) -> ProofLog | None:
    """The proof that answers this study's question, on tasks that it still holds out.

    With no `pick`, that is the latest proof, if the space and the experts are unchanged.
    """
    subject, history = session.subject, session.history
    if pick is None:
        same = history.search is not None and history.search.begun.subject == subject
        logs = [history.proof] if history.proof and same else []
    else:
        logs = [log for log in history.proofs.values() if log.about[1] == pick]
    logs = [log for log in logs if log.about[0] == subject.question and _stands(session, log)]
    return max(reversed(logs), key=lambda log: log.final, default=None)


def _stands(session: Session, log: ProofLog) -> bool:
    if not log.keeps_tasks({task.id for task in session.setup.tasks.held_out}):
        return False
    if log.concluded is not None and log.concluded.verdict == "fail":
        return True
    if time.time() > log.frozen.proposal.expires_at:
        return False
    looks = gathering.looks_at(session.store, log.frozen.course, log.subjects)
    return log.final or all(look.kind != "searched" for look in looks)


def _propose(session: Session, found: events.SearchStopped, budget: Budget) -> ProofLog | Reason:
    goal, quality = session.setup.goal, found.baseline.quality
    if goal.minimize and quality is not None and quality <= goal.margin:
        return reasons.baseline_scores_nothing(found, goal)
    if found.best is None or found.best.chance < LEAST_CHANCE:
        return reasons.nothing_to_prove(found, session.history.spent)
    return _standing_proof(session, found.best.id) or freeze(session, found, budget)


def _prove(session: Session, log: ProofLog, budget: Budget) -> events.Concluded:
    """Test the candidates in turn, until one does not pass."""
    proposal, store, before = log.frozen.proposal, session.store, log.concluded
    search, (cache,) = (
        session.history.searches[log.frozen.search],
        proposal.protocol.cache_conditions,
    )
    if (behind := proposal.frozen_at - time.time()) > 0:
        raise StudyError(
            f"The clock is {behind:.3g} s behind the freeze of this proof, so its runs would not "
            "count. Set it right, and run the command again."
        )
    if before is not None:
        _take_back_crashes(session, log)
    parts: list[Part] = []
    course = None
    for candidate in proposal.candidates:
        course = Proving(session, log, budget, candidate, course)
        why = Dispatcher(session, course).drive()
        runs = [*gathering.searched(store, search, candidate.id, cache), *course.observations]
        parts.append(gathering.part_of(proposal, candidate, runs))
        evidence = gathering.sealed(store, log, parts)
        assessment = assess(proposal, evidence)
        if assessment.diagnostics.shortlist[-1:] != ((candidate.id, "pass"),):
            break
    assert course is not None
    more = course.obstacles(why) if assessment.verdict == "inconclusive" else []
    concluded = _concluded(session, (*assessment.reasons, *more), assessment, evidence)
    if before is not None and before.evidence and _same(before, concluded):
        return before
    session.journal.keep(_result(evidence))
    return concluded


def _take_back_crashes(session: Session, log: ProofLog) -> None:
    """The baseline's count as missing, so a proof that goes on tries them again."""
    proposal = log.frozen.proposal
    crashed = [
        key
        for key, run in recorded_runs(session.store, log.results.items()).items()
        if (run.config, run.status) == (proposal.baseline.id, "crashed")
        if set(proposal.protocol.real_failures).isdisjoint(run.error_types)
    ]
    if crashed:
        session.rewind(log.frozen.course, crashed, 0)


def _same(before: events.Concluded, now: events.Concluded) -> bool:
    """Whether nothing but the time has moved."""
    return all(getattr(before, n) == getattr(now, n) for n in ("reasons", "finding", "held_out"))


def _result(evidence: Evidence) -> StoredResult:
    return StoredResult.of(
        {"kind": "evidence", "key": evidence.address, "evidence": evidence.to_json()}
    )


def _concluded(
    session: Session,
    said: tuple[Reason, ...],
    assessment: Assessment | None = None,
    evidence: Evidence | None = None,
) -> events.Concluded:
    earlier = [
        log.concluded.verdict
        for log in session.history.proofs.values()
        if log.concluded and log.final and log.frozen.subject.system == session.subject.system
        if not (assessment and assessment.proposal == log.frozen.course)
        if not _stands(session, log) or (assessment and log.about[1] == assessment.candidate)
    ]
    return events.Concluded(
        course=assessment.proposal if assessment else None,
        subject=session.subject,
        verdict=assessment.verdict if assessment else "inconclusive",
        reasons=(*said, *map(reasons.earlier_verdict, earlier)),
        assessment=assessment,
        evidence=_result(evidence).address if evidence else None,
        held_out=session.setup.held_out,
    )
