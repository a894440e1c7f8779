"""A search, live: the racer's trials become jobs, and its decisions enter the journal."""

import math
import time
from decimal import Decimal

from fairtrial.core.address import address
from fairtrial.core.budget import Amount, Budget
from fairtrial.core.errors import InputError
from fairtrial.core.outcome import Run
from fairtrial.core.records.search import Estimate, Outlook, Problem, Round
from fairtrial.engine import pilot
from fairtrial.engine.consulting import Panel
from fairtrial.engine.dispatch import Dispatcher
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.progress import Progress
from fairtrial.engine.session import Session, shares_of, unseen_units
from fairtrial.engine.shares import SHARE
from fairtrial.engine.watchdog import Watchdog
from fairtrial.execution.runner import Job
from fairtrial.proof.methods import default_method
from fairtrial.search.front import front
from fairtrial.search.policies import default_policy
from fairtrial.search.search import Search
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest
from fairtrial.store import StoredLook, events
from fairtrial.store.history import each_run, recorded_runs

# The rest is room for kills and retries, which would otherwise end a search by real spend.
LOGICAL_SHARE = 0.95
_SUPPOSED_UNITS = 500  # the proof that search aims at when there is none to be had
_LEADERS = 10


def search(session: Session, part: Budget | None, *, to_prove: bool) -> events.SearchStopped:
    """Search until nothing more is worth learning or the budget's share is used."""
    setup = session.setup
    course = Searching(session, part, to_prove)
    stopped = course.log.stopped
    if to_prove and stopped and stopped.allotment.budget == setup.budget:
        part = stopped.allotment.part  # `run` after `search(budget=)` keeps to it
    allotment = events.Allotment(budget=setup.budget, part=part, held_out=len(setup.tasks.held_out))
    if stopped and stopped.broken and stopped.best is None and course.take_back_outages():
        stopped = None
    if stopped is None or stopped.allotment != allotment:
        course = Searching(session, part, to_prove)
        course.restore()
        why = Dispatcher(session, course).drive()
        course.check_pilot(ended=True)
        stopped = course.summary(why, allotment)
    elif session.history.search is course.log:
        return stopped
    session.record(stopped)
    session.journal.commit()
    return stopped


def finished(session: Session) -> events.SearchStopped:
    """How this study's search ended, without running any of it."""
    log = Searching(session, None, to_prove=False).log
    if log.stopped is None:
        raise InputError(
            "There is no finished search for this study as it now stands, so nothing to prove. "
            "Search first, or use `run`, which does both."
        )
    if session.history.search is not log:
        session.record(log.stopped)
    return log.stopped


