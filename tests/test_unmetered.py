"""Nothing is silently free: calls that go around the meter, with or without `metered=True`."""

import asyncio
import http.client
import inspect
import json
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import openai
import pytest
from fake_model import KEY, PRICES, SMALL_CALL, ask
from simulated import one_run, study, tasks

import fairtrial as ft
from fairtrial.integrations.metering.endpoints import is_model_call

pytestmark = pytest.mark.filterwarnings("error:.*around the meter")

BODY = json.dumps({"model": "small", "messages": []})
COST = {"minimize": "cost_usd"}


def plain(server, **options):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0, **options)


def call(client):
    client.chat.completions.create(model="small", messages=[])
    return 1.0


CALL_LINE = f"{__file__}:{inspect.getsourcelines(call)[1] + 1}"


def with_a_forgotten_client(server):
    wrapped, forgotten = server.client(), plain(server)
    return lambda config, task: call(wrapped) * call(forgotten)


@pytest.mark.parametrize(
    "options",
    [
        COST,
        {"minimize": "tokens"},
        {"guardrails": {"cost_usd": 0.1}},
        {"baseline_limits": ft.Limits(max_cost_usd=1)},
    ],
)
def test_the_first_such_run_stops_a_study_that_needs_its_cost(tmp_path, server, options):
    act = with_a_forgotten_client(server)
    with pytest.raises(ft.InputError, match="Give the study metered=True") as raised:
        one_run(tmp_path, act, tasks=tasks(30), **options)
    assert f"/v1/chat/completions around the meter, from {CALL_LINE}," in str(raised.value)
    assert len(server.requests) == 2


def test_another_study_warns_once_and_leaves_the_cost_unknown(tmp_path, server):
    with pytest.warns(UserWarning, match="The agent called") as warned:
        run, _ = one_run(tmp_path, with_a_forgotten_client(server), tasks=tasks(4))
    assert len(warned) == 1 and {"cost_usd", "tokens"}.isdisjoint(run.metrics)


def test_a_judge_is_warned_of(tmp_path, server):
    wrapped, forgotten = server.client(), plain(server)
    options = {"score": lambda task, output: call(forgotten), **COST}
    with pytest.warns(UserWarning, match="The scorer called"):
        run, _ = one_run(tmp_path, lambda config, task: call(wrapped), **options)
    assert run.metrics["cost_usd"] == pytest.approx(SMALL_CALL)


def charged(client):
    call(client)
    ft.charge(cost_usd=0.5)
    return 1.0


def marked(client):
    with ft.model_call() as mark:
        call(client)
        mark.report(cost_usd=0.5)
    return 1.0


def marked_afterwards(client):
    call(client)
    with ft.model_call() as mark:
        mark.report(cost_usd=0.5)
    return 1.0


def returned(client):
    return ft.Outcome(quality=call(client), cost_usd=0.5)


@pytest.mark.parametrize("way", [charged, marked, marked_afterwards, returned])
def test_a_run_may_account_for_the_call_itself(tmp_path, server, way):
    client = plain(server)
    run, _ = one_run(tmp_path, lambda config, task: way(client), **COST)
    assert run.metrics["cost_usd"] == 0.5


def test_a_mark_accounts_for_no_call_outside_it(tmp_path, server):
    client = plain(server)
    with pytest.raises(ft.InputError, match="around the meter"):
        one_run(tmp_path, lambda config, task: call(client) * marked(client), **COST)


def test_a_call_that_failed_before_its_charge_stops_nothing(tmp_path, server):
    client, wrapped = plain(server, timeout=0.1), server.client()

    def act(config, task):
        with suppress(openai.APIError):
            charged(client)
        server.fault = lambda body: None
        return call(wrapped)

    server.fault = lambda body: 400
    run, _ = one_run(tmp_path / "refused", act, **COST)
    assert run.metrics["cost_usd"] == pytest.approx(SMALL_CALL)
    server.fault = lambda body: time.sleep(0.5)
    run, _ = one_run(tmp_path / "late", act, baseline_limits=ft.Limits(max_cost_usd=1))
    assert run.status == "completed" and "cost_usd" not in run.metrics


