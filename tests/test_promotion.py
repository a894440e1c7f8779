"""Whole studies, from search to assessment."""

import time
from typing import Literal

import pytest
from pydantic import BaseModel
from simulated import WORLD, Config, agent, study, tasks, watched_agent
from whole_studies import CHEAP, passes

import fairtrial as ft
from fairtrial.evidence import assess
from fairtrial.search import Shortlist

MEDIUM = [Shortlist([Config(model="medium")])]


class Speed(BaseModel):
    model: Literal["slow", "fast"] = "slow"


def codes(result):
    return [each.code for each in result.reasons]


@pytest.mark.slow
def test_an_agent_that_is_right_80_percent_of_the_time_is_promoted(tmp_path):
    made = study(tmp_path, limits=ft.Limits(max_cost_usd=0.02), version={"model": "m1"})
    result = made.run()
    proposal, evidence = made.evidence()
    again = assess(proposal, evidence)
    assert (result.verdict, again.verdict, again.finding) == ("pass", "pass", result.finding)
    assert 0.7 < result.finding.quality.candidate < 0.9
    assert result.summary.proposal == proposal.address == evidence.proposal
    assert evidence.parts[0].capability.checks == 3 and proposal.protocol.versions["model"] == "m1"
    assert {each.split for each in again.diagnostics.ablation} == {"search", "held_out"}
    assert len(proposal.candidates[0].forecasts) == 2 * len(proposal.protocol.held_out)
    cost = again.diagnostics.calibration["cost_usd"]
    assert cost.tasks == result.finding.units and cost.error < 0.006 and cost.coverage > 0.6
    unset = [name for name, limit in proposal.canary.to_json().items() if limit is None]
    assert unset == ["min_quality"] and made.verify().ok


@pytest.mark.slow
def test_a_real_study_passes_strict(tmp_path):
    def billed(config, task):
        with ft.model_call(max_cost_usd=0.01) as call:
            time.sleep(0.06 if config.model == "slow" else 0.005)
            call.report(cost_usd=0.009 if config.model == "slow" else 0.002, from_provider=True)
        return 1.0

    limits = ft.Limits(max_cost_usd=0.01)
    options = {"baseline": Speed(), "tasks": tasks(200), "limits": limits, "workers": 8}
    made = study(tmp_path, billed, thresholds="strict", **options)
    result = made.run()
    assert result.verdict == "pass", result.reasons
    held_out = [e for e in result.summary.assessment.diagnostics.ablation if e.split == "held_out"]
    assert [each.condition for each in held_out] == ["candidate", "shadow"]
    assert held_out[1].changes["latency_ms"].pairs == made.plan().held_out_tasks
    assert made.verify().ok


@pytest.mark.slow
def test_no_held_out_task_is_spent_on_a_proof_that_would_be_void(tmp_path):
    unbilled = study(tmp_path, thresholds="strict", experts=MEDIUM, budget=ft.Budget(usd=30))
    assert (codes(unbilled.run()), unbilled.status().candidate) == (["cost_evidence_missing"], None)
    options = {"limits": ft.Limits(max_cost_usd=1), "experts": MEDIUM, "name": "unseen"}

    def reporting(config, task):
        return ft.Outcome(quality=1, cost_usd=0.01 if config.model == "large" else 0.004)

    named = study(tmp_path / "named", reporting, **options).prove({"model": "medium"})
    assert (codes(named)[0], named.finding.units) == ("decision_coverage_incomplete", 30)
    assert codes(study(tmp_path, reporting, **options).run()) == ["decision_coverage_incomplete"]
    options["limits"] = ft.Limits(max_tool_calls=1)  # which has no need to see the cost
    assert study(tmp_path, reporting, **options).run().verdict == "pass"


@pytest.mark.slow
def test_synthetic_evidence_never_passes(tmp_path):
    result = study(tmp_path, synthetic=True, experts=MEDIUM).run()
    assert (result.verdict, result.finding.verdict) == ("inconclusive", "pass")
    assert codes(result)[0] == "synthetic_evidence"


def test_a_clear_win_still_needs_twenty_tasks(tmp_path):
    options = {"baseline": Speed(), "maximize": "quality", "budget": ft.Budget(runs=400)}
    result = study(tmp_path, lambda config, task: float(config.model == "fast"), **options).run()
    change = result.summary.assessment.diagnostics.ablation[0].changes["quality"]
    assert (result.verdict, change.tasks) == ("pass", 20)


