"""The search policy, on simulated problems whose truth is known."""

from itertools import pairwise

import numpy as np
import optuna
import pytest
from problems import Problem
from pydantic import BaseModel, Field
from replay import BETTER, replay
from search import ABLATIONS
from simulated import Config, agent, price, study, tasks

import fairtrial as ft
from fairtrial.core.records.offers import Advice, Offer, Offered
from fairtrial.core.records.search import Outlook, Round
from fairtrial.core.records.search import Problem as Searched
from fairtrial.core.space import Space
from fairtrial.proof.methods import default_method
from fairtrial.search import ForestExpert, Idea, Mutation, Shortlist, SpaceFilling, default_experts
from fairtrial.search.admission import offered_entrants
from fairtrial.search.policies import default_policy
from fairtrial.search.search import Search
from fairtrial.search.trials import TrialResult
from fairtrial.store import Journal, Store
from fairtrial.store.history import History


class Table(Problem):
    """Each system has an accuracy, a share of tasks on which it goes its own way, and a cost."""

    def __init__(self, systems, seed=0, tasks=400, extra=(0,)):
        rng = np.random.default_rng(seed)
        common, size = rng.random(tasks), rng.lognormal(0, 0.4, tasks)
        self.tasks, self.baseline = tasks, {"system": "s0", "extra": extra[0]}
        self.choices = {"system": tuple(f"s{n}" for n in range(len(systems))), "extra": extra}
        self.table = {
            f"s{n}": (
                1.0 * (np.where(rng.random(tasks) < own, rng.random(tasks), common) < right),
                cost * size,
            )
            for n, (right, own, cost) in enumerate(systems)
        }

    def outcomes(self, config):
        return self.table[config["system"]]

    def payer(self, shared):
        unpaid = {name: cost.copy() for name, (_, cost) in self.table.items()}

        def pay(config, tasks):
            spend, unpaid[config["system"]][tasks] = unpaid[config["system"]][tasks], 0
            return spend

        return pay if shared else super().payer(shared)


BASELINE = (0.75, 0, 1)


def picks(systems, budget, seeds=10, **options):
    return [
        replay(Table(systems, s), False, s, (budget,), **options)[0][0]["system"]
        for s in range(seeds)
    ]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_finds_the_one_good_config_among_many_cheaper_ones_that_are_only_lucky():
    found = picks([BASELINE, (0.75, 0.3, 0.5), *[(0.6, 0.6, 0.3)] * 20], 4)
    assert found.count("s1") >= 8


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_prefers_a_candidate_that_seldom_disagrees():
    assert picks([BASELINE, (0.735, 0.02, 0.5), (0.735, 1, 0.48)], 3, 20).count("s1") >= 13


@pytest.mark.slow
def test_among_near_copies_it_picks_the_cheapest():
    systems = [BASELINE, *((0.75, 0, 0.3 + 0.03 * step) for step in range(10))]
    assert picks(systems, 4).count("s1") >= 9


@pytest.mark.slow
def test_it_maximizes_quality():
    systems = [BASELINE, (0.9, 0.3, 1), *[(0.72, 0.3, 1)] * 15]
    assert picks(systems, 1200, goal=BETTER).count("s1") >= 9


def test_a_small_proof_calls_for_a_safer_candidate():
    table = Table([BASELINE, (0.75, 0, 0.6), (0.73, 0.25, 0.2)], tasks=3000)
    _, search = replay(table, False, 0, (3,))
    small, large = (search.policy.best(Outlook(units)) for units in (80, 5000))
    assert (small.config["system"], large.config["system"]) == ("s1", "s2")


@pytest.mark.slow
def test_a_real_study_makes_the_decisions_of_the_replay(tmp_path):
    table = Table([BASELINE, (0.75, 0.3, 0.5), *[(0.6, 0.6, 0.3)] * 5], tasks=120, extra=(0, 1, 2))

    def act(config, task):
        quality, cost = (float(each[task]) for each in table.outcomes(dict(config)))
        return ft.Outcome(quality=quality, cost_usd=cost)

    options = {"tasks": range(120), "held_out": range(1000, 1500), "budget": ft.Budget(usd=1e6)}
    made = study(tmp_path, act, baseline=table.model()(), **options)
    order = np.array([task.content for task in made._setup.search_order])
    (pick,), search = replay(table, False, 0, (1e6,), order=order)
    found = made.search()
    assert (found.decisions, dict(found.best)) == (search.state.decisions, pick)
    assert search.state.told > 300


