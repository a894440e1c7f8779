"""Where a study stands: what its history says, set against the study as it is now."""

import time
from typing import Any, Literal

from fairtrial.core.budget import Budget, Spent
from fairtrial.core.goal import Goal, Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.changes import InputChange
from fairtrial.core.records.earlier import EarlierVerdict
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.replay import ReplayCheck
from fairtrial.core.records.search import Estimate
from fairtrial.engine import reasons
from fairtrial.engine.copy_reasons import near_copies
from fairtrial.engine.doubts import Doubts, doubt_reason, doubts_about
from fairtrial.engine.replay.keeping import latest_check
from fairtrial.engine.replay.reasons import last_check, replay_reasons
from fairtrial.engine.searching.answer_reasons import answers_in_text
from fairtrial.engine.searching.task_share import tasks_to_search
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import CodeAddresses, claims_time, current_subject
from fairtrial.engine.unlabelled.agreement import describe_agreement
from fairtrial.engine.unlabelled.inputs import describe_inputs
from fairtrial.proof.eligibility import expired
from fairtrial.store import Store, events
from fairtrial.store.history import History, ProofLog, SearchLog

StudyStage = Literal["new", "searching", "searched", "proving", "concluded"]


class StudySummary(Record):
    """Where a study stands, as `--json` prints it. Configs are JSON objects here."""

    study: str
    stage: StudyStage
    stale: bool = False  # the code, the tasks or the options have changed since
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    goal: Goal
    baseline: dict[str, Any]
    candidate: dict[str, Any] | None = None  # the config under proof, whatever the verdict
    best: dict[str, Any] | None = None  # search's pick or the named one; the baseline if none wins
    spent: Spent = Spent()
    reuse: events.Reuse = events.Reuse()
    budget: Budget | None = None
    tried: int = 0
    stopped: events.Stop | None = None
    standings: tuple[Estimate, ...] = ()  # the baseline, then the leaders
    front: tuple[Estimate, ...] = ()
    experts: dict[str, events.Contribution] = {}  # noqa: RUF012
    decisions: str | None = None
    proposal: str | None = None
    finding: Finding | None = None
    loss_bound: float | None = None  # the most quality that the candidate loses: see `Finding`
    safe_share: float = 0.0  # of traffic, that it can serve within the margin
    canary_users: int | None = None  # the traffic that would fill its canary, if it has a share
    spend_needed: Spent | None = None  # roughly, for the units that a pass would still need
    assessment: Assessment | None = None
    earlier: tuple[EarlierVerdict, ...] = ()  # of the same candidate, anywhere in the store
    replay: ReplayCheck | None = None  # the last check of this code against its recorded runs
    doubts: tuple[InputChange, ...] = ()  # changes to what the runs depend on


def summarize(
    setup: Setup, store: Store | None, history: History, code: CodeAddresses
) -> StudySummary:
    """The summary of `history`, which is stale if it is not about the study with this `code`.

    Each stage that the study has reached adds its fields to those of the stage before.
    """
    subject = current_subject(setup, history, code)
    search, proof, concluded = history.search, history.proof, history.concluded
    if search and concluded and concluded.subject.question != search.begun.subject.question:
        search = None  # the study concluded without one
    summary = StudySummary(
        study=setup.name,
        stage="new",
        goal=setup.goal,
        baseline=setup.baseline,
        spent=history.spent,
        reuse=history.reuse,
        budget=setup.budget,
        stale=_is_stale(setup, subject, search, proof, concluded) or _awaits_replay(history, proof),
        replay=last_check(history, code.system, latest_check(store, setup.name, code.system).check),
    )
    if search is not None:
        summary = _with_search(summary, search)
    if proof is not None:
        summary = _with_proof(summary, proof)
    if concluded is not None:
        summary = _with_verdict(summary, setup, proof, concluded)
    if (log := proof or search) is not None and not summary.stale:
        summary = _with_doubts(summary, doubts_about(setup, history, log))
    settled = summary.verdict in ("pass", "fail") and not summary.stale
    notes = replay_reasons(
        history,
        code.system,
        summary.replay,
        enabled=setup.replay,
        timed=claims_time(setup),
        settled=settled,
    )
    if setup.inputs and store and proof and summary.finding and summary.finding.pairs:
        inputs = describe_inputs(
            setup.inputs,
            grouped=setup.group_by is not None,
            could_go_on=bool(summary.finding.units_needed),
        )
        notes = [*describe_agreement(store, proof), inputs, *notes]
    if search is not None:
        notes = [*answers_in_text(setup, search, proof), *notes]
    return summary.model_copy(update={"reasons": (*summary.reasons, *notes)})


def _with_doubts(summary: StudySummary, doubts: Doubts) -> StudySummary:
    if not doubts.changes:
        return summary
    fields: dict[str, Any] = {"stale": True, "reasons": (doubt_reason(doubts), *summary.reasons)}
    if not doubts.await_replay:
        # A share of traffic rests on the same runs as a pass, so it is withheld too.
        fields |= {"doubts": doubts.changes, "safe_share": 0.0, "canary_users": None}
        if summary.verdict == "pass":
            fields["verdict"] = "inconclusive"
    return summary.model_copy(update=fields)


