"""Timeouts and retries count against the config that had them, and a scorer's outage does not."""

import asyncio
import os
import time
from collections import Counter
from contextvars import ContextVar
from pathlib import Path

import httpx2
import openai
import pytest
from fake_model import KEY, SMALL_CALL, ask
from flaky_studies import SEARCH_TASKS, TRIES, flaky_agent, flaky_study, outcomes
from simulated import Config, decided, one_run, price, study, tasks
from test_executors import executor, far, note, searched  # noqa: F401

import fairtrial as ft
from fairtrial.execution.outages import Outages, recorded_types

REQUEST = httpx2.Request("POST", "http://127.0.0.1/v1")
DOWN = ContextVar("down", default=set())  # noqa: B039 (no part of an agent's identity)


@pytest.fixture(autouse=True)
def _fresh_counts():
    TRIES.get().clear()
    DOWN.get().clear()


def count(*key):
    """How often `key` has been counted, this time included."""
    TRIES.get()[key] += 1
    return TRIES.get()[key]


def codes(result):
    return {reason.code for reason in result.reasons}


def raised_from(error, cause):
    error.__cause__ = cause
    return error


# Timeouts


@pytest.mark.parametrize(
    "timeout",
    [
        TimeoutError(),
        httpx2.ReadTimeout("slow"),
        openai.APITimeoutError(REQUEST),
        raised_from(openai.APIConnectionError(request=REQUEST), httpx2.ReadTimeout("slow")),
    ],
)
def test_a_timeout_is_an_outage_only_where_it_is_named(timeout):
    for retry_on in [(), (ConnectionError,), (type(timeout),), (TimeoutError,)]:
        outages = Outages(retry_on, 3)
        is_named = retry_on in [(type(timeout),), (TimeoutError,)]
        assert (outages.cause(timeout) is not None) == is_named
        assert outages.covers(recorded_types(timeout)) == is_named
    assert Outages((), 3).cause(raised_from(ft.Retry(), timeout))
    assert Outages((), 3).cause(openai.APIConnectionError(request=REQUEST))


def slow_at_first(server):
    server.fault = lambda body: time.sleep(1.5 * (len(server.requests) == 1))
    return server.client().with_options(timeout=0.7, max_retries=0)


@pytest.mark.slow
@pytest.mark.parametrize("retry_on", [None, openai.APITimeoutError])
def test_a_metered_timeout_that_the_agent_handles_is_scored_as_handled(tmp_path, server, retry_on):
    client = slow_at_first(server)

    def act(config, task):
        try:
            return float(bool(ask(client, "chat", "small")))
        except openai.APITimeoutError:
            return 0.5 * bool(ask(client, "chat", "small", "Be brief."))

    run, spend = one_run(tmp_path, act, retry_on=retry_on)
    assert (run.quality, run.retries, len(server.requests)) == (0.5, 0, 2)
    assert "cost_usd" not in run.metrics and spend > 2 * SMALL_CALL
    assert run.cost_basis == ("calculated",)


@pytest.mark.slow
def test_a_named_timeout_is_retried_and_its_time_counts(tmp_path, server):
    client = slow_at_first(server)
    run, _ = one_run(
        tmp_path, lambda c, t: bool(ask(client, "chat", "small")), retry_on=TimeoutError
    )
    assert (run.quality, run.retries) == (1, 1) and run.metrics["latency_ms"] > 700


@pytest.mark.slow
def test_an_outage_of_a_call_that_the_agent_gave_up_on_does_not_erase_that(tmp_path, server):
    client = server.client(openai.AsyncOpenAI)
    server.fault = lambda body: (time.sleep(1.5) or 504) if len(server.requests) == 1 else None

    async def act(config, task):
        try:
            return bool(await asyncio.wait_for(ask(client, "chat", "small"), 1))
        except TimeoutError:
            return 0.25

    run, _ = one_run(tmp_path, act)
    assert (run.quality, run.retries, len(server.requests)) == (0.25, 0, 1)


def shared_call_study(store, act, server, **options):
    """Both arms make one call on each task. Its first request is slow on one held-out in eight."""

    def delay(body):
        n = int(body["messages"][0]["content"])
        if n >= SEARCH_TASKS and n % 8 == 0 and count("request", n) == 1:
            time.sleep(1)

    server.fault = delay
    return flaky_study(store, act, held_out=40, margin=0.2, workers=4, **options)


def held_out_runs(made):
    (part,) = made.evidence()[1].parts
    return [run for run in part.observations if run.split == "held_out"]


def tool_cost(config):
    ft.charge(cost_usd=0.005 if config.model == "small" else 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["client", "asyncio"])