@pytest.mark.slow
def test_a_good_expert_earns_slots_and_a_bad_one_keeps_its_protected_share(tmp_path):
    class Writer:
        def __init__(self, name):
            self.name = name

        def suggest(self, brief):
            return [{"prompt": f"{self.name} {brief.index} {n}"} for n in range(6)]

    class Prompted(Config):
        prompt: str = "good"

    def act(config, task):
        ft.charge(
            cost_usd=1 if config.prompt == "good" else 0.3 + 0.4 * ft.draw("cost", config.prompt)
        )
        return float(ft.draw("luck", config.prompt) < (0.8 if "good" in config.prompt else 0.45))

    made = study(
        tmp_path, act, baseline=Prompted(), experts=[Writer("good"), Writer("bad")], budget=None
    )
    experts = made.search(budget=ft.Budget(usd=2000)).summary.experts
    assert experts["good"].found_pick and experts["good"].offered == experts["bad"].offered
    assert experts["good"].tried > 2 * experts["bad"].tried > 2 * 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "expert",
    [ForestExpert(every=1), ft.OptunaExpert(), ft.OptunaExpert(optuna.samplers.RandomSampler)],
)
def test_the_forest_and_optuna_suggest_and_a_resume_hears_the_same(tmp_path, expert):
    class Wide(Config):
        heat: float | None = Field(None, ge=0, le=1)

    options = {"baseline": Wide(), "experts": [Mutation("baseline"), SpaceFilling(), expert]}
    whole = study(tmp_path / "a", **options).search(budget=ft.Budget(runs=700))
    study(tmp_path / "b", **options).search(budget=ft.Budget(runs=150))
    assert (
        study(tmp_path / "b", **options).search(budget=ft.Budget(runs=700)).decisions
        == whole.decisions
    )
    heard = whole.summary.experts[expert.name]
    assert heard.tried > 0 == heard.errors


@pytest.mark.slow
def test_it_ends_in_an_endless_space_once_newcomers_bring_nothing(tmp_path):
    class Dials(BaseModel):
        x: float = Field(1.0, ge=0, le=1)
        idle: float = Field(1.0, ge=0, le=1)

    def turned(config, task):
        return ft.Outcome(quality=float(task % 5 > 0), cost_usd=0.5 + config.x)

    made = ft.Study(turned, baseline=Dials(), tasks=range(400), store=tmp_path)
    found = made.search(budget=ft.Budget(runs=15_000))
    assert found.summary.stopped == "done" and found.spent.runs < 3000 and found.best.x < 0.1


def race_of(results):
    """The policy after these configs have run. Each is its text, its parent's, and its scores."""
    space = Space(Prompt())
    search = Search(Searched.of(space, BETTER, tasks=40), default_policy(), default_method())
    ids = {"start": space.baseline_id}
    for text, parent, scores in results:
        offer, entrants = None, ()
        if text not in ids:
            ids[text] = space.id({"text": text})
            offered = Offered(id=ids[text], changes={"text": text}, parent=ids.get(parent))
            advice = Advice(expert="writer", offered=(offered,))
            offer = Offer(baseline={"text": "start"}, advice=(advice,))
            entrants = tuple(offered_entrants(offer))
        for start, stop in pairwise(rung for rung in (0, 4, 10, 20, 40) if rung <= len(scores)):
            legs = ((ids[text], start, stop),)
            news = {"offer": offer, "entrants": entrants} if start == 0 else {}
            search.apply(Round(told=search.state.told, outlook=Outlook(100), legs=legs, **news))
            for score in scores[start:stop]:
                search.tell(TrialResult(score, {}))
    standings = search.policy.standings(Outlook(100))
    return {estimate.config["text"]: estimate.change for estimate in standings}


class Prompt(BaseModel):
    text: str = "start"


def test_a_rewritten_text_is_expected_to_do_as_its_parent_did():
    first_tasks = [1, 0, 1, 0]
    changes = race_of(
        [
            ("start", None, first_tasks + [1, 0] * 18),
            ("good", None, first_tasks + [1] * 36),
            ("bad", None, first_tasks + [0] * 36),
            ("of good", "good", first_tasks),
            ("of bad", "bad", first_tasks),
        ]
    )
    assert changes["of good"] > 0.2 and changes["of bad"] < -0.2


def test_a_config_is_not_credited_with_the_luck_that_its_twin_had_at_first():
    lucky_start = [1] * 10
    start = ("start", None, [1, 0] * 20)
    alone = race_of([start, ("twin", None, lucky_start)])
    second = race_of([start, ("first", None, lucky_start + [0] * 30), ("twin", None, lucky_start)])
    assert second["twin"] < 0 < alone["twin"]


