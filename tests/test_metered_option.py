"""`metered=True`: clients that nobody wrapped, against a loopback server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anthropic
import httpx
import httpx2
import openai
import pytest
from fake_model import KEY, PRICES, SMALL_CALL, WAYS, ask
from own_runner import Case
from released import Released
from simulated import Config, one_run, run_again, study, tasks

import fairtrial as ft
from fairtrial.core.loop import wait_for
from fairtrial.engine.subject import subject_of
from fairtrial.search import Shortlist

ONLY_BASELINE = [Shortlist([])]
METERED = {"metered": True, "prices": PRICES}
CHAT = {"model": "small", "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 12}


def plain(server, kind=openai.OpenAI, **options):
    is_anthropic = kind in (anthropic.Anthropic, anthropic.AsyncAnthropic)
    return kind(base_url=server.url + ("" if is_anthropic else "/v1"), api_key=KEY, **options)


def said(task, output):
    return float(output == "hello there")


def asking(client, api="chat", stream=False):
    return lambda config, task: ask(client, api, "small", stream=stream)


def assert_calls(run, spend, server, count):
    assert (run.quality, run.metrics["model_calls"], len(server.requests)) == (1, count, count)
    assert run.metrics["cost_usd"] == spend == pytest.approx(count * SMALL_CALL)
    assert not run.warnings


@pytest.mark.parametrize(("kind", "api", "stream"), WAYS[::3] + WAYS[-2:-1])
def test_a_call_is_priced_reused_and_denied(tmp_path, server, kind, api, stream):
    act = asking(plain(server, kind), api, stream)
    assert_calls(*one_run(tmp_path, act, score=said, **METERED), server, 1)
    again, spend = run_again(tmp_path, act, score=said, **METERED)
    assert (again.quality, again.metrics["cost_usd"], spend) == (1, pytest.approx(SMALL_CALL), 0)
    limits = ft.Limits(max_tokens=50)
    denied, _ = one_run(tmp_path, act, name="denied", baseline_limits=limits, **METERED)
    assert denied.status == "stopped" and len(server.requests) == 1


def test_a_wrapped_client_counts_once_and_shares_its_stored_calls(tmp_path, server):
    wrapped = asking(server.client(prices=None))
    assert_calls(*one_run(tmp_path, wrapped, score=said, **METERED), server, 1)
    run, spend = one_run(tmp_path, asking(plain(server)), score=said, name="plain", **METERED)
    assert (run.metrics["model_calls"], spend, len(server.requests)) == (1, 0, 1)


def test_a_marked_call_counts_once(tmp_path, server):
    client = plain(server)

    def act(config, task):
        with ft.model_call() as call:
            ask(client, "chat", "small")
            call.report(cost_usd=SMALL_CALL, tokens=110)
        return ask(client, "chat", "small")

    assert_calls(*one_run(tmp_path, act, score=said, **METERED), server, 2)


def test_a_scorers_calls_are_spend_and_not_cost(tmp_path, server):
    client = plain(server)

    def judge(task, output):
        return said(task, ask(client, "chat", "medium"))

    run, spend = one_run(tmp_path, asking(client), score=judge, **METERED)
    assert run.metrics["cost_usd"] == pytest.approx(SMALL_CALL)
    assert spend == pytest.approx(5 * SMALL_CALL)


def test_calls_in_threads_and_other_event_loops_belong_to_their_run(tmp_path, server):
    client, async_client = plain(server), plain(server, openai.AsyncOpenAI)
    pool = ThreadPoolExecutor(2)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def in_a_new_loop():
        async with plain(server, openai.AsyncOpenAI) as own:
            await ask(own, "chat", "small")
        await asyncio.get_running_loop().run_in_executor(None, ask, client, "chat", "small")

    def act(config, task):
        thread = threading.Thread(target=ask, args=(client, "chat", "small"))
        thread.start()
        thread.join()
        asyncio.run(in_a_new_loop())
        asyncio.run_coroutine_threadsafe(ask(async_client, "chat", "small"), loop).result()
        return list(pool.map(lambda _: ask(client, "chat", "small"), range(task["calls"])))[-1]

    varied = [{"calls": calls} for calls in range(1, 5)]
    made = study(
        tmp_path, act, score=said, tasks=varied, held_out=0, experts=ONLY_BASELINE, workers=4,
        budget=ft.Budget(runs=9), **METERED,
    )  # fmt: skip
    made.search()
    loop.call_soon_threadsafe(loop.stop)
    assert sorted(made.to_frame()["model_calls"]) == [5, 6, 7, 8]
    assert made.status().spent.usd == pytest.approx(len(server.requests) * SMALL_CALL)
    # The pool's threads were started in runs, and have kept none of them.
    assert pool.submit(ask, client, "chat", "unpriced").result() == "hello there"


def test_other_requests_and_calls_outside_a_run_pass_untouched(tmp_path, server):
    seen = []

    def tool_service(request):
        seen.append(request)
        return httpx.Response(500, headers={"x-tool": "kept"}, json={})

    tools = httpx.Client(base_url="http://127.0.0.1:9", transport=httpx.MockTransport(tool_service))
    paths = ["/search", "/messages", "/responses", "/images/generations", "/audio/upload"]

    def act(config, task):
        replies = [tools.post(path, json={"input": "x", "messages": []}) for path in paths]
        return float(all(reply.headers["x-tool"] == "kept" for reply in replies))

    run, _ = one_run(tmp_path, act, budget=ft.Budget(runs=9), **METERED)
    assert run.quality == 1 and "model_calls" not in run.metrics and len(seen) == len(paths)
    assert ask(plain(server), "chat", "unpriced", stream=True) == "hello there"
    assert wait_for(ask(plain(server, openai.AsyncOpenAI), "chat", "unpriced")) == "hello there"
    assert "stream_options" not in server.requests[0]


@pytest.mark.parametrize("http", [httpx, httpx2])
def test_a_plain_http_client_keeps_its_hooks(tmp_path, server, http):
    statuses = []
    client = http.Client(
        event_hooks={"response": [lambda reply: statuses.append(reply.status_code)]}
    )

    def act(config, task):
        reply = client.post(f"{server.url}/v1/chat/completions", json=CHAT)
        return reply.json()["choices"][0]["message"]["content"]

    assert_calls(*one_run(tmp_path, act, score=said, **METERED), server, 1)
    assert statuses == [200]


def test_a_stored_step_follows_the_option_and_the_prices(tmp_path, server):
    client = plain(server)

    @ft.step
    def answer():
        return ask(client, "chat", "small")

    def act(config, task):
        return answer()

    with pytest.warns(UserWarning, match="around the meter"):
        one_run(tmp_path, act, score=said, name="unmetered")
    run, _ = one_run(tmp_path, act, score=said, name="metered", **METERED)
    assert run.metrics["cost_usd"] == pytest.approx(SMALL_CALL)
    prices = {"small": PRICES["large"]}
    run, spend = one_run(tmp_path, act, score=said, name="dear", metered=True, prices=prices)
    assert (run.metrics["cost_usd"], spend) == (pytest.approx(10 * SMALL_CALL), 0)


def test_the_options_enter_the_address_only_when_set(tmp_path):
    def system(**options):
        return subject_of(study(tmp_path, **options)._setup, 0).system

    assert system() == system(metered=False, prices={})
    assert len({system(), system(metered=True), system(prices=PRICES), system(**METERED)}) == 4
    with pytest.raises(ft.InputError, match="True or False"):
        system(metered="no")
    with pytest.raises(ft.InputError, match=r"ft\.Price"):
        system(metered=True, prices={"small": 1.0})


@pytest.mark.slow
def test_worker_processes_meter_a_client_that_is_imported_in_the_run(tmp_path, server):
    url = f"{server.url}/v1/chat/completions"
    body = dict(CHAT)

    def act(config, task):
        import httpx

        return float(httpx.post(url, json=body).is_success)

    assert_calls(*one_run(tmp_path, act, executor="processes", **METERED), server, 1)


def test_the_rollout_of_a_metered_study_meters_and_limits_its_turns(tmp_path, server):
    client = plain(server)
    options = study(tmp_path, **METERED)._setup.interceptor.options
    made = Released(tmp_path, case=partial(Case, metering=options))
    rollout = made.rollout()
    user = next(user for user in range(99) if rollout.assign(user).arm == "candidate")
    with rollout.assign(user), ThreadPoolExecutor() as pool:
        pool.submit(ask, client, "chat", "small", stream=True).result()
        with pytest.raises(ft.LimitReached):
            ask(client, "chat", "large", max_tokens=1000)
    assert ask(client, "chat", "large", max_tokens=1000) == "hello there"
    made.close()
    assert made.desk.status().spend_usd == pytest.approx(SMALL_CALL)


@pytest.mark.slow
def test_a_proof_records_the_options_and_an_edit_is_replayed_for_nothing(tmp_path, server):
    client = plain(server)

    def first(config, task):
        return ask(client, "chat", config.model, f"Task {task['n']}")

    def edited(config, task):
        prompt = f"Task {task['n']}"
        return ask(client, "chat", config.model, prompt)

    options = {"score": said, "tasks": tasks(60), "margin": 0.3, **METERED}
    options["experts"] = [Shortlist([Config(model="small")])]
    made = study(tmp_path, first, **options)
    assert made.run().verdict == "pass" and made.verify().ok
    made.desk().submit(*made.evidence())
    assert made.desk().review()[0].metering.prices["small"]["output"] == 4
    calls = len(server.requests)
    assert study(tmp_path, edited, **options).run().verdict == "pass"
    assert len(server.requests) == calls
