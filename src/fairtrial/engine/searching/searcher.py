"""Finds the search that a study is about, and lets it stand, resumes it or starts it anew.

A search is known by the study's design, its problem and its tasks. One that has stopped stands for
as long as its allotment is unchanged, whichever policy decided it. One that must go on does so
only under the policy that began it: another policy would inherit configs that stopped between its
own rungs, and never give them another task. So under a new policy the search starts anew, with an
id of its own. A run's key does not name its search, so every stored run is reused.
"""

from fairtrial.core.address import address
from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.core.records.search import Problem
from fairtrial.engine.harness import BrokenHarness
from fairtrial.engine.phase import Drive
from fairtrial.engine.recorder import Recorder
from fairtrial.engine.searching.consulting import ExpertPanel
from fairtrial.engine.searching.phase import SearchPhase
from fairtrial.engine.searching.task_share import tasks_of_search
from fairtrial.engine.setup import Setup
from fairtrial.execution.runner import Runner
from fairtrial.proof.methods import default_method
from fairtrial.search.policies import default_policy
from fairtrial.search.state import SearchState
from fairtrial.store import events
from fairtrial.store.history import SearchLog, each_run


class Searcher:
    """Brings the study's search to a stop, and records how it ended."""

    def __init__(
        self,
        setup: Setup,
        subject: events.Subject,
        recorder: Recorder,
        runner: Runner,
        drive: Drive,
    ) -> None:
        self._setup = setup
        self._subject = subject
        self._recorder = recorder
        self._runner = runner
        self._drive = drive

    def search(self, search_budget: Budget | None, *, proof_follows: bool) -> events.SearchStopped:
        """Search until nothing more is worth learning, or search's share of the budget is used.

        Without a `search_budget` of its own, search gets what the proof leaves of the study's.
        """
        setup = self._setup
        setup.check_searchable()
        begun = self._beginning()
        log = self._stopped_search(begun)
        earlier = log.stopped if log else None
        if proof_follows and earlier and earlier.allotment.budget == setup.budget:
            search_budget = earlier.allotment.part  # `run` after `search(budget=)` keeps to it
        allotment = events.Allotment(
            budget=setup.budget, part=search_budget, held_out=len(setup.tasks.held_out)
        )
        if log and earlier:
            if earlier.broken and earlier.best is None:
                self._take_back_outages(log)
            if log.stopped and earlier.allotment == allotment:
                return self._make_latest(log, earlier)

        log = self._search_to_continue(begun)
        panel = ExpertPanel(setup, self._recorder, self._runner, log)
        phase = SearchPhase(setup, self._recorder, log, panel, search_budget, proof_follows)
        try:
            phase.restore()
            stopped = phase.finish(self._drive(phase), allotment)
        except BrokenHarness:
            phase.harness.take_back(self._recorder, phase.id, phase.asked)
            raise
        self._recorder.record(stopped)
        self._recorder.commit()
        return stopped

    def finished(self) -> events.SearchStopped:
        """How the study's search ended, without running any of it."""
        log = self._stopped_search(self._beginning())
        if log is None or log.stopped is None:
            raise InputError(
                "There is no finished search for this study as it now stands, so nothing to prove. "
                "Search first, or use `run`, which does both, or name a candidate: "
                "`fairtrial prove --set FIELD=VALUE`."
            )
        return self._make_latest(log, log.stopped)

    def _beginning(self) -> events.SearchBegun:
        """The event that would begin the first search of the study as it stands."""
        setup = self._setup
        to_search = tasks_of_search(setup, self._recorder.history, self._subject)
        tasks = tuple(task.id for task in to_search)
        problem = Problem.of(
            setup.space,
            setup.goal,
            tasks=len(tasks),
            repetitions=setup.repetitions,
            seed=setup.seed,
            lookahead=setup.lookahead,
        )
        # The method is set afterwards, so that a new default method leaves a search standing.
        content = [self._subject.design, problem.addressed_content(keep_none=True), tasks]
        return events.SearchBegun(
            course=self._with_todays_inputs(address("search", content)),
            subject=self._subject,
            problem=problem.model_copy(update={"method": default_method().name}),
            tasks=tasks,
            may_speculate=True,
        )

    def _with_todays_inputs(self, first_id: str) -> str:
        """A search whose runs read something else is made anew, under the next id of a chain."""
        inputs = self._runner.step_cache.inputs
        searches = self._recorder.history.searches
        while inputs is not None:
            log = searches.get(self._id_under_default_policy(first_id)) or searches.get(first_id)
            if log is None or not inputs.differences(log.reads):
                break
            first_id = address("search", [first_id, "inputs changed"])
        return first_id

    def _stopped_search(self, begun: events.SearchBegun) -> SearchLog | None:
        """This policy's search if it has one, or else the latest; None unless it has stopped."""
        searches = self._recorder.history.searches
        log = searches.get(self._id_under_default_policy(begun.course))
        if log is None:
            for search_id, other in searches.items():
                if search_id in (begun.course, _id_when_started_anew(begun.course, other.policy)):
                    log = other
        return log if log and log.stopped else None

    def _search_to_continue(self, begun: events.SearchBegun) -> SearchLog:
        search_id = self._id_under_default_policy(begun.course)
        if search_id not in self._recorder.history.searches:
            self._recorder.record(begun.model_copy(update={"course": search_id}))
        return self._recorder.history.searches[search_id]

    def _id_under_default_policy(self, first_id: str) -> str:
        policy = default_policy().versions["policy"]
        first = self._recorder.history.searches.get(first_id)
        if first is None or first.policy in (None, policy):
            return first_id
        return _id_when_started_anew(first_id, policy)

    def _make_latest(self, log: SearchLog, stopped: events.SearchStopped) -> events.SearchStopped:
        """A study that has come back to an earlier search says so, by recording its end again."""
        if self._recorder.history.search is not log:
            self._recorder.record(stopped)
            self._recorder.commit()
        return stopped

    def _take_back_outages(self, log: SearchLog) -> None:
        """Rewind to the first run that an outage spoilt, if any did."""
        spoilt = {
            run.key
            for run in each_run(self._recorder.store, log.results.items())
            if run.status == "missing" or self._runner.outages.covers(run.error_types)
        }
        if not spoilt:
            return
        state = SearchState(log.begun.problem)
        asked = [
            log.begun.run_key(trial.config, trial.task, trial.repetition)
            for decided in log.rounds
            for trial in state.add_round(decided)
        ]
        # Runs that measured noise are in the log too, and no round asked for them.
        first = next((position for position, key in enumerate(asked) if key in spoilt), None)
        if first is not None:
            self._recorder.rewind(log.begun.course, asked, first)


def _id_when_started_anew(first_id: str, policy: str | None) -> str:
    return address("search", [first_id, policy])
