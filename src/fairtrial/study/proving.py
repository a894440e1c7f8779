"""A proof, live: freezes a proposal, draws held-out units, and records the verdict."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator

from fairtrial.core.budget import Amount, Budget, exact
from fairtrial.core.draws import keyed_order, uniform
from fairtrial.core.goal import Goal, Reason
from fairtrial.core.limits import Limits
from fairtrial.core.outcome import LATENCY, Run
from fairtrial.core.tasks import Task
from fairtrial.proof import Finding, Observation, Pair, Proof, Terms
from fairtrial.running.context import Scope, Sharing
from fairtrial.running.runner import Job
from fairtrial.search.rounds import Estimate
from fairtrial.store import Look
from fairtrial.study import events, reasons
from fairtrial.study.dispatch import Dispatcher
from fairtrial.study.history import ProofLog, recorded_runs
from fairtrial.study.ledger import Ledger
from fairtrial.study.session import Progress, Session, shares_of, unseen_units
from fairtrial.study.shares import units_needed
from fairtrial.study.watchdog import Watchdog

Searcher = Callable[[Session], events.SearchStopped]

_LEAST_CHANCE = 0.05
_BOUND = 2  # times an arm's largest search run


def conclude(session: Session, budget: Budget, search: Searcher) -> None:
    """Bring the study to a verdict. A proof under way goes on; only without one is there search."""
    history = session.history
    ground: ProofLog | Reason | None = standing_proof(session)
    if ground is None:
        ground = _too_few_unseen(session) or _propose(session, search(session), budget)
    if isinstance(ground, Reason):
        concluded = _concluded(session, None, (ground,), None)
    else:
        concluded = _prove(session, ground, budget)
    if concluded != history.concluded:
        session.record(concluded)
    session.journal.commit()


def _too_few_unseen(session: Session) -> Reason | None:
    """Why a search would be wasted: no new proposal could be proven, nor an old one be taken up."""
    question = session.subject.question
    proofs = session.history.proofs.values()
    if any(log.frozen.proposal.subject.question == question for log in proofs):
        return None
    shares = shares_of(session.setup, unseen_units(session.setup, session.store))
    needed = units_needed(session.setup.goal)
    return reasons.held_out_reused(shares, needed) if shares.units < needed else None


def standing_proof(session: Session, candidate: str | None = None) -> ProofLog | None:
    """The proof that answers this study's question, on tasks that it still holds out.

    With no `candidate`, that is the latest proof, if the space and the experts are unchanged.
    """
    subject, history = session.subject, session.history
    held_out = {task.id for task in session.setup.tasks.held_out}
    if candidate is None:
        same = history.search is not None and history.search.begun.subject == subject
        logs = [history.proof] if history.proof and same else []
    else:
        logs = [log for log in history.proofs.values() if log.about[1] == candidate]
    logs = [log for log in logs if log.about[0] == subject.question and log.keeps_tasks(held_out)]
    return max(logs, key=lambda log: log.final, default=None)


def _propose(session: Session, found: events.SearchStopped, budget: Budget) -> ProofLog | Reason:
    """Freeze search's pick, or say why there will be no proof."""
    setup, history, best = session.setup, session.history, found.best
    quality = found.baseline.quality
    if setup.goal.minimize and quality is not None and quality <= setup.goal.margin:
        return reasons.baseline_scores_nothing(found, setup.goal)
    if best is None or best.chance < _LEAST_CHANCE:
        return reasons.nothing_to_prove(found, history.spent)
    if log := standing_proof(session, best.id):
        return log
    shares = shares_of(setup, unseen_units(setup, session.store))
    if shares.units < (needed := units_needed(setup.goal)):
        return reasons.held_out_reused(shares, needed)

    # Real spend moves with kills and workers, and the proof's size must not.
    searched = history.searches[found.course]
    charged = Amount(exact(found.charged_usd), found.told)
    used = history.total - searched.spent + charged.least(searched.spent)
    bills = (found.bills[found.baseline.id], found.bills[best.id])
    price = shares.price(*(exact(bill.mean) for bill in bills))
    affordable = (budget.amount - used).buys(price)
    if budget.seconds is not None and searched.spent.runs:
        pace = searched.seconds / searched.spent.runs * price.runs
        affordable = min(affordable, (budget.seconds - session.seconds) / max(pace, 1e-9))
    if affordable < needed:
        return reasons.no_budget_for_proof(history.spent, shares, needed)

    limits = setup.limits_of(setup.space.load(best.config))
    proposal = events.Proposal(
        subject=session.subject,
        search=found.course,
        decisions=found.decisions,
        baseline_id=found.baseline.id,
        baseline=found.baseline.config,
        candidate_id=best.id,
        candidate=best.config,
        baseline_limits=setup.baseline_limits.to_json() if setup.baseline_limits else None,
        candidate_limits=limits.to_json() if limits else None,
        terms=terms_of(
            setup.goal, found, best, int(min(shares.units, affordable)), setup.group_by is not None
        ),
        repetitions=setup.repetitions,
        real_failures=setup.real_failures,
        attempt=len(history.proofs) + 1,
    )
    session.record(
        events.Frozen(
            course=proposal.address,
            proposal=proposal,
            used_usd=float(used.usd),
            used_runs=int(used.runs),
            bills=bills,
        )
    )
    return history.proofs[proposal.address]