@pytest.mark.slow
def test_an_expired_pass_is_no_pass_and_is_proven_again_on_other_tasks(tmp_path, monkeypatch):
    made = study(tmp_path, experts=MEDIUM, tasks=tasks(800))
    first, real = made.run(), time.time
    monkeypatch.setattr(time, "time", lambda: real() + 31 * 86_400)
    assert (made.status().verdict, codes(made.status())) == (
        "inconclusive",
        ["evidence_expired_or_future"],
    )
    second = made.run()
    assert second.verdict == "pass" and second.summary.proposal != first.summary.proposal
    assert made.verify().ok


@pytest.mark.slow
def test_a_shortlist_is_tested_safest_first_and_shares_the_baselines_runs(tmp_path, world):
    def act(config, task):
        cheap = config.model == "small"
        WORLD.get().meet(config, task)
        ft.charge(cost_usd={"small": 0.0005, "medium": 0.006, "large": 0.01}[config.model])
        return (
            float(ft.draw("hard") < 0.8)
            if not cheap or ft.draw("slip") > 0.15
            else float(ft.draw("other") < 0.8)
        )

    experts = [Shortlist([Config(model="medium"), Config(model="small")])]
    made = study(
        tmp_path, act, experts=experts, shortlist=2, tasks=tasks(1000), budget=ft.Budget(usd=40)
    )
    result = made.run()
    proposal, _ = made.evidence()
    assert [each.config["model"] for each in proposal.candidates] == ["medium", "small"]
    assert [verdict for _, verdict in result.summary.assessment.diagnostics.shortlist] == [
        "pass"
    ] * 2
    assert result.candidate.model == "small" and len({*world.calls}) == len(world.calls)
    assert made.verify().ok


@pytest.mark.slow
def test_of_a_hundred_configs_just_beyond_the_margin_hardly_any_passes():
    assert sum(passes(seed) for seed in range(6)) <= 1  # see benchmarks/ for more


@pytest.mark.slow
@pytest.mark.exhaustive
def test_with_one_good_config_added_most_studies_pass():
    assert sum(passes(seed, good=CHEAP) for seed in range(3)) >= 2


@pytest.mark.parametrize("reported", [{}, {"errors": 0}])
def test_a_guardrail_at_zero_is_not_proven_whether_reported_or_not(tmp_path, reported):
    def act(config, task):
        ft.charge(metrics={"errors": 0} if config.model == "large" else reported)
        return agent(config, task)

    result = study(tmp_path, act, experts=MEDIUM, guardrails={"errors": 0.1}).run()
    assert result.verdict == "inconclusive"
    assert "claim_unprovable" in [reason.code for reason in result.reasons]


def test_a_ceiling_works_from_a_baseline_that_costs_nothing(tmp_path):
    def act(config, task):
        ft.charge(cost_usd=0.002 * (config.model == "fast"))
        return float(ft.draw("hard") < (0.9 if config.model == "fast" else 0.5))

    goal = {"maximize": "quality", "ceiling": {"cost_usd": 0.01}, "budget": ft.Budget(runs=1500)}
    assert study(tmp_path, act, baseline=Speed(), **goal).run().verdict == "pass"


@pytest.mark.slow
def test_a_crash_of_the_baseline_is_tried_again_when_the_proof_goes_on(tmp_path, world):
    def flaky(config, task):
        if config.model == "large" and task["n"] % 5 == 0:
            raise ValueError

    made = study(tmp_path, watched_agent, experts=MEDIUM)
    made.search()
    world.hook = flaky
    assert "baseline_crashed" in codes(made.run())
    world.hook = lambda config, task: None
    assert made.run().verdict == "pass" and made.verify().ok


@pytest.mark.slow
def test_a_changed_option_hides_no_earlier_verdict_and_moves_no_frozen_limit(tmp_path):
    options = {"experts": MEDIUM, "tasks": tasks(600)}
    study(tmp_path, **options).run()
    assert "canary_frozen" in codes(study(tmp_path, canary=ft.Canary(share=0.01), **options).run())
    again = study(tmp_path, thresholds=ft.Thresholds(evidence_days=29), **options)
    assert "earlier_verdict" in codes(again.run())