def test_the_later_arm_gets_no_second_chance_at_a_call_that_timed_out(tmp_path, server, way):
    client = server.client().with_options(timeout=0.5, max_retries=0)
    async_client = server.client(openai.AsyncOpenAI)

    def with_client_timeout(config, task):
        tool_cost(config)
        try:
            return bool(ask(client, "chat", "small", str(task["n"])))
        except openai.APITimeoutError:
            return 0

    async def with_own_timeout(config, task):
        tool_cost(config)
        try:
            async with asyncio.timeout(0.5):
                return bool(await ask(async_client, "chat", "small", str(task["n"])))
        except TimeoutError:
            return 0

    act = with_client_timeout if way == "client" else with_own_timeout
    made = shared_call_study(tmp_path, act, server)
    result = made.run()
    slow_tasks = sum(key[0] == "request" for key in TRIES.get())
    timeouts = Counter(run.condition for run in held_out_runs(made) if run.quality == 0)
    assert timeouts["baseline"] >= 2 and slow_tasks >= 2
    if way == "client":
        assert timeouts["baseline"] == timeouts["candidate"]
        assert "cost_evidence_missing" not in codes(result)
    assert timeouts["candidate"] >= timeouts["baseline"] - 1
    assert made.verify().ok


@pytest.mark.slow
def test_a_shorter_timeout_is_not_given_the_other_arms_slow_reply(tmp_path, server):
    client = server.client()

    def act(config, task):
        tool_cost(config)
        impatient = client.with_options(
            timeout=0.5 if config.model == "small" else 9, max_retries=0
        )
        return bool(ask(impatient, "chat", "small", str(task["n"])))

    made = shared_call_study(tmp_path, act, server)
    is_slow = lambda n: n >= SEARCH_TASKS and n % 4 == 0  # noqa: E731
    server.fault = lambda body: time.sleep(0.8 * is_slow(int(body["messages"][0]["content"])))
    assert made.run().verdict != "pass"
    crashes = Counter(run.condition for run in held_out_runs(made) if run.status == "crashed")
    assert crashes["baseline"] == 0 and crashes["candidate"] >= 10


@ft.step
def slow_once(n):
    if n >= SEARCH_TASKS and n % 5 == 0 and count("step", n) == 1:
        raise TimeoutError
    return 1.0


@pytest.mark.slow
@pytest.mark.parametrize("then", ["handled", "handled before an outage", "retried", "named"])
def test_a_steps_timeout_stands_unless_the_run_is_retried_for_it(tmp_path, then):
    @ft.step
    def busy_once(n):
        if then == "handled before an outage" and count("busy", n) == 1:
            raise ft.Retry(after=0)

    def act(config, task):
        tool_cost(config)
        try:
            return slow_once(task["n"])
        except TimeoutError:
            if then == "named":
                raise
            if then == "retried":
                raise ft.Retry(after=0) from None
            busy_once(task["n"])
            return 0.5

    options = {"retry_on": TimeoutError, "margin": 0.2, "production_retries": True}
    made = flaky_study(tmp_path, act, held_out=40, **options)
    finding = made.run().finding
    assert finding.quality.difference == 0 and not finding.missing.total
    if then.startswith("handled"):
        assert finding.quality.candidate < 1
    else:
        assert finding.quality.candidate == 1
        assert finding.retries.baseline == finding.retries.candidate > 0


# What lost tries used


@ft.step
def retrieve(n):
    ft.charge(cost_usd=0.1, tokens=100)
    time.sleep(0.02)


def loses_two_tries(config, task):
    retrieve(task["n"])
    ft.charge(cost_usd=0.01, tokens=10, tool_calls=1)
    time.sleep(0.02)
    me = f"{config.top_k}/{task['n']}"
    note(task["log"], me)
    if config.top_k == 4 and Path(task["log"]).read_text().split().count(me) <= 2:
        raise ft.Retry(after=0)
    return 1.0


@pytest.mark.slow
def test_every_try_counts_and_a_replayed_step_counts_once(tmp_path, executor):  # noqa: F811
    _, runs, _ = searched(tmp_path, loses_two_tries, executor, count=3)
    assert set(runs.retries) == {0, 2}
    assert [*runs.cost_usd] == pytest.approx([*(0.11 + 0.01 * runs.retries)])
    assert [*runs.tokens] == [*(110 + 10 * runs.retries)]
    assert (runs.latency_ms >= 39 + 20 * runs.retries).all()


