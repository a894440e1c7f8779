"""The loopback proxy, with the real SDKs as its clients and a loopback provider behind it."""

import gzip
import json
import time

import anthropic
import fake_model
import httpx2
import openai
import pytest
from fake_model import KEY, PRICES, SMALL_CALL, Server, ask
from simulated import one_run, run_again

import fairtrial as ft
from fairtrial.integrations.metering.prices import Prices
from fairtrial.integrations.metering.proxy import ProxyRoute
from fairtrial.integrations.metering.proxy_upstreams import upstreams_in
from fairtrial.metering.context import Attempt, current, inside
from fairtrial.metering.meter import Meter

HELLO = {"model": "small", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 12}


def route_to(url):
    variables = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "GOOGLE_GEMINI_BASE_URL": url,
    }
    return ProxyRoute(current(), Prices(PRICES), variables)


def through_proxy(url, api="chat", stream=False, **options):
    def act(config, task):
        with route_to(url) as route:
            if api == "messages":
                base_url = route.base_urls["ANTHROPIC_BASE_URL"]
                client = anthropic.Anthropic(base_url=base_url, api_key=KEY, **options)
            else:
                base_url = route.base_urls["OPENAI_BASE_URL"]
                client = openai.OpenAI(base_url=base_url, api_key=KEY, **options)
            with client:
                return ask(client, api, "small", stream=stream)

    return act


def said(task, output):
    return float(output == "hello there")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_call_is_priced_reused_and_denied(tmp_path, server, api, stream):
    act = through_proxy(server.url, api, stream)
    run, spend = one_run(tmp_path, act, score=said)
    assert (run.quality, run.metrics["tokens"], run.metrics["model_calls"]) == (1, 110, 1)
    assert run.metrics["cost_usd"] == spend == pytest.approx(SMALL_CALL)
    again, spend = run_again(tmp_path, act, score=said)
    assert (again.quality, again.metrics["cost_usd"], spend) == (1, run.metrics["cost_usd"], 0)
    denied, _ = one_run(tmp_path, act, name="denied", baseline_limits=ft.Limits(max_tokens=50))
    assert denied.status == "stopped" and len(server.requests) == 1


def test_a_key_is_that_of_the_same_call_made_directly(tmp_path, server):
    client = server.client()
    direct, _ = one_run(tmp_path, lambda config, task: ask(client, "chat", "small"), score=said)
    proxied, spend = one_run(tmp_path, through_proxy(server.url), score=said, name="proxied")
    assert proxied.steps[0].key == direct.steps[0].key and spend == 0


@pytest.mark.parametrize("fault", [429, 500, "cut"])
def test_an_outage_has_the_run_attempted_again_and_not_the_call(tmp_path, server, fault):
    server.fault = lambda body: fault if len(server.requests) == 1 else None
    run, _ = one_run(tmp_path, through_proxy(server.url, stream=True), score=said)
    assert (run.quality, run.retries, len(server.requests)) == (1, 1, 2)


def test_a_refusal_reaches_the_client_and_no_credential_is_stored(tmp_path, server):
    server.fault = lambda body: (400, "context_length_exceeded")
    with pytest.raises(ft.StudyError, match=r"crashed: openai.BadRequestError.*refused for"):
        one_run(tmp_path, through_proxy(server.url), score=said)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"refused for" in stored and KEY.encode() not in stored


def test_a_client_meets_its_own_timeout(tmp_path, server):
    server.fault = lambda body: time.sleep(1)
    act = through_proxy(server.url, timeout=0.2, max_retries=0)
    with pytest.raises(ft.StudyError, match=r"crashed: openai\.APITimeoutError"):
        one_run(tmp_path, act, score=said)
    assert len(server.requests) == 1