def _is_stale(
    setup: Setup,
    subject: events.Subject,
    search: SearchLog | None,
    proof: ProofLog | None,
    concluded: events.Concluded | None,
) -> bool:
    if concluded is not None and _held_out_changed(setup, concluded):
        return True
    if proof is not None:
        # The search may have been made again, with another space, and picked the same config.
        subject_then = search.begun.subject if search else proof.frozen.subject
        if not proof.keeps_tasks(setup.proof_tasks(both_sides=proof.frozen.both_sides)):
            return True
        if search is None:  # the space and the experts do not bear on a named candidate
            return subject_then.question != subject.question
        return subject_then != subject
    if search is not None:
        tasks = set(search.begun.tasks)
        return search.begun.subject != subject or all(
            tasks != {task.id for task in current}
            for current in (setup.tasks.search, tasks_to_search(setup))
        )
    return concluded is not None and concluded.subject != subject


def _awaits_replay(history: History, proof: ProofLog | None) -> bool:
    return proof is not None and proof.frozen.course in history.unreplayed_proofs(proof.system)


def _held_out_changed(setup: Setup, concluded: events.Concluded) -> bool:
    return concluded.finding is not None and concluded.held_out != setup.held_out


def _with_search(summary: StudySummary, search: SearchLog) -> StudySummary:
    fields: dict[str, Any] = {
        "stage": "searching",
        "goal": search.begun.problem.goal,
        "baseline": search.begun.problem.baseline,
        "tried": sum(len(decided.entrants) for decided in search.rounds),
    }
    if (stopped := search.stopped) is not None:
        fields |= {
            "stage": "searched",
            "best": (stopped.best or stopped.baseline).config,
            "tried": stopped.tried,
            "stopped": stopped.why,
            "standings": (stopped.baseline, *stopped.leaders),
            "front": stopped.front,
            "experts": stopped.experts,
            "decisions": stopped.decisions,
        }
    return summary.model_copy(update=fields)


def _with_proof(summary: StudySummary, proof: ProofLog) -> StudySummary:
    proposal = proof.frozen.proposal
    return summary.model_copy(
        update={
            "stage": "proving",
            "goal": proposal.goal,
            "baseline": proposal.baseline.config,
            "candidate": proposal.candidates[0].config,
            "best": summary.best or proposal.candidates[0].config,
            "proposal": proof.frozen.course,
        }
    )


def _with_verdict(
    summary: StudySummary, setup: Setup, proof: ProofLog | None, concluded: events.Concluded
) -> StudySummary:
    verdict = concluded.verdict
    explanation = list(concluded.reasons)
    candidate = summary.candidate
    finding = concluded.finding
    share = finding.safe_share if finding else 0.0
    if concluded.assessment is not None and proof is not None:
        proposal, now = proof.frozen.proposal, time.time()
        candidate = proposal.candidate(concluded.assessment.candidate).config
        if verdict == "pass" and now > proposal.expires_at:
            verdict = "inconclusive"
            explanation = [expired(proposal, now)]
        elif share and now > proposal.expires_at:
            explanation.insert(0, expired(proposal, now))
        if now > proposal.expires_at:
            share = 0.0
        if any(limit not in (None, getattr(proposal.canary, name)) for name, limit in setup.canary):
            explanation.append(reasons.canary_frozen())
    if setup.auto_repetitions and proof is not None and not summary.stale:
        repetitions = proof.frozen.proposal.protocol.repetitions
        explanation.append(reasons.repetitions_chosen(repetitions, proof.frozen.noise))
    if setup.unused_margin is not None:
        explanation.append(reasons.margin_ignored(setup.unused_margin))
    if copies := near_copies(setup, proof):
        explanation.append(copies)
    if _held_out_changed(setup, concluded):
        explanation.append(reasons.tasks_changed(concluded.held_out[0], setup.held_out[0]))
    return summary.model_copy(
        update={
            "stage": "concluded",
            "loss_bound": finding.loss_bound if finding else None,
            "safe_share": 1.0 if verdict == "pass" else share,
            "canary_users": _canary_users(proof, 1.0 if verdict == "pass" else share),
            "spend_needed": _spend_needed(proof, finding),
            "verdict": verdict,
            "reasons": tuple(explanation),
            "candidate": candidate,
            "finding": concluded.finding,
            "assessment": concluded.assessment,
        }
    )


def _canary_users(proof: ProofLog | None, safe_share: float) -> int | None:
    if proof is None or not safe_share:
        return None
    canary = proof.frozen.proposal.canary
    if canary.max_admissions is None:
        return None
    return round(canary.max_admissions / min(canary.share, safe_share))


def _spend_needed(proof: ProofLog | None, finding: Finding | None) -> Spent | None:
    """What the finding's `units_needed` would cost, at the price of the proof's runs so far."""
    if proof is None or finding is None or not finding.units_needed or not finding.units:
        return None
    tested = proof.units[: finding.units]
    runs_per_unit = len(list(proof.frozen.proposal.protocol.schedule(tested))) / len(tested)
    runs = round(finding.units_needed * runs_per_unit)
    if not proof.settled.runs:
        return Spent(runs=runs)
    growth = runs / proof.settled.runs
    return Spent(usd=growth * float(proof.settled.usd), runs=runs, seconds=growth * proof.seconds)
