"""Limits on one run."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import pytest
from simulated import Config, agent, one_run, study, watched_agent

import fairtrial as ft


@pytest.mark.parametrize(
    ("mark", "limit"),
    [
        (ft.tool, "max_tool_calls"),
        (ft.iteration, "max_iterations"),
        (ft.retrying, "max_retries"),
        (ft.model_call, "max_model_calls"),
    ],
)
@pytest.mark.parametrize(
    ("mode", "made", "third"),
    [("enforce", 2, "denied"), ("shadow", 4, "would_deny"), ("off", 4, "allowed")],
)
def test_each_mode_at_each_boundary(tmp_path, mark, limit, mode, made, third):
    bodies = []

    @mark()
    def work():
        bodies.append(1)

    def act(config, task):
        for _ in range(2):
            work()
            with mark():
                bodies.append(1)
        return 1.0

    limits = ft.Limits(**{limit: 2}, mode=mode)
    run, _ = one_run(tmp_path, act, baseline_limits=limits)
    before, after = run.trace[4:6]
    assert (len(bodies), before.decision, after.dispatched) == (made, third, mode != "enforce")
    assert (before.phase, after.phase, before.mode, before.limits) == (
        "before",
        "after",
        mode,
        limits.address,
    )
    assert (run.status, run.quality) == (("stopped", 0) if mode == "enforce" else ("completed", 1))


def test_an_agent_may_catch_a_denial_and_async_marks_work(tmp_path):
    @ft.tool
    async def look():
        await asyncio.sleep(0)

    async def act(config, task):
        results = await asyncio.gather(*(look() for _ in range(10)), return_exceptions=True)
        return sum(isinstance(each, ft.LimitReached) for each in results) / 10

    run, _ = one_run(tmp_path, act, baseline_limits=ft.Limits(max_tool_calls=3))
    assert (run.status, run.quality, run.metrics["tool_calls"]) == ("completed", 0.7, 3)


def test_reservations_are_atomic_across_threads_and_money_is_exact(tmp_path):
    def call():
        with suppress(ft.LimitReached), ft.model_call(max_cost_usd=0.1) as made:
            time.sleep(0.002)
            made.report(cost_usd=0.1, from_provider=True)

    def act(config, task):
        with ThreadPoolExecutor(16) as pool:
            for _ in range(64):
                pool.submit(copy_context().run, call)
        return 1.0

    run, spend = one_run(tmp_path, act, baseline_limits=ft.Limits(max_cost_usd=0.3))
    assert (run.metrics["model_calls"], run.metrics["cost_usd"], spend) == (3, 0.3, 0.3)
    assert run.cost_basis == ("provider_reported",)


def test_settling_frees_capacity_and_unknown_usage_keeps_it(tmp_path):
    def act(config, task):
        for _ in range(5):
            with ft.model_call(max_cost_usd=0.5) as call:
                call.report(cost_usd=0.01)
        while True:
            with ft.model_call(max_cost_usd=0.5):
                pass

    run, spend = one_run(tmp_path, act, baseline_limits=ft.Limits(max_cost_usd=1.2))
    assert (run.metrics["model_calls"], spend) == (7, 1.05)
    assert "cost_usd" not in run.metrics and "unknown" in run.cost_basis


def test_one_bill_counts_once_and_a_late_charge_counts_before_it_stops_the_run(tmp_path):
    def act(config, task):
        for usage_id in "aabc":
            ft.charge(cost_usd=1, usage_id=usage_id)

    run, spend = one_run(tmp_path, act, baseline_limits=ft.Limits(max_cost_usd=1.5))
    assert (run.status, spend) == ("stopped", 2) and "max_cost_usd" in run.error


def test_time_denies_the_next_call(tmp_path):
    def act(config, task):
        time.sleep(0.02)
        with ft.tool():
            return 1.0

    assert (
        one_run(tmp_path, act, baseline_limits=ft.Limits(max_seconds=0.01))[0].status == "stopped"
    )


def looping(config, task):
    """It has its answer after two turns, and goes on for ten unless it is stopped."""
    with suppress(ft.LimitReached):
        for _ in range(10):
            with ft.model_call(max_cost_usd=0.001) as call:
                call.report(cost_usd=0.001)
                turns = _ + 1
    return float(turns >= 2 and ft.draw("x") < 0.8)


@pytest.mark.slow
def test_limits_from_the_config_are_searched_and_bound_the_proof(tmp_path):
    made = study(
        tmp_path, looping, limits=lambda config: ft.Limits(max_cost_usd=config.top_k / 1000)
    )
    result = made.run()
    assert (result.verdict, result.candidate.top_k) == ("pass", 2)
    assert result.finding.metric.baseline == pytest.approx(0.01)  # `limits` never bind the baseline
    caveat = next(each.message for each in result.reasons if each.code == "bound_not_enforced")
    assert "baseline run" in caveat and "candidate run" not in caveat
    assert made.verify().ok


def test_new_limits_run_the_candidates_again_and_not_the_baseline(tmp_path, world):
    part = ft.Budget(runs=40)
    study(tmp_path, watched_agent).search(budget=part)
    world.calls.clear()
    study(tmp_path, watched_agent, name="b", limits=ft.Limits(max_cost_usd=1)).search(budget=part)
    assert world.calls and Config().model_dump_json() not in {
        config for config, _, _ in world.calls
    }


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda _: ft.Limits(max_tokens=-1), "max_tokens is -1"),
        (lambda _: ft.Limits(mode="on"), "'shadow'"),
        (lambda store: study(store, limits={"max_tokens": 1}), "must be an ft.Limits"),
        (lambda store: study(store, agent, limits=lambda config: 3).search(), "limits= returns"),
    ],
)
def test_wrong_limits_are_refused(tmp_path, make, words):
    with pytest.raises(ft.InputError, match=words):
        make(tmp_path)