def listed_configs_not_run(store, other_experts, seed):
    """Which of twelve hopeless configs on a shortlist a search gave no task."""
    listed = [Config(model="small", top_k=k) for k in range(1, 13)]
    study(store, experts=[*other_experts, Shortlist(listed)], seed=seed).search()
    with Store(store) as opened:
        events = [entry.event for entry in Journal(opened, "s").read()]
    rounds = [event["round"] for event in events if event["kind"] == "decided"]
    given_tasks = {config for decided in rounds for config, _, _ in decided["legs"]}
    space = Space(Config())
    return [config for config in listed if space.id(space.dump(config)) not in given_tasks]


@pytest.mark.parametrize("other_experts", [[], default_experts()], ids=["alone", "with others"])
def test_every_listed_config_is_tried(tmp_path, other_experts):
    assert listed_configs_not_run(tmp_path, other_experts, seed=0) == []


def test_a_listed_config_is_tried_even_if_another_expert_suggested_it_first(tmp_path):
    assert listed_configs_not_run(tmp_path, default_experts(), seed=2) == []


def decisions_among_many_configs():
    systems = [BASELINE, (0.75, 0.3, 0.5), *[(0.6, 0.6, 0.3)] * 19]
    table = Table(systems, tasks=200, extra=tuple(range(40)))
    _, search = replay(table, True, 0, (4,))
    return search.state.decisions


@pytest.fixture(scope="module")
def decisions_with_every_part():
    return decisions_among_many_configs()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ABLATIONS if ABLATIONS[name].patches])
@pytest.mark.exhaustive
def test_each_ablation_of_the_benchmark_changes_the_search(name, decisions_with_every_part):
    with ABLATIONS[name].applied():
        assert decisions_among_many_configs() != decisions_with_every_part


@pytest.mark.slow
def test_the_front_has_no_dominated_config_and_intervals_around_its_means(tmp_path):
    front = study(tmp_path).search().summary.front
    assert len(front) > 1 and [e.change for e in front] == sorted(e.change for e in front)
    for each in front:
        low, high = each.intervals["cost_usd"]
        assert low < each.metrics["cost_usd"] < high and each.intervals["quality"][0] < each.quality


def ranked(config, task):
    ft.charge(cost_usd=price(config), tokens=300 if config.model == "medium" else 100)
    return float(ft.draw("difficulty") < {"small": 0.4, "medium": 0.7, "large": 0.95}[config.model])


@pytest.mark.slow
def test_quality_is_raised_only_under_the_ceiling(tmp_path):
    options = {
        "baseline": Config(model="small"),
        "maximize": "quality",
        "ceiling": {"cost_usd": 0.009},
    }
    result = study(tmp_path, ranked, **options).run()
    assert (result.verdict, result.candidate.model) == ("pass", "medium")
    assert (
        "below the ceiling" in str(result.reasons)
        and study(tmp_path, ranked, **options).verify().ok
    )


@pytest.mark.slow
def test_a_guardrail_steers_the_search_and_is_a_claim_of_the_proof(tmp_path):
    def act(config, task):
        ft.charge(
            tokens=300
            if config.model == "medium" or (config != Config() and task["n"] > 999)
            else 100
        )
        return agent(config, task)

    result = study(tmp_path / "a", act, guardrails={"tokens": 0.2}).run()
    assert (result.verdict, result.candidate.model) == ("pass", "large")
    assert result.finding.guardrails["tokens"].status == "proven"
    worse = study(
        tmp_path / "b", act, guardrails={"tokens": 0.2}, held_out=tasks(1200)[1000:]
    ).run()
    assert (worse.verdict, worse.reasons[0].code) == ("fail", "performance_threshold_failed")


def test_an_idea_s_parents_reach_the_record(tmp_path):
    class Blend:
        name = "blend"

        def suggest(self, brief):
            return [Idea({"model": "medium"}, parents=["a", "b", "c"])]

    made = study(tmp_path, experts=[Blend()])
    made.search(budget=ft.Budget(runs=60))
    with Store(tmp_path) as store:
        first_offer = History.read(Journal(store, "s")).search.rounds[1]
    assert first_offer.offer.advice[0].offered[0].parents == ("a", "b", "c")
    assert first_offer.allocation.coverage.parents == 3
    assert made.verify().ok
