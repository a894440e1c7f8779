"""A search as a phase: the policy's rounds enter the journal, and its trials become jobs."""

import copy
from collections.abc import Iterator, Mapping

from fairtrial.core.budget import Amount, Budget
from fairtrial.core.outcome import Run
from fairtrial.core.records.offers import Offer
from fairtrial.core.records.search import Round
from fairtrial.engine.harness import HarnessCheck
from fairtrial.engine.held_out import keep_fingerprints
from fairtrial.engine.ledger import Ledger
from fairtrial.engine.phase import BackgroundWork, SpendingCaps
from fairtrial.engine.progress import Progress
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.searching.budget import SearchBudget
from fairtrial.engine.searching.consulting import ExpertPanel, Moment
from fairtrial.engine.searching.jobs import SearchJobs
from fairtrial.engine.searching.pilot import Pilot
from fairtrial.engine.searching.tally import ConfigTally
from fairtrial.engine.setup import Setup
from fairtrial.engine.watchdog import Watchdog
from fairtrial.execution.runner import Job
from fairtrial.proof.methods import method_named
from fairtrial.search.front import front
from fairtrial.search.policies import default_policy
from fairtrial.search.prediction import Prediction, ResultGuesser
from fairtrial.search.search import Search
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest, Trial, TrialResult
from fairtrial.store import events
from fairtrial.store.history import SearchLog, each_run, recorded_runs

_LEADERS_RECORDED = 10


