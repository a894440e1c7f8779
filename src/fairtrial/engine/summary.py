"""What a study hands back: views of its journal, with configs as the user's own objects."""

import time
from typing import Any, Literal

from fairtrial.core.budget import Budget, Spent
from fairtrial.core.goal import Goal, Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.search import Estimate
from fairtrial.engine import reasons
from fairtrial.engine.setup import Setup
from fairtrial.proof.eligibility import expired
from fairtrial.store import events
from fairtrial.store.history import History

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
    best: dict[str, Any] | None = None  # search's pick; the baseline if none wins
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
    assessment: Assessment | None = None


def summarize(setup: Setup, history: History, subject: events.Subject) -> StudySummary:
    """The summary of `history`, which is stale if it is not about `subject`."""
    search, proof, concluded = history.search, history.proof, history.concluded
    fields: dict[str, Any] = {"stage": "new", "goal": setup.goal, "baseline": setup.baseline}
    if search and concluded and concluded.subject.question != search.begun.subject.question:
        search = None  # it concluded without one
    if search is not None:
        problem = search.begun.problem
        tasks = {task.id for task in setup.tasks.search}
        fields |= {
            "stage": "searching",
            "stale": search.begun.subject != subject or tasks != set(search.begun.tasks),
            "goal": problem.goal,
            "baseline": problem.baseline,
            "tried": sum(len(each.entrants) for each in search.rounds),
        }
    if search is not None and (found := search.stopped):
        fields |= {
            "stage": "searched",
            "best": (found.best or found.baseline).config,
            "tried": found.tried,
            "stopped": found.why,
            "standings": (found.baseline, *found.leaders),
            "front": found.front,
            "experts": found.experts,
            "decisions": found.decisions,
        }
    if proof is not None:
        proposal = proof.frozen.proposal
        held_out = {task.id for task in setup.tasks.held_out}
        fields |= {
            "stage": "proving",
            "stale": (search.begun if search else proof.frozen).subject != subject
            or not proof.keeps_tasks(held_out),
            "candidate": proposal.candidates[0].config,
            "proposal": proof.frozen.course,
        }
    if concluded is not None:
        fields.setdefault("stale", concluded.subject != subject)
        fields |= {
            "stage": "concluded",
            "verdict": concluded.verdict,
            "reasons": concluded.reasons,
            "finding": concluded.finding,
            "assessment": concluded.assessment,
        }
        if concluded.assessment and proof:
            fields["candidate"] = proposal.candidate(concluded.assessment.candidate).config
            if concluded.verdict == "pass" and (now := time.time()) > proposal.expires_at:
                fields |= {"verdict": "inconclusive", "reasons": (expired(proposal, now),)}
            if any(v not in (None, getattr(proposal.canary, n)) for n, v in setup.canary):
                fields["reasons"] = (*fields["reasons"], reasons.canary_frozen())
        if concluded.finding and concluded.held_out != setup.held_out:
            note = reasons.tasks_changed(concluded.held_out[0], setup.held_out[0])
            fields |= {"stale": True, "reasons": (*fields["reasons"], note)}
    return StudySummary(
        study=setup.name, spent=history.spent, reuse=history.reuse, budget=setup.budget, **fields
    )