@pytest.mark.slow
def test_back_off_is_no_part_of_latency_and_limits_bind_each_try(tmp_path):
    def act(config, task):
        ft.charge(cost_usd=0.03, tool_calls=1)
        if count("try") == 1:
            raise ft.Retry(after=1)
        return 1.0

    run, spend = one_run(tmp_path, act, baseline_limits=ft.Limits(max_cost_usd=0.04))
    assert (run.status, run.metrics["cost_usd"], run.charged_usd, spend) == (
        "completed",
        *[0.06] * 3,
    )
    assert run.metrics["latency_ms"] < 1000 <= 1000 * (run.ended - run.began)
    assert run.is_traced("cost_usd") and run.is_traced("tool_calls")


def test_a_stored_step_that_the_next_try_does_not_replay_still_counts(tmp_path):
    def act(config, task):
        retrieve(number := count("try"))
        if number == 1:
            raise ft.Retry(after=0)
        return 1.0

    run, spend = one_run(tmp_path, act)
    assert run.metrics["cost_usd"] == spend == pytest.approx(0.2)


def dies_once(config, task):
    retrieve(task["n"])
    ft.charge(cost_usd=0.01)
    if task["n"] == 1 and not Path(task["log"]).read_text():
        note(task["log"], "dying")
        time.sleep(0.3)
        os._exit(1)
    return 1.0


@pytest.mark.slow
def test_a_try_on_a_lost_worker_counts(tmp_path, far):  # noqa: F811
    _, runs, _ = searched(tmp_path, dies_once, far, count=2, retry_on=ft.WorkerLost, workers=1)
    (retried,) = runs[runs.retries > 0].itertuples()
    assert (retried.retries, retried.cost_usd) == (1, pytest.approx(0.12))
    assert retried.latency_ms > 200


@pytest.mark.slow
def test_lost_tries_make_no_decision_depend_on_the_workers(tmp_path):
    @ft.step
    def shared(n):
        ft.charge(cost_usd=0.002)

    def act(config, task):
        shared(task["n"])
        ft.charge(cost_usd=price(config))
        if task["n"] % 3 == 0 and count(str(config), task["n"]) == 1:
            raise ft.Retry(after=0)
        return float(ft.draw("difficulty") < 0.8)

    results = []
    for workers in (1, 8):
        TRIES.get().clear()
        made = study(tmp_path / str(workers), act, budget=ft.Budget(usd=8), workers=workers)
        results.append(decided(made.run()))
    assert results[0] == results[1]


# Retries by arm


@pytest.mark.slow
def test_a_candidate_that_needs_more_retries_passes_only_while_production_retries(tmp_path):
    agent = flaky_agent(retries=(0, 0.25))
    withheld = flaky_study(tmp_path, agent).run()
    assert (withheld.verdict, withheld.finding.verdict) == ("inconclusive", "pass")
    assert withheld.reasons[0].code == "candidate_needs_retries"
    assert withheld.finding.retries.baseline == 0 < withheld.finding.retries.candidate

    tries = TRIES.get().total()
    declared = flaky_study(tmp_path, agent, production_retries=True)
    passed = declared.run()
    assert passed.verdict == "pass" and "production_retries_declared" in codes(passed)
    assert passed.summary.proposal == withheld.summary.proposal
    assert declared.evidence()[1].production_retries and declared.verify().ok
    assert "production retries too" in declared.report(tmp_path / "report.md").read_text()

    withdrawn = flaky_study(tmp_path, agent)
    assert withdrawn.run().verdict == "inconclusive" and withdrawn.verify().ok
    assert TRIES.get().total() == tries


@pytest.mark.slow
def test_resuming_does_not_erase_the_tries_of_a_missing_run(tmp_path):
    made = flaky_study(tmp_path, flaky_agent(retries=(0, 0.25), lost_usd=0.001), retries=0)
    for _ in range(8):
        result = made.run()
    assert result.verdict == "inconclusive" and "candidate_needs_retries" in codes(result)
    runs = [run for run in held_out_runs(made) if run.retries and run.status == "completed"]
    assert max(run.retries for run in runs) > 1
    for run in runs:
        assert run.metrics["cost_usd"] == pytest.approx(0.005 + 0.001 * run.retries)
    assert made.verify().ok


@pytest.mark.slow
def test_equal_outages_pass_under_limits_and_are_shown(tmp_path):
    agent = flaky_agent(retries=(0.2, 0.2), lost_usd=0.0002)
    made = flaky_study(tmp_path, agent, limits=ft.Limits(max_cost_usd=0.0051))
    result = made.run()
    assert result.verdict == "pass" and "runs_retried" in codes(result)
    retries = result.finding.retries
    assert f"{retries.baseline} for the baseline and {retries.candidate} for the" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize(("held_out", "verdict"), [(80, "inconclusive"), (300, "pass")])
