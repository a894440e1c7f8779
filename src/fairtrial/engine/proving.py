"""A proof of one candidate, live: draws held-out units, and runs them by the schedule."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator

from fairtrial.core.budget import Amount, Budget, exact
from fairtrial.core.draws import keyed_order
from fairtrial.core.goal import Reason
from fairtrial.core.outcome import Run
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Candidate, Slot, Unit
from fairtrial.engine import reasons
from fairtrial.engine.gathering import observed
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.progress import Progress
from fairtrial.engine.session import Session, unseen_units
from fairtrial.engine.watchdog import Watchdog
from fairtrial.execution.runner import Job
from fairtrial.metering.context import Scope, Sharing
from fairtrial.proof import gates
from fairtrial.proof.pairing import pairs_of, twins, whole_pairs
from fairtrial.proof.sequential import Proof
from fairtrial.store import StoredLook, events
from fairtrial.store.history import ProofLog, recorded_runs


class Proving:
    """The `Course` of a proof. It starts again from the first unit, to retry missing runs.

    It takes over the ledger from the course of the `earlier` candidate on the shortlist.
    """

    def __init__(
        self,
        session: Session,
        log: ProofLog,
        budget: Budget,
        candidate: Candidate,
        earlier: "Proving | None",
    ) -> None:
        frozen, setup, proposal = log.frozen, session.setup, log.frozen.proposal
        self._session, self._log, self._proposal = session, log, proposal
        self.id = frozen.course
        arms = {each: proposal.arm(candidate, each) for each in proposal.protocol.conditions}
        # A step in which a limit denies a call runs again, which would be a second chance.
        free = all(not arm.limits or arm.limits["mode"] != "enforce" for arm in arms.values())
        shares: Sharing = "steps" if free else "model_calls"
        shares = "nothing" if proposal.is_timed or not setup.proof_shares_steps else shares
        self._arms = {
            condition: (
                arm.id,
                setup.space.load(arm.config),
                arm.loaded_limits(),
                Scope(self.id, run_scope(frozen, candidate, condition) + arm.id, shares),
                run_scope(frozen, candidate, condition),
            )
            for condition, arm in arms.items()
        }
        self.proof = Proof(proposal.terms(candidate))
        self.ledger: Ledger = earlier.ledger if earlier else Ledger()
        self._told: dict[str, Run] = earlier._told if earlier else {}
        self.watchdog = Watchdog(setup.real_failures, frozen.bills)
        for config, bill in frozen.bills.items():
            self.ledger.expect(config, exact(bill.largest))
        self.asked: list[str] = []
        runs = recorded_runs(session.store, log.results.items())
        self.known = {key: run for key, run in runs.items() if run.status != "missing"}
        self.known |= self._told
        self.allowance = budget.amount - Amount(exact(frozen.used_usd), frozen.used_runs)
        self.ceiling, self.deadline = budget.amount, budget.seconds or math.inf
        self.observations: list[Observation] = []  # of whole units
        self.decided = False
        self._tasks = {task.id: task for task in setup.tasks.held_out}
        self._units = self._draw()
        self._open: deque[Unit] = deque()
        self._slots: deque[Slot] = deque()
        self._runs: dict[Slot, Observation] = {}  # of the oldest open unit
        self._seen = self._whole = self._pairs = 0
        self._crashes: Counter[str] = Counter()

    def ask(self) -> list[Job]:
        jobs, subject = [], self._log.frozen.subject
        while len(self._slots) < self._session.setup.lookahead and (
            unit := next(self._units, None)
        ):
            self._open.append(unit)
            for slot in self._proposal.protocol.schedule([unit]):
                id, config, limits, scope, name = self._arms[slot.condition]
                key = subject.run_key(name, id, slot.task, slot.repetition)
                task = self._tasks[slot.task]
                jobs.append(Job(key, id, config, task, slot.repetition, limits, scope))
                self._slots.append(slot)
                self.asked.append(key)
        return jobs

    def tell(self, job: Job, run: Run) -> None:
        if job.key not in self._told:
            self._told[job.key] = run
            self.ledger.charge(job.config_id, run)
        slot, protocol = self._slots.popleft(), self._proposal.protocol
        self._runs[slot] = observed(run, slot, late=self._log.was_missing(run))
        crashed = slot.condition == "baseline" and run.status == "crashed"
        if crashed and set(protocol.real_failures).isdisjoint(run.error_types):
            self._crashes.update(run.error_types[:1])
        if len(self._runs) == protocol.runs([self._open[0]]):
            self._settle(self._open.popleft())

    def progress(self) -> Progress:
        return Progress(
            stage="proof",
            spent=self._session.history.spent,
            fraction=min(self._seen / self._proposal.protocol.planned, 1),
            units=self._seen,
        )

    def obstacles(self, why: events.Stop) -> list[Reason]:
        """What kept an inconclusive proof from going further."""
        found = [reasons.baseline_crashed(self._crashes)] if self._crashes else []
        return found if why == "done" else [*found, reasons.budget_spent(self.progress().spent)]

    def _settle(self, unit: Unit) -> None:
        protocol, limits = self._proposal.protocol, self._proposal.thresholds
        runs, self._runs = self._runs, {}
        self.observations += runs.values()
        self.proof.add(pairs := pairs_of(self._proposal, runs, unit))
        whole = whole_pairs(pairs)
        self._seen, self._whole, self._pairs = (
            self._seen + 1,
            self._whole + bool(whole),
            self._pairs + whole,
        )
        both = (pair for task in unit.tasks for pair in twins(protocol, runs, task))
        if self.proof.verdict == "fail" or any(gates.regressed(self._proposal, both)):
            self.decided = True
        elif self.proof.verdict == "pass" and self._seen >= protocol.planned * limits.strict:
            self.decided = not any(gates.too_few(limits, self._whole, self._pairs))

    def _draw(self) -> Iterator[Unit]:
        """The protocol's units, and then any that have been added to the study since."""
        for place, unit in enumerate(self._log.units):
            yield unit if place < len(self._log.drawn) else self._reveal(unit)
        unseen, own = unseen_units(self._session.setup, self._session.store), self._log.subjects
        for id in keyed_order(self._session.setup.stream, "proof", unseen.keys() - own):
            yield self._reveal(Unit(id, tuple(task.id for task in unseen[id])))

    def _reveal(self, unit: Unit) -> Unit:
        session = self._session
        session.record(events.Drawn(course=self.id, unit=unit.id, tasks=unit.tasks))
        for subject in {unit.id, *unit.tasks}:
            session.journal.look(
                StoredLook(subject, "revealed", session.setup.name, self.id, time.time())
            )
        return unit


def run_scope(frozen: events.Frozen, candidate: Candidate, condition: str) -> str:
    """The shortlist shares the baseline's runs, unless their time is compared."""
    shared = condition == "baseline" and not frozen.proposal.is_timed
    own = "" if shared else f"/{candidate.id}/{condition}"
    return frozen.course + own