def terms_of(
    goal: Goal, found: events.SearchStopped, candidate: Estimate, planned: int, grouped: bool
) -> Terms:
    """A run counts for no more than its arm's limit, or else twice its largest search run."""
    arms = (found.baseline, candidate)
    old, new = (found.bills[arm.id] for arm in arms)
    bounds = {name: [_BOUND * arm.largest.get(name, 0.0) for arm in arms] for name in goal.metrics}
    own = bounds.get(goal.metric or "", [None, None])
    return Terms(
        goal=goal,
        baseline_bound=own[0] if old.limit is None else old.limit,
        candidate_bound=own[1] if new.limit is None else new.limit,
        baseline_enforced=old.holds,
        candidate_enforced=new.holds,
        guard_bounds={name: (bounds[name][0], bounds[name][1]) for name in goal.guardrails},
        planned=planned,
        grouped=grouped,
    )


def _prove(session: Session, log: ProofLog, budget: Budget) -> events.Concluded:
    """Go on with a proof until it is decided, or its tasks or the budget run out."""
    if log.concluded is not None and log.final:
        return log.concluded
    course = Proving(session, log, budget)
    why = Dispatcher(session, course).drive()
    finding = course.proof.finding()
    more = [] if finding.verdict != "inconclusive" else course.obstacles(why)
    return _concluded(session, course.id, (*finding.reasons, *more), finding)


def _concluded(
    session: Session, course: str | None, said: tuple[Reason, ...], finding: Finding | None
) -> events.Concluded:
    held_out = {task.id for task in session.setup.tasks.held_out}
    earlier = [
        log.concluded.verdict
        for log in session.history.proofs.values()
        if log.concluded and log.final and log.about[0] == session.subject.question
        if not log.keeps_tasks(held_out)
    ]
    return events.Concluded(
        course=course,
        subject=session.subject,
        verdict=finding.verdict if finding else "inconclusive",
        reasons=(*said, *map(reasons.earlier_verdict, earlier)),
        finding=finding,
        held_out=session.setup.held_out,
    )


def pair_of(baseline: Run, candidate: Run, log: ProofLog) -> Pair:
    """What the proof may take from two runs. A crash of the baseline is no credit to its rival."""
    proposal = log.frozen.proposal
    old, new = (
        Observation(run.quality, run.metrics.get(proposal.terms.goal.metric or ""), run.metrics)
        for run in (baseline, candidate)
    )
    if baseline.status == "crashed" and set(proposal.real_failures).isdisjoint(
        baseline.error_types
    ):
        old = Observation(None, None)
    return Pair(old, new, late=not log.once_missing.isdisjoint((baseline.key, candidate.key)))


