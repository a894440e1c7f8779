"""With few tasks none is wasted: search takes what its choice is worth, and the proof the rest."""

from typing import Literal

import pytest
from pydantic import BaseModel
from simulated import study, tasks

import fairtrial as ft
from fairtrial.engine.searching import task_share
from fairtrial.search import Shortlist
from fairtrial.store import Store

TWO = [Shortlist([{"model": "medium"}, {"model": "small"}])]


def sides(made):
    """The ids of the tasks that a search in the store has run, and of those in the proof."""
    with Store(made._setup.store) as store:
        searched = {look.subject for look in store.looks() if look.kind == "searched"}
    units = made.evidence()[0].protocol.held_out
    return searched, {task for unit in units for task in unit.tasks}


@pytest.mark.slow
def test_a_choice_of_two_takes_20_of_150_tasks_and_the_proof_has_the_rest(tmp_path):
    made = study(tmp_path, tasks=tasks(150), experts=TWO)
    plan = made.plan()
    assert (plan.search_tasks, plan.held_out_tasks, plan.proof_units) == (20, 130, 130)
    assert not made.search().summary.stale
    result = made.run()
    searched, listed = sides(made)
    assert (result.verdict, result.candidate.model) == ("pass", "medium")
    assert (len(searched), len(listed), len(searched | listed)) == (20, 130, 150)
    assert made.verify().ok


@pytest.mark.parametrize(("held_out", "searched"), [(0.5, 120), (0.3, None), (0.9, None)])
def test_among_many_configs_search_takes_three_tenths_by_default(tmp_path, held_out, searched):
    made = study(tmp_path, held_out=held_out)
    plan = made.plan()
    assert plan.search_tasks == (searched or len(made._setup.tasks.search))
    assert plan.search_tasks + plan.held_out_tasks == 400


@pytest.mark.slow
def test_search_takes_whole_groups_and_leaves_the_others_to_the_proof(tmp_path):
    grouped = [{"n": n, "user": n // 4} for n in range(400)]
    made = study(tmp_path, tasks=grouped, group_by="user")
    assert (made.plan().search_tasks, made.plan().proof_units) == (120, 70)
    made.run()
    assert len(made.evidence()[0].protocol.held_out) >= 70 and made.verify().ok


class TwoModels(BaseModel):
    model: Literal["small", "large"] = "large"


def two_models(config, task):
    ft.charge(cost_usd=0.01 if config.model == "large" else 0.002)
    return float(ft.draw("difficulty") < 0.8)


@pytest.mark.slow
def test_one_candidate_takes_ten_tasks_and_still_has_standings(tmp_path):
    made = study(tmp_path, two_models, baseline=TwoModels(), tasks=tasks(150))
    assert made.plan().proof_units == 140
    result = made.run()
    searched, listed = sides(made)
    assert (result.verdict, result.summary.best) == ("pass", {"model": "small"})
    assert (len(searched), len(listed)) == (10, 140)
    assert len(result.summary.standings) == 2 and result.decisions
    assert made.run().spent.runs == result.spent.runs
    assert made.explain(config="best", task=2).config == {"model": "small"}


@pytest.mark.parametrize(("losses", "verdict"), [(2, "pass"), (8, "inconclusive")])
def test_the_only_candidate_is_proven_unless_search_rules_it_out(tmp_path, losses, verdict):
    def agent(config, task):
        ft.charge(cost_usd=0.01 if config.model == "large" else 0.002)
        return float(config.model == "large" or task["n"] not in lost)

    options = {"baseline": TwoModels(), "tasks": tasks(150)}
    first = study(tmp_path, two_models, **options)._setup.search_order[:losses]
    lost = frozenset(task.content["n"] for task in first)
    made = study(tmp_path, agent, **options)
    assert made.search().summary.best == {"model": "large"}

    result = made.run()
    assert result.verdict == verdict and not made.status().stale and made.verify().ok
    assert ("nothing_to_prove" in [reason.code for reason in result.reasons]) == (losses == 8)
    assert made.run().spent.runs == result.spent.runs


@pytest.mark.slow
def test_a_task_that_another_study_searched_never_joins_a_proof(tmp_path):
    grouped = [{"n": n, "user": n // 2} for n in range(300)]
    options = {"tasks": grouped, "experts": TWO, "group_by": "user"}
    study(tmp_path, name="other", seed=1, **options).search()
    made = study(tmp_path, **options)
    made.run()
    searched, listed = sides(made)
    everything = made._setup.proof_tasks(both_sides=True).values()
    assert listed == {task.id for task in everything if task.unit not in searched}
    assert len(searched & {task.id for task in everything}) > made.plan().search_tasks


def test_a_search_on_the_whole_side_keeps_it(tmp_path, monkeypatch):
    made = study(tmp_path, tasks=tasks(150), experts=[Shortlist([{"top_k": 4}])])
    with monkeypatch.context() as patch:  # as the first release searched
        patch.setattr(task_share, "_may_be_shortened", lambda setup: False)
        found = made.search()
    assert not made.status().stale
    assert made.run().decisions == found.decisions


@pytest.mark.slow
def test_a_study_too_small_to_pass_runs_and_earns_a_share(tmp_path):
    made = study(tmp_path, tasks=tasks(80), seed=1)
    assert made.plan().refusal is None
    result = made.run()
    assert result.verdict == "inconclusive"
    assert 1 / 3 <= result.safe_share < 1


def test_a_study_is_refused_below_the_fewest_tasks_that_earn_a_share(tmp_path):
    def named(count):
        options = {"minimize": False, "margin": 0.02, "tasks": tasks(count)}
        return study(tmp_path / str(count), **options).prove({"top_k": 4})

    with pytest.raises(ft.InputError, match=r"a safe share of traffic takes \d+") as refusal:
        named(20)
    least = int(str(refusal.value).partition("traffic takes ")[2].partition(".")[0])
    assert named(least).safe_share > 0
    with pytest.raises(ft.InputError):
        named(least - 1)
