"""`Study(margins=)` from the pilot to `verify`."""

from typing import Literal

import pytest
from pydantic import BaseModel

import fairtrial as ft
from fairtrial.report.terminal.plan import plan_view

FAITHFUL = {"faithful": 0.05}
COSTS = {"large": 0.01, "medium": 0.006, "small": 0.002}


class Config(BaseModel):
    model: Literal["large", "medium", "small"] = "large"


def halved_by_small(config):
    share = 0.45 if config.model == "small" else 0.9
    return {"faithful": float(ft.draw("faithful") < share), "tone": 1.0}


def study(store, scores=halved_by_small, tasks=200, **options):
    """Every config has the same quality. `scores` gives a config's further scores on a task."""

    def agent(config, task):
        quality = float(ft.draw("quality") < 0.9)
        return ft.Outcome(quality=quality, cost_usd=COSTS[config.model], scores=scores(config))

    budget = ft.Budget(runs=1000)
    return ft.Study(
        agent, baseline=Config(), tasks=range(tasks), budget=budget, store=store, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_search_passes_over_the_cheapest_config_if_it_loses_a_claimed_score(tmp_path, seed):
    claimed = study(tmp_path, margins=FAITHFUL, seed=seed)
    result = claimed.run()
    assert (result.verdict, result.candidate.model) == ("pass", "medium")
    statuses = {name: effect.status for name, effect in result.finding.scores.items()}
    assert statuses == {"faithful": "proven", "tone": "open"}
    verification = claimed.verify()
    assert verification.ok and verification.rounds_derived


def test_a_score_without_a_margin_moves_no_decision_and_its_fall_is_named(tmp_path):
    result = study(tmp_path / "with").run()
    assert (result.verdict, result.candidate.model) == ("pass", "small")
    assert "unclaimed_score_fell" in [reason.code for reason in result.reasons]

    unscored = study(tmp_path / "without", lambda config: {}).search()
    assert [(leader.config, leader.tasks) for leader in unscored.leaders] == [
        (Config(**leader.config), leader.tasks) for leader in result.summary.standings[1:]
    ]


def test_search_shows_every_score_and_keeps_the_faithful_config_on_the_front(tmp_path):
    claimed = study(tmp_path / "store", margins=FAITHFUL)
    found = claimed.search()
    assert found.baseline.scores == pytest.approx({"faithful": 0.9, "tone": 1}, abs=0.1)
    assert "medium" in [point.config.model for point in found.front]
    assert "tone 100.0%" in claimed.report(tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_config_that_does_not_report_a_claimed_score_is_not_picked(tmp_path):
    def scores(config):
        return {} if config.model == "small" else {"faithful": 1}

    assert study(tmp_path, scores, margins=FAITHFUL).search().best.model == "medium"


def test_a_crash_in_search_has_zero_on_every_score(tmp_path):
    def scores(config):
        if config.model == "small" and ft.draw("crash") < 0.5:
            raise ValueError("no answer")
        return {"faithful": 1}

    leaders = study(tmp_path, scores, margins=FAITHFUL).search().leaders
    (small,) = [leader for leader in leaders if leader.config.model == "small"]
    assert 0 < small.scores["faithful"] < 0.8


def test_when_every_config_loses_the_score_no_held_out_task_is_used(tmp_path):
    def scores(config):
        return {"faithful": 1 if config.model == "large" else 0.5}

    result = study(tmp_path, scores, margins=FAITHFUL).run()
    (reason,) = result.reasons
    assert (result.candidate, reason.code) == (None, "nothing_to_prove")
    assert "keep faithful within 0.05" in reason.message


def test_a_misspelt_score_stops_the_study_in_the_pilot(tmp_path):
    misspelt = study(tmp_path, margins={"faithfull": 0.05})
    for _ in range(2):
        with pytest.raises(ft.InputError, match=r"'faithfull'.*only the scores 'faithful', 'tone'"):
            misspelt.run()
    assert misspelt.status().spent.runs <= 10
    assert study(tmp_path, margins=FAITHFUL).run().verdict == "pass"


def test_a_margin_on_a_metric_says_that_it_is_one(tmp_path):
    with pytest.raises(ft.InputError, match=r"no further score\. They report 'cost_usd' under"):
        study(tmp_path, lambda config: {}, margins={"cost_usd": 0.05}).run()


@pytest.mark.slow
def test_the_plan_gives_the_chance_of_all_claims_together(tmp_path):
    alone = study(tmp_path).plan().power
    claimed = study(tmp_path, margins=FAITHFUL)
    plan = claimed.plan()
    supposed = plan.power.score_chances["faithful"]
    assert supposed == pytest.approx(alone.quality_chance, abs=0.05)
    assert plan.power.chance == pytest.approx(alone.chance * supposed, abs=0.02)
    assert plan.power.units_for_80 > alone.units_for_80
    assert f"faithful {supposed:.0%}" in " ".join(plan_view(plan).plain.split())

    # Search shows that its pick never disagrees with the baseline.
    claimed.search()
    assert claimed.plan().power.score_chances["faithful"] > supposed + 0.2


@pytest.mark.slow
def test_a_margin_too_narrow_for_the_tasks_is_refused_with_one_that_would_do(tmp_path):
    with pytest.raises(ft.InputError, match=r"margin 0\.01 on faithful.*'faithful': 0\.02"):
        study(tmp_path, margins={"faithful": 0.01}).run()
    assert study(tmp_path, margins={"faithful": 0.02}).plan().refusal is None


class Retrieval(BaseModel):
    model: Literal["large", "medium", "small"] = "large"
    passages: Literal[8, 4, 2, 1] = 8
    style: Literal["terse", "plain", "formal"] = "terse"


@pytest.mark.parametrize("seed", range(3))
def test_in_a_wider_space_the_pick_has_shown_its_score_on_enough_tasks(tmp_path, seed):
    def agent(config, task):
        faithful = ft.draw("faithful") < {8: 0.9, 4: 0.9, 2: 0.75, 1: 0.6}[config.passages]
        return ft.Outcome(
            quality=float(ft.draw("quality") < 0.9),
            cost_usd=COSTS[config.model] * config.passages,
            scores={"faithful": float(faithful)},
        )

    found = ft.Study(
        agent,
        baseline=Retrieval(),
        tasks=range(300),
        margins=FAITHFUL,
        budget=ft.Budget(runs=800),
        seed=seed,
        store=tmp_path,
    ).search()
    (pick,) = [leader for leader in found.leaders if leader.config == found.best]
    assert pick.config.passages >= 4
    assert pick.tasks >= 25