def test_a_few_retries_of_the_candidate_alone_count_as_failures(tmp_path, held_out, verdict):
    def agent(config, task):
        TRIES.get()[config.model, task["n"]] += 1
        is_first_try = TRIES.get()[config.model, task["n"]] == 1
        if config.model == "small" and task["n"] in (40, 60, 80) and is_first_try:
            raise ft.Retry("overloaded", after=0)
        return ft.Outcome(quality=1.0, cost_usd=0.005 if config.model == "small" else 0.01)

    TRIES.get().clear()
    made = flaky_study(tmp_path, agent, held_out=held_out)
    result = made.run()
    assert result.finding.verdict == "pass" and result.finding.retries.candidate > 0
    assert result.verdict == verdict and made.verify().ok
    assert ("candidate_needs_retries" in codes(result)) == (verdict != "pass")


def test_production_retries_takes_only_a_bool(tmp_path):
    with pytest.raises(ft.InputError, match="True or False"):
        study(tmp_path, tasks=tasks(9), production_retries="no")


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [{"timeouts": 0.05}, {"retries": (0, 0.05)}])
@pytest.mark.exhaustive
def test_trouble_in_one_arm_rarely_passes(trouble):
    assert outcomes(30, flaky_agent(**trouble))["pass"] <= 4  # 1.5 at alpha, plus 2 standard errors


@pytest.mark.slow
@pytest.mark.exhaustive
def test_lost_tries_that_undo_the_saving_rarely_pass_where_production_retries():
    as_dear = flaky_agent(retries=(0, 0.2), lost_usd=0.02)  # $0.005, and a quarter of a lost try
    assert outcomes(30, as_dear, production_retries=True)["pass"] <= 4


@pytest.mark.slow
@pytest.mark.exhaustive
def test_equal_outages_rarely_withhold_a_pass():
    assert outcomes(30, flaky_agent(retries=(0.2, 0.2)))["pass"] >= 26


# The scorer's outages


@pytest.mark.slow
@pytest.mark.parametrize("metered", [True, False])
def test_a_judges_timeout_is_an_outage_of_the_scorer_alone(tmp_path, server, metered):
    client = slow_at_first(server)
    if not metered:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, timeout=0.7, max_retries=0)
    run, _ = one_run(
        tmp_path, lambda c, t: count("agent"), score=lambda t, o: bool(ask(client, "chat", "small"))
    )
    assert (run.quality, run.retries, run.output, len(server.requests)) == (1, 0, "1", 2)


def noted_agent(config, task):
    note(task["log"], f"{config.top_k}/{task['n']}")
    return ft.Outcome(output=Config(top_k=config.top_k), cost_usd=0.01)


def fatal_scorer(task, output):
    marker = Path(task["log"]).with_name("died")
    if task["n"] == 1 and not marker.exists():
        marker.touch()
        os._exit(1)
    return float(isinstance(output, Config))


@pytest.mark.slow
def test_a_scorer_that_takes_its_worker_down_does_not_run_the_agent_again(tmp_path, far):  # noqa: F811
    options = {"score": fatal_scorer, "retry_on": ft.WorkerLost, "count": 2, "workers": 1}
    found, runs, notes = searched(tmp_path, noted_agent, far, **options)
    assert len(notes) == len(set(notes)) == len(runs) and (tmp_path / "died").exists()
    assert set(runs.quality) == {1} and set(runs.retries) == {0} and set(runs.cost_usd) == {0.01}
    assert found.spent.usd == pytest.approx(0.01 * len(runs))


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["on some tasks", "on all", "no quota"])
def test_resuming_after_the_scorers_outage_does_not_run_the_agent_again(tmp_path, outage):
    def act(config, task):
        count("agent", config.model, task["n"])
        tool_cost(config)
        return {"answer": ("yes", task["n"])}

    def score(task, output):
        if task["n"] in DOWN.get():
            raise ft.StudyError("no quota") if outage == "no quota" else ft.Retry(after=0)
        return output == {"answer": ("yes", task["n"])}

    DOWN.get().update(range(SEARCH_TASKS, 999, 4 if outage == "on some tasks" else 1))
    made = flaky_study(tmp_path, act, score=score, retries=2, limits=ft.Limits(max_cost_usd=0.006))
    if outage == "on some tasks":
        assert made.run().verdict == "inconclusive"
    else:
        with pytest.raises(ft.StudyError):
            made.run()
    DOWN.get().clear()
    result = made.run()
    assert result.verdict == "pass", result.reasons
    assert not result.finding.retries.total and made.verify().ok
    assert set(TRIES.get().values()) == {1}
    paid = sum(0.005 if model == "small" else 0.01 for _, model, _ in TRIES.get())
    assert result.spent.usd == pytest.approx(paid)
