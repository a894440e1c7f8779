"""The contract of a search policy, which race/1 and a policy unlike it must both keep."""

from collections import Counter

import pytest
from second_policy import SecondPolicy
from simulated import Config, accuracy, price

from fairtrial.core.draws import study_stream, uniform
from fairtrial.core.goal import Goal
from fairtrial.core.records.search import Outlook, Problem, Round
from fairtrial.core.space import Space
from fairtrial.proof.methods import default_method
from fairtrial.search import Shortlist, default_experts
from fairtrial.search.experts.panel import consult
from fairtrial.search.policies import POLICIES
from fairtrial.search.search import Search
from fairtrial.search.trials import PILOT_TASKS, ExpertRequest, Trial, TrialResult

SPACE = Space(Config())
GOAL = Goal(minimize="cost_usd", margin=0.05, alpha=0.05)
OUTLOOK = Outlook(proof_units=500)
STREAM = study_stream(0)

pytestmark = pytest.mark.parametrize("policy", [*POLICIES.values(), SecondPolicy])


class SimulatedSearch:
    """A search of the simulated agent, which keeps each round and each trial that was told."""

    def __init__(self, policy, *, tasks=80, repetitions=1, experts=None, missing=0.0):
        self.problem = Problem.of(SPACE, GOAL, tasks=tasks, repetitions=repetitions)
        self.search = Search(self.problem, policy, default_method())
        self.state = self.search.state
        self.experts = experts or default_experts()
        self.missing = missing  # the share of runs that have no outcome
        self.rounds = []
        self.told = []

    def run(self):
        while True:
            while (decided := self.search.ask(OUTLOOK)) is not None:
                if isinstance(decided, ExpertRequest):
                    offer = consult(self.experts, decided, space=SPACE, goal=GOAL, stream=STREAM)
                    decided = self.search.answer(offer)
                assert decided.told == self.state.told
                self.apply(decided)
            if not self.state.pending:
                return self
            self.tell()

    def restore(self, rounds):
        """Take rounds as from a journal: the policy is asked nothing."""
        for decided in rounds:
            while self.state.told < decided.told:
                self.tell()
            self.apply(Round.model_validate(decided.to_json()))
        return self

    def apply(self, decided):
        self.search.apply(decided)
        self.rounds.append(decided)

    def tell(self):
        trial = self.state.pending[0]
        self.told.append(trial)
        self.search.tell(self.result(trial))

    def result(self, trial):
        if uniform(STREAM, "missing", *trial) < self.missing:
            return TrialResult(None, {})
        entrant = self.state.entrants.get(trial.config)
        config = SPACE.load(entrant.config) if entrant else Config()
        cost = price(config) * (0.5 + uniform(STREAM, "length", trial.task, trial.repetition))
        quality = float(uniform(STREAM, "difficulty", trial.task) < accuracy(config))
        return TrialResult(quality, {"cost_usd": cost}, bill=cost, paid=cost)

    def standings(self):
        return self.search.policy.standings(OUTLOOK)

    def best(self):
        return self.search.policy.best(OUTLOOK)


def test_the_same_results_lead_to_the_same_rounds(policy):
    first, second = SimulatedSearch(policy).run(), SimulatedSearch(policy).run()
    assert len(first.rounds) > 5
    assert (first.rounds, first.standings()) == (second.rounds, second.standings())


def test_a_search_restored_from_its_rounds_goes_on_as_if_never_stopped(policy):
    whole = SimulatedSearch(policy).run()
    for count in (1, 2, len(whole.rounds) // 2, len(whole.rounds)):
        resumed = SimulatedSearch(policy).restore(whole.rounds[:count]).run()
        assert resumed.rounds == whole.rounds
        assert (resumed.state.decisions, resumed.best()) == (whole.state.decisions, whole.best())


@pytest.mark.parametrize(("tasks", "repetitions"), [(80, 1), (23, 2), (3, 1)])
def test_every_trial_is_asked_once_in_order_and_counts_in_the_standings(policy, tasks, repetitions):
    done = SimulatedSearch(policy, tasks=tasks, repetitions=repetitions).run()
    pilot = (SPACE.baseline_id, 0, min(PILOT_TASKS, tasks))
    assert done.rounds[0].legs == (pilot,) and done.rounds[1].told == pilot[2] * repetitions

    asked = Counter()
    for decided in done.rounds:
        for config, start, stop in decided.legs:
            assert asked[config] == start < stop <= tasks
            asked[config] = stop
    assert asked.keys() == {SPACE.baseline_id, *done.state.entrants}
    assert sorted(done.told) == [
        Trial(config, task, repetition)
        for config in sorted(asked)
        for task in range(asked[config])
        for repetition in range(repetitions)
    ]
    assert {estimate.id: estimate.tasks for estimate in done.standings()} == asked


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_the_pick_is_a_good_config_with_the_figures_that_a_freeze_needs(policy, missing):
    done = SimulatedSearch(policy, missing=missing).run()
    baseline, best = done.standings()[0], done.best()
    config = SPACE.load(best.config)
    assert baseline.id == SPACE.baseline_id
    assert accuracy(config) == accuracy(Config()) and price(config) < price(Config()) / 2
    assert 0 < best.worth < 1 and 0.5 < best.chance <= 1 and best.credit
    for estimate in (baseline, best):
        results = [done.result(trial) for trial in done.told if trial.config == estimate.id]
        assert estimate.largest["cost_usd"] == max(result.bill for result in results)


def test_there_is_no_pick_before_any_result_or_among_configs_that_gain_nothing(policy):
    unstarted = SimulatedSearch(policy)
    assert unstarted.best() is None
    assert [estimate.id for estimate in unstarted.standings()] == [SPACE.baseline_id]
    dearer = Shortlist([{"top_k": 11}, {"top_k": 12}])
    assert SimulatedSearch(policy, experts=[dearer]).run().best() is None
