"""What mattered, against a planted truth. benchmarks/mattered.py has many more whole searches."""

import re
from collections import Counter

import mattered as planted
import numpy as np
import pytest
import support_desk

import fairtrial as ft
from fairtrial.report.sources.mattered import SearchRuns, what_mattered
from fairtrial.search import Shortlist


def simulated(seed, *, follows=0.9, tasks=120):
    """A search's table, in which `tone` is warm for the small model with chance `follows`.

    As in a real search, the configs that start badly are dropped, and so meet only the first tasks.
    """
    rng = np.random.default_rng(seed)
    configs = [planted.Config().model_dump()]
    for model in ("large", "medium", "small"):
        for top_k in range(1, 13):
            is_warm = (rng.random() < follows) == (model == "small")
            tone = "warm" if is_warm else "plain"
            configs.append(
                {"model": model, "top_k": top_k, "rerank": rng.random() < 0.5, "tone": tone}
            )
    shape = len(configs), tasks
    by_model = {model: rng.random(tasks) for model in ("large", "medium", "small")}
    luck = np.select(
        [(source := rng.random(shape)) < 0.6, source < 0.85],
        [rng.random(tasks), np.array([by_model[config["model"]] for config in configs])],
        rng.random(shape),
    )
    quality = 1.0 * (luck < np.array([[planted.accuracy(**config)] for config in configs]))
    prices = np.array([[planted.price(**config)] for config in configs])
    cost = prices * rng.lognormal(0, 0.7, tasks) * (0.7 + rng.random(shape))
    dropped = quality[:, :25].mean(axis=1) < np.median(quality[:, :25].mean(axis=1))
    dropped[0] = False
    quality[dropped, 25:] = cost[dropped, 25:] = np.nan
    return SearchRuns(configs, quality, cost)


PICK = {"model": "medium", "top_k": 5, "rerank": False, "tone": "plain"}


@pytest.mark.slow
def test_an_idle_setting_is_not_credited_with_the_work_of_one_that_it_follows():
    counts, naive = Counter(), []
    for seed in range(40):
        runs = simulated(seed)
        planted.tally(what_mattered(runs, "cost_usd", PICK), counts)
        is_warm = np.array([config["tone"] == "warm" for config in runs.configs])
        naive.append(np.nanmean(runs.quality[is_warm]) - np.nanmean(runs.quality[~is_warm]))
    assert np.mean(naive) < -0.08  # what a comparison of means would blame on the tone
    assert counts["tone", "matters"] <= 5  # 2 are expected at 5%
    assert [counts[path, "matters"] for path in ("model", "top_k", "rerank")] == [40, 40, 40]
    for kind in ("settings", "pick"):
        for name in ("quality", "cost"):
            assert counts[kind, name, "covered"] >= 0.9 * counts[kind, name, "intervals"] > 100
    assert counts["shares"] == 120 and counts["share error"] / counts["shares"] < 0.03


def test_with_enough_runs_an_idle_setting_is_called_idle():
    runs = [simulated(seed, follows=0.5, tasks=1500) for seed in range(6)]
    findings = [
        {setting.path: setting.finding for setting in what_mattered(run, "cost", None).settings}
        for run in runs
    ]
    assert sum(found.pop("tone") == "idle" for found in findings) >= 5
    assert {finding for found in findings for finding in found.values()} == {"matters"}


def test_settings_that_were_only_changed_together_are_not_told_apart():
    settings = {s.path: s for s in what_mattered(simulated(0, follows=1), "cost", None).settings}
    assert settings["tone"].finding == "confounded"
    partners = {effect.change.new: effect.confounded_with for effect in settings["model"].effects}
    assert partners == {"medium": None, "small": "tone"}


def test_a_nested_model_and_a_free_config_have_effects_too():
    configs = [{"reranker": {"keep": 10}, "size": 2}]
    configs += [
        {"reranker": reranker, "size": size}
        for reranker in (None, {"keep": 5}, {"keep": 20})
        for size in (0, 1, 2, 4)
    ]
    keeps = np.array([[(config["reranker"] or {"keep": 2})["keep"]] for config in configs])
    cost = keeps * np.array([[config["size"]] for config in configs]) * np.arange(1.0, 41)
    found = what_mattered(SearchRuns(configs, np.ones_like(cost), cost), "cost", None)
    effects = {
        (setting.path, effect.change.new): effect.metric.value
        for setting in found.settings
        for effect in setting.effects
    }
    assert effects["reranker", None] == pytest.approx(-0.8, abs=0.05)
    assert effects["reranker.keep", 20] == pytest.approx(1, abs=0.15)
    assert effects["size", 0] < -0.95 and effects["size", 1] == pytest.approx(-0.5, abs=0.05)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_whole_search_with_correlated_settings():
    found = planted.searched("correlated", seed=0, runs=700)
    findings = {setting.path: setting.finding for setting in found.settings}
    assert findings.pop("tone") != "matters" and set(findings.values()) == {"matters"}


@pytest.mark.slow
def test_the_page_names_the_saving_and_the_setting_that_did_nothing(tmp_path):
    configs = [
        {"model": model, "top_k": top_k, "tone": tone}
        for model, top_k in (("medium", 4), ("medium", 8), ("large", 4), ("small", 6))
        for tone in ("plain", "warm", "formal")
    ]
    options = {"tasks": support_desk.tasks(160), "experts": [Shortlist(configs)], "margin": 0.2}
    study = support_desk.study(tmp_path, **options)
    best = study.search().best
    assert (best.model, best.top_k) == ("medium", 4)
    text = " ".join(re.sub("<[^>]*>", " ", study.report().read_text()).split())
    assert "These are estimates" in text and "Did nothing: tone." in text
    share = re.search(r"model large → medium (\d+)%", text)
    assert int(share[1]) == pytest.approx(67, abs=4)  # by the planted prices


def test_the_page_warns_that_an_idle_setting_may_change_another_claim(tmp_path):
    def agent(config, task):
        scores = {"polite": float(config.tone == "warm" or task % 9 > 0)}
        return ft.Outcome(quality=1, scores=scores, cost_usd=planted.price(**dict(config)))

    study = ft.Study(
        agent,
        baseline=planted.Config(),
        tasks=range(60),
        experts=[Shortlist([{"tone": "warm"}, {"model": "medium"}])],
        margin=0.25,
        margins={"polite": 0.25},
        budget=ft.Budget(runs=300),
        store=tmp_path,
    )
    study.search()
    assert "<b>Not estimated:</b> polite." in study.report().read_text()