@pytest.mark.parametrize("metered", [False, True])
def test_a_connection_that_is_older_than_the_study_is_seen(tmp_path, server, metered):
    connection = http.client.HTTPConnection("127.0.0.1", server.server_port)

    def act(config, task):
        connection.request("POST", "/v1/chat/completions", BODY)
        return float(bool(connection.getresponse().read()))

    act(None, None)
    with pytest.raises(ft.InputError, match=r"around the meter, from .*test_unmetered\.py"):
        one_run(tmp_path, act, metered=metered, **COST)


def test_a_configured_base_url_is_seen_on_asyncios_streams(tmp_path, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    port = server.server_port
    head = f"POST /v1/messages HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\ncontent-length: {len(BODY)}"

    async def act(config, task):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"{head}\r\n\r\n".encode())
        writer.write(BODY.encode())
        await reader.readline()
        writer.close()
        return 1.0

    with pytest.raises(ft.InputError, match="/v1/messages around the meter"):
        one_run(tmp_path, act, **COST)


def test_a_call_on_a_pools_thread_is_traced_to_its_run(tmp_path, server):
    client, pool = plain(server), ThreadPoolExecutor(1)
    with pytest.raises(ft.InputError, match="around the meter"):
        one_run(tmp_path, lambda config, task: pool.submit(call, client).result(), **COST)


def test_a_thread_that_is_older_than_the_study_makes_no_free_call(tmp_path, server):
    client, orders = plain(server), queue.Queue()

    def serve():
        orders.get()
        call(client)
        orders.task_done()

    def act(config, task):
        orders.put("call")
        orders.join()
        return call(client)

    threading.Thread(target=serve, daemon=True).start()
    with pytest.raises(ft.InputError, match="on a thread that the run starts"):
        one_run(tmp_path, act, metered=True, prices=PRICES, **COST)


def test_a_stored_step_does_not_hide_the_call(tmp_path, server):
    wrapped, forgotten = server.client(), plain(server)
    answer = ft.step(lambda: ask(forgotten, "chat", "small"), name="answer")

    def act(config, task):
        answer()
        return call(wrapped)

    with pytest.warns(UserWarning, match="around the meter"):
        one_run(tmp_path, act)
    with pytest.raises(ft.InputError, match="in a stored result of the step answer"):
        one_run(tmp_path, act, name="cost", seed=1, **COST)
    assert len(server.requests) == 2


def test_a_known_provider_is_seen_whatever_its_api(tmp_path):
    never_connects = httpx2.MockTransport(lambda request: httpx2.Response(200, json={}))
    client = httpx2.Client(transport=never_connects, trust_env=False)

    def act(config, task):
        return float(client.post("https://api.cohere.com/v2/chat", json={}).is_success)

    with pytest.raises(ft.InputError, match=r"api\.cohere\.com/v2/chat around the meter"):
        one_run(tmp_path / "plain", act, **COST)
    with pytest.raises(ft.InputError, match="/v2/chat cannot be read"):
        one_run(tmp_path / "metered", act, metered=True, **COST)


@pytest.mark.parametrize(
    ("host", "path", "expected"),
    [
        ("api.openai.com:443", "/v1/responses", True),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "/model/m/converse", True),
        ("europe-west4-aiplatform.googleapis.com", "/v1/models/m:rawPredict", True),
        ("team.openai.azure.com", "/openai/deployments/d/embeddings", True),
        ("gateway.test", "/v1/chat/completions", True),
        ("gateway.test", "/v1beta/models/m:streamGenerateContent", True),
        ("api.openai.com", "/v1/traces/ingest", False),
        ("api.openai.com", "/v1/moderations", False),
        ("api.anthropic.com", "/v1/messages/count_tokens", False),
        ("generativelanguage.googleapis.com", "/v1beta/models/m:countTokens", False),
        ("api.openai.com.tools.test", "/search", False),
        ("mail.test", "/v3/messages", False),
    ],
)
def test_which_requests_are_model_calls(host, path, expected):
    assert is_model_call(host, path) == expected


def test_a_reply_cache_is_named_when_no_run_makes_a_call(tmp_path):
    with pytest.raises(ft.InputError, match="reply cache, such as DSPy's"):
        study(tmp_path, lambda config, task: 1.0, metered=True).search()