@pytest.mark.slow
def test_a_stream_may_last_longer_than_the_timeout_for_its_gaps(tmp_path, server, monkeypatch):
    def send_slowly(handler, status, text, kind):
        handler.send_response(status)
        handler.send_header("content-type", kind)
        handler.send_header("content-length", len(text))
        handler.end_headers()
        size = len(text) // 20 + 1
        for start in range(0, len(text), size):
            handler.wfile.write(text[start : start + size].encode())
            time.sleep(0.1)

    monkeypatch.setattr(fake_model.Handler, "send", send_slowly)
    act = through_proxy(server.url, stream=True, timeout=1.2, max_retries=0)
    run, _ = one_run(tmp_path, act, score=said)
    assert run.quality == 1 and run.metrics["latency_ms"] > 1200


@pytest.mark.parametrize("stream", [False, True])
def test_outside_a_study_it_meters_and_stores_nothing(server, stream):
    with inside(Attempt(meter := Meter(None))):
        act = through_proxy(server.url, stream=stream)
        assert act(None, None) == act(None, None) == "hello there"
    assert float(meter.spend) == pytest.approx(2 * SMALL_CALL) and len(server.requests) == 2


def test_a_compressed_or_chunked_request_is_metered(server):
    content = json.dumps(HELLO).encode()
    with inside(Attempt(meter := Meter(None))), route_to(server.url) as route:
        url = route.base_urls["OPENAI_BASE_URL"] + "/chat/completions"
        httpx2.post(url, content=gzip.compress(content), headers={"content-encoding": "gzip"})
        httpx2.post(url, content=iter([content[:9], content[9:]]))
    assert server.requests == [HELLO, HELLO]
    assert float(meter.spend) == pytest.approx(2 * SMALL_CALL)


def test_a_token_dies_with_its_run(server):
    with inside(Attempt(Meter(None))):
        with route_to(server.url) as route:
            url = route.base_urls["OPENAI_BASE_URL"] + "/chat/completions"
            assert url.startswith("http://127.0.0.1:")
            assert httpx2.post(url, json=HELLO).status_code == 200
        with route_to(server.url) as later:
            assert later.base_urls != route.base_urls
            assert httpx2.post(url, json=HELLO).status_code == 403
    assert len(server.requests) == 1


def test_it_relays_to_no_other_server_or_path(server):
    with Server() as other, inside(Attempt(Meter(None))), route_to(server.url) as route:
        base_url = route.base_urls["OPENAI_BASE_URL"]
        run_url = base_url.removesuffix("/OPENAI_BASE_URL/v1")
        proxy_url = run_url.rpartition("/")[0]
        other_host = other.url.removeprefix("http://")
        # A client that takes the proxy for a general one, or appends a URL to its base URL.
        with httpx2.Client(proxy=proxy_url) as client:
            assert client.post(f"{other.url}/v1/chat/completions", json=HELLO).status_code == 403
        for url in (
            f"{run_url}/{other_host}/v1/chat/completions",
            f"{run_url}/OTHER_BASE_URL/v1/chat/completions",
            f"{run_url}/OPENAI_BASE_URL/{other.url}/v1/chat/completions",
            f"{run_url}/OPENAI_BASE_URL/v2/chat/completions",
        ):
            assert httpx2.post(url, json=HELLO).status_code == 403
        assert not server.requests
        httpx2.post(f"{base_url}/chat/completions", json=HELLO, headers={"host": other_host})
        assert (len(server.requests), len(other.requests)) == (1, 0)
        other.shutdown()


def test_the_upstreams_are_the_variables_or_else_the_defaults():
    def urls(**environment):
        return {name: str(upstream.url) for name, upstream in upstreams_in(environment).items()}

    assert urls(OPENAI_BASE_URL="") == {
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    }
    gateway = urls(OPENAI_API_BASE="http://127.0.0.1:9/v1")
    assert gateway["OPENAI_BASE_URL"] == gateway["OPENAI_API_BASE"] == "http://127.0.0.1:9/v1"
    with pytest.raises(ft.InputError, match="ANTHROPIC_BASE_URL does not hold an http"):
        urls(ANTHROPIC_BASE_URL="localhost:9")