class SearchPhase:
    """Call `restore`, have the dispatcher drive it, then call `finish`."""

    decided = False  # a search wants every run that it asked for

    def __init__(
        self,
        setup: Setup,
        recorder: Recorder,
        log: SearchLog,
        panel: ExpertPanel,
        search_budget: Budget | None,
        proof_follows: bool,
    ) -> None:
        problem = log.begun.problem
        self.id = log.begun.course
        self.ledger = Ledger()
        self.watchdog = Watchdog(setup.real_failures)
        self.harness = HarnessCheck(
            "search",
            baseline=problem.baseline_id,
            real_failures=setup.real_failures,
            claimed_scores=problem.goal.margins,
        )
        self.journaled: dict[str, Run] = {}
        self._setup = setup
        self._recorder = recorder
        self._log = log
        self._search = Search(problem, default_policy(), method_named(problem.method))
        self._panel = panel
        self._jobs = SearchJobs(setup, log.begun)
        self._budget = SearchBudget(setup, recorder, log, search_budget, proof_follows)
        self._pilot = Pilot(
            problem.goal,
            problem.baseline_id,
            (setup.budget, search_budget),
            size=min(PILOT_TASKS, problem.tasks) * problem.repetitions,
        )
        self._tally = ConfigTally(problem.goal)
        self._guesser = ResultGuesser() if setup.workers > 1 else None

    @property
    def asked(self) -> list[str]:
        return self._jobs.asked

    @property
    def caps(self) -> SpendingCaps:
        caps = self._budget.caps
        if unpaid := self._panel.unpaid_usd:
            return caps._replace(logical=caps.logical - Amount(unpaid))
        return caps

    @property
    def background(self) -> BackgroundWork:
        return self._panel.hearings

    @property
    def speculative_cap(self) -> Amount:
        return self._budget.for_speculation(self.ledger.total)

    def restore(self) -> None:
        """Take the journal's rounds as they were decided, each after the runs that it knew of."""
        store, untold = self._recorder.store, dict(self._log.results)
        unanswered = self._panel.rounds_with_open_questions()
        for position, decided in enumerate(self._log.rounds):
            jobs = self._jobs.take(decided.told - self._search.state.told)
            runs = each_run(store, ((job.key, untold.pop(job.key)) for job in jobs))
            for job, run in zip(jobs, runs, strict=True):
                self.watchdog.see(job, run, fresh=False)
                self._take_run(job, run)
            if position in unanswered:
                self._ask_again(position, decided)
            self._take_round(decided)
        self.journaled = recorded_runs(store, untold.items())
        self._divide_budget()
        self._check_pilot()

    def ask(self) -> list[Job]:
        while (decided := self._next_round()) is not None:
            versions = self._search.policy.versions
            if self._log.versions != versions:
                self._recorder.record(events.PolicySet(course=self.id, versions=versions))
            self._recorder.record(events.RoundDecided(course=self.id, round=decided))
            self._take_round(decided)
        for task in self._jobs.take_newly_reached():
            self._recorder.look((task.id, task.unit), "searched", self.id)
            keep_fingerprints(self._setup, self._recorder, [task.id])
        return self._jobs.take()

    def tell(self, job: Job, run: Run) -> None:
        self._take_run(job, run)
        if job.config_id == self._log.begun.problem.baseline_id:
            self._divide_budget()
            if self._search.state.told == len(self._pilot.runs):
                self._check_pilot()
            else:
                self.harness.check()

    def likely_jobs(self, untold: Mapping[str, Run]) -> Iterator[Job]:
        # Until the pilot has been told, the agent may not work, or the budget may be refused.
        if self._guesser is None or len(self._log.rounds) <= 1:
            return
        if self.background.is_awaited:  # the policy is between a request and its answer
            return

        def known(trial: Trial) -> TrialResult | None:
            run = untold.get(self._log.begun.run_key(trial.config, trial.task, trial.repetition))
            return None if run is None else self.ledger.preview(run)

        prediction = Prediction(
            self._search,
            self._budget.outlook,
            known=known,
            guesser=self._guesser,
            consult=self._panel.consult_built_in,
        )
        for trial in prediction.trials():
            if trial.config in prediction.entrants:
                try:
                    self._jobs.load(prediction.entrants[trial.config])
                except Exception:  # from the user's `limits`; it counts once the config enters
                    return
            yield self._jobs.job_for(trial)

    def progress(self) -> Progress:
        state = self._search.state
        of_budget = 1 / max(self.caps.logical.buys(self.ledger.total), 1)
        of_time = self._recorder.seconds / self.caps.seconds
        return Progress(
            stage="search",
            spent=self._recorder.history.spent,
            fraction=min(max(of_budget, of_time), 1),
            leader=state.entrants[state.leader].config if state.leader else None,
            baseline=state.problem.baseline,
            tried=len(state.entrants),
        )

    def finish(self, why: events.Stop, allotment: events.Allotment) -> events.SearchStopped:
        """The record of what the search found."""
        self._check_pilot(search_ended=True)
        self.harness.check_whole_search()
        state, outlook = self._search.state, self._budget.outlook
        baseline, *candidates = self._search.policy.standings(outlook)
        best = self._search.policy.best(outlook)
        leaders = tuple(candidates[:_LEADERS_RECORDED])
        bills = {
            arm.id: self._tally.bill(arm, self._jobs.limits_of(arm.id), self.ledger)
            for arm in (baseline, best, *leaders)
            if arm is not None
        }
        set_aside = self._budget.kept_from_proof(self.ledger.total)
        return events.SearchStopped(
            course=self.id,
            why=why,
            allotment=allotment,
            told=state.told,
            charged_usd=float(self.ledger.total.usd),
            set_aside=(float(set_aside.usd), int(set_aside.runs)),
            bills=bills,
            decisions=state.decisions,
            outlook=outlook,
            tried=len(state.entrants),
            broken=self._tally.broken,
            baseline=baseline,
            best=best,
            leaders=leaders,
            experts=self._panel.contributions(state, candidates, best),
            front=tuple(front([baseline, *candidates], state.problem.goal)),
        )

    def _next_round(self) -> Round | None:
        """None means to wait, for runs or for an expert."""
        if not self.background.is_awaited:
            decided = self._search.ask(self._budget.outlook)
            if not isinstance(decided, ExpertRequest):
                return decided
            self._panel.consult(decided, self._moment())
        offer = self._panel.offer()
        return None if offer is None else self._search.answer(offer)

    def _moment(self) -> Moment:
        state, total = self._search.state, self.ledger.total
        run_price = Amount(total.usd / max(state.told, 1), 1)
        return Moment(
            round=len(self._log.rounds),
            told=state.told,
            spare=self.caps.logical - total - run_price * len(state.pending),
            run_price=run_price,
            is_idle_after=self._is_idle_after,
        )

    def _is_idle_after(self, offer: Offer) -> bool:
        """Whether the search would have nothing to run, if this answered its request."""
        return not self._search.state.pending and not copy.deepcopy(self._search).answer(offer).legs

    def _ask_again(self, position: int, decided: Round) -> None:
        """Derive the request behind a journaled round, as `verify` does, for the same briefs."""
        request = self._search.ask(decided.outlook)
        if isinstance(request, ExpertRequest) and decided.offer is not None:
            self._panel.ask_again(request, position)
            self._search.answer(decided.offer)

    def _take_round(self, decided: Round) -> None:
        if decided.offer is not None:
            self._panel.take_offer(decided.offer)
            self.ledger.charge_experts(decided.offer)
        self._jobs.add(decided.entrants, self._search.apply(decided))

    def _take_run(self, job: Job, run: Run) -> None:
        self._pilot.see(run, position=self._search.state.told)
        self.harness.see(job, run)
        self._tally.see(job, run)
        self._panel.see(job, run)
        result = self.ledger.charge(job.config_id, run)
        if self._guesser is not None:
            self._guesser.see(self._search.state.pending[0], result)
        self._search.tell(result)

    def _divide_budget(self) -> None:
        self._budget.divide(self.ledger.mean(self._log.begun.problem.baseline_id))

    def _check_pilot(self, *, search_ended: bool = False) -> None:
        price_is_known = self._pilot.check(search_ended=search_ended)
        if price_is_known:
            self.harness.check()
        # Once past the pilot, a study is let finish on what it has.
        if price_is_known and len(self._log.rounds) <= 1:
            self._budget.check_proof_is_affordable()