class Proving:
    """The `Course` of a proof. It starts again from the first unit, to retry missing runs."""

    def __init__(self, session: Session, log: ProofLog, budget: Budget) -> None:
        frozen, setup = log.frozen, session.setup
        self._session, self._log, self._proposal = session, log, frozen.proposal
        self._arms = (
            (frozen.proposal.baseline_id, setup.space.baseline),
            (frozen.proposal.candidate_id, setup.space.load(frozen.proposal.candidate)),
        )
        self.id = frozen.course
        timed = LATENCY in frozen.proposal.terms.goal.metrics or not setup.proof_shares_steps
        given = (frozen.proposal.baseline_limits, frozen.proposal.candidate_limits)
        self._limits = {
            id: Limits(**each) if each else None
            for (id, _), each in zip(self._arms, given, strict=True)
        }
        # A step in which a limit denies a call runs again, which would be a second chance.
        free = all(not each or each["mode"] != "enforce" for each in given)
        self._shares: Sharing = "nothing" if timed else "steps" if free else "model_calls"
        self.proof = Proof(frozen.proposal.terms)
        self.ledger = Ledger()
        self.watchdog = Watchdog(setup.real_failures, (config for config, _ in self._arms))
        for (config, _), bill in zip(self._arms, frozen.bills, strict=True):
            self.ledger.expect(config, exact(bill.largest))
        self.asked: list[str] = []
        runs = recorded_runs(session.store, log.results.items())
        self.known = {key: run for key, run in runs.items() if run.status != "missing"}
        self.allowance = budget.amount - Amount(exact(frozen.used_usd), frozen.used_runs)
        self.ceiling, self.deadline = budget.amount, budget.seconds or math.inf
        self._units = self._draw()
        self._open: deque[list[Task]] = deque()
        self._runs: dict[tuple[str, str, int], Run] = {}  # of the oldest open unit
        self._told = 0
        self._crashes: Counter[str] = Counter()

    @property
    def decided(self) -> bool:
        return self.proof.verdict != "inconclusive"

    def ask(self) -> list[Job]:
        setup, subject = self._session.setup, self._proposal.subject
        jobs: list[Job] = []
        while len(self.asked) - self._told < setup.lookahead and (unit := next(self._units, None)):
            self._open.append(unit)
            for task in unit:
                for repetition in range(self._proposal.repetitions):
                    # Whichever arm goes second may find a provider's cache warm.
                    swap = uniform(setup.stream, "arms", task.id, repetition) < 0.5
                    for config_id, config in self._arms[:: -1 if swap else 1]:
                        key = subject.run_key(self.id, config_id, task.id, repetition)
                        scope = Scope(self.id, config_id, self._shares)
                        jobs.append(
                            Job(
                                key,
                                config_id,
                                config,
                                task,
                                repetition,
                                self._limits[config_id],
                                scope,
                            )
                        )
                        self.asked.append(key)
        return jobs

    def tell(self, job: Job, run: Run) -> None:
        self._told += 1
        self.ledger.charge(job.config_id, run)
        self._runs[job.config_id, job.task.id, job.repetition] = run
        repetitions = range(self._proposal.repetitions)
        if len(self._runs) == 2 * len(self._open[0]) * len(repetitions):
            unit = self._open.popleft()
            self.proof.add([[self._pair(task, each) for each in repetitions] for task in unit])

    def progress(self) -> Progress:
        return Progress(
            stage="proof",
            spent=self._session.history.spent,
            fraction=min(self.proof.units / self._proposal.terms.planned, 1),
            units=self.proof.units,
        )

    def obstacles(self, why: events.Stop) -> list[Reason]:
        """What kept an inconclusive proof from going further."""
        found = [reasons.baseline_crashed(self._crashes)] if self._crashes else []
        return found if why == "done" else [*found, reasons.budget_spent(self.progress().spent)]

    def _pair(self, task: Task, repetition: int) -> Pair:
        first, second = (self._runs.pop((config, task.id, repetition)) for config, _ in self._arms)
        pair = pair_of(first, second, self._log)
        if first.status == "crashed" and pair.baseline.quality is None:
            self._crashes.update(first.error_types[:1])
        return pair

    def _draw(self) -> Iterator[list[Task]]:
        session, setup = self._session, self._session.setup
        by_id = {task.id: task for task in setup.tasks.held_out}
        for drawn in list(self._log.drawn):
            yield [by_id[each] for each in drawn.tasks]
        unseen = unseen_units(setup, session.store)
        for unit in keyed_order(setup.stream, "proof", unseen):
            ids = tuple(task.id for task in unseen[unit])
            session.record(events.Drawn(course=self.id, unit=unit, tasks=ids))
            for subject in {unit, *ids}:
                session.journal.look(Look(subject, "revealed", setup.name))
            yield unseen[unit]