class Searching:
    """The `Course` of a search. Without a `part` of its own, it gets what the proof leaves."""

    decided = False

    def __init__(self, session: Session, part: Budget | None, to_prove: bool) -> None:
        self.part = part
        self._session, self._to_prove = session, to_prove
        self._setup = setup = session.setup
        self._tasks = setup.search_order()
        more = {name: getattr(setup, name) for name in ("repetitions", "seed", "lookahead")}
        problem = Problem.of(setup.space, setup.goal, tasks=len(self._tasks), **more)
        ids = tuple(task.id for task in self._tasks)
        self.id = address(
            "search",
            [session.subject.design, problem.model_dump(mode="json", exclude={"method"}), ids],
        )
        if self.id not in session.history.searches:
            session.record(
                events.SearchBegun(
                    course=self.id, subject=session.subject, problem=problem, tasks=ids
                )
            )
        self.log = session.history.searches[self.id]
        self._spent_elsewhere = session.history.total - self.log.spent
        self._lost = self.log.spent - self.log.settled
        self.ledger, self.watchdog = Ledger(), Watchdog(setup.real_failures)
        self.asked: list[str] = []
        self.known: dict[str, Run] = {}
        self.allowance, self.ceiling, self.deadline = Amount(), Amount(), math.inf
        self._search = Search(problem, default_policy(), default_method())
        self._baseline = problem.baseline_id
        self._configs = {self._baseline: setup.space.baseline}
        self._limits = {self._baseline: setup.baseline_limits}
        self._unmetered: set[str] = set()  # configs whose limits do not see all of the metric
        self._unreserved: set[str] = set()  # or see some of it only after the fact
        self._panel = Panel(session, self.id)
        self._shares = shares_of(setup, unseen_units(setup, session.store))
        self._outlook = Outlook(_SUPPOSED_UNITS)
        self._leader: str | None = None
        self._jobs: list[Job] = []
        self._pilot: list[Run] = []
        self._errors: dict[str, str | None] = {}  # None once a config has completed a run
        self._looked = 0

    def restore(self) -> None:
        """Take the journal's rounds as they were decided."""
        store, unread = self._session.store, dict(self.log.results)
        for decided in self.log.rounds:
            told = self._jobs[: decided.told - self._search.state.told]
            del self._jobs[: len(told)]
            runs = each_run(store, ((job.key, unread.pop(job.key)) for job in told))
            for job, run in zip(told, runs, strict=True):
                self.watchdog.see(job, run, fresh=False)
                self._take(job, run)
            self._search.apply(decided)
            self._add_jobs(decided)
        self.known = recorded_runs(store, unread.items())
        self._divide_budget()
        self.check_pilot()

    def take_back_outages(self) -> bool:
        """Rewind to the first run that an outage spoilt, if any did."""
        runs = each_run(self._session.store, self.log.results.items())
        covers = self._session.outages.covers
        spoilt = {run.key for run in runs if run.status == "missing" or covers(run.error_types)}
        if spoilt:
            self.restore()
            since = next(place for place, key in enumerate(self.asked) if key in spoilt)
            self._session.rewind(self.id, self.asked, since)
        return bool(spoilt)

    def ask(self) -> list[Job]:
        while (decided := self._search.ask(self._outlook)) is not None:
            if isinstance(decided, ExpertRequest):
                decided = self._search.answer(self._panel.consult(decided))
            self._search.apply(decided)
            if self.log.versions != default_policy().versions:
                self._session.record(
                    events.PolicySet(course=self.id, versions=default_policy().versions)
                )
            self._session.record(events.RoundDecided(course=self.id, round=decided))
            self._add_jobs(decided)
        reach = self._search.policy.race.baseline.asked
        for task in self._tasks[self._looked : reach]:
            for subject in {task.id, task.unit}:
                look = StoredLook(subject, "searched", self._setup.name, self.id, time.time())
                self._session.journal.look(look)
        jobs, self._jobs, self._looked = self._jobs, [], reach
        return jobs

    def tell(self, job: Job, run: Run) -> None:
        self._take(job, run)
        if job.config_id == self._baseline:
            self._divide_budget()
            if self._search.state.told == len(self._pilot):
                self.check_pilot()

    def progress(self) -> Progress:
        used, allowed = self.ledger.total, self.allowance
        fraction = max(1 / max(allowed.buys(used), 1), self._session.seconds / self.deadline)
        return Progress(
            stage="search",
            spent=self._session.history.spent,
            fraction=min(fraction, 1),
            leader=self._search.policy.race.by_id[self._leader].config if self._leader else None,
            baseline=self._setup.baseline,
            tried=len(self._search.policy.race.lanes) - 1,
        )

    def check_pilot(self, *, ended: bool = False) -> None:
        setup = self._setup
        ended |= len(self._pilot) == min(PILOT_TASKS, len(self._tasks)) * setup.repetitions
        completed = [run for run in self._pilot if run.status == "completed"]
        if ended:
            pilot.check_working(self._pilot)
        if ended or len(completed) >= pilot.ENOUGH:
            pilot.check_measured(completed, setup.goal, (setup.budget, self.part))
            # Once past the pilot, a study is let finish on what it has.
            if self._to_prove and setup.budget is not None and len(self.log.rounds) <= 1:
                self._shares.check_budget(setup.budget, self._unit_price())

    def summary(self, why: events.Stop, allotment: events.Allotment) -> events.SearchStopped:
        baseline, *candidates = self._search.policy.standings(self._outlook)
        best = self._search.policy.best(self._outlook)
        leaders = tuple(candidates[:_LEADERS])
        return events.SearchStopped(
            course=self.id,
            why=why,
            allotment=allotment,
            told=self._search.state.told,
            charged_usd=float(self.ledger.total.usd),
            bills={each.id: self._bill(each) for each in (baseline, best, *leaders) if each},
            decisions=self._search.state.decisions,
            outlook=self._outlook,
            tried=len(self._search.policy.race.lanes) - 1,
            broken={config: error for config, error in self._errors.items() if error},
            baseline=baseline,
            best=best,
            leaders=leaders,
            experts=self._panel.contributions(self._search.policy.race.lanes, candidates, best),
            front=tuple(front([baseline, *candidates], self._setup.goal)),
        )

    def _take(self, job: Job, run: Run) -> None:
        if self._search.state.told < PILOT_TASKS * self._setup.repetitions and (
            job.config_id == self._baseline
        ):
            self._pilot.append(run)
        if self._errors.get(job.config_id, "") is not None:
            self._errors[job.config_id] = None if run.status == "stopped" else run.error
        if job.limits and not run.is_traced(self._setup.goal.metric or ""):
            self._unmetered.add(job.config_id)
        if job.limits and not run.is_reserved(self._setup.goal.metric or ""):
            self._unreserved.add(job.config_id)
        self._panel.see(job, run)
        self._search.tell(self.ledger.charge(job.config_id, run))

    def _add_jobs(self, decided: Round) -> None:
        subject, self._leader = self._session.subject, decided.leader
        if decided.offer is not None:
            self._panel.note(decided.offer)
            self.ledger.consulted(decided.offer)
        for entrant in decided.entrants:
            self._configs[entrant.id] = self._setup.space.load(entrant.config)
            self._limits[entrant.id] = self._setup.limits_of(self._configs[entrant.id])
        for id, start, stop in decided.legs:
            config, limits = self._configs[id], self._limits[id]
            for task in self._tasks[start:stop]:
                for repetition in range(self._setup.repetitions):
                    key = subject.run_key("search", id, task.id, repetition)
                    self._jobs.append(Job(key, id, config, task, repetition, limits))
                    self.asked.append(key)

    def _bill(self, each: Estimate) -> events.Bill:
        limits, metric = self._limits[each.id], self._setup.goal.metric or ""
        cap = limits.enforced(metric) if limits and each.id not in self._unmetered else None
        held = cap is not None and each.largest.get(metric, 0) <= cap
        return self.ledger.bill(each.id).model_copy(
            update={
                "limit": cap if held else None,
                "holds": held and each.id not in self._unreserved,
            }
        )

    def _unit_price(self) -> Amount:
        return self._shares.price(self.ledger.mean(self._baseline))

    def _divide_budget(self) -> None:
        budget, part, shares = self._setup.budget, self.part, self._shares
        provable = shares.units >= shares.needed
        units = shares.units
        self.ceiling = share = budget.amount if budget else Amount(Decimal("inf"), math.inf)
        self.deadline = (budget and budget.seconds) or math.inf
        if part is not None:
            proofs = self._session.history.proofs.values()
            share = share.least(part.amount)
            self.ceiling = self.ceiling.least(sum((log.spent for log in proofs), part.amount))
            ends = (part.seconds or math.inf) + sum(log.seconds for log in proofs)
            self.deadline = min(self.deadline, ends)
        elif budget is not None and provable:
            price = self._unit_price()
            units = shares.planned(budget.amount, price)
            share -= price * units
            # Real spend has only what earlier courses left. Kills may take from the proof's share.
            aside = price * shares.planned(budget.amount - self._spent_elsewhere, price)
            self.ceiling -= aside - self._lost.least(aside * 0.5)
            self.deadline *= 1 - SHARE
        self.allowance = share * LOGICAL_SHARE
        # Dollars count unless runs would run out first, even at a fifth of the baseline's bill.
        bill = self.ledger.mean(self._baseline) or Decimal(0)
        by_dollars = (
            bill > 0
            and math.isfinite(share.usd)
            and float(share.usd) < share.runs * float(bill) / 5
        )
        provable = units >= shares.needed
        self._outlook = Outlook(units if provable else _SUPPOSED_UNITS, by_dollars)
